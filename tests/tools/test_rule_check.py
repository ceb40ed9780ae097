"""Each kind of rule, on real rows."""

import re
from datetime import UTC, datetime

import pytest

from backstay.checks.contracts.judge import Judge
from backstay.checks.contracts.reading import read_contract
from backstay.domain.contract import Query
from backstay.tools.postgres.reader import reader_of
from backstay.tools.rows.reader import Rows
from backstay.tools.rows.rule_check import RuleCheck
from tests.support import workspace
from tests.support.contracts import custom, text_of

NOW = datetime(2026, 7, 1, 8, tzinfo=UTC)


@pytest.fixture
def results(database):
    """Gives those that did not pass."""

    def run(script, *columns, role="postgres", **parts):
        database.run(script)
        contract = read_contract("c.yaml", text_of(columns, **parts))
        assert not contract.notes
        (table,) = contract.tables
        with reader_of(workspace().one_source(database.url(role)), 60) as reader:
            rows = Rows(reader.readable(table.table, "public"))
            check = RuleCheck(reader, rows, Judge("shop", rows.shape.name, NOW), table.keys, 10)
            queries = [rule for rule in table.rules if isinstance(rule.test, Query)]
            found = check.run([rule for rule in table.rules if rule not in queries], {})
            return [result for result in [*found, *map(check.query, queries)] if not result.holds]

    return run


def table(kind, values):
    return f"create table t(a {kind}); insert into t select unnest(array[{values}]::{kind}[])"


def options(text, logical="number"):
    return f"logicalType: {logical}, logicalTypeOptions: {{{text}}}"


def metric(name, limit="mustBe: 0", **arguments):
    given = ", ".join(f"{key}: {value}" for key, value in arguments.items())
    return f"quality: [{{metric: {name}, {limit}, arguments: {{{given}}}}}]"


BLANKS = custom(nullEquivalents="['', N/A, -999]")


@pytest.mark.parametrize(
    ("kind", "values", "clause", "broken"),
    [
        ("int", "1, null", "required: true", 1),
        ("text", "'x', '', 'N/A', 'n/a', null", f"required: true, {BLANKS}", 3),
        ("numeric(9,2)", "-999, 1", f"required: true, {BLANKS}", 1),
        ("date", "'2026-01-01', null", f"required: true, {BLANKS}", 1),
        ("text", "'-', null", metric("missingValues", missingValues="[null, '-']"), 2),
        ("text", "'N/A'", f"{metric('nullValues')}, {BLANKS}", 0),
        ("int", "1, 2, 3, null", metric("nullValues", "mustBeLessThan: 25, unit: percent"), 1),
        ("int", "1, 2, 3, null", metric("nullValues", "mustBeLessOrEqualTo: 25, unit: percent"), 0),
        ("text", "'NO', 'no', null", metric("invalidValues", validValues="[NO]"), 1),
        ("text", "'x', 'N/A'", f"{metric('invalidValues', validValues='[x]')}, {BLANKS}", 0),
        ("text", "'it''s', '%s\\'", metric("invalidValues", validValues="[it's, '%s\\']"), 0),
        ("char(3)", "'a', 'b'", "enum: [{value: a}]", 1),
        ("smallint", "1, 2", metric("invalidValues", validValues="[1.0, 99999]"), 1),
        ("bool", "true, false", metric("invalidValues", validValues="[true]"), 1),
        ("text", "'ab c', 'abc'", options(r"pattern: '^ab\b'", "string"), 1),
        ("text", "'äö', 'abc'", options("maxLength: 2", "string"), 1),
        ("float8", "0, -1, 'NaN', null", options("minimum: 0"), 2),
        ("float8", "9, 10, 'Infinity'", options("exclusiveMaximum: 10"), 2),
        ("real", "0.1", options("maximum: 0.1"), 0),
        ("int", "5, -999", f"{options('minimum: 0')}, {BLANKS}", 0),
        ("numeric", "0.15, 0.16", options("multipleOf: 0.05"), 1),
        ("date", "'2026-01-01', '2025-12-31'", options("minimum: 1 Jan 2026", "date"), 1),
        (
            "timestamptz",
            "'2025-12-31 23:00Z', '2025-12-31 22:59Z'",
            options("minimum: 2026-01-01, defaultTimezone: Europe/Oslo", "timestamp"),
            1,
        ),
        ("time", "'09:00', '18:01'", options("maximum: '18:00:00'", "time"), 1),
        ("int", "1, 1, 1, 2, null, null", "unique: true", 2),
        ("text", "'N/A', 'N/A', 'x'", f"unique: true, {BLANKS}", 0),
    ],
)
def test_the_rows_that_break_a_rule_are_counted_and_named(
    kind, values, clause, broken, results, database
):
    found = results(table(kind, values), f"{{name: a, {clause}}}")
    assert [(result.holds, result.rows) for result in found] == [(False, broken)] * bool(broken)
    for result in found:
        named = int(database.value(f"select count(*) from ({result.query}) q"))
        is_repeat = result.finding.kind == "duplicate_keys"
        assert (named, len(result.samples)) == ((3, 1) if is_repeat else (broken, broken))


UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TYPES = """create schema hidden; create extension citext schema hidden;
    create extension hstore schema hidden; create type mood as enum ('ok', 'sad');
    create domain email as hidden.citext check (value like '%@%');
    create type pair as (n int, word hidden.citext);"""
# A type; the contract's spelling of a value; two rows with that value, and one with another.
SPELLINGS = [
    ("inet", "10.0.0.1", "'10.0.0.1', '10.0.0.1/32', '10.0.0.2'"),
    ("cidr", "10.1/16", "'10.1.0.0/16', '10.1/16', '10.2/16'"),
    ("macaddr", "08-00-2B-01-02-03", "'08002b010203', '08:00:2b:01:02:03', '08002b010204'"),
    ("hidden.citext", "Oslo", "'OSLO', 'oslo', 'Bergen'"),
    ("email", "Ana@x", "'ANA@x', 'ana@x', 'ben@x'"),
    ("hidden.citext[]", "{Oslo}", "'{OSLO}', '{oslo}', '{}'"),
    ("hidden.hstore", "b=>2, a=>1", "'a=>1,b=>2', 'b=>2,a=>1', 'a=>2'"),
    ("uuid", UUID.upper(), f"'{UUID}', '{UUID}', gen_random_uuid()"),
    ("interval", "24 hours", "'1 day', '1440 min', '1 hour'"),
    ("timestamptz", "2026-01-01T01:00+01", "'2026-01-01', '2026-01-01 00:00Z', '2027-01-01'"),
    ("time", "9:00", "'09:00', '9:00 am', '10:00'"),
    ("bool", "True", "true, true, false"),
    ("money", "1.5", "'1.50', '$1.5', '0'"),
    ("numeric", "1.50", "1.5, 1.500, 2"),
    ("char(3)", "a ", "'a', 'a  ', 'b'"),
    ('"char"', "a", "'a', 'a', 'N'"),
    ("oid", "007", "'7', '7', '8'"),
    ("bytea", "ab", r"'ab', '\x6162', 'c'"),
    ("mood", "ok", "'ok', 'ok', 'sad'"),
    ("pair", "(01,Oslo)", "'(1,OSLO)', '(1,oslo)', '(2,oslo)'"),
    ("int[]", "{1, 2}", "'{1,2}', '{1,2}', '{1}'"),
    ("int4range", "[1,2]", "'[1,3)', '(0,2]', '[1,9)'"),
    ("json", '{"b":2,"a":1}', """'{"a": 1, "b": 2}', '{"b":2, "a":1.0}', '{}'"""),
    ("json[]", "{1}", "'{1}', '{1.0}', '{2}'"),
    ("jsonb", "red", """'"red"', '"red"', '"blue"'"""),
    ("box", "(0,0),(1,2)", "'(1,2),(0,0)', '(0,0),(1,2)', '(0,0),(2,1)'"),
    ("xml", "<a/>", "'<a/>', '<a/>', '<b/>'"),
]


def test_values_are_compared_in_the_type_of_their_column(results, database):
    """The role has no rights on the extensions' schema."""
    kinds, columns, rows = [], [], []
    for number, (kind, spelling, values) in enumerate(SPELLINGS):
        kinds.append(f"c{number} {kind}")
        rows.append([*re.findall(r"'[^']*'|[^, ]+", values), "null", "null"])
        rules = (
            f"{{metric: invalidValues, mustBe: 0, arguments: {{validValues: ['{spelling}']}}}}, "
            "{metric: missingValues, mustBe: 0, "
            f"arguments: {{missingValues: ['{spelling}', '', N/A, today]}}}}"
        )
        link = f"relationships: [{{to: p.c{number}}}]"
        columns.append(f"{{name: c{number}, unique: true, quality: [{rules}], {link}}}")
    tuples = [f"({', '.join(row)})" for row in zip(*rows, strict=True)]
    script = f"""{TYPES} set timezone = utc; create table t({", ".join(kinds)});
        create table p(like t); insert into t values {", ".join(tuples)};
        insert into p values {tuples[0]}, {tuples[3]}; grant select on t, p to monitor"""
    found = results(script, *columns, role="monitor")
    counts = {kind: {} for kind, *_ in SPELLINGS}
    for result in found:
        kind = SPELLINGS[int(result.finding.column[1:])][0]
        counts[kind][result.finding.kind] = (result.rows, result.total, len(result.samples))
    expected = {
        "duplicate_keys": (1, 5, 1),
        "invalid_values": (1, 5, 1),
        "blank_values": (4, 5, 4),
        "broken_references": (1, 5, 1),
    }
    assert {kind: each for kind, each in counts.items() if each != expected} == {}
    repeats = [r.query for r in found if r.finding.kind == "duplicate_keys"]
    named = ", ".join(f"(select count(*) from ({query}) q)" for query in repeats)
    assert database.value(f"select 2 = all(array[{named}])") == "t"


def test_bounds_patterns_and_references_follow_the_type_too(results):
    found = results(
        f"""{TYPES} create table p(city hidden.citext unique);
        insert into p values ('Oslo'), (null), (null);
        create table t(fee money, ip inet, city text, ok bool, id uuid);
        insert into t values ('-1', '10.0.0.1', 'OSLO', false), ('0.15', '::1', 'Rome', true),
            (null, null, null, null)""",
        f"{{name: fee, {options('minimum: 0, multipleOf: 0.5')}}}",
        "{name: ip, " + options("pattern: '^[0-9.]+$'", "string") + "}",
        "{name: city, relationships: [{to: p.city}]}",
        f"{{name: ok, required: true, {custom(nullEquivalents='[N, 0]')}}}",
        f"{{name: id, {metric('invalidValues', validValues=f'[{UUID}, NULL, a0ee]')}}}",
    )
    assert [(r.finding.column, r.rows, r.total) for r in found[:-1]] == [
        (name, 1, 3) for name in ("fee", "fee", "ip", "city", "ok")
    ]
    assert "not checked: 'a0ee' is not a value of the column's type, uuid" in str(found[-1])


@pytest.mark.parametrize(
    ("kind", "promise", "holds"),
    [
        ("int", "physicalType: SERIAL", True),
        ("varchar(9)", "physicalType: varchar", True),
        ("varchar(9)", "physicalType: VARCHAR (8)", False),
        ("price", "physicalType: 'decimal(9, 2)'", True),
        ("price", "physicalType: public.price", True),
        ("float8", "physicalType: double, logicalType: number", True),
        ("text", "physicalType: double, logicalType: number", False),
        ("timestamp", "physicalType: timestamptz", False),
        ("uuid", "logicalType: string", True),
        ("numeric(9,2)", "logicalType: integer", False),
        ("int", "physicalType: 'int); drop table t; --'", None),
    ],
)
def test_a_type_is_compared_by_meaning(kind, promise, holds, results):
    script = f"create domain price as numeric(9,2); create table t(a {kind})"
    assert [r.holds for r in results(script, f"{{name: a, {promise}}}")] == [holds] * (not holds)


def test_a_composite_key_and_references_to_a_parent_with_repeats(results):
    script = """create schema ref; create table ref.p(x int, y text);
        insert into ref.p values (1, 'a'), (1, 'a'); create table t(a int, b text);
        insert into t values (1, 'a'), (1, 'a'), (1, 'b'), (2, null)"""
    link = "relationships: [{from: [t.a, t.b], to: [ref.p.x, ref.p.y]}]"
    columns = (f"{{name: {name}, primaryKey: true, required: false}}" for name in "ab")
    nulls, repeats, orphans = results(script, *columns, on_table=link)
    assert (nulls.finding.column, nulls.rows) == ("b", 1)
    assert (repeats.rows, str(repeats.samples[0])) == (1, "a='1', b='a', rows='2'")
    assert (orphans.rows, orphans.total, str(orphans.samples[0])) == (1, 4, "a='1', b='b'")


@pytest.mark.parametrize(
    ("band", "move"), [("[2, 3]", None), ("[3, 4]", "warn"), ("[0, 1]", "stop")]
)
def test_too_few_rows_only_warn_and_too_many_stop(band, move, results):
    rule = f"quality: [{{metric: rowCount, mustBeBetween: {band}}}]"
    assert [r.move for r in results(table("int", "1, 2"), "name: a", on_table=rule)] == [
        move
    ] * bool(move)


@pytest.mark.parametrize(
    ("kind", "values", "promise", "said"),
    [
        ("timestamptz", "'2026-07-01 06:00Z'", "latency, value: 2h", None),
        ("timestamptz", "'2026-07-01 05:59Z', '2030-01-01'", "latency, value: 2h", "05:59 UTC"),
        ("timestamp", "null", "latency, value: 2h", "no row"),
        ("date", "'2026-06-30'", "latency, value: 8h", None),
        ("timestamptz", "'2026-07-01 03:59Z'", "timeOfAvailability, value: 6:00 Europe/Oslo", None),
        (
            "timestamp",
            "'2026-07-01 04:01'",
            "timeOfAvailability, value: 6:00 Europe/Oslo",
            "at 06:01",
        ),
        (
            "timestamptz",
            "'2026-06-30 21:59Z'",
            "timeOfAvailability, value: 6:00 Europe/Oslo",
            "nothing",
        ),
        ("timestamptz", "'2026-07-01 07:00Z'", "timeOfAvailability, value: 11:00+02:00", None),
        ("date", "'2026-06-30'", "timeOfAvailability, value: 6:00 UTC", "nothing"),
        ("date", "'2026-06-30'", f"timeOfAvailability, value: 6:00 UTC, {custom(lagDays=1)}", None),
    ],
)
def test_freshness_and_landing_by_a_time_of_day(kind, values, promise, said, results):
    rest = f"slaProperties: [{{element: a, property: {promise}}}]"
    found = results(table(kind, values), "name: a", rest=rest)
    assert [(r.holds, said in str(r)) for r in found] == [(False, True)] * bool(said), found


def test_broken_rules_and_drifted_columns_leave_the_others_running(results):
    found = results(
        """create table t(amount text, "Odd ""name" int, doc uuid, code text);
        insert into t values ('-5', null, null, 'x')""",
        f"{{name: amount, {options('minimum: 0')}}}",
        "{name: gone, required: true}",
        f"{{name: doc, {metric('invalidValues', validValues='[1]')}}}",
        f"{{name: code, {options('pattern: ( ', 'string')}}}",
        "{name: 'odd \"name', required: true}",
    )
    assert [(r.finding.kind, r.holds) for r in found] == [
        ("type_mismatch", False),
        ("out_of_range", None),
        ("column_missing", False),
        ("null_values", None),
        ("invalid_values", None),
        ("invalid_values", None),
        ("null_values", False),
    ]


@pytest.mark.parametrize(
    ("query", "holds", "said"),
    [
        ("select count(*) from {object} o where o.{property} < 0; -- done", False, "gave 1"),
        ("select bool_or(a > 5) from t where '{x}' <> ''", True, ""),
        ("select nextval('s')", None, "read-only"),
        ("select empty()", None, "read-only"),
        ("select a from t", None, "one row"),
        ("select max(a) from t where false", None, "null"),
        ("select ('secret' || a)::int from t", None, "a value was refused"),
    ],
)
def test_a_contracts_own_query_only_reads(query, holds, said, results, database):
    script = f"""{table("int", "-1, 2")}; create sequence s;
        create function empty() returns int language sql as 'delete from t returning 1'"""
    found = results(script, f'{{name: a, quality: [{{type: sql, mustBe: 0, query: "{query}"}}]}}')
    assert [(r.holds, said in str(r)) for r in found] == [(holds, True)] * (not holds), found
    assert database.value("select count(*) from t") == "2"


def test_one_pass_serves_all_rules_and_one_more_their_samples(database):
    counted = """create table base as select n a, n b from generate_series(1, 50) n;
        create function pass() returns bool language plpgsql stable as
        $$ begin raise notice 'pass'; return true; end $$;
        create view t as select * from base where (select pass())"""
    database.run(counted)
    columns = [
        f"{{name: {name}, required: true, unique: true, {options('minimum: 20')}}}" for name in "ab"
    ]
    (governed,) = read_contract("c.yaml", text_of(columns)).tables
    passes = []
    with reader_of(workspace().one_source(database.url()), 60) as reader:
        reader._connection.add_notice_handler(passes.append)
        rows = Rows(reader.readable("t", "public"))
        found = RuleCheck(reader, rows, Judge("", rows.shape.name, NOW), (), 10).run(
            governed.rules, {}
        )
    assert [(r.rows, len(r.samples)) for r in found if not r.holds] == [(19, 10)] * 2
    assert len(passes) == 2
