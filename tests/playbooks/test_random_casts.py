"""Whatever usual way a type was changed in, a plan that is ready gives the original values back."""

import os
import random
import re

import pytest
from psycopg import sql

SEEDS = range(int(os.environ.get("TEST_SEEDS", "3")))
TYPES = "create extension citext; create type size as enum ('S', 'M', '10')"
WORDS = ["Oslo", "a b ", "é'", "a,b", "a\\\\b", "", "NULL", '"x"', "{x}", "\\x4f", "abcdefgh"]
TEXTS = {
    "words": WORDS,
    "digits": ["1", "007", "1.50", "1e3", " 2"],
    "documents": ['{"b":1,"a":2}', "[1,2]", '"x"', "1.0", "null"],
    "lists": ["{a}", "{a,b}", "{ a }", "{}"],
    "hex": ["4f73", "00ff", "41"],
    "days": ["2020-01-02", "2020-1-2", "20200102"],
    "flags": ["true", "t", "yes", "0"],
    "sizes": ["S", "M"],
}
VALUES = {
    "int": ["0", "7", "-12", "16777217", "2147483647"],
    "bigint": ["1", "20200102", "9007199254740993"],
    "numeric(8,3)": ["1.5", "1.255", "-0.001", "99999.999"],
    "numeric": ["1.50", "0.1234567890123456789", "3"],
    "real": ["0.1", "1.2345678", "3"],
    "float8": ["0.1", "0.30000000000000004", "1e-7", "3"],
    "bool": ["true", "false"],
    "date": ["2020-01-02", "1999-12-31"],
    "timestamp": ["2020-01-02 03:04:05.678", "2020-01-02"],
    "timestamptz": ["2020-01-02 03:04:05.678+02", "2020-06-01 00:00Z"],
    "time": ["03:04:05.678", "12:00"],
    "interval": ["1 day", "24 hours", "1 month 2 seconds"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "bytea": ["Oslo", "4f", "\\x5c783466"],
    "json": TEXTS["documents"],
    "jsonb": ['{"a": 1}', '"12"', "12", '"true"', "[1]"],
    "size": ["S", "M", "10"],
    "int[]": ["{1}", "{1,2}", "{}", "{1,NULL}"],
    "float8[]": ["{0.1}", "{0.30000000000000004,1}"],
    "text[]": ["{a}", "{a,b}", '{"{a}"}'],
}
# For each kind of value, the new types with their USING clauses. `$` is the column.
WRAPPED = ["jsonb: to_jsonb($)", "json: to_json($)"]
TO_TEXT = ["text: $", "varchar(6): $::varchar(6)", *WRAPPED]
NUMBERS = ["float8: $", "real: $", "numeric: $", "numeric(30,1): $", "jsonb: $::text::jsonb"]
CHANGES = {
    "words": [
        *WRAPPED,
        "bytea: convert_to($, 'UTF8')",
        "bytea: $::bytea",
        "text[]: array[$]",
        "text[]: string_to_array($, ',')",
        "varchar(4): $::varchar(4)",
        "char(20): $",
        "citext: $",
        "name: $",
    ],
    "digits": ["numeric: $::numeric", "float8: $::float8"],
    "documents": [*WRAPPED, "jsonb: $::jsonb", "json: $::json"],
    "lists": ["text[]: $::text[]", "text[]: array[$]"],
    "hex": ["bytea: decode($, 'hex')"],
    "days": ["date: $::date"],
    "flags": ["bool: $::bool"],
    "sizes": ["size: $::size"],
    "int": [*TO_TEXT, *NUMBERS, "bool: $ <> 0", "int[]: array[$]", "text[]: array[$]"],
    "bigint": [*TO_TEXT, *NUMBERS, "money: $", "bytea: int8send($)"],
    "numeric(8,3)": [*TO_TEXT, "float8: $", "real: $", "int: $", "int: $ * 100", "money: $"],
    "numeric": [*TO_TEXT, "float8: $", "numeric(30,4): $", "numeric[]: array[$]"],
    "real": [*TO_TEXT, "numeric: $", "int: $", "numeric[]: array[$]"],
    "float8": [*TO_TEXT, "numeric: $", "real: $", "bigint: $", "float8[]: array[$]"],
    "bool": [*TO_TEXT, "int: $::int", "bool[]: array[$]"],
    "date": [*TO_TEXT, "timestamp: $", "timestamptz: $", "int: to_char($, 'YYYYMMDD')::int"],
    "timestamp": [
        *TO_TEXT,
        "date: $",
        "timestamp(0): $",
        "timestamptz: $",
        "text: to_char($, 'YYYY-MM-DD')",
        "text: to_char($, 'YYYY-MM-DD HH24:MI')",
        "bigint: extract(epoch from $)",
    ],
    "timestamptz": [*TO_TEXT, "timestamp: $", "date: $", "timestamptz[]: array[$]"],
    "time": [*TO_TEXT, "interval: $", "text: to_char($, 'HH24:MI')"],
    "interval": [*TO_TEXT, "bigint: extract(epoch from $)", "interval day: $"],
    "uuid": [*TO_TEXT, "bytea: uuid_send($)"],
    "inet": [*TO_TEXT, "text: host($)", "cidr: $"],
    "bytea": ["text: $", "text: encode($, 'hex')", "text: convert_from($, 'UTF8')", *WRAPPED],
    "json": ["text: $", "jsonb: $", "json[]: array[$]"],
    "jsonb": ["text: $", "json: $", "text: $ #>> '{}'"],
    "size": [*TO_TEXT, "size[]: array[$]"],
    "int[]": [*TO_TEXT, "text[]: $", "real[]: $", "int: $[1]", "text: array_to_string($, ',')"],
    "float8[]": ["text[]: $", "real[]: $", "numeric[]: $"],
    "text[]": ["text: $", "varchar(1)[]: $::varchar(1)[]", *WRAPPED],
}
# A rule that called everything hazardous would pass too, so these must be ready.
CERTAIN = {
    ("int", "text: $"),
    ("int", "jsonb: to_jsonb($)"),
    ("int", "int[]: array[$]"),
    ("float8", "text: $"),
    ("numeric(8,3)", "float8: $"),
    ("bool", "int: $::int"),
    ("date", "timestamp: $"),
    ("timestamptz", "text: $"),
    ("int[]", "text[]: $"),
    ("words", "citext: $"),
    ("sizes", "size: $::size"),
}
CERTAIN_WITH_THE_TRAIL = {
    ("words", "jsonb: to_jsonb($)"),
    ("words", "bytea: convert_to($, 'UTF8')"),
    ("words", "text[]: array[$]"),
    ("documents", "json: $::json"),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_ready_plan_gives_the_original_values_back(seed, database, cli):
    chance, is_audited = random.Random(seed), seed % 3 == 2
    cli.configure("sources.shop", url=database.url())
    database.run(TYPES)
    if is_audited:
        cli.json("audit", "install", code=0)
    changes = [(kind, change) for kind, each in CHANGES.items() for change in each]
    columns = {f"c{number}": change for number, change in enumerate(changes)}
    # With few rows, one awkward value is not covered by the hazard of another.
    rows = [
        {name: chance.choice((TEXTS | VALUES)[kind]) for name, (kind, _) in columns.items()}
        for _ in range(1 + seed % 2)
    ]

    # Each round leaves out the columns that the last plan's hazards named.
    for attempt in range(4):
        table = f"t{attempt}"
        read = f"select {', '.join(f'format($$%L$$, {name})' for name in columns)} from {table}"
        database.run(_creation(table, columns, rows))
        cli.json("pin", "--source", "shop", code=0)
        original = database.run(read)
        database.run(_drift(table, columns))
        (plan,) = cli.json("plan", table)["plans"]
        if plan["status"] == "ready":
            break
        assert plan["status"] == "hazardous", plan["violations"]
        named = {name for h in plan["hazards"] for name in re.findall(r"\bc\d+\b", h["message"])}
        assert named, plan["hazards"]
        columns = {name: change for name, change in columns.items() if name not in named}

    cli.json("apply", plan["id"], "--yes", code=0)
    for before, after in zip(original.splitlines(), database.run(read).splitlines(), strict=True):
        values = zip(columns.values(), before.split("|"), after.split("|"), strict=True)
        assert [each for each in values if each[1] != each[2]] == []
    assert set(columns.values()) >= CERTAIN | (CERTAIN_WITH_THE_TRAIL if is_audited else set())


def _creation(table, columns, rows):
    types = (f"{name} {'text' if kind in TEXTS else kind}" for name, (kind, _) in columns.items())
    values = (", ".join(sql.Literal(row[name]).as_string() for name in columns) for row in rows)
    inserts = "".join(f"insert into {table} values ({each});" for each in values)
    return f"create table {table}({', '.join(types)}); {inserts}"


def _drift(table, columns):
    clauses = (
        f"alter {name} type {change.replace(': ', ' using ', 1).replace('$', name)}"
        for name, (_, change) in columns.items()
    )
    return "".join(f"alter table {table} {clause};" for clause in clauses)


def test_the_trail_shows_a_detour_through_a_type_that_loses_values(database, cli):
    cli.configure("sources.shop", url=database.url())
    cli.json("audit", "install", code=0)
    database.run(
        "create table t(c0 timestamp, c1 numeric(4,2), c2 numeric(4,2), c3 int, c4 int, c5 int); "
        "insert into t values ('2020-01-02 03:04', 1.5, 1.5, 1, 1, 1); create table u(c3 int)"
    )
    cli.json("pin", "--source", "shop", code=0)
    database.send("alter table t alter c1 type int, alter c3 type text")
    database.send(
        "alter table t alter c0 type text using c0::date, alter c1 type text, "
        "alter c2 type text using c2::int, alter c4 type varchar(9) using c4::varchar(9), "
        "alter c5 type double precision using c5::float8; "
        "alter table u alter c3 type bigint; alter table t alter c3 type varchar"
    )
    (plan,) = cli.json("plan", "t")["plans"]
    assert [(h["kind"], h["message"][:2], h["rows"]) for h in plan["hazards"]] == [
        ("data_not_recoverable", name, 1) for name in ("c0", "c1", "c2")
    ]
