"""One transaction that takes effect once or not at all, whatever happens around it."""

import json
import signal
import subprocess
import sys
import threading
import time

import psycopg
import pytest

from backstay.domain.errors import UnavailableError
from backstay.workflows.baselines import accept

# Applied twice, this plan would trade the names back again.
SETUP = "create table t(lat int, lon int, a float8); insert into t values (59, 10, 1.5)"
DRIFT = """
alter table t rename lat to x; alter table t rename lon to lat; alter table t rename x to lon;
alter table t alter a type text, add extra int
"""
# Runs the command line, and dies by SIGKILL just before or after a chosen call.
KILLED_AT = """
import os, pydoc, signal, sys
from backstay.app.cli import main

owner, name, when = sys.argv.pop(1).split()
owner = pydoc.locate(owner)
original = getattr(owner, name)

def dying(*arguments, **keywords):
    if when == "after":
        original(*arguments, **keywords)
    elif when == "with-commit" and not (arguments[1].commit and original(*arguments) is None):
        return original(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, dying)
main()
"""
STEPS = {
    "backstay.workflows.actions.schema_change execute before": False,
    "backstay.tools.postgres.executor.Attempt lock after": False,
    "backstay.tools.postgres.executor _carry_out after": False,
    "backstay.tools.store.repairs.Repairs save with-commit": False,
    "backstay.workflows.actions.schema_change execute after": True,
    "backstay.workflows.baselines.accept.Acceptance record after": True,
    "backstay.workflows.repairs.apply verify before": True,
}


@pytest.fixture
def plan(pinned, database, cli):
    pinned(SETUP)
    database.run(DRIFT)
    return cli.json("plan")["plans"][0]["id"]


def is_repaired(database):
    found = database.value("select lat, lon, pg_typeof(a) from t")
    assert found in ("59|10|double precision", "10|59|text")
    return found.startswith("59")


def statuses(cli):
    return [case["status"] for case in cli.json("cases", "--all")["cases"]]


def kill(step, *arguments):
    done = subprocess.run([sys.executable, "-c", KILLED_AT, step, *arguments], capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def wait_for_lock_request(database):
    waiting = "select count(*) from pg_locks where relation = 't'::regclass and not granted"
    with psycopg.connect(database.url(), autocommit=True) as connection:
        deadline = time.monotonic() + 60
        while not connection.execute(waiting).fetchone()[0]:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize(("step", "committed"), STEPS.items())
def test_after_a_kill_the_next_scan_makes_the_store_agree(step, committed, plan, database, cli):
    kill(step, "apply", plan, "--yes")
    assert is_repaired(database) == committed == (cli.findings() == [])
    assert statuses(cli) == ["resolved" if committed else "investigating"]

    assert cli.json("apply", plan)["applied"] != committed
    assert is_repaired(database) and statuses(cli) == ["resolved"]
    assert len(cli.json("history", "t")["versions"]) == 2


def test_running_apply_again_finishes_a_run_that_was_killed_after_its_commit(plan, database, cli):
    kill("backstay.workflows.actions.schema_change execute after", "apply", plan, "--yes")
    assert cli.json("apply", plan, "--yes", code=0)["case"]["status"] == "resolved"
    assert is_repaired(database)


def test_an_undo_that_was_killed_after_its_commit_is_finished_too(plan, database, cli):
    findings = cli.findings()
    cli.json("apply", plan, "--yes", code=0)
    kill("backstay.workflows.actions.schema_change execute after", "undo", plan, "--yes")
    assert (cli.findings(), statuses(cli), is_repaired(database)) == (
        findings,
        ["escalated"],
        False,
    )


@pytest.mark.parametrize("homes", [(".backstay", ".backstay"), (".backstay", "copy")])
def test_started_twice_at_once_it_takes_effect_once(homes, plan, database, cli, monkeypatch):
    subprocess.run(["cp", "-r", ".backstay", "copy"], check=True)
    command, runs = [sys.executable, "-m", "backstay", "apply", plan, "--yes", "--json"], []
    # A reader holds both back, so that they really meet.
    with database.in_transaction("select from t"):
        for home in homes:
            monkeypatch.setenv("BACKSTAY_HOME", home)
            runs.append(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            )
        wait_for_lock_request(database)
        time.sleep(1)
    assert sorted(json.loads(run.communicate()[0])["applied"] for run in runs) == [False, True]
    assert is_repaired(database)


def test_a_lock_just_after_the_commit_does_not_hide_it(plan, database, cli, monkeypatch):
    inspect = accept.inspect_table

    def behind_a_lock(*arguments):
        monkeypatch.setattr(accept, "inspect_table", inspect)
        with database.in_transaction("lock t"):
            return inspect(*arguments)

    monkeypatch.setattr(accept, "inspect_table", behind_a_lock)
    assert cli.json("apply", plan, "--yes", code=0)["applied"] and is_repaired(database)
    assert accept.inspect_table is inspect


@pytest.mark.parametrize(
    ("meanwhile", "reason"),
    [
        ("insert into t (a) values ('n/a')", "uncastable_values (1 row)"),
        ("insert into t (a) values ('9007199254740993')", "values_change (1 row)"),
        ("select from t; create view v as select a from t", "schema has changed"),
    ],
)
def test_what_commits_while_it_waits_for_the_lock_is_seen(meanwhile, reason, plan, database, cli):
    with psycopg.connect(database.url()) as writer:
        writer.execute(meanwhile)
        committing = threading.Thread(
            target=lambda: (wait_for_lock_request(database), writer.commit())
        )
        committing.start()
        outcome = cli.json("apply", plan, "--yes", code=1)
        committing.join()
    assert reason in outcome["reason"]
    assert database.value("select pg_typeof(a) from t limit 1") == "text"
    assert "not approved" in cli.json("apply", plan, code=1)["reason"]


def test_more_altered_rows_than_were_accepted_need_a_new_approval(plan, database, cli):
    lossy = "insert into t (a) values ('9007199254740993')"
    database.run(lossy)
    cli.json("plan")
    cli.json("approve", plan, "--accept", "values_change", code=0)
    database.run(lossy)
    assert "values_change (2 rows)" in cli.json("apply", plan, code=1)["reason"]


def test_maintenance_does_not_make_a_plan_stale(plan, database, cli):
    database.run("vacuum full analyze t; grant select on t to monitor")
    cli.json("apply", plan, "--yes", code=0)


def test_it_gives_up_behind_a_long_reader_and_keeps_its_approval(plan, database, cli):
    cli.configure("sources.shop", lock_attempts=2)
    with database.in_transaction("select from t"):
        assert "2 attempts" in cli.json("apply", plan, "--yes", code=3)["reason"]
    cli.json("apply", plan, code=0)


def test_a_plan_that_holds_its_lock_too_long_rolls_back(plan, database, cli):
    database.run(
        "create function slow() returns event_trigger language plpgsql "
        "as 'begin perform pg_sleep(0.4); end';"
        "create event trigger slow on ddl_command_end execute function slow()"
    )
    cli.configure("sources.shop", max_lock_seconds=1)
    assert "max_lock_seconds" in cli.json("apply", plan, "--yes", code=1)["reason"]
    assert not is_repaired(database)


def test_only_the_repair_role_changes_the_table_and_it_keeps_no_books_there(plan, database, cli):
    database.run("alter table t owner to etl; grant select on t to monitor")
    cli.configure("sources.shop", url=database.url("monitor"))
    assert "repair_url" in cli.json("apply", plan, "--yes", code=1)["reason"]
    objects = database.value("select count(*) from pg_class")
    cli.configure("sources.shop", repair_url=database.url("etl"))
    cli.json("apply", plan, "--yes", code=0)
    assert int(database.value("select count(*) from pg_class")) <= int(objects)


def test_a_plan_that_committed_is_reported_as_applied_even_if_the_rescan_fails(
    pinned, database, cli, monkeypatch
):
    def down(*arguments, **options):
        raise UnavailableError("It is down.")

    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    (plan,) = cli.json("plan")["plans"]
    monkeypatch.setattr("backstay.workflows.repairs.verify.check", down)
    assert cli.json("apply", plan["id"], "--yes", code=3)["applied"] is True
    assert database.value("select count(a) from t") == "0"
