import json
from itertools import permutations
from pathlib import Path

import pytest
from datahub.ingestion.extractor.json_schema_util import JsonSchemaTranslator
from datahub.ingestion.extractor.schema_util import avro_schema_to_mce_fields

from backstay.checks.catalog_schema import column_name, columns_of
from backstay.checks.drift import compare
from backstay.checks.drift.by_name import aligned, completed
from backstay.checks.foreign_types import columns_within, standard_type
from backstay.checks.type_names import is_safe_widening
from backstay.domain.comparison import Pair
from backstay.domain.schema import Column, Relation, TableName

RECORDED = Path(__file__).parents[1] / "data/connectors"
PLATFORMS = ("snowflake", "bigquery", "redshift", "databricks", "kafka", "s3", "mysql")
NAME = TableName("shop", "orders")


def recorded(platform):
    return json.loads((RECORDED / f"{platform}.json").read_text())


def changes(before, after, platform):
    old = aligned(None, Relation(NAME, tuple(before)), platform)
    new = aligned(old, Relation(NAME, tuple(after)), platform)
    found = compare({NAME: Pair(completed(old, new, platform), new)}).findings
    return [(each.kind, each.column, each.severity) for each in found]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_no_upgrade_or_downgrade_of_a_connector_is_drift(platform):
    versions = [columns_of(fields, platform) for fields in recorded(platform).values()]
    assert len(versions) == 4 and len(versions[0]) >= 20
    for before, after in permutations(versions, 2):
        assert changes(before, after, platform) == []


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_field_that_gets_another_type_or_goes_is_found_across_an_upgrade(platform):
    oldest, *_, newest = (columns_of(fields, platform) for fields in recorded(platform).values())
    for column in newest:
        others = [each for each in newest if each != column]
        other_type = "boolean" if column.type != "boolean" else "text"
        retyped = [*others, Column(column.name, other_type, column.nullable)]
        assert changes(oldest, retyped, platform) == [("type_changed", column.name, "high")]
        assert changes(oldest, others, platform) == [("column_dropped", column.name, "high")]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("kafka", {"(key).id": "bigint", "name": "text", "counts": "integer[]"}),
        ("kafka", {"billing.geo.lat": "double precision", "reference": "bigint or text"}),
        ("kafka", {"placed": "bigint(timestamp-millis)", "items.price": "numeric(12,2)"}),
        ("bigquery", {"address.zipcode": "bigint", "placed": "timestamp with time zone"}),
        ("databricks", {"items": "struct[]", "stock.bins": "map(text, bigint)", "ratio": "real"}),
        ("s3", {"a_int8": "tinyint", "items.price": "numeric(10,2)"}),
        ("snowflake", {"note": "text", "a_float": "double precision"}),
        ("mysql", {"id": "bigint unsigned", "zip": "integer unsigned", "paid": "tinyint"}),
    ],
)
def test_fields_get_their_paths_and_standard_types(platform, expected):
    found = {c.name: c.type for c in columns_of(recorded(platform)["1.7.0.19"], platform)}
    assert {name: found[name] for name in expected} == expected


def test_the_labels_of_an_enum_are_read_in_both_spellings():
    for native in ("ENUM('it''s','a, b')", "ENUM(\"it's\", 'a, b', charset='latin1')"):
        assert columns_within("c", native, "mysql")[0].labels == ("it's", "a, b")


def test_a_snowflake_connector_that_starts_to_give_limits_or_capitals_is_no_drift():
    before = [
        Column("id", standard_type("NUMBER", "snowflake")),
        Column("name", "character varying"),
    ]
    after = [Column("ID", "numeric(38,0)"), Column("NAME", "character varying(10)")]
    assert changes(before, after, "snowflake") == []
    # On MySQL, the same is a real change.
    assert {kind for kind, *_ in changes(before, after, "mysql")} == {
        "column_renamed",
        "type_changed",
    }


def test_a_snowflake_string_that_gets_a_limit_is_drift():
    before, after = ([Column("a", standard_type(f"VARCHAR({n})", "snowflake"))] for n in (2**24, 3))
    assert changes(before, after, "snowflake") == [("type_changed", "a", "high")]


def avro(**fields):
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    document = json.dumps({"type": "record", "name": "R", "fields": listed})
    return columns_of([each.to_obj() for each in avro_schema_to_mce_fields(document)], "kafka")


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def test_the_records_of_a_union_count_in_any_order():
    first, second = record("P", v="int"), record("Q", v="string")
    assert changes(avro(a=[first, second]), avro(a=[second, first]), "kafka") == []
    assert changes(avro(a=[first, second]), avro(a=[record("P", v="double"), second]), "kafka") == [
        ("type_changed", "a.v", "high")
    ]


def test_a_timestamp_that_becomes_a_plain_number_is_drift():
    stamp = {"type": "long", "logicalType": "timestamp-millis"}
    for before, after in permutations([avro(a=["null", stamp]), avro(a=["null", "long"])]):
        assert changes(before, after, "kafka") == [("type_changed", "a", "high")]


def test_json_schemas_formats_and_items():
    def columns(form, items):
        properties = {
            "a": {"type": "string", "format": form},
            "b": {"type": "array", "items": {"type": items}},
        }
        fields = JsonSchemaTranslator.get_fields_from_schema(
            {"type": "object", "properties": properties}
        )
        return columns_of([each.to_obj() for each in fields], "kafka")

    assert changes(columns("date", "string"), columns("email", "integer"), "kafka") == [
        ("type_changed", "a", "high"),
        ("type_changed", "b.(item)", "high"),
    ]


def test_the_members_of_a_row_of_trino_are_columns():
    found = columns_within("a", 'array(row("b, c" decimal(5, 2), d row(e timestamp(3))))', "trino")
    assert [(each.name, each.type) for each in found] == [
        ("a", "struct[]"),
        ("a.b, c", "numeric(5,2)"),
        ("a.d", "struct"),
        ("a.d.e", "timestamp(3) without time zone"),
    ]


def test_a_type_that_is_nested_without_end_is_cut_off():
    assert len(columns_within("a", "struct<a:" * 500 + "int" + ">" * 500, "s3")) == 21


def test_a_plain_field_path_stays_as_it_is():
    assert column_name("a.[b].c") == "a.[b].c"


@pytest.mark.parametrize(
    ("before", "after", "is_safe"),
    [
        ("int(11)", "bigint(20)", True),
        ("int unsigned", "bigint", True),
        ("tinyint", "mediumint", True),
        ("int", "int unsigned", False),
        ("int unsigned", "int", False),
        ("int", "bigint unsigned", False),
        ("varchar(20)", "mediumtext", True),
        ("text", "longtext", True),
        ("mediumtext", "text", False),
        ("varchar(500)", "tinytext", False),
        ("datetime", "datetime(3)", True),
        ("datetime(3)", "datetime", False),
        ("datetime", "timestamp", False),
    ],
)
def test_which_of_mysqls_changes_keep_every_value(before, after, is_safe):
    types = (standard_type(each, "mysql") for each in (before, after))
    assert is_safe_widening(*types) is is_safe
