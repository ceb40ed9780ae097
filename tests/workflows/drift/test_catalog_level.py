"""Tables that Backstay knows only from DataHub, with the fields that real connectors give."""

import json
import time
from pathlib import Path

import pytest
from pyiceberg.types import DoubleType

from tests.support.hub import owned_by, plain_hub, schema, upstream_lineage
from tests.support.tables import IcebergTables, sql_catalog

RECORDED = Path(__file__).parents[2] / "data/connectors"
TABLE = "snowflake.analytics.public.orders"


def fields_of(platform, version="1.7.0.19"):
    return json.loads((RECORDED / f"{platform}.json").read_text())[version]


def urn_of(platform, name="analytics.public.orders"):
    return f"urn:li:dataset:(urn:li:dataPlatform:{platform},{name},PROD)"


def ingest(hub, urn, fields, **aspects):
    return hub.put(urn, schemaMetadata=schema("orders", {}) | {"fields": fields}, **aspects)


def edited(fields, path, **changes):
    assert any(each["fieldPath"] == path for each in fields)
    return [each | changes if each["fieldPath"] == path else each for each in fields]


@pytest.fixture(params=["server"])
def catalog(request, cli, tmp_path):
    """DataHub, and no source at all."""
    with plain_hub(request.param, tmp_path) as hub:
        cli.configure("datahub", **hub.settings)
        cli.configure("discovery", tags=[hub.production_tag], aliases=[])
        yield hub


@pytest.fixture
def orders(catalog, cli):
    urn = ingest(catalog, urn_of("snowflake"), fields_of("snowflake"))
    catalog.model("fraud", [urn], ownership=owned_by("urn:li:corpuser:ana"))
    assert cli.json("scan", code=0)["checked"] == 1
    return urn


def retype(catalog, urn):
    ingest(catalog, urn, edited(fields_of("snowflake"), "total", nativeDataType="VARCHAR(20)"))


@pytest.mark.parametrize("catalog", ["server", "lite"], indirect=True)
def test_a_change_on_snowflake_goes_from_a_scan_to_an_incident_and_is_resolved(
    catalog, orders, cli, model, webhook
):
    found = cli.json("discover", code=0)
    assert [(each["level"], each["reads"]) for each in found["protected"]] == [("catalog", [TABLE])]
    assert "Protected at the level catalog." in cli("discover").out

    retype(catalog, orders)
    (finding,) = cli.json("scan", code=1)["findings"]
    assert (finding["kind"], finding["column"]) == ("type_changed", "total")
    assert (finding["before"], finding["after"]) == ("numeric(12,2)", "character varying(20)")
    case = cli.respond()
    assert len({agent["name"] for agent in case["agents"]}) == 5
    assert (case["status"], case["plan"]["playbooks"]) == ("reviewed", ["hand_over"])
    incident = catalog.get(case["incident"]["urn"], "incidentInfo")
    assert orders in incident["entities"] and incident["status"]["state"] == "ACTIVE"
    assert f"{TABLE}.total" in str(webhook.received[0])

    # The next ingestion does not move the baseline.
    retype(catalog, orders)
    assert len(cli.findings()) == 1
    ingest(catalog, orders, fields_of("snowflake"))
    assert cli.json("scan", code=0)["resolved"] == [case["id"]]
    assert catalog.get(case["incident"]["urn"], "incidentInfo")["status"]["state"] == "RESOLVED"


@pytest.mark.parametrize("platform", ["bigquery", "redshift", "databricks", "kafka", "s3", "mysql"])
def test_a_connectors_upgrade_gives_no_finding(catalog, cli, platform):
    urn = ingest(catalog, urn_of(platform), fields_of(platform, "0.11.0"))
    catalog.model("fraud", [urn])
    for version in ("0.11.0", "0.13.1", "1.7.0.19"):
        ingest(catalog, urn, fields_of(platform, version))
        assert cli.json("scan", code=0)["checked"] == 1


def test_nested_fields_are_compared_and_a_struct_goes_as_one(catalog, cli):
    fields = fields_of("kafka")
    urn = ingest(catalog, urn_of("kafka", "shop.orders.v1"), fields)
    catalog.model("fraud", [urn])
    assert cli.findings() == []
    lat = next(each["fieldPath"] for each in fields if each["fieldPath"].endswith(".lat"))
    fields = edited(fields, lat, fieldPath=lat.replace("[type=double]", "[type=string]"))
    ingest(catalog, urn, [each for each in fields if ".billing" not in each["fieldPath"]])
    assert cli.findings() == [
        ("column_dropped", "shop.orders.v1", "billing"),
        ("type_changed", "shop.orders.v1", "address.geo.lat"),
    ]
    cli.json("accept", "shop.orders.v1", "--column", "billing", "--reason", "Meant.", code=0)
    assert cli.findings() == [("type_changed", "shop.orders.v1", "address.geo.lat")]


def test_milliseconds_that_become_microseconds_are_drift(catalog, cli):
    fields = fields_of("kafka")
    urn = ingest(catalog, urn_of("kafka", "orders"), fields)
    catalog.model("fraud", [urn])
    assert cli.findings() == []
    ingest(
        catalog, urn, json.loads(json.dumps(fields).replace("timestamp-millis", "timestamp-micros"))
    )
    assert {f["severity"] for f in cli.json("scan", code=1)["findings"]} == {"high"}


def test_a_drop_and_an_add_are_possibly_a_rename(catalog, orders, cli):
    ingest(catalog, orders, edited(fields_of("snowflake"), "total", fieldPath="gross"))
    notes = {f["kind"]: f["note"] for f in cli.json("scan", code=1)["findings"]}
    assert notes == {
        "column_dropped": "it was possibly renamed to gross",
        "column_added": "it is possibly the new name of total",
    }


def test_a_stale_view_is_never_healthy_and_closes_no_case(catalog, orders, cli, model):
    assert "The oldest of those was less than an hour ago" in cli("scan").out
    catalog.server.observed[orders, "schemaMetadata"] = (time.time() - 49 * 3600) * 1000
    found = cli.json("scan", code=3)
    assert found["status"] == "incomplete" and found["catalog_seen_at"]
    assert "more than 48 hours ago; run its ingestion" in found["unchecked"][0]["reason"]
    assert standing() == "uncovered"

    retype(catalog, orders)
    catalog.server.observed[orders, "schemaMetadata"] = (time.time() - 49 * 3600) * 1000
    found = cli.json("scan", code=1)
    assert (len(found["findings"]), len(found["unchecked"])) == (1, 1)
    assert cli.respond()["incident"]["state"] == "ACTIVE"
    ingest(catalog, orders, fields_of("snowflake"))
    catalog.server.observed[orders, "schemaMetadata"] = (time.time() - 49 * 3600) * 1000
    assert cli.json("scan", code=3)["resolved"] == []
    cli.configure("datahub", max_age_hours=50)
    assert len(cli.json("scan", code=0)["resolved"]) == 1
    assert standing() == "healthy"


def standing():
    from backstay.settings import load_settings
    from backstay.workflows.reports.overview import overview
    from backstay.workflows.workspace import Workspace

    return overview(Workspace(load_settings())).models[0].standing


def test_a_soft_deleted_dataset_is_dropped_and_one_with_no_fields_is_unchecked(
    catalog, orders, cli
):
    ingest(catalog, orders, [])
    assert "no columns for it" in cli.json("scan", code=3)["unchecked"][0]["reason"]
    catalog.put(orders, status={"removed": True})
    cli.json("discover", code=0)
    assert cli.findings() == [("table_dropped", "orders", None)]


def test_accepting_moves_the_baseline_and_leaves_datahubs_schema_alone(catalog, orders, cli):
    retype(catalog, orders)
    written = catalog.server.versions[orders, "schemaMetadata"]
    (plan,) = cli.json("plan", "--strategy", "accept", code=1)["plans"]
    assert cli.json("apply", plan["id"], "--yes", code=0)["applied"]
    assert cli.findings() == []
    assert catalog.server.versions[orders, "schemaMetadata"] == written
    assert len(cli.json("history", TABLE, code=0)["versions"]) == 2
    cli.json("undo", plan["id"], "--yes")
    assert len(cli.findings()) == 1


def test_a_change_that_flows_across_platforms_is_one_finding(catalog, cli):
    fields = schema("orders", {"id": "int64", "amount": "double"})["fields"]
    files = ingest(catalog, urn_of("s3", "bucket/orders/part.parquet"), fields)
    table = ingest(catalog, urn_of("snowflake"), fields, upstreamLineage=upstream_lineage([files]))
    catalog.model("fraud", [table])
    assert cli.json("scan", code=0)["checked"] == 2
    for urn in (files, table):
        ingest(catalog, urn, edited(fields, "amount", nativeDataType="string"))
    (finding,) = cli.json("scan", code=1)["findings"]
    assert (finding["schema"], finding["table"]) == ("s3", "bucket/orders/part.parquet")
    assert [effect["table"] for effect in finding["effects"]] == ["orders"]


def test_a_dbt_node_and_its_table_are_one(catalog, cli):
    table = ingest(catalog, urn_of("snowflake"), fields_of("snowflake"))
    node = ingest(catalog, urn_of("dbt"), fields_of("snowflake"))
    catalog.model("fraud", [node])
    assert [each["urn"] for each in cli.json("discover", code=0)["tables"]] == [table]


def test_a_model_can_be_linked_to_such_a_table_but_not_run_on_it(catalog, cli):
    ingest(catalog, urn_of("bigquery", "acme.sales.orders"), fields_of("bigquery"))
    catalog.model("fraud")
    name = f"fraud_{catalog.suffix}"
    for more in ([], ["--remove"], []):
        assert cli("link", name, "bigquery.acme.sales.orders", *more).code == 0
    assert cli.json("discover", code=0)["protected"][0]["level"] == "catalog"
    refused = cli("protect", name)
    assert refused.code == 2 and "only from DataHub" in refused.err


def test_a_file_between_them_does_not_hide_the_table_that_a_model_reads(shop, hub, cli):
    fields = schema("orders", {"amount": "double"})["fields"]
    lineage = upstream_lineage([shop.orders])
    hub.model("export", [ingest(hub, urn_of("s3", "bucket/x"), fields, upstreamLineage=lineage)])
    found = {each["name"].partition("_")[0]: each for each in cli.json("discover")["protected"]}
    assert sorted(found["export"]["reads"]) == ["public.orders", "s3.bucket/x"]
    assert (found["export"]["level"], found["fraud"]["level"]) == ("catalog", "repair")


def test_watch_finds_it_with_no_source(catalog, orders, cli, model, start):
    cli.configure("watch", scan_seconds=0.3, quiet_seconds=0.1)
    service = start("watch")
    retype(catalog, orders)
    service.wait_for("reads back as ACTIVE")


def test_an_input_that_is_deleted_or_has_no_schema_is_a_gap(catalog, cli):
    good = ingest(catalog, urn_of("snowflake"), fields_of("snowflake"))
    gone = ingest(catalog, urn_of("kafka", "orders"), fields_of("kafka"), status={"removed": True})
    catalog.model("fraud", [good, gone, bare := urn_of("bigquery")])
    gaps = {each["dataset"]: each["reason"] for each in cli.json("discover", code=0)["uncovered"]}
    assert gaps.keys() == {gone, bare} and "soft-deleted" in gaps[gone]


def test_what_lies_behind_a_connected_table_is_left_out(shop, hub, cli):
    topic = ingest(hub, urn_of("kafka", "orders"), fields_of("kafka"))
    hub.put(shop.orders, upstreamLineage=upstream_lineage([topic]))
    assert {each["level"] for each in cli.json("discover", code=0)["tables"]} == {"repair"}


@pytest.mark.parametrize("is_ingested", [True, False])
def test_a_source_that_is_added_later_does_not_hide_drift(catalog, cli, tmp_path, is_ingested):
    fields = schema("t", {"id": "long", "amount": "double"})["fields"]
    urn = ingest(catalog, urn_of("iceberg", "raw.t"), fields)
    catalog.model("fraud", [urn])
    assert cli.findings() == []
    if is_ingested:
        ingest(catalog, urn, fields[:1])
        cli.json("scan", code=1)
    lake = IcebergTables(sql_catalog(tmp_path), cli)
    with lake.catalog:
        with lake.table.update_schema() as update:
            update.delete_column("amount")
        (finding,) = cli.json("scan", code=1)["findings"]
        assert (finding["kind"], len(finding["models"])) == ("column_dropped", 1)
        assert standing() == "at risk"
        with lake.table.update_schema() as update:
            update.add_column("amount", DoubleType())
    ingest(catalog, urn, fields)
    assert len(cli.json("scan", code=0)["resolved"]) == 1
    assert cli.json("discover", code=0)["protected"][0]["level"] == "repair"
    assert cli.findings() == []
