"""DataHub's record of a table as the first baseline."""

import json

import pytest
from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.lite.sqlite_lite import SqliteLite
from datahub.metadata.schema_classes import MetadataChangeEventClass

from backstay.checks.declared import postgres_type
from tests.support import DATA, catalogs

VERSIONS = ["0.13.1", "1.3.1", "1.7.0", "1.7.0.19"]


@pytest.fixture(params=VERSIONS)
def ingested(request, database, hub, cli):
    """The probe database, and one model that reads everything that an ingestion found in it."""
    database.run((DATA / "datahub/types.sql").read_text(encoding="utf-8"))
    lite = SqliteLite.create({"file": hub.settings["file"]})
    for record in json.loads((DATA / f"datahub/ingest_{request.param}.json").read_bytes()):
        is_event = "proposedSnapshot" in record
        lite.write(
            (MetadataChangeEventClass if is_event else MetadataChangeProposalWrapper).from_obj(
                record
            )
        )
    datasets = [urn for urn in lite.list_ids() if urn.startswith("urn:li:dataset:")]
    lite.close()
    hub.model("everything", datasets)
    cli.configure("sources.shop", database="shop")
    return datasets


@catalogs("lite")
def test_an_unchanged_database_gives_no_finding(ingested, cli):
    report = cli.json("scan", code=0)
    assert (report["findings"], report["unchecked"]) == ([], [])
    assert report["checked"] == len(ingested) >= 14


@catalogs("lite")
def test_drift_older_than_the_first_run_is_found_and_its_revert_is_clean(ingested, database, cli):
    database.run("""
        alter table raw.all_types alter c_double type varchar,
            alter c_numeric_ps type numeric(12,1),
            alter c_varchar_n type varchar(9), alter c_tstz_p type timestamp(0), drop c_uuid,
            alter c_varchar_arr type text[], alter c_enum type text, add extra int;
        alter table raw.customers alter email drop not null;
        drop table raw."odd (name),x"
    """)
    retyped = ["c_double", "c_enum", "c_numeric_ps", "c_tstz_p", "c_varchar_arr", "c_varchar_n"]
    assert cli.findings() == [
        ("column_added", "all_types", "extra"),
        ("column_dropped", "all_types", "c_uuid"),
        ("nullability_changed", "customers", "email"),
        ("table_dropped", "odd (name),x", None),
        *(("type_changed", "all_types", column) for column in retyped),
    ]
    database.run("""
        alter table raw.all_types alter c_double type float8 using c_double::float8,
            alter c_numeric_ps type numeric(12,2), alter c_varchar_n type varchar(255),
            alter c_tstz_p type timestamptz(0), add c_uuid uuid, drop extra,
            alter c_varchar_arr type varchar(10)[],
            alter c_enum type raw.mood using c_enum::raw.mood;
        alter table raw.customers alter email set not null;
        create table raw."odd (name),x" (id int)
    """)
    assert cli.findings() == []


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        ("DOUBLE_PRECISION(precision=53)", "double precision"),
        ("NUMERIC(5, -2)", "numeric(5,-2)"),
        ('VARCHAR(20) COLLATE "C"', "character varying(20)"),
        ("TIMESTAMP(timezone=True, precision=0)", "timestamp(0) with time zone"),
        ("ARRAY(NUMERIC(precision=6, scale=2))", "numeric(6,2)[]"),
        ("ENUM('a', 'b', name='Mood', schema='raw')", 'raw."Mood"'),
        ("INTERVAL (3)", "interval(3)"),
        ("int8", "bigint"),
        ("null", "unknown"),
    ],
)
def test_native_types_read_as_postgres_prints_them(native, expected):
    assert postgres_type(native) == expected


def test_a_view_is_not_pinned_over_drift_that_is_already_there(database, hub, cli):
    database.run(
        "create table t(amount varchar); create view v as select max(amount) as top from t"
    )
    table = hub.table("public.t", {"amount": "DOUBLE PRECISION"})
    hub.model("fraud", [hub.view("public.v", [table])])
    report = cli.json("scan", code=1)
    assert [item["table"] for item in report["unchecked"]] == ["v"]

    database.run("""drop view v; alter table t alter amount type float8 using amount::float8;
                    create view v as select max(amount) as top from t""")
    assert cli.json("scan", code=0)["checked"] == 2


def test_a_key_that_datahub_knows_and_the_table_lost_is_found(database, hub, cli):
    database.run("create table t(id int)")
    table = hub.table("public.t")
    hub.edit(
        table,
        "schemaMetadata",
        lambda s: {**s, "fields": [{**s["fields"][0], "isPartOfKey": True}]},
    )
    hub.model("fraud", [table])
    assert cli.findings() == [("constraint_dropped", "t", None)]


def test_a_numeric_with_no_scale_and_an_array_of_nothing_are_read():
    natives = ["NUMERIC(10)", "NUMERIC(precision=10)", "ARRAY()"]
    assert list(map(postgres_type, natives)) == ["numeric(10,0)", "numeric(10,0)", "unknown"]
