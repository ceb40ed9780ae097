"""The drift scan on Iceberg tables."""

import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.transforms import DayTransform, IdentityTransform
from pyiceberg.types import DoubleType, IntegerType, LongType, NestedField, StringType, StructType

from tests.support import pipeline
from tests.support.tables import IcebergTables, sql_catalog, usual_day, usual_days


@pytest.fixture
def lake(cli, tmp_path):
    made = IcebergTables(sql_catalog(tmp_path), cli)
    with made.catalog:
        made.append(usual_days())
        address = StructType(
            NestedField(1, "zip", IntegerType()), NestedField(2, "city", StringType())
        )
        made.catalog.create_table("raw.shops", pa.schema([("id", pa.int32())]))
        with made.catalog.load_table("raw.shops").update_schema() as update:
            update.add_column("address", address)
        assert cli.json("pin", "--source", "shop", code=0)["tables"] == 2
        yield made


def test_a_rename_is_a_rename_with_its_snapshot_and_writer(lake, cli):
    lake.rename("amount", "gross")
    (finding,) = cli.json("scan", code=1)["findings"]
    assert (finding["kind"], finding["before"], finding["after"]) == (
        "column_renamed",
        "amount",
        "gross",
    )
    assert finding["note"] == "no rows have been written since"
    lake.append(usual_day(0), **{"engine-name": "loader", "engine-version": "2.4"})
    first = lake.table.current_snapshot().snapshot_id
    lake.append(usual_day(0), **{"engine-name": "other"})
    (finding,) = cli.json("scan", code=1)["findings"]
    assert finding["note"] == f"first written by snapshot {first} of the writer loader 2.4"
    lake.rename("gross", "amount")
    assert len(cli.json("scan", code=0)["resolved"]) == 1


def test_a_column_that_is_dropped_and_added_again_is_another_column(lake, cli):
    with lake.table.update_schema() as update:
        update.delete_column("amount")
    with lake.table.update_schema() as update:
        update.add_column("amount", DoubleType())
    assert cli.findings() == [("column_replaced", "t", "amount")]


def test_members_of_structs_are_followed_by_id(lake, cli):
    with lake.catalog.load_table("raw.shops").update_schema() as update:
        update.rename_column("address", "place")
        update.update_column("id", LongType())
    with lake.catalog.load_table("raw.shops").update_schema() as update:
        update.rename_column("place.zip", "postcode")
    found = {f["column"]: (f["after"], f["severity"]) for f in cli.json("scan")["findings"]}
    assert found == {
        "id": ("bigint", "low"),
        "address": ("place", "high"),
        "address.zip": ("place.postcode", "high"),
    }
    cli.json("accept", "raw.shops", "--column", "address", "--reason", "Meant.", code=0)
    assert cli.findings() == [
        ("column_renamed", "shops", "place.zip"),
        ("type_changed", "shops", "id"),
    ]


def test_partitions_sort_order_rewrites_and_expiry_are_no_drift(lake, cli):
    with lake.table.update_spec() as update:
        update.remove_field("region")
        update.add_field("at", DayTransform())
    with lake.table.update_sort_order() as update:
        update.asc("id", IdentityTransform())
    with lake.table.update_schema() as update:
        update.move_first("at")
        update.update_column("amount", doc="In euros.")
    old = [snapshot.snapshot_id for snapshot in lake.table.snapshots()]
    lake.table.overwrite(lake.table.scan().to_arrow())
    lake.table.maintenance.expire_snapshots().by_ids(old).commit()
    assert cli.json("scan", code=0)["checked"] == 2


def test_a_table_that_is_renamed_replaced_or_dropped(lake, cli):
    lake.catalog.rename_table("raw.t", "raw.orders")
    assert cli.findings() == [("table_renamed", "t", None)]
    lake.drop("orders")
    assert cli.findings() == [("table_dropped", "t", None)]
    lake.create("t", usual_day(1))
    assert cli.findings() == [("table_replaced", "t", None)]
    cli.configure("lakes.shop", swapped_tables=["raw.*"])
    assert cli.findings() == []


def test_a_catalog_that_is_gone_leaves_its_tables_unchecked(lake, cli, tmp_path):
    (tmp_path / "lake.db").rename(tmp_path / "moved.db")
    assert len(cli.json("scan", code=3)["unchecked"]) == 2


def test_a_rename_is_measured_and_its_patch_is_tried_on_the_rows(lake, cli, model):
    with pipeline.Rule() as server:
        given = "--endpoint", server.url, "--features", "amount", "--reads", "raw.t", "--time", "at"
        cli.json("protect", "fraud", *given, code=0)
        lake.rename("amount", "gross")
        (finding,) = cli.json("scan", code=1)["findings"]
        assert (finding["severity"], finding["damage"]["changed"]) == ("critical", 1)
        assert finding["origin"]["since_is_exact"]
        case = cli.respond()
        plan = case["plan"]
        assert (plan["strategy"], plan["status"]) == ("adapt", "ready")
        assert "It restores 100% of predictions for fraud" in plan["rehearsal"]
        before = lake.table.metadata_location
        done = cli.json("apply", plan["id"], "--yes", code=0)
    assert lake.table.metadata_location == before
    assert done["case"]["status"] == "applied" and "backstay accept raw.t" in done["reason"]
    subprocess.run(["git", "apply", f".backstay/patches/{plan['id']}.patch"], check=True)
    view = " ".join(Path("raw.t_compat.sql").read_text().split())
    assert view == (
        'CREATE VIEW "raw"."t_compat" AS SELECT "id", "gross" AS "amount", "region", "at" '
        'FROM "raw"."t";'
    )
    assert cli.json("plan", code=0)["plans"] == []
    cli.json("accept", "raw.t", "--reason", "Adapted.", code=0)
    assert cli.json("cases", "show", case["id"])["status"] == "resolved"
