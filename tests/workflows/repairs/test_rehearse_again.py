"""The service rehearses an unrehearsed plan again, and leaves every decision as it is."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from backstay.domain.errors import UnavailableError
from backstay.domain.scope import Violation
from backstay.tools.schema import rehearsal, strategies
from backstay.workflows.approval import by_person
from backstay.workflows.repairs.rehearse_again import rehearse_again
from backstay.workflows.service import case_schedule
from tests.support import eventually, workspace
from tests.support.background import watching
from tests.support.scripted_model import reject

ANA = {"actor": "ana", "reason": "I know this table."}


@pytest.fixture
def copy(pinned, model, database, cli, monkeypatch):
    """No copy can be built for the drifted table until `is_down` is cleared."""
    state, shadow_of = SimpleNamespace(is_down=True, tries=0), rehearsal.shadow_of

    def unless_down(*arguments, **options):
        state.tries += 1
        if state.is_down:
            raise UnavailableError("the connection was lost")
        return shadow_of(*arguments, **options)

    monkeypatch.setattr(rehearsal, "shadow_of", unless_down)
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    return state


def test_watch_rehearses_again_with_no_model_call(store, copy, model, webhook, cli):
    cli.configure("watch", quiet_seconds=0, retry_seconds=0.2)
    with watching():
        eventually(lambda: copy.tries > 2)
        copy.is_down = False
        eventually(lambda: webhook.received[1:])
    assert webhook.told() == [("fallback", "Reviewed"), ("fallback", "Rehearsed")]
    (case,) = cli.json("cases")["cases"]
    assert [entry["action"] for entry in case["history"]] == ["opened", "reviewed", "rehearsed"]
    assert (case["plan"]["status"], len(model.requests)) == ("ready", 5)
    assert workspace().store.listings.maybe_unrehearsed() == []
    cli.json("apply", case["plan"]["id"], "--yes", code=0)


def test_tries_grow_rarer_and_end_with_a_decision(copy, cli, monkeypatch):
    plan = cli.respond()["plan"]["id"]
    here, clock = workspace(), SimpleNamespace(now=0)
    monkeypatch.setattr(case_schedule, "time", SimpleNamespace(monotonic=lambda: clock.now))
    work, tries = case_schedule.CaseSchedule(here), []
    work.refresh()
    for clock.now in range(0, 12_000, 30):
        for job in work.due():
            tries.append(clock.now)
            work.tried(job)
    assert tries == [30, 90, 210, 450, 930, 1890, 3810, 7650, 11_490]

    copy.is_down, copy.tries, clock.now = False, 0, 1e6
    for decide, options in (by_person.approve, {"accept": ["unrehearsed"]}), (by_person.reject, {}):
        decided = decide(here, plan, **options, **ANA)
        rehearse_again(here, decided.case)
        work.refresh()
        assert not any(job.rehearses for job in work.due())
        assert (here.store.repairs.get(plan), copy.tries) == (decided, 0)


def passing(plan):
    return replace(plan, hazards=(), rehearsal="Passed.")


def test_a_decision_made_during_the_rehearsal_stands(copy, cli, monkeypatch):
    case, here, decided = cli.respond(), workspace(), []

    def prove(source, situation, plan, *_):
        if plan.id == case["plan"]["id"]:
            decided.append(by_person.reject(here, plan.id, **ANA))
        return passing(plan)

    monkeypatch.setattr(strategies, "rehearsed", prove)
    rehearse_again(here, case["id"])
    assert here.store.repairs.of_case(case["id"]) == decided


def test_a_rehearsal_that_fails_escalates(copy, cli, monkeypatch):
    case, veto = cli.respond(), Violation("rehearsal", "The rehearsal failed.")
    monkeypatch.setattr(
        strategies,
        "rehearsed",
        lambda source, situation, plan, *_: replace(plan, violations=(veto,)),
    )
    rehearse_again(here := workspace(), case["id"])
    now = here.store.cases.get(case["id"])
    assert (now.status, now.investigation.reviews[-1].approved) == ("escalated", False)
    assert "vetoed" in cli.json("approve", case["plan"]["id"], code=1)["error"]


def test_a_plan_that_the_reviewer_rejected_is_rehearsed_and_stays_rejected(
    copy, model, cli, monkeypatch
):
    model.answers["Reviewer"] = [reject("It is unrehearsed.")] * 3
    case, here = cli.respond(), workspace()
    assert here.store.listings.maybe_unrehearsed() == [case["id"]]
    monkeypatch.setattr(strategies, "rehearsed", lambda source, situation, plan, *_: passing(plan))
    rehearse_again(here, case["id"])
    (repair,) = here.store.repairs.of_case(case["id"])
    assert (repair.plan.status, here.store.cases.get(case["id"]).status) == ("ready", "escalated")
    assert "Reviewer rejected" in cli.json("apply", repair.id, "--yes", code=1)["reason"]
