"""A decision is bound to what its maker saw, and what cannot be undone is confirmed first."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from backstay.domain.errors import RefusedError
from backstay.domain.history import Status
from backstay.domain.repair import Stage
from backstay.workflows.approval import by_person, by_tier
from backstay.workflows.baselines.accept import accept
from backstay.workflows.cases import decide
from backstay.workflows.cases.stale_decisions import ShownState
from backstay.workflows.quarantine import review_rows
from backstay.workflows.repairs.apply import apply, undo
from backstay.workflows.repairs.plan import record
from tests.support import back_ends, stores, workspace
from tests.support.contracts import custom
from tests.support.tables import day, usual_day
from tests.support.terminal import at_terminal

ANA = {"actor": "ana", "reason": "Writers need it."}
BEN = {"actor": "ben", "reason": "Looks fine."}
RULE = f"{{name: amount, logicalTypeOptions: {{minimum: 0}}, {custom(move='quarantine')}}}"


@pytest.fixture
def plan(store, pinned, database, cli):
    pinned("create table t(a int); insert into t values (1)")
    database.run("alter table t rename a to b")
    return cli.json("plan")["plans"][0]["id"]


def look(plan):
    store = workspace().store
    repair = store.repairs.get(plan)
    return ShownState(store.cases.get(repair.case), repair)


def test_of_two_decisions_at_one_moment_exactly_one_succeeds(plan):
    start = threading.Barrier(2)

    def click(decision, seen, who):
        here = workspace()
        here.store.generation()
        start.wait()
        try:
            decision(here, plan, seen=seen, **who)
        except RefusedError as error:
            return str(error)

    def overrule(*arguments, **options):
        by_person.approve(*arguments, overrules=True, **options)

    with ThreadPoolExecutor(2) as pool:
        for decided in range(1, 9):
            seen = look(plan)
            refusals = pool.map(click, (by_person.reject, overrule), (seen, seen), (ANA, BEN))
            (refusal,) = filter(None, refusals)
            decisions = look(plan).repair.decisions
            assert len(decisions) == decided
            assert f"by {decisions[-1].actor}: Plan {plan}: {decisions[-1].reason}" in refusal


def test_every_stale_decision_is_refused_with_who_decided_what(plan, cli):
    here, seen = workspace(), look(plan)
    case = seen.case.id
    by_person.reject(here, plan, **ANA)
    for stale in (
        lambda: by_person.approve(here, plan, seen=seen, overrules=True, **BEN),
        lambda: by_person.reject(here, plan, seen=seen, **BEN),
        lambda: apply(here, plan, approver="ben", reason="Now.", seen=seen),
        lambda: undo(here, plan, seen=seen, **BEN),
        lambda: decide.close(here, case, Status.DISMISSED, seen=seen, **BEN),
        lambda: decide.close(here, case, Status.RESOLVED, seen=seen, **BEN),
        lambda: decide.publish(here, case, seen=seen, **BEN),
        lambda: accept(here, "t", case_seen=seen, **BEN),
    ):
        with pytest.raises(RefusedError, match=f"Rejected by ana: Plan {plan}: Writers need it."):
            stale()
    assert len(look(plan).case.history) == len(seen.case.history) + 1
    assert cli.findings() == [("column_renamed", "t", "a")]


@stores("sqlite")
def test_an_approval_does_not_cover_hazards_that_came_after_the_look(plan, database, cli):
    seen = look(plan)
    database.run("create publication p for table t")
    assert cli.json("plan")["plans"][0]["id"] == plan
    with pytest.raises(RefusedError, match="counts or hazards differ"):
        by_person.approve(workspace(), plan, accept=["replicated"], seen=seen, **BEN)


@stores("sqlite")
def test_only_the_approve_command_overrules_by_itself_and_it_goes_on_record(plan, cli):
    by_person.reject(workspace(), plan, **ANA)
    with pytest.raises(RefusedError, match="ana rejected the plan: Writers need it"):
        by_person.approve(workspace(), plan, seen=look(plan), **BEN)
    outcome = cli("approve", plan, "--by", "ben", "--reason", "They have moved on.", "--json")
    rejection = "ana rejected the plan: Writers need it."
    assert (outcome.code, outcome.json["decisions"][-1]["overruled"]) == (0, rejection)
    assert rejection in outcome.err
    assert list(map(str, look(plan).case.history[-2:])) == [
        f"Overruled by ben: {rejection}",
        f"Approved by ben: Plan {plan}: They have moved on.",
    ]
    assert cli.json("report")["supervision"]["decisions"] == 2


@stores("sqlite")
def test_approving_another_plan_does_not_lift_a_plans_own_rejection(plan, cli):
    here, seen = workspace(), look(plan)
    by_person.reject(here, plan, **ANA)
    other = record(here.store, seen.case, replace(seen.repair.plan, id="0" * 12))
    cli.json("approve", other.id, code=0)
    assert "ana rejected the plan" in cli.json("apply", plan, "--yes", code=1)["reason"]


@stores("sqlite")
@pytest.mark.parametrize("decision", [by_person.reject, by_person.approve])
def test_a_tier_gives_way_to_a_person_who_decides_while_it_weighs_the_plan(
    decision, store, pinned, model, database, cli, monkeypatch
):
    pinned("create table t(a int default 1)")
    cli.configure("sources.shop", tier="remediate", remediate_playbooks=["restore_default"])
    database.run("alter table t alter a set default 2")

    def none_but_a_person_decides(store, repair, case):
        decision(workspace(), repair.id, **ANA)
        return []

    monkeypatch.setattr(by_tier, "_obstacles", none_but_a_person_decides)
    cli.json("respond")
    (repair,) = workspace().store.repairs.decided_in("shop")
    assert [each.actor for each in repair.decisions] == ["ana"]
    assert repair.stage is (Stage.APPLIED if repair.decisions[0].approved else Stage.REJECTED)


@stores("sqlite")
def test_the_terminal_asks_first_and_an_answer_is_for_the_state_that_was_shown(
    plan, cli, monkeypatch
):
    asked = at_terminal(monkeypatch, answer=False)
    assert (cli("apply", plan).code, "Approve and apply it?" in asked[0]) == (1, True)
    at_terminal(monkeypatch, meanwhile=lambda: by_person.reject(workspace(), plan, **ANA))
    outcome = cli("apply", plan)
    assert (outcome.code, "Rejected by ana" in outcome.err) == (1, True)


@stores("sqlite")
def test_a_script_at_a_terminal_is_not_stopped_by_a_command_that_touches_no_rows(
    plan, cli, monkeypatch
):
    asked, why = at_terminal(monkeypatch, answer=False), ("--reason", "Fine.")
    assert cli("cases", "dismiss", look(plan).case.id, *why).code == 0
    assert (cli("accept", "t", *why).code, cli.findings(), asked) == (0, [], [])


def test_an_undo_shows_the_rows_that_it_would_lose_and_loses_no_more(
    pinned, database, cli, monkeypatch
):
    pinned("create table t(id int, a int)")
    database.run("alter table t drop a")
    plan = cli.json("plan")["plans"][0]["id"]
    knowingly = ("--accept", "data_not_recoverable")
    cli.json("apply", plan, "--yes", *knowingly, code=0)
    database.run(add := "insert into t values (1, 1)")
    asked = at_terminal(monkeypatch, meanwhile=lambda: database.run(add))
    assert "more than you confirmed" in cli("undo", plan, *knowingly).err
    assert "data_not_recoverable (1 row)" in asked[0]
    asked = at_terminal(monkeypatch)
    assert (cli("undo", plan, *knowingly).code, "(2 rows)" in asked[0]) == (0, True)


@pytest.fixture
def batch(tables, cli):
    tables.append([*usual_day(1), *((n, -1, "north", day(1)) for n in range(6))])
    tables.govern(RULE)
    cli.json("watchdog", code=1)
    (plan,) = cli.json("plan")["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)
    return plan["id"]


def test_the_count_to_confirm_is_that_of_the_rows_that_then_go(batch, tables, cli, monkeypatch):
    def run(verb, *options):
        return cli("quarantine", verb, batch, "--reason", "Retries.", *options)

    assert "All 6 rows" in run("dispose").err
    assert "No row is named" in run("dispose", "--rows", "").err
    assert "has 6 of the 9 row numbers" in run("dispose", "--rows", "1-9").err
    for verb, row in (("dispose", "5"), ("reinstate", "6")):
        at_terminal(
            monkeypatch,
            meanwhile=lambda row=row: review_rows.reinstate(workspace(), batch, rows=row, **ANA),
        )
        outcome = run(verb)
        assert (outcome.code, "reinstated by ana" in outcome.err) == (1, True)
    asked = at_terminal(monkeypatch)
    assert run("dispose", "--rows", "1-2,2,1").code == 0
    assert "2 of the 4 rows" in asked[0] and len(tables.ids("t_quarantine")) == 2
    assert cli("undo", batch).code == 0
    assert "All 2 rows" in asked[1] and tables.ids("t_quarantine") == []


@back_ends("postgres")
def test_the_count_comes_from_the_quarantine_table_unless_that_is_gone(batch, database, cli):
    dispose = ("quarantine", "dispose", batch, "--reason", "Retries.")
    database.run("delete from raw.t_quarantine where backstay_row = 1")
    assert "All 5 rows" in cli(*dispose).err
    database.run("drop table raw.t_quarantine")
    assert "That count is from the record" in cli(*dispose).err


@back_ends("postgres")
def test_observe_moves_no_row_under_another_spelling_of_the_host(tables, database, cli):
    tables.append([(1, 1, "north", day(1))])
    cli.configure("sources.shop", tier="observe")
    add = ("quarantine", "add", "raw.t", "--partition", "region=north", "--reason", "No.", "--yes")
    url = database.url().replace("127.0.0.1", "localhost")
    assert "observe" in cli.json(*add, "--source", url, code=1)["error"]
    assert tables.ids() == [1]
