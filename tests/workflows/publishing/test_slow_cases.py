"""People hear of a finding whatever the model does, and no case starves another."""

import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from backstay.domain.errors import UnavailableError
from backstay.domain.finding import ScanRecord, Severity, Unchecked
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.investigation import AgentName, Event, EventKind
from backstay.workflows.publishing import slow_cases
from backstay.workflows.service import case_schedule
from backstay.workflows.service.case_loops import worker_loops
from backstay.workflows.service.case_worker import attend
from backstay.workflows.service.watch import running_loops
from tests.support import crowd, eventually, workspace
from tests.support.background import watching

TABLES = "create table t(a int); create table u(a int); create table v(a int)"
DRIFT = "alter table t rename a to b; alter table u rename a to b; alter table v rename a to b"


@pytest.fixture
def hanging(model, monkeypatch):
    """No Detector gets an answer until the event is set. Minutes of patience are a second."""
    monkeypatch.setattr(slow_cases, "PATIENCE", timedelta(seconds=1))
    monkeypatch.setattr(slow_cases, "TICK_SECONDS", 0.1)
    go = threading.Event()
    model.answers["Detector"] = [lambda request: {"summary": f"Woken: {go.wait(120)}."}] * 3
    yield go
    go.set()


def headings(webhook):
    return [body["title"].partition(" (")[0] for _, body in webhook.received]


@pytest.fixture
def here(cli):
    """With a source that is never connected to."""
    cli.configure("sources.shop", url="postgresql://127.0.0.1:1/shop")
    cli.configure("watch", quiet_seconds=0)
    return workspace()


def test_every_case_is_announced_once_while_the_model_hangs(
    store, pinned, hanging, webhook, database, cli
):
    pinned(TABLES)
    database.send(DRIFT)
    cli.configure("watch", quiet_seconds=0, retry_seconds=0.5)
    with ExitStack() as running:
        reporters = [running.enter_context(watching(works=store is None))["cases"]]
        if store:
            own = worker_loops(worker := workspace())
            running.enter_context(running_loops(worker, own))
            reporters += [loop for loop in own if loop.name == "cases"]
        eventually(lambda: webhook.received[2:])
        eventually(lambda: all("may be hanging" in (each.problem or "") for each in reporters))
        assert headings(webhook) == ["Not investigated yet"] * 3
        hanging.set()
        eventually(lambda: webhook.received[5:] and not any(each.problem for each in reporters))
    assert headings(webhook)[3:] == ["Reviewed"] * 3


def test_respond_announces_every_case_while_the_model_hangs(
    pinned, hanging, webhook, database, cli
):
    pinned(TABLES)
    database.send(DRIFT)
    threading.Thread(
        target=lambda: eventually(lambda: webhook.received[2:]) and hanging.set()
    ).start()
    assert len(cli.json("respond")["notifications"]["done"]) == 6
    assert headings(webhook) == ["Not investigated yet"] * 3 + ["Reviewed"] * 3


@pytest.mark.parametrize("agents_at_work", [True, False])
def test_a_case_waits_longer_only_while_the_agents_are_at_work(agents_at_work, here):
    cases, now = here.store.cases, datetime.now(UTC)
    waits = [
        (Severity.CRITICAL, 1, False),
        (Severity.CRITICAL, 3, True),
        (Severity.HIGH, 1, False),
        (Severity.HIGH, 3, not agents_at_work),
        (Severity.HIGH, 11, True),
        (Severity.LOW, 11, False),
    ]
    for number, (severity, minutes, _) in enumerate(waits):
        case = crowd.case(number, severity)
        opening = replace(case.history[0], at=now - timedelta(minutes=minutes))
        # A drift that keeps changing must not put the message off.
        cases.save(replace(case, history=(opening,)).moved(Status.INVESTIGATING, BACKSTAY, "More."))
    step = now - timedelta(minutes=1 if agents_at_work else 3)
    cases.add_event("0", Event(step, AgentName.DETECTOR, EventKind.THINKING, "scripted"))

    def notes():
        return [sum(e.action == "delayed" for e in case.history) for case in cases.open()]

    slow_cases.note_delays(here, ["shop"], started=now)
    assert not any(notes())
    for _ in range(2):
        slow_cases.note_delays(here, ["shop"])
    assert notes() == [is_noted for *_, is_noted in waits]


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 1e6

        def monotonic(self):
            return self.now

    monkeypatch.setattr(case_schedule, "time", made := Clock())
    return made


def schedule_of(here, *severities):
    for number, severity in enumerate(severities):
        here.store.cases.save(crowd.case(number, severity))
    here.store.activity.record_scan(ScanRecord("shop", now := datetime.now(UTC), now))
    return case_schedule.CaseSchedule(here)


def test_work_goes_by_severity_then_to_the_untried_and_then_in_turn(here, clock):
    work, order = schedule_of(here, *[Severity.HIGH] * 4, Severity.MEDIUM), []
    for _ in range(12):
        work.refresh()
        job = work.due()[0]
        order.append(int(job.case, 16))
        clock.now += 1000  # The model hangs for longer than any pause.
        here.store.cases.update(job.case, lambda c: c.moved(Status.FAILED, BACKSTAY, "No answer."))
        work.tried(job)
    assert order == [0, 1, 2, 3] * 3

    here.store.cases.save(crowd.case(9, Severity.HIGH))
    here.store.activity.record_scan(ScanRecord("shop", now := datetime.now(UTC), now))
    clock.now += 1000
    work.refresh()
    # These are the priorities in the workers' queue.
    assert [(int(job.case, 16), work.priority(job)) for job in work.due()] == [
        (9, 5), (0, 4), (1, 4), (2, 4), (3, 4), (4, 3)
    ]  # fmt: skip


def test_a_pause_counts_from_the_end_of_a_workers_try(here, clock):
    work = schedule_of(here, Severity.HIGH)
    work.refresh()
    (job,) = work.due()
    work.tried(job)
    clock.now += 1000
    assert (work.due(queued=[job.case]), work.due()) == ([], [])
    clock.now += 1
    assert work.due() == [job]


def test_a_source_that_goes_down_neither_begins_nor_ends_an_outage_of_the_agents(here):
    work, case = schedule_of(here), crowd.case(1)
    here.store.cases.save(case.moved(Status.FAILED, BACKSTAY, "No answer."))
    down, outages = (Unchecked("shop", case.table, "It is down."),), []
    for unchecked in down, (), down:
        here.store.activity.record_scan(ScanRecord("shop", datetime.now(UTC), None, unchecked))
        work.refresh()
        outages.append(bool(work.outage()))
    assert outages == [False, True, True]


@pytest.mark.parametrize(("budget", "kept"), [(0, 0), (9, 0), (10, 5), (40, 10)])
def test_part_of_the_budget_is_kept_for_critical_cases(budget, kept, here):
    def spend(**options):
        calls = 0
        with suppress(UnavailableError):
            while True:
                with here.store.activity.model_call(budget, **options):
                    calls += 1
        return calls

    assert (spend(), spend(is_critical=True)) == (budget - kept, kept)


def test_a_critical_case_is_investigated_after_milder_ones_have_spent_their_share(
    pinned, model, database, cli
):
    pinned(TABLES)
    database.send(DRIFT)
    cli.json("scan")
    cli.configure("watch", model_calls_per_hour=10)
    here = workspace()
    *milder, last = here.store.cases.open()
    critical = tuple(replace(each, severity=Severity.CRITICAL) for each in last.findings)
    here.store.cases.save(replace(last, findings=critical))
    for case in (*milder, last):
        attend(here, case.id)
    _, refused, _ = cases = here.store.cases.open()
    assert [case.status for case in cases] == ["reviewed", "failed", "reviewed"]
    assert "5 kept for critical cases" in refused.last_move.reason


def test_an_approved_plan_does_not_wait_for_the_model(pinned, model, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    cli.json("approve", cli.json("plan")["plans"][0]["id"], code=0)
    here = workspace()
    attend(here, here.store.cases.open()[0].id)
    assert (cli.findings(), model.requests) == ([], [])
