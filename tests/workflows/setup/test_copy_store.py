import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from backstay.agents.graph import Investigator
from backstay.tools.store import tables
from tests.promises.records import RELEASED, releases
from tests.promises.test_stores import missing
from tests.support import crowd, stores, workspace, year

pytestmark = stores("postgres")


@pytest.fixture
def earlier(store, cli):
    cli.configure("sources.shop", url="postgresql:///unused")
    return lambda release=RELEASED / "d113d2f": shutil.copytree(release, ".backstay")


@releases
def test_a_released_store_is_copied_whole_and_can_be_added_to(release, earlier, store, cli):
    earlier(release)
    assert "copy-store" in cli("doctor", "--source", "shop").out
    done = cli.json("copy-store", code=0)
    assert done["copied"] and done["checkpoints"] > 0
    for table, count in done["rows"].items():
        assert store.value(f"select count(*) from backstay.{table}") == str(count)
    assert done["rows"].keys() == tables.metadata.tables.keys() - {"generation", "scans"}
    assert cli.json("copy-store", code=0) == done | {"copied": False}
    shutil.rmtree(".backstay")
    for line, recorded in json.loads((release / "shown.json").read_text()).items():
        assert missing(recorded, cli.json(*line.split(), code=0)) == [], line
    state = workspace().store
    repair, *_ = (each for each in state.repairs.awaited("shop") if each.thread)
    with state.database.checkpoints() as saver:
        paused = Investigator(saver).progress(repair.thread)
    assert (paused.awaits_decision, paused.plan.id, len(paused.reports)) == (True, repair.id, 5)
    assert year.send(state, "next", datetime.now(UTC)) == done["rows"]["deliveries"] + 1
    for table in tables.metadata.sorted_tables:
        if (number := table.autoincrement_column) is not None:
            following = f"nextval(pg_get_serial_sequence('backstay.{table}', '{number.name}'))"
            query = f"select {following} > coalesce(max({number.name}), 0) from backstay.{table}"
            assert store.value(query) == "t", table


def test_a_case_that_waits_for_approval_goes_on_from_its_pause(store, pinned, model, database, cli):
    shared = cli.sections.pop("store")
    pinned("create table t(a int); create table u(a int)")
    database.run("alter table t rename a to b; alter table u rename a to b")
    first, second = cli.json("respond")["cases"]
    cli.configure("store", **shared)
    assert "verified" in cli("copy-store").out
    shutil.rmtree(".backstay")
    cli.json("approve", first["plan"]["id"], "--reason", "Yes.", code=0)
    cli.json("reject", second["plan"]["id"], "--reason", "Keep the new name.", code=0)
    cases = {case["id"]: case for case in cli.json("respond")["cases"]}
    assert cases[first["id"]]["status"] == "resolved"
    case = cases[second["id"]]
    names = [agent["name"] for agent in case["agents"]]
    assert (names.count("Detector"), names.count("FixAuthor")) == (1, 2)
    assert "Keep the new name." in json.dumps(case["reviews"])


def test_a_copy_that_fails_or_differs_leaves_nothing_and_can_be_repeated(earlier, store, cli):
    earlier()
    with workspace().store.database.checkpoints():
        pass
    for table, body, message in [
        ("checkpoint_writes", "raise 'disk full'", "disk full"),
        ("events", "new.document = '{}'; return new", "differed from the original in events"),
        ("checkpoint_writes", "return null", "differed from the original in checkpoints"),
    ]:
        store.run(
            f"create function f() returns trigger language plpgsql as $$begin {body}; end$$; "
            f"create trigger f before insert on backstay.{table} for each row execute function f()"
        )
        assert message in cli.json("copy-store", code=3)["error"]
        left = "select (select count(*) from backstay.cases), count(*) from backstay.checkpoints"
        assert store.value(left) == "0|0"
        store.run("drop function f cascade")
    assert cli.json("copy-store", code=0)["copied"]


def test_a_target_with_other_data_and_a_source_in_use_are_refused(earlier, store, cli):
    assert "no SQLite store" in cli.json("copy-store", code=2)["error"]
    earlier()
    hold = (
        "from pathlib import Path; from backstay.tools.store import Store\n"
        "store = Store(Path('.backstay')); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        holder.stdout.readline()
        outcome = cli("copy-store")
        holder.kill()
    assert outcome.code == 3 and "Another process is using" in outcome.err
    workspace().store.cases.save(crowd.case(1))
    assert "other data, in cases" in cli.json("copy-store", code=1)["error"]
    assert store.value("select count(*) from backstay.cases") == "1"
    cli.sections.pop("store")
    cli.configure("watch")
    assert "Set url under [store]" in cli.json("copy-store", code=2)["error"]
