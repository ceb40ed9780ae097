"""Every test here runs on SQLite and on PostgreSQL, unless it is about one of them."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from backstay.domain.errors import BusyError, NoAnswerError, UnavailableError
from backstay.domain.finding import Scan, Severity
from backstay.domain.history import Status
from backstay.domain.incident import Incident, IncidentState
from backstay.domain.kind import Check
from backstay.tools.store.database import stamp
from backstay.tools.store.tables import metadata, model_calls
from backstay.workflows.cases.drift_cases import reconcile_scan
from tests.support import DATA, crowd, eventually, stores, workspace

pytestmark = pytest.mark.cold


@pytest.fixture
def state(store):
    return workspace().store


def test_the_migrations_add_up_to_the_tables(state):
    with state.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_several_may_open_a_new_store_at_once(store):
    command = [sys.executable, "-m", "backstay", "cases"]
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda _: subprocess.run(command, capture_output=True), range(3))
    codes, said = zip(*((run.returncode, run.stderr.decode()) for run in runs), strict=True)
    started = f"Started a new, empty state store in 127.0.0.1/{store.name}.\n" if store else ""
    assert (codes, "".join(said)) == ((0, 0, 0), started)


def test_a_store_from_a_newer_version_is_refused_untouched(state, cli):
    state.cases.save(crowd.case(1))
    with state.database.writing() as connection:
        connection.exec_driver_sql("update alembic_version set version_num = '9999'")
    assert "newer Backstay" in cli.json("cases", code=2)["error"]
    with state.database.reading() as connection:
        assert connection.exec_driver_sql("select * from alembic_version").all() == [("9999",)]
    assert len(state.cases.open()) == 1


def test_updates_from_many_threads_are_all_kept(state):
    case = crowd.case(1)
    state.cases.save(case)

    def note(number):
        state.cases.update(case.id, lambda now: now.noting("ana", "noted", str(number)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(note, range(40)))
    assert {entry.reason for entry in state.cases.get(case.id).history[1:]} == {
        str(number) for number in range(40)
    }


def test_a_transaction_that_fails_leaves_nothing(state):
    with pytest.raises(ZeroDivisionError), state.transaction():
        state.cases.save(crowd.case(1, models=[crowd.model(1)]))
        raise ZeroDivisionError
    assert (state.cases.open(), state.listings.exposures(), state.generation()) == ([], {}, 0)


def test_a_lock_excludes_other_processes_until_its_holder_dies(state):
    hold = (
        "from backstay.settings import load_settings as s; from backstay.tools.store import Store\n"
        "with Store(s().home, s().store.url).lock('a'): print(flush=True); input()"
    )

    def is_free(name):
        try:
            with state.lock(name, wait=False):
                return True
        except BusyError:
            return False

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        assert (is_free("a"), is_free("b")) == (False, True)
        holder.kill()
    assert eventually(lambda: is_free("a")) and is_free("a")


@stores("postgres")
def test_whoever_has_lost_a_lock_can_write_no_more(store, state):
    with state.lock("plan"):
        store.run(
            "select pg_terminate_backend(pid, 5000) from pg_locks where locktype = 'advisory' "
            "and database = (select oid from pg_database where datname = current_database())"
        )
        with pytest.raises(UnavailableError):
            state.cases.save(crowd.case(1))
    state.cases.save(crowd.case(2))
    assert [str(case.table) for case in state.cases.open()] == ["public.t2"]


@stores("postgres")
def test_a_role_that_owns_only_the_schema_is_enough(store, pinned, model, database, cli, tmp_path):
    cli.configure("store", url=store.url("etl"))
    assert "permission denied" in cli.json("cases", code=3)["error"]
    store.run("create schema backstay authorization etl")
    pinned("create table t(a int)")
    database.run("alter table t add b int")
    assert cli.respond()["status"] == "reviewed"
    assert store.value("select count(*) from pg_tables where schemaname = 'public'") == "0"
    assert not (tmp_path / ".backstay").exists()


def test_the_queue_is_ranked_by_severity_then_reach_then_age(state):
    one, two = [crowd.model(1)], [crowd.model(1), crowd.model(2)]
    shapes = [(Severity.LOW, two), (Severity.HIGH, one), (Severity.HIGH, two), (Severity.HIGH, one)]
    for number, shape in enumerate([*shapes, (Severity.CRITICAL, [])]):
        state.cases.save(crowd.case(number, *shape))
    listed = state.listings.ranked([Status.INVESTIGATING]).cases
    assert [case.table.name for case in listed] == ["t4", "t2", "t1", "t3", "t0"]


def test_a_search_is_paged_and_takes_words_as_text_in_any_case(state):
    for number in range(45):
        state.cases.save(crowd.case(number, models=[crowd.model(number % 2)]))
    state.cases.save(crowd.case(45, column="Größe 100%"))

    def found(text, page=1):
        listing = state.listings.search(text, page)
        return listing.total, [case.table.name for case in listing.cases]

    assert found("", page=3) == (46, ["t5", "t4", "t3", "t2", "t1", "t0"])
    assert found(" OWNER1  model_1 ", page=2) == (22, ["t3", "t1"])
    assert found("GRÖSSE") == found("%") == (1, ["t45"])
    assert found("t_5") == found("' or 1=1 --\0") == (0, [])


def test_a_model_is_exposed_to_a_case_until_it_is_closed_and_its_drift_is_gone(state):
    model = crowd.model(1)
    raised = Incident("urn:li:incident:1", IncidentState.ACTIVE)
    state.cases.save(replace(crowd.case(1, Severity.MEDIUM, [model]), incident=raised))
    state.cases.save(worst := crowd.case(2, Severity.CRITICAL, [model]))
    exposure = state.listings.exposures()[model.urn]
    assert (exposure.worst.id, exposure.cases, exposure.incidents) == (worst.id, 2, 1)
    state.cases.save(closed := worst.moved(Status.RESOLVED, "ana", "Done."))
    assert state.listings.exposures()[model.urn].worst.id == worst.id
    for ended in (replace(closed, current=False), replace(closed, check=Check.GATE)):
        state.cases.save(ended)
        assert state.listings.exposures()[model.urn].worst.severity is Severity.MEDIUM


def test_the_budget_counts_the_last_hours_answered_calls(state):
    long_ago = stamp(datetime.now(UTC) - timedelta(minutes=61))
    with state.database.writing() as connection:
        connection.execute(model_calls.insert(), {"id": "old", "at": long_ago})
    with pytest.raises(NoAnswerError), state.activity.model_call(1):
        raise NoAnswerError
    with state.activity.model_call(1):
        pass
    with pytest.raises(UnavailableError, match="budget"), workspace().store.activity.model_call(1):
        pass


def test_a_slow_scan_does_not_undo_what_a_later_one_saw(state):
    (finding,), now = crowd.case(1).findings, datetime.now(UTC)
    checked = frozenset([(crowd.SOURCE, finding.table)])
    reconcile_scan(state, crowd.SOURCE, Scan((finding,), checked=checked), None, now)
    reconcile_scan(state, crowd.SOURCE, Scan(checked=checked), None, now - timedelta(seconds=5))
    assert len(state.cases.open()) == 1


@stores("sqlite")
def test_a_damaged_store_gives_a_message(store, cli, tmp_path):
    (tmp_path / ".backstay").mkdir()
    (tmp_path / ".backstay/state.db").write_text("not a database" * 100)
    assert "state.db cannot be used" in cli.json("cases", code=3)["error"]


def _cut(size):
    return lambda path: path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize("harm", [_cut(0), _cut(1), _cut(5000), Path.unlink])
def test_a_sqlite_store_that_lost_its_contents_is_not_started_afresh(harm, cli):
    running, file = workspace().store, Path(".backstay/state.db")
    running.cases.save(crowd.case(1))
    harm(file)
    left = file.exists() and file.read_bytes()
    with pytest.raises(UnavailableError):
        running.cases.save(crowd.case(2))
    assert "Restore it from a backup" in cli.json("cases", code=3)["error"]
    assert cli("doctor", "--json").json["checks"][0]["status"] == "failed"
    assert (file.exists() and file.read_bytes()) == left
    file.unlink(missing_ok=True)
    shutil.rmtree(".backstay/locks")
    assert cli.json("cases", code=0)["cases"] == []


def test_a_kill_while_a_store_is_made_does_not_look_like_a_loss(cli):
    Path(".backstay").mkdir()
    for name in ("state.db.new", "state.db.lock", "datahub.db"):
        Path(".backstay", name).write_text("half")
    assert cli.json("cases", code=0)["cases"] == []


@stores("postgres")
def test_a_shared_store_that_lost_its_contents_is_not_started_afresh(store, state, cli):
    for harm in ("truncate generation", "truncate alembic_version", "drop table alembic_version"):
        store.run(f"set search_path = backstay; {harm}")
        assert "has been emptied" in cli.json("cases", code=3)["error"]
        with pytest.raises(UnavailableError, match="has been emptied"):
            state.cases.save(crowd.case(1))
    store.run("drop schema backstay cascade")
    assert "Started a new, empty state store" in cli("cases").err


def _doctor_on_store(cli):
    checks = cli("doctor", "--json").json["checks"]
    return [f"{c['status']}: {c['message']}" for c in checks if c["subject"] == "store"]


@pytest.mark.parametrize("harm", [_cut(0), Path.unlink])
def test_lost_checkpoints_are_reported(harm, cli):
    shutil.copytree(DATA / "released/d113d2f", ".backstay")
    assert cli("cases").err == ""
    harm(Path(".backstay/checkpoints.db"))
    assert "checkpoints of case" in cli("cases").err
    assert _doctor_on_store(cli)[1].startswith("warning: The checkpoints of case")


@pytest.mark.parametrize("name", ["state.db", "checkpoints.db"])
def test_doctor_finds_a_read_only_file(name, cli):
    shutil.copytree(DATA / "released/d113d2f", ".backstay")
    assert _doctor_on_store(cli) == ["ok: .backstay/state.db is writable."]
    # Permissions do not hold root back. SQLite treats this format version in the same way.
    with Path(".backstay", name).open("r+b") as file:
        file.seek(18)
        file.write(b"\x09")
    (said,) = _doctor_on_store(cli)
    assert said.startswith(f"failed: {'The state store ' * (name == 'state.db')}.backstay/{name}")
    assert "readonly" in said


@stores("postgres")
def test_doctor_finds_a_shared_store_that_cannot_be_written(store, state, cli):
    everything = "all tables in schema backstay"
    cli.configure("store", url=store.url("etl"))
    for change, found in [
        (f"grant usage on schema backstay to etl; grant select on {everything} to etl", "denied"),
        (f"grant all on {everything} to etl", "may not read and write deliveries_id_seq"),
        ("grant all on all sequences in schema backstay to etl", "is writable"),
        (f"alter database {store.name} set default_transaction_read_only = on", "read-only"),
    ]:
        store.run(change)
        (said,) = _doctor_on_store(cli)
        assert found in said and said.startswith("ok") == (found == "is writable")


def test_a_lock_leaves_no_file_and_still_has_one_holder():
    state, holders, most = workspace().store, [], set()

    def hold(number):
        with state.lock("a"):
            holders.append(number)
            time.sleep(0.001)
            most.add(len(holders))
            holders.remove(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hold, range(200)))
    assert (most, list(Path(".backstay/locks").iterdir())) == ({1}, [])
