import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from sqlalchemy import func, select

from backstay.domain.finding import stable_id
from backstay.domain.history import Entry, Status
from backstay.domain.kind import Check
from backstay.domain.notification import Delivery, Grouping
from backstay.domain.watchdog import StopReason, Streak
from backstay.tools.datahub.lite import Lite
from backstay.tools.store import tables
from backstay.workflows.service.retention import prune, prune_hourly
from tests.support import DATA, stores, workspace, year

NOW = datetime.now(UTC)


def ago(days):
    return NOW - timedelta(days=days)


@pytest.fixture
def here(store, cli):
    cli.configure("pipelines.orders", input="landed", history=3)
    return workspace()


def counts(state):
    with state.database.reading() as connection:
        return {
            table.name: connection.scalar(select(func.count()).select_from(table))
            for table in tables.metadata.sorted_tables
        }


def checkpoint(state, *threads):
    with state.database.checkpoints() as saver:
        for thread in threads:
            place = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
            saver.put(place, empty_checkpoint(), {}, {})


def test_a_year_leaves_no_more_than_half_a_year_did_except_its_cases(here):
    sizes = {}
    for month in range(1, 13):
        with here.store.transaction():
            for day in range(30 * month - 29, 30 * month + 1):
                year.live_a_day(here.store, day, ago(360 - day), batches=1, rules=1, steps=1)
        prune(here, ago(360 - 30 * month))
        sizes[month] = counts(here.store)
    assert sizes[12] == sizes[6] | dict.fromkeys(("cases", "case_damages", "case_decisions"), 360)
    kept = {name: sizes[12][name] for name in ("reports", "batches", "events", "deliveries")}
    assert kept == {"reports": 91, "batches": 91 + 3, "events": 91, "deliveries": 3 * 91}


def test_the_reports_that_the_next_run_starts_from_stay(here):
    reports = here.store.reports
    older, scheduled = year.report(ago(400)), year.report(ago(300))
    by_hand = replace(year.report(ago(200)), is_scheduled=False)
    stopped = replace(year.report(ago(100)), stop=StopReason("No contract.", 2))
    for each in (older, scheduled, by_hand, stopped):
        reports.save(each)
    assert prune(here)["reports"] == 1
    found = reports.last(), reports.last_finished(), reports.last_scheduled_at()
    assert found == (stopped, by_hand, scheduled.at)


def test_batches_stay_for_a_decision_a_case_moved_rows_or_what_the_gates_learn(here):
    state, made = here.store, {days: year.batch(ago(days)) for days in range(100, 120)}
    for days, change in {
        101: {"profile": None},
        106: {"release": Entry(ago(106), "ana", "released", "Fine.")},
        107: {"quarantine": "abc"},
        108: {"at": ago(1)},
        109: {"earlier_quarantines": ("abc",)},
        110: {"last_judged": made[110]},
        112: {"profile": None},
    }.items():
        made[days] = replace(made[days], **change)
    held = year.case(1, ago(112), Status.ESCALATED)
    state.cases.save(replace(held, check=Check.GATE, about=made[112].name))
    elsewhere = [year.batch(ago(days), "not_in_these_settings") for days in range(100, 110)]
    for each in (*made.values(), *elsewhere):
        state.batches.save(each)
    learned = [state.batches.history("orders", at, 3) for at in (NOW, ago(90), ago(112))]
    prune(here)
    kept = [days for days, each in made.items() if state.batches.find("orders", each.id)]
    assert kept == [100, 102, 103, 106, 107, 108, 109, 110, 112, 113, 114, 115]
    assert [state.batches.history("orders", at, 3) for at in (NOW, ago(90), ago(112))] == learned
    assert all(state.batches.find(each.pipeline, each.id) for each in elsewhere)


def test_messages_stay_while_unsent_or_while_they_keep_someone_from_being_told_twice(here):
    state, long_ago = here.store, ago(200)
    closed = year.investigated(state, year.case(1, long_ago))
    still_open = year.investigated(state, year.case(2, long_ago, Status.ESCALATED))
    state.cases.save(untold := year.case(3, long_ago))
    state.batches.save(batch := year.batch(long_ago))
    spare = [year.send(state, topic, long_ago) for topic in (closed.id, "watchdog")]
    topics = (still_open.id, untold.id, stable_id(batch.name), "contract", "down")
    kept = [year.send(state, topic, long_ago) for topic in topics]
    state.reports.keep_streaks("orders", {"rule": Streak(200, (kept[3],))})
    kept.append(state.deliveries.add(Delivery("down", Grouping.ALONE, None, long_ago), long_ago))
    kept.append(year.send(state, "the highest number", long_ago))
    prune(here)
    assert list(state.deliveries.numbered(spare + kept)) == kept


def test_steps_and_checkpoints_go_only_once_their_case_has_long_been_closed(here):
    state = here.store
    shapes = [(200, Status.DISMISSED), (200, Status.FAILED), (200, Status.REVIEWED)]
    cases = [
        year.investigated(state, year.case(number, ago(days), status))
        for number, (days, status) in enumerate([*shapes, (80, Status.RESOLVED)])
    ]
    threads = [f"{case.id}-{case.signature}+" for case in cases]
    checkpoint(state, *threads)
    with state.lock(f"case-{cases[0].id}"):
        assert prune(here)["checkpoints"] == 0
    prune(here)
    assert [len(state.cases.events(case.id)) for case in cases] == [0, 1, 1, 1]
    assert state.database.threads() == set(threads[1:])
    assert [state.cases.get(case.id) for case in cases] == cases


def test_ten_years_on_a_released_store_has_every_decision_held_row_and_pause():
    shutil.copytree(DATA / "released/d113d2f", ".backstay")
    here = workspace()
    before, threads = counts(here.store), here.store.database.threads()
    prune(here, NOW + timedelta(days=3650))
    changed = {name for name, count in counts(here.store).items() if count != before[name]}
    assert {"events", "reports"} <= changed <= {"events", "reports", "deliveries", "batches"}
    assert here.store.batches.get("p", "4").release and here.store.database.threads() == threads


def test_lock_files_go_unless_they_are_held():
    here = workspace()
    with here.store.lock("held"):
        Path(".backstay/locks/batch-left-by-a-kill").touch()
        for path in Path(".backstay/locks").iterdir():
            os.utime(path, (0, 0))
        prune(here)
        assert [path.name for path in Path(".backstay/locks").iterdir()] == ["held"]


def test_a_command_that_adds_to_the_store_prunes_it_and_a_clean_scan_does_not(
    pinned, cli, database
):
    pinned("create table t(a int)")
    reports = workspace().store.reports
    for days in (40, 20, 1):
        reports.save(year.report(ago(days)))
    cli.configure("store", keep_days=30)
    assert (cli.findings(), cli("cases").code, reports.page(1)[1]) == ([], 0, 3)
    database.run("alter table t add b int")
    assert (cli("scan").code, reports.page(1)[1]) == (1, 2)


def test_the_service_prunes_at_its_start_and_logs_what_went(caplog):
    here = workspace()
    for days in (100, 1):
        here.store.reports.save(year.report(ago(days)))
    with caplog.at_level("INFO", "backstay"):
        assert next(prune_hourly(here)).seconds == 3600
    assert [(each.message, each.reports) for each in caplog.records] == [("Pruned", 1)]


@stores("sqlite")
def test_a_failure_to_prune_does_not_fail_the_command(here, cli):
    case = year.investigated(here.store, year.case(1, NOW, Status.ESCALATED))
    Path(".backstay/checkpoints.db").write_text("not a database" * 100)
    outcome = cli("cases", "dismiss", case.id, "--reason", "Known.", "--json")
    assert outcome.code == 0 and outcome.json and "could not be deleted" in outcome.err


def test_the_embedded_catalog_keeps_only_an_assertions_latest_run():
    Path("lite.db").touch()
    urn, dataset = "urn:li:assertion:a", "urn:li:dataset:(urn:li:dataPlatform:postgres,t,PROD)"
    run = {"asserteeUrn": dataset, "assertionUrn": urn, "status": "COMPLETE", "runId": "r"}
    with closing(Lite(Path("lite.db"))) as lite:
        for day in range(5):
            lite.append(urn, "assertionRunEvent", run | {"timestampMillis": day})
        latest = lite.read([urn], ["assertionRunEvent"])[urn]["assertionRunEvent"]
    with closing(sqlite3.connect("lite.db")) as file:
        versions = file.execute("select version from metadata_aspect_v2 order by 1").fetchall()
    assert (latest["timestampMillis"], versions) == (4, [(0,), (5,)])
