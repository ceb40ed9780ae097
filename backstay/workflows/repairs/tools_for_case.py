"""From a case to the tools that its agents and its plans use."""

from functools import partial

from backstay.checks.contracts.judge import Judge
from backstay.domain.case import Case
from backstay.domain.contract import Move
from backstay.domain.finding import Check
from backstay.domain.quarantine import strictest
from backstay.tools.for_agents.drift_tools import DriftTools
from backstay.tools.for_agents.registry import Tool
from backstay.tools.for_agents.row_situation import QuarantineCriteria
from backstay.tools.for_agents.row_tools import RowTools
from backstay.tools.origin import Origin
from backstay.tools.postgres.source import Source
from backstay.workflows.contracts.table_policy import governing
from backstay.workflows.damage.drift_damage import with_predictions
from backstay.workflows.workspace import Workspace


def row_tools(workspace: Workspace, origin: Origin, case: Case) -> RowTools:
    criteria = partial(_criteria, workspace, case)
    return RowTools(
        case, origin, workspace.store, criteria, workspace.settings.contracts.timeout_seconds
    )


def drift_tools(workspace: Workspace, source: Origin, case: Case) -> DriftTools:
    assert isinstance(source, Source)
    criteria, scored = (
        partial(_criteria, workspace, case),
        partial(with_predictions, workspace, source, case),
    )
    return DriftTools(case, source, workspace.store, workspace.say, criteria, scored)


def _criteria(workspace: Workspace, case: Case) -> QuarantineCriteria:
    store, contracts = workspace.store, governing(workspace, case.source, case.table)
    found, judge = {f.id: f for f in case.findings}, Judge(case.source, case.table, case.opened_at)
    rules = {
        found[own]: rule
        for placed, governed in contracts
        if placed.key == case.about
        for rule in governed.rules
        if rule.move is Move.QUARANTINE
        and (own := judge.result(rule, False, "").finding.id) in found
    }
    health = store.goals.health(case.source, case.table) if case.check is Check.GOAL else None
    goals = [
        (found[own], each)
        for each in (health.goals if health else ())
        # Only a contract can ask for rows to be moved.
        if each.is_missed
        and not each.goal.is_inferred
        and (own := each.finding(case.source, case.table).id) in found
    ]
    spent = sum(not repair.is_open for repair in store.repairs.of_case(case.id))
    # The contract with the goals has the first say on time, since their periods are its own.
    handlings = [
        governed.handling for _, governed in sorted(contracts, key=lambda c: not c[1].goals)
    ]
    return QuarantineCriteria(
        case.findings,
        strictest(handlings),
        tuple(rules.items()),
        tuple(goals),
        f"{case.id} {spent}",
    )


def tools_for(workspace: Workspace, source: Origin, case: Case) -> list[Tool]:

    if case.check is Check.SCHEMA:
        return drift_tools(workspace, source, case).registry(workspace.settings.agents)
    return row_tools(workspace, source, case).registry()
