"""Over random tables, quarantine and reinstating leave pg_dump as it was, or nothing is moved.

TEST_SEEDS=500 tries more tables.
"""

import os
import random

import pytest

from backstay.domain.errors import RefusedError
from tests.support.quarantine import prepare, reinstate, set_aside, trigger

TYPES = """
create type mood as enum ('ok', 'it''s'); create type pair as (a int, b text);
create domain code as varchar(3); create table other (n int, t int);
insert into other values (0, 1), (0, 2);
create table log.seen (id serial, what text);
create function public.shout(text) returns text language sql immutable as 'select upper($1)';
"""
VALUES = {
    "bigint": ["-9223372036854775808", "0"],
    "numeric": ["1.500", "NaN", "1e-30"],
    "numeric(9, 2)": ["1.5", "-0.01"],
    "real": ["0.1", "-0", "Infinity"],
    "float8": ["0.30000000000000004", "NaN", "5e-324", "-0"],
    "money": ["1.25"],
    "bool": ["t", "f"],
    "text": ["", " a ", "NULL", "\\N\t\n", "é'\"{}%s"],
    "varchar(3)": ["ab ", ""],
    "char(4)": ["a", ""],
    '"char"': ["a"],
    "bytea": ["\\x00ff", ""],
    "date": ["0044-03-15 BC", "infinity"],
    "timestamp(3)": ["2020-02-29 01:02:03.456"],
    "timestamptz": ["1890-01-01 00:00+05:30", "2020-01-01 00:00:00.000001Z"],
    "timetz": ["24:00+02"],
    "interval": ["1 mon -2 s", "24 hours"],
    "interval year to month": ["14 months"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "inet": ["10.0.0.1", "::1/64"],
    "json": ['{"a":  1, "a": 2}', "null"],
    "jsonb": ['{"a": 1.50}', "null"],
    "bit(3)": ["101"],
    "varbit": ["", "01"],
    "int[]": ["[0:1]={1,NULL}", "{}", "{{1},{2}}"],
    "char(2)[]": ["{a}"],
    "tstzrange": ["empty", "[2020-01-01,)"],
    "tsvector": ["a:1A b"],
    "point": ["(0.1,-0)"],
    "regclass": ["raw.other"],
    "mood": ["it's"],
    "mood[]": ["{ok}"],
    "pair": ["(,)", '(1,"")'],
    "code": ["abc"],
}
COLUMNS = [
    "made int generated always as identity",
    "counted serial",
    "twice int generated always as (2 * id) stored",
    "chance float8 default random()",
    '"Odd ""name" text default \'x\'',
    "t text default 'the alias'",
    "number int default 7",
]
LOG = "insert into log.seen (what) values (shout(tg_op))"
# The rows must go, and come back.
HARMLESS = [
    trigger("audit", "after insert or delete", f"{LOG}; return null"),
    trigger("early", "before insert or delete", f"{LOG}; return coalesce(new, old)"),
    trigger("once", "after insert or delete", f"{LOG}; return null", "statement"),
    trigger("stamp", "before insert", "new.at = now(); return new"),
    trigger("always", "before insert", "new.at = null; return new")
    + "alter table t enable always trigger always",
    trigger("off", "before insert", "return null") + "alter table t disable trigger off",
    trigger("skip", "before insert", "return null"),
    trigger("late", "after insert", "update t set at = now() where id = new.id; return null"),
    "create rule gone as on delete to t do also insert into log.seen (what) values ('rule')",
    "create rule nothing as on insert to t do instead nothing",
    "alter table t add check (shout('a') = 'A')",
    "alter table t add check (id > 0) not valid",
    "alter table log.seen enable row level security, force row level security; "
    "create policy p on log.seen using (true)",
    "alter table t add dropped int default 1; alter table t drop dropped",
    "alter table t add later text default 'missing'",
    "create unique index on t (id)",
    "alter table t enable row level security; create policy q on t using (bad = 0)",
]
# Quarantine may be refused, but not reinstating.
DOUBTFUL = [
    trigger("nulls", "before delete", "update other set t = null where t = old.id; return old"),
    trigger("wipes", "after delete", "truncate other; return null"),
    trigger("drops", "after delete", "drop table if exists other; return null"),
    trigger("charges", "after insert", "update other set n = n + 1; return null"),
    trigger(
        "counts",
        "after insert or delete",
        "update other set n = n + case tg_op when 'INSERT' then 1 else -1 end; return null",
    ),
    trigger("touches", "after delete", "update t set at = now(); return null"),
    trigger("soft", "before delete", "update t set at = null where id = old.id; return null"),
    trigger("guards", "before insert", "raise 'closed'"),
    "create rule keep as on delete to t do instead nothing",
    "alter table t add check (bad = 0) not valid",
    "alter table other add unique (t); "
    "alter table t add foreign key (id) references other (t) not valid",
    "alter table t add unique (id); delete from other where t not in (select id from only t); "
    "alter table other add foreign key (t) references t (id) on delete set null",
    "alter table t add padded bpchar default 'a  '",
    "alter table t enable row level security, force row level security; "
    "create policy p on t using (id > 1)",
    "create function stale() returns int language sql immutable as 'select 1'; "
    "alter table t add kept int generated always as (stale()) stored; "
    "create or replace function stale() returns int language sql immutable as 'select 2'",
]
FEATURES = HARMLESS + DOUBTFUL


def literal(value):
    return "null" if value is None else "'" + value.replace("'", "''") + "'"


def random_table(seed):
    """A script, and whether a refusal is allowed. Each feature has a seed that is sure of it."""
    chance = random.Random(seed)
    features = {FEATURES[seed % len(FEATURES)], *chance.sample(HARMLESS, chance.randint(0, 2))}
    if seed >= len(FEATURES) and chance.random() < 0.2:
        features.add(chance.choice(DOUBTFUL))

    def typed(prefix, count):
        return {f"{prefix}{n}": kind for n, kind in enumerate(chance.sample(list(VALUES), count))}

    def declared(columns):
        return [f"{name} {kind}" for name, kind in columns.items()]

    own, layout = typed("c", 6), chance.choice(["plain", "partitioned", "inherited"])
    if layout == "partitioned" and any("foreign key (id)" in each for each in features):
        layout = "plain"  # PostgreSQL has such a key only from version 18.
    columns = ["id int", "bad int", "at timestamptz", *declared(own), *chance.sample(COLUMNS, 3)]
    chance.shuffle(columns)
    script, tables = [TYPES, f"create table t ({', '.join(columns)})"], {"t": own}
    if layout == "partitioned":
        script[-1] += " partition by range (id)"
        script.append("create table t1 partition of t for values from (0) to (4)")
        script.append("create table t2 partition of t default partition by list (id)")
        script.append("create table t3 partition of t2 default")
    elif layout == "inherited":
        # The quarantine tables share the names of their columns, and not the types.
        for name, parent, prefix in (("a", "t", "x"), ("b", "t", "x"), ("aa", "a", "y")):
            added = typed(prefix, chance.randint(0, 2))
            script.append(f"create table {name} ({', '.join(declared(added))}) inherits ({parent})")
            tables[name] = tables[parent] | added
    for number in range(1, 10):
        name = chance.choice(list(tables))
        values = {c: chance.choice([*VALUES[kind], None]) for c, kind in tables[name].items()}
        values |= {"id": str(number), "at": "2001-01-01", "bad": str(number % 2)}
        if name != "t" and COLUMNS[0] in columns:
            values["made"] = str(number)
        listed = ", ".join(map(literal, values.values()))
        script.append(f"insert into {name} ({', '.join(values)}) values ({listed})")
    script += [each for each in FEATURES if each in features]
    return ";\n".join(script), not features.isdisjoint(DOUBTFUL)


def dumped(database):
    """Rows have no order. The quarantine table stays, and audit triggers may log."""
    text = database.dump("--exclude-table=raw.t_quarantine", "--exclude-table-data=log.*")
    return [sorted(part.splitlines()) for part in text.split("\n\n")]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", len(FEATURES)))))
def test_the_round_trip_changes_nothing_or_is_refused_beforehand(seed, database, cli):
    script, may_refuse = random_table(seed)
    prepare(database, cli, script)
    cli.configure("sources.shop", url=database.url())  # Row security would stop it at the plan.
    before = dumped(database)
    try:
        quarantined = set_aside()
    except RefusedError:
        if not may_refuse:
            raise
    else:
        assert database.value("select count(*), sum(bad) from raw.t") == "4|0", script
        if seed % 2:
            reinstate(quarantined, rows="2,4")
        assert reinstate(quarantined).held == 0
        assert database.value("select count(*) from raw.t_quarantine") == "0"
    assert dumped(database) == before, script
