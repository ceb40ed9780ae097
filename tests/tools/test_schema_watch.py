"""Scans over time, and under the conditions of a production database."""

import psycopg
import pytest

from backstay.settings import load_settings
from backstay.tools.postgres.server import (
    OLDEST_VERSION,
    throwaway_server,
)
from backstay.workflows.drift.scan import scan
from backstay.workflows.workspace import Workspace
from tests.support.database import Database
from tests.support.pooler import pgbouncer
from tests.support.replica import replica_of

RICH_SCHEMA = """
create type mood as enum ('ok', 'held');
create domain price as numeric(9,2) not null check (value between 0 and 99 and value <> 5);
create table u(id int generated always as identity primary key, gone int, m mood default 'ok');
alter table u drop gone;
create table t(id serial primary key, u int not null references u, p price,
    c varchar(9) collate "C" check (c in ('a', 'b')), at timestamptz default current_timestamp,
    twice int generated always as (id * 2) stored);
create unique index on t(lower(c)) where p > 1;
alter table t enable row level security;
create policy mine on t using (c = current_user);
create table ev(d date not null, x int) partition by range (d);
create table ev1 partition of ev default;
create view v as select id, extract(year from at) as y, c in ('a', 'z') as f from t where p > 0;
create view w as select v.id, (select max(x) from ev where x > v.id) from v join u on u.id = v.id;
create view x as with k as (select id from u) select id from k union select id from t order by 1;
create materialized view m as select count(*) from w;
"""


def test_a_scan_works_through_pgbouncer_and_leaves_its_session_alone(pinned, database, cli):
    pinned(RICH_SCHEMA)
    with pgbouncer(database.server) as pooler:
        pooled = Database(pooler, database.name)
        cli.configure("sources.shop", url=pooled.url("monitor"))
        assert cli.findings() == []
        database.run("alter table ev alter d drop not null")
        assert cli.findings() == [("nullability_changed", "ev", "d")]
        (plan,) = cli.json("plan")["plans"]
        assert "behind a pooler" in plan["hazards"][-1]["message"]
        settings = "show search_path; show lock_timeout; show default_transaction_read_only"
        assert pooled.run(settings, "monitor") == database.run(settings, "monitor")


def test_a_replica_shows_the_primarys_drift_by_identity(pinned, database, cli):
    pinned(RICH_SCHEMA)
    database.run("alter table t rename c to code")
    with replica_of(database.server) as replica:
        standby = Database(replica, database.name)
        assert standby.value("select pg_is_in_recovery()") == "t"
        cli.configure("sources.shop", url=standby.url("monitor"))
        assert cli.findings() == [("column_renamed", "t", "c")]


def test_a_major_upgrade_is_no_drift_and_hides_none(database, cli):
    with throwaway_server(print, OLDEST_VERSION) as oldest, throwaway_server(print, 18) as newest:
        old, new = Database(oldest, "shop").create(), Database(newest, "shop").create()
        old.run(RICH_SCHEMA)
        cli.configure("sources.shop", url=old.url())
        cli.json("pin", "--source", "shop", code=0)
        new.run(old.dump() + "\nalter table public.ev alter x set default 1")
        cli.configure("sources.shop", url=new.url())
        assert cli.findings() == [("default_changed", "ev", "x")]

        new.run("alter table t rename c to code")
        assert ("column_renamed", "t", "c") in cli.findings(), "it was not anchored again"
        assert len(cli.json("history", "public.t")["versions"]) == 1


def test_the_number_of_statements_does_not_grow_with_the_tables(pinned, database, cli, monkeypatch):
    sent, execute = [], psycopg.Cursor.execute
    monkeypatch.setattr(
        psycopg.Cursor, "execute", lambda *a, **k: sent.append(a[1]) or execute(*a, **k)
    )
    counts = []
    for numbers in (range(2), range(2, 60)):
        pinned("".join(f"create table t{n}(a int primary key, b int);" for n in numbers))
        database.run("".join(f"alter table t{n} drop b;" for n in numbers))
        sent.clear()
        assert len(cli.findings()) == len(numbers)
        counts.append(len(sent))
    assert counts[0] == counts[1] > 0


def test_a_migration_in_progress_is_seen_whole_or_not_at_all(pinned, database, cli):
    pinned(
        "create table t(a int default 1); create table u(a int default 1); create table w(a int)"
    )
    database.run("alter table w drop a")
    with database.in_transaction("alter table t drop a; alter table u drop a"):
        assert cli.findings() == [("column_dropped", "w", "a")]


def test_a_locked_table_that_has_changed_is_unchecked(pinned, database, cli):
    pinned("create table t(a int); create table u(a int)")
    database.run("alter table t alter a set default 1; alter table u drop a")
    with database.in_transaction("lock table t"):
        report = cli.json("scan", code=1)
    assert [finding["table"] for finding in report["findings"]] == ["u"]
    assert [(u["table"], "locked" in u["reason"]) for u in report["unchecked"]] == [("t", True)]


def test_a_revert_resolves_the_case_and_is_no_rewrite(pinned, database, cli):
    pinned("create table t(a float8); insert into t values (1.5)")
    database.run("alter table t alter a type text")
    assert cli.findings() == [("type_changed", "t", "a")]
    database.run("alter table t alter a type float8 using a::float8")
    assert len(cli.json("scan", code=0)["resolved"]) == 1
    assert [case["status"] for case in cli.json("cases", "--all")["cases"]] == ["resolved"]

    database.run("alter table t alter a type float8 using a * 100")
    assert cli.findings() == [("column_rewritten", "t", "a")]
    database.run("vacuum full t")
    database.restore_from_dump()
    assert cli.findings() == [("column_rewritten", "t", "a")]


def test_the_audit_trail_confirms_a_rewrite(pinned, database, cli):
    pinned("create table t(a int); create table u(a int)")
    database.run("alter table t alter a type int using a * 2")
    cli.json("audit", "install", code=0)
    database.run("alter table u alter a type int using a * 2")
    found = {
        f["table"]: (f["severity"], f["note"].split()[0]) for f in cli.json("scan")["findings"]
    }
    assert found == {"t": ("medium", "suspected:"), "u": ("high", "confirmed")}


def test_a_column_that_was_dropped_before_a_restore_and_added_after_is_replaced(
    pinned, database, cli
):
    pinned("create table t(a int, b int)")
    database.run("alter table t drop a")
    database.restore_from_dump()
    assert cli.findings() == [("column_dropped", "t", "a")]
    database.run("alter table t add a int")
    assert cli.findings() == [("column_replaced", "t", "a")]


@pytest.mark.parametrize(
    ("twin", "expected"),
    [
        ("select a from t", []),
        ("select a::text from t", [("type_changed", "t", "a")]),
        ("select a from t limit 0", [("table_replaced", "t", None)]),
    ],
)
def test_the_settings_accept_only_swaps_that_keep_the_shape_and_rows(
    twin, expected, pinned, database, cli
):
    pinned("create table t(a int); insert into t values (1)")
    cli.configure("sources.shop", swapped_tables=["public.*"])
    database.run(f"create table n as {twin}; drop table t; alter table n rename to t")
    assert cli.findings() == expected
    assert len(cli.json("history", "t")["versions"]) == 1


def test_a_model_that_leaves_the_map_gives_no_finding(shop, hub, cli):
    hub.put(shop.fraud, globalTags={"tags": []})
    assert len(cli.json("discover", "--forget-lost", code=0)["models"]) == 1
    report = cli.json("scan", code=0)
    assert (report["checked"], report["findings"]) == (2, [])


def test_severity_follows_whether_a_model_uses_the_column(shop, database, cli):
    database.run("alter table orders alter amount set default 0, alter id set default 0")
    found = {finding["column"]: finding["severity"] for finding in cli.json("scan")["findings"]}
    assert found == {"amount": "high", "id": "medium"}


def test_a_running_process_sees_a_baseline_that_another_moved(pinned, database, cli):
    pinned("create table t(a int)")
    database.run("create table u(a int)")
    running = Workspace(load_settings())
    assert [len(scan(running).scan.checked) for _ in range(3)] == [1, 1, 1]
    cli.json("pin", "--source", "shop", code=0)
    assert len(scan(running).scan.checked) == 2


def test_reverting_a_default_beside_a_type_is_no_rewrite(pinned, database, cli):
    pinned("create table t(a int, b int default 1)")
    database.run("alter table t alter a type text, alter b set default 2")
    assert len(cli.findings()) == 2
    database.run("alter table t alter a type int using a::int, alter b set default 1")
    assert cli.findings() == []
