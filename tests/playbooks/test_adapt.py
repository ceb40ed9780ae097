"""Each case in data/adapt.toml, and the casts that an adaptation puts into a view."""

import tomllib

import psycopg
import pytest

from backstay.domain.schema import Column
from backstay.playbooks.adapt.safe_casts import safe_cast
from tests.support import DATA

CASES = tomllib.loads((DATA / "adapt.toml").read_text())["case"]
TEXTS = ["", " ", "n/a", "1", " -2 ", "+3", "2.5", "4.00", ".5", "5.", "1e3", "1e999", "1e-999"]
TEXTS += [
    "32768",
    "2147483648",
    "9223372036854775808",
    "9" * 300,
    "NaN",
    "-Infinity",
    "inf",
    "0x1F",
]
TEXTS += [
    "١٢",
    "12,50",
    "1_000",
    "t",
    "No",
    "9999.995",
    "3.5e38",
    "1e-46",
    "2024-02-29",
    "1900-02-29",
]
TEXTS += ["2023-04-31", "0000-01-01", "2024-01-01 24:00", "2024-01-01T10:00:00.5Z", "now", "1\n"]
TEXTS += ["2024-01-01 10:00+16", "infinity", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc99"]


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_the_view_is_as_it_was_and_the_table_as_the_producer_left_it(case, pinned, database, cli):
    def table():
        return database.dump("--table=t"), database.value("select pg_relation_filenode('t')")

    pinned(case["setup"])
    healthy = database.run(case.get("probe", ""))
    database.run(case["change"])
    drifted, producers = database.dump(), table()
    plan = cli.json("plan", "--strategy", "adapt")["plans"][0]
    assert (plan["strategy"], database.dump()) == ("adapt", drifted)
    if "says" in case:
        assert plan["status"] == "manual" and case["says"] in plan["steps"][0]
        return
    assert plan["status"] == "ready", str(plan)
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "resolved"
    assert (database.run(case["probe"]), table()) == (healthy, producers)
    findings = cli.json("undo", plan["id"], "--yes", code=0)["scan"]["findings"]
    assert findings and database.dump() == drifted
    (again,) = cli.json("plan", "--strategy", "ADAPT")["plans"]
    cli.json("apply", again["id"], "--yes", code=0)
    database.run(case["then"])
    assert database.value(case["probe"]) == case["later"]
    assert cli.json("scan", code=0)["adaptations"][0]["state"] == "holding"


@pytest.mark.parametrize(
    ("target", "kept"),
    [
        ("smallint", ["1", " -2 ", "+3", "4.00", "5.", "1e3"]),
        ("integer", ["32768", "1e3"]),
        ("bigint", ["2147483648"]),
        ("real", ["2.5", ".5", "NaN", "-Infinity"]),
        ("double precision", ["3.5e38", "1e-46", "inf"]),
        ("numeric(6,2)", ["2.5", "NaN"]),
        ("numeric", ["1e999", "infinity"]),
        ("boolean", ["1", "t", "No"]),
        ("character varying(3)", ["n/a", ""]),
        ("uuid", ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
        ("date", ["2024-02-29", "infinity"]),
        ("timestamp with time zone", ["2024-02-29", "2024-01-01T10:00:00.5Z"]),
        ("timestamp(0) without time zone", ["2024-02-29"]),
    ],
)
def test_a_safe_cast_never_fails_and_otherwise_agrees_with_the_real_one(target, kept, database):
    cast = safe_cast("x", Column("x", target), Column("x", "text"), None, "UTC", database.version)
    with psycopg.connect(database.url(), options="-c timezone=UTC") as connection:
        query = (
            f"select x, ({cast})::text, pg_typeof({cast}) = %s::regtype from unnest(%s::text[]) x"
        )
        rows = connection.execute(query, [target, TEXTS]).fetchall()
        got = {text: value for text, value, _ in rows if value is not None}
        assert all(has_type for *_, has_type in rows) and got.keys() >= set(kept)
        assert "n/a" not in got or "character" in target
        through = "::numeric" if "int" in target else ""
        for text, value in got.items():
            real = connection.execute(f"select %s::text{through}::{target}::text", [text])
            assert real.fetchone() == (value,)
        assert not (through and "2.5" in got)
