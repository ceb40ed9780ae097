"""The same contract on the same rows gives the same findings on all four engines.

Each seed makes a table of awkward values and a contract about it. PostgreSQL is the reference.
"""

import json
import math
import os
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from backstay.checks.contracts.judge import Judge
from backstay.checks.contracts.reading import read_contract
from backstay.domain.contract import Query
from backstay.domain.goal import Clock
from backstay.domain.period import Period
from backstay.domain.quarantine import QuarantinePolicy
from backstay.settings import Settings
from backstay.tools.engines import open_reader
from backstay.tools.rows import profile
from backstay.tools.rows.periods import Timeline, clock_of
from backstay.tools.rows.reader import Rows
from backstay.tools.rows.rule_check import RuleCheck
from backstay.workflows.workspace import Workspace
from tests.support import contracts
from tests.support.engines import OnIceberg, OnMySql, OnPostgres, OnTrino, new_schema

SEEDS = int(os.environ.get("TEST_ENGINE_SEEDS", "4"))
# The night after Oslo's clocks went back.
NOW = datetime(2026, 10, 26, 1, 30, tzinfo=UTC)
INDIA = timezone(timedelta(hours=5, minutes=30))
NOT_FINITE = [math.nan, math.inf, -math.inf]
HOURS = [-80, -49.5, -30, -27.5, -26, -4, -2.6, -2.4, -1, 0.5, 30]
VALUES = {
    "integer": [0, 1, -1, 2, 3, 7, 10, 9007199254740992, 9007199254740993],
    "double": [0.0, -0.0, 0.1, 0.1 + 0.2, 0.3, 1.5, -2.5, 10.0, 123456.1, 1e-7, 1e30],
    "real": [0.0, 0.1, 0.5, 1.5, -2.5, 10.0],
    "decimal": list(map(Decimal, ["0", "0.1", "0.3", "0.3001", "1.5", "-2.5", "99999999.9999"])),
    "text": ["a", "A", "a ", "á", "", " ", "N/A", "n/a", "it's", "a\\b", "a\n", "50%", "💥", "ab"],
    "boolean": [True, False],
    "date": [date(2026, 10, day) for day in (1, 23, 24, 25, 26, 30)],
    "local": [(NOW + timedelta(hours=each)).replace(tzinfo=None) for each in HOURS],
    "zoned": [(NOW + timedelta(hours=each)).astimezone(INDIA) for each in HOURS],
}
COLUMNS = {f"{kind} value": kind for kind in VALUES}
NUMBERS = ("integer", "double", "real", "decimal")
PATTERNS = ["^a$", "^[a-z]+$", "^a.$", "\\\\", "^(N/A|n/a)$", "'", "[$]|%$"]
QUERIES = [
    "select count(*) from {object} where \"text value\" = 'a'",
    'select count(distinct "text value") from {object}',
    'select sum("decimal value") from {object}',
    'select count(*) from {object} where "double value" > 1',
]


# All that a rule may use on Trino and MySQL. Each is one figure about the table.
FIGURES = """
count(*) filter (where b is not true) + 100 * count(*) filter (where b is false)
count(*) filter (where (i > 2) is not false)
sum(case when t like '%\\%' then 1 when t ilike 'n_a' then 100 when t not like 'a%' then 9 end)
count(*) filter (where t ~* '^a' and t !~ 'b$')
count(*) filter (where l between '2026-10-24' and '2026-10-25 22:00')
count(*) filter (where z not between '2026-10-25T00:00+02:00' and timestamptz '2026-10-26 00:00Z')
count(*) filter (where 1 < f) + 100 * count(*) filter (where f <= 0.3)
count(*) filter (where i in (1, 2) or t not in ('a', 'A'))
count(*) filter (where i is distinct from 1 and t is not null)
count(b) / 3 + sum(-i % 3) filter (where i < 99) + -7 / 2
sum(i) filter (where i < 99) / count(*)
sum(n) / 7 + max(n / 3) filter (where n < 9)
round(100.0 * count(t) / count(*), 1)
count(t)::float / nullif(count(*), 0) + count(t)::numeric / 7
avg(n) + avg(i) filter (where i < 99) - abs(min(n))
sum(length(trim(t)) + length(upper(t) || lower(t) || i::text))
sum((i > 1)::int) + sum(coalesce(b, false)::int)
count(distinct (t, b))
100 * count(distinct z::date) + count(distinct date_trunc('hour', l))
count(distinct date_trunc('month', d)) + sum(extract(day from z) + extract(hour from l))
count(*) filter (where z + interval '3 hours' > l and d < date '2026-10-26' - interval '1 day')
count(*) filter (where z < now() + interval '90 years' and d > current_date - interval '90 years')
(select sum(c - 1) from (select t, count(*) c from r group by t having count(*) > 1) x) + count(*)
(select count(*) from r a left join r o on a.t = o.t and a.i < o.i where o.i is null) + count(*)
count(*) + (select count(*) from (select t from r union select distinct trim(t) from r) x)
count(*) + (select count(*) from r a where not exists (select 1 from r o where o.i = a.i + 1))
count(*) + (select sum(k * n) from (select n, row_number() over (order by n) k from r) x)
count(*) + (select coalesce(n, -5) from r order by n desc limit 1)
""".strip().splitlines()
SHORT = dict(zip("ifgntbdlz", COLUMNS, strict=True))
SHORT_NAMES = ", ".join(f'"{name}" as {letter}' for letter, name in SHORT.items())


def rows_of(chance, has_nan):
    def value(kind):
        extra = NOT_FINITE if has_nan and kind in ("double", "real") else []
        return None if chance.random() < 0.15 else chance.choice(VALUES[kind] + extra)

    return [tuple(map(value, COLUMNS.values())) for _ in range(chance.choice([12, 40, 40]))]


def listed(chance, kind, has_nan):
    values = chance.sample(VALUES[kind], 2)
    if kind in NUMBERS:
        return [*map(str, values), *["NaN"] * (has_nan and kind in ("double", "real")), "0.5"]
    return [
        each.isoformat() if isinstance(each, date) else each
        for each in values[: 1 + (kind != "boolean")]
    ]


def property_of(chance, name, kind, has_nan):
    options, side = {}, chance.choice(["exclusiveM", "m"])
    if kind in NUMBERS:
        options = {
            f"{side}inimum": chance.choice([0, 0.1, -2.5]),
            f"{side}aximum": chance.choice([0.3, 1.5, 10]),
        }
        options["multipleOf"] = chance.choice([0.1, 0.5, 2])
    elif kind == "text":
        options = {"minLength": 1, "maxLength": 2, "pattern": chance.choice(PATTERNS)}
    elif kind != "boolean":
        options = {f"{side}aximum": chance.choice(VALUES[kind]).isoformat()}
    logical = {"double": "number", "real": "number", "decimal": "number", "text": "string"}
    logical |= {"integer": "number", "local": "timestamp", "zoned": "timestamp"}
    valid = {"validValues": listed(chance, kind, has_nan)}
    return {
        "name": name,
        "logicalType": logical.get(kind, kind),
        "logicalTypeOptions": options,
        "required": True,
        "unique": True,
        "quality": [{"metric": "invalidValues", "mustBe": 0, "arguments": valid}],
    }


def contract_of(chance, has_nan):
    key = chance.sample(list(COLUMNS), 2)
    parent = chance.choice(
        ["integer value", "text value", "decimal value", "zoned value", "double value"]
    )
    table = {
        "name": "t",
        "properties": [property_of(chance, name, kind, has_nan) for name, kind in COLUMNS.items()],
        "quality": [
            {"metric": "duplicateValues", "mustBe": 0, "arguments": {"properties": key}},
            {"metric": "rowCount", "mustBeGreaterThan": 20},
            *({"type": "sql", "query": query, "mustBe": 0} for query in QUERIES),
        ],
        "relationships": [{"from": f"t.{parent}", "to": f"parent.{parent}"}],
    }
    times = [f"t.{kind} value" for kind in ("date", "local", "zoned")]
    promises = [{"property": "latency", "value": 2, "unit": "h", "element": each} for each in times]
    promises += [
        {"property": "timeOfAvailability", "value": "02:00 Europe/Oslo", "element": each}
        for each in times
    ]
    blanks = [{"property": "nullEquivalents", "value": chance.sample(["", "N/A", "0", "-1"], 2)}]
    document = {"schema": [table], "slaProperties": promises, "customProperties": blanks}
    text = "".join(
        f"{name}: {json.dumps(part, ensure_ascii=False)}\n" for name, part in document.items()
    )
    contract = read_contract("orders.yaml", contracts.HEAD.format(name="orders") + text)
    assert not contract.mistakes
    return contract.tables[0].rules


def findings_on(engine, table, rules, zone):
    settings = Settings(**{engine.section: {"lake": engine.settings | {"time_zone": zone}}})
    (source,) = Workspace(settings).data_sources()
    with open_reader(source, 120) as reader:
        shape = reader.readable(table, engine.schema)
        check = RuleCheck(reader, Rows(shape), Judge("lake", shape.name, NOW), (), 1)
        results = check.run([rule for rule in rules if not isinstance(rule.test, Query)], {})
        results += [check.query(rule) for rule in rules if isinstance(rule.test, Query)]
        found = {
            (each.finding.kind, each.finding.column, each.finding.constraint): (
                each.holds,
                each.finding.severity,
                each.rows,
                # The engines' names for a type may have its precision.
                None if each.finding.kind == "type_mismatch" else each.finding.note,
                len(each.samples),
            )
            for each in results
        }
        for figure in FIGURES:
            query = f"with r as (select {SHORT_NAMES} from {{object}}) select {figure} from r"
            if engine.section == "sources":  # In a lake's own process, DuckDB's meaning holds.
                value = reader.own_figure(query, {"object": Rows(shape)}, {})
                found[figure] = f"{float(value):.10g}"
        for name in ("date value", "local value", "zoned value"):
            clock = clock_of(source, QuarantinePolicy(name))
            clock = (
                clock
                if name == "date value"
                else Clock(random.Random(table).choice(list(Period)), clock.zone)
            )
            timeline = Timeline(shape.needed(name), clock)
            recent = timeline.between(NOW - timedelta(days=3), NOW + timedelta(days=3))
            figures = {"rows": profile.ROW_COUNT, "newest": profile.newest_time(timeline.moment)}
            periods = profile.measure(reader, Rows(shape).source, figures, recent, timeline)
            found[name] = periods["rows"], {at: float(n) for at, n in periods["newest"].items()}
    return found


def test_the_same_contract_on_the_same_rows_gives_the_same_findings(
    database, mysql, trino, tmp_path
):
    """One test, so that one worker starts the servers."""
    for seed in range(SEEDS):
        chance, has_nan, schema = random.Random(seed), bool(seed % 2), new_schema()
        rows, parents = rows_of(chance, has_nan), rows_of(chance, has_nan)[:8]
        rules, zone = contract_of(chance, has_nan), ["Europe/Oslo", "UTC"][seed // 2 % 2]
        engines = [
            OnPostgres(database, schema),
            OnIceberg(tmp_path, schema),
            OnTrino(trino, schema),
        ]
        engines += [] if has_nan else [OnMySql(mysql, schema)]  # It cannot hold NaN.
        for engine in engines:
            engine.create("t", COLUMNS, rows)
            engine.create("parent", COLUMNS, parents)
        expected, *others = (findings_on(engine, "t", rules, zone) for engine in engines)
        for engine in engines[1:3]:
            engine.catalog.close()
        verdicts = [each[0] for name, each in expected.items() if isinstance(name, tuple)]
        assert None not in verdicts
        assert verdicts.count(False) > 20 and verdicts.count(True) > 10
        differing = [
            f"{type(engine).__name__} {name}: {found[name]}, not {expected[name]}"
            for engine, found in zip(engines[1:], others, strict=True)
            for name in found
            if found[name] != expected[name]
        ]
        if differing:
            pytest.fail("\n".join([f"Seed {seed}:", *differing]), pytrace=False)
