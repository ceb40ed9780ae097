"""A type repair in stages, under writes, and stopped at each stage."""

import itertools
import threading

import psycopg
import pytest

from backstay.checks.sql_safety import validate
from backstay.domain.errors import UnavailableError
from backstay.settings import load_settings
from backstay.tools.postgres import online
from backstay.tools.postgres.online import StageRunner
from backstay.workflows.approval import by_person
from backstay.workflows.workspace import Workspace

SETUP = """
create table shops (id int primary key); insert into shops values (1);
create table t (id int primary key, amount float8 not null default 0 check (amount >= 0),
  shop int references shops, note text, unique (amount, id));
create index by_amount on t (amount desc) include (note);
create index large on t (id) where amount > 100;
comment on column t.amount is 'In euros.'; comment on index by_amount is 'For the report.';
grant select (amount) on t to monitor;
insert into t select n, n * 1.5, 1 from generate_series(1, 20000) n;
create view top as select max(amount) from t;
"""
DRIFT = """
drop view top; drop index large;
alter table t drop constraint t_amount_check, drop constraint t_shop_fkey,
  alter amount drop default, alter amount type text, alter shop type text;
create view top as select max(amount) from t;
"""
TOUCHING = """
create function touch() returns trigger language plpgsql as 'begin new.note = 1; return new; end';
create trigger touch before update on t for each row execute function touch()"""
ROWS = "select count(*), sum(amount::float8), sum(shop::int) from t"
SPARES = "select count(*) from pg_attribute where attname like 'backstay%'"


def structure(database):
    """In any order, since the columns have another."""
    return sorted(line.rstrip(",") for line in database.dump("--schema-only").splitlines())


@pytest.fixture
def plan(pinned, database, cli):
    pinned(SETUP)
    healthy = structure(database)
    cli.configure("sources.shop", long_lock_megabytes=0)
    database.run(DRIFT)
    (made,) = cli.json("plan", "--strategy", "revert")["plans"]
    assert made["playbooks"][-1] == "online", made["steps"]
    assert [hazard["kind"] for hazard in made["hazards"]] == ["column_order"], str(made)
    return made | {"healthy": healthy}


def apply(cli, plan, code=0):
    return cli.json("apply", plan["id"], "--yes", "--accept=column_order", code=code)


def stop_at(monkeypatch, step, action):
    """Runs the action at the run's nth chance to pause."""
    steps, run = itertools.count(1), StageRunner.run

    def interrupted(runner):
        def checkpoint():
            if next(steps) == step:
                action()
            runner.checkpoint()

        run(StageRunner(runner.source, runner.plan, runner.say, checkpoint))

    monkeypatch.setattr(StageRunner, "run", interrupted)


def test_no_write_is_lost_and_all_that_hung_on_the_columns_is_back(plan, database, cli):
    written, done = [], threading.Event()

    def write():
        with psycopg.connect(database.url(), autocommit=True) as connection:
            for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
                row = f"{20000 + number}, '{number}.25', '1'"
                connection.execute(f"insert into t (id, amount, shop) values ({row})")
                connection.execute(f"update t set amount = '{number}.75' where id = {number}")
                written.append(number)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert apply(cli, plan)["scan"]["status"] == "clean"
        assert writer.is_alive()
    finally:
        done.set()
        writer.join()
    last = len(written)
    right = f"""select count(*), count(*) filter (where amount = case
        when id > 20000 then id - 20000 + 0.25 when id <= {last} then id + 0.75
        else id * 1.5 end) from t"""
    assert last < 20000 and database.value(right) == f"{20000 + last}|{20000 + last}"
    assert structure(database) == plan["healthy"]
    cli.json("undo", plan["id"], "--yes", "--accept=long_lock", code=0)
    assert ("type_changed", "t", "amount") in cli.findings()
    assert "column_replaced" not in {kind for kind, *_ in cli.findings()}


@pytest.mark.parametrize(("step", "then"), [(1, "undo"), (3, "apply"), (6, "undo"), (8, "apply")])
def test_a_run_that_stops_is_no_drift_and_goes_on_or_is_undone(
    step, then, plan, database, cli, monkeypatch
):
    def fail():
        raise UnavailableError("The connection is lost.")

    drifted, findings, rows = structure(database), cli.findings(), database.value(ROWS)
    stop_at(monkeypatch, step, fail)
    apply(cli, plan, code=3)
    assert database.value(SPARES) != "0"
    assert (cli.findings(), cli.json("scan")["partly_done"]) == (findings, [plan["id"]])
    (locking,) = cli.json("plan")["plans"]
    refused = cli.json("apply", locking["id"], "--yes", "--accept=long_lock", code=1)
    assert "partly done" in refused["reason"]
    cli.json(then, plan["id"], "--yes", code=0)
    assert structure(database) == (drifted if then == "undo" else plan["healthy"])
    assert (database.value(ROWS), cli.json("scan")["partly_done"]) == (rows, [])


def test_a_rejection_pauses_it_and_an_approval_lets_it_go_on(plan, database, cli, monkeypatch):
    def reject():
        by_person.reject(Workspace(load_settings()), plan["id"], actor="ana", reason="Not now.")

    stop_at(monkeypatch, 2, reject)
    assert "ana has rejected it" in apply(cli, plan, code=1)["reason"]
    cli.json("approve", plan["id"], "--accept=column_order", code=0)
    assert cli.json("apply", plan["id"], code=0)["scan"]["status"] == "clean"


@pytest.mark.parametrize(
    ("meanwhile", "mend", "words"),
    [
        ("insert into t values (0, 'n/a')", "update t set amount = '1' where id = 0", "do not fit"),
        ("insert into t values (0, '-1')", "update t set amount = '1' where id = 0", "do not fit"),
        ("create index late on t (amount)", "drop index late", "schema has changed"),
    ],
)
def test_what_arrives_meanwhile_is_kept_and_stops_the_switch(
    meanwhile, mend, words, plan, database, cli, monkeypatch
):
    stop_at(monkeypatch, 1, lambda: database.run(meanwhile))
    assert words in apply(cli, plan, code=1)["reason"]
    assert database.value("select pg_typeof(amount) from t limit 1") == "text"
    database.run(mend)
    assert apply(cli, plan)["scan"]["status"] == "clean"


@pytest.mark.parametrize(
    ("extra", "why"),
    [
        (
            "create trigger quiet before update on t for each row "
            "execute function suppress_redundant_updates_trigger()",
            "its trigger quiet would fire",
        ),
        ("alter table t add unique (amount) deferrable", "is deferrable"),
        (TOUCHING.replace("touch before update", '"über" before insert'), "über would change rows"),
        ("create materialized view m as select amount from t", "m would be refreshed"),
        ("create table child () inherits (t)", "parents or children"),
    ],
)
def test_where_it_cannot_be_done_the_locking_form_says_why(extra, why, pinned, database, cli):
    pinned(f"create table t (amount float8); insert into t values (1); {extra}")
    cli.configure("sources.shop", long_lock_megabytes=0)
    database.run("drop materialized view if exists m; alter table t alter amount type text")
    plan = cli.json("plan", "t", "--strategy", "revert")["plans"][0]
    assert plan["playbooks"] == ["restore_type"] and why in plan["steps"][0]


def test_the_validator_allows_only_the_plans_own_stages(plan):
    stored = Workspace(load_settings()).store.repairs.get(plan["id"]).plan
    spare = f'"{stored.stages.expand[0].split(chr(34))[5]}"'
    assert validate(stored.whole_script, stored.scope) == ()
    for script in [
        "update public.t set note = null where true",
        f"update public.t set {spare} = 1 where true",
        f"update public.t set {spare} = null where pg_sleep(1) is null",
        f"update public.shops set {spare} = null where true",
        "alter table public.t drop column note",
        "drop function public.other()",
        f"create function public.{spare}() returns trigger language plpgsql as 'begin end'",
        "alter index public.by_amount rename to other",
        "grant select on public.t to public",
    ]:
        assert validate(script, stored.scope), script


@pytest.mark.parametrize("step", [0, 1])
def test_a_trigger_that_comes_after_the_plan_never_fires_for_the_backfill(
    step, plan, database, cli, monkeypatch
):
    monkeypatch.setattr(online, "_LOOK_SECONDS", 0)
    stop_at(monkeypatch, step, lambda: database.run(TOUCHING))
    database.run("" if step else TOUCHING)
    assert "trigger" in apply(cli, plan, code=1)["reason"]
    assert database.value("select count(note) from t") == "0"
    assert cli.json("scan")["partly_done"] == [plan["id"]] * step


def test_writes_that_its_trigger_has_missed_stop_it(plan, database, cli, monkeypatch):
    load = "alter table t disable trigger user; update t set amount = '7'; "
    stop_at(monkeypatch, 4, lambda: database.run(load + "alter table t enable trigger user"))
    assert "switched off" in apply(cli, plan, code=1)["reason"]
    assert "partly done" in cli("accept", "t", "--reason", "Fine.").err
    assert "has been removed" in cli.json("undo", plan["id"], "--yes", code=0)["reason"]
    assert database.value("select distinct amount from t") == "7"


def test_a_row_that_has_stopped_it_can_be_set_aside(plan, database, cli, monkeypatch):
    stop_at(monkeypatch, 1, lambda: database.run("insert into t values (0, 'n/a')"))
    apply(cli, plan, code=1)
    (quarantine,) = cli.json("plan", "--strategy", "contain")["plans"]
    cli.json("apply", quarantine["id"], "--yes", code=0)
    assert apply(cli, plan)["scan"]["status"] == "clean"
    assert database.value("select amount from t_quarantine") == "n/a"


@pytest.mark.parametrize(
    ("old", "drift", "meanwhile", "then"),
    [
        ("int", "jsonb using to_jsonb(a); insert into t values ('null')", "", "1|3"),
        ("types.st", "text", "set role etl; insert into t values ('2')", "1|3"),
        ("int", "text", "alter table t rename a to b; insert into t values ('2')", "has changed"),
        ("int", "numeric; insert into t values (2.5)", "update t set a = a + 0.1", "not cover"),
    ],
)
def test_a_write_never_fails_in_its_trigger_and_no_more_is_altered_than_was_accepted(
    old, drift, meanwhile, then, pinned, database, cli, monkeypatch
):
    pinned(f"""create schema types; create type types.st as enum ('1', '2');
        create table t (a {old}); insert into t values ('1'), ('2'); grant insert on t to etl""")
    cli.configure("sources.shop", long_lock_megabytes=0)
    database.run(f"alter table t alter a type {drift}")
    (made,) = cli.json("plan", "--strategy", "revert")["plans"]
    stop_at(monkeypatch, 1, lambda: database.run(meanwhile))
    accepted = (f"--accept={hazard['kind']}" for hazard in made["hazards"])
    done = cli.json("apply", made["id"], "--yes", *accepted)
    assert made["stages"] and done["applied"] == ("|" in then), done["reason"]
    assert then in (
        database.value("select min(a), count(*) from t") if "|" in then else done["reason"]
    )
