"""From a case to the tools that its agents and its plans use."""

from collections.abc import Callable
from functools import cache, partial

from backstay.checks.contracts.judge import Judge
from backstay.domain.case import Case
from backstay.domain.contract import Move
from backstay.domain.quarantine import strictest
from backstay.tools.data_source import DataSource
from backstay.tools.for_agents.case_tools import CaseTools
from backstay.tools.for_agents.drift_tools import DriftTools
from backstay.tools.for_agents.origin_tools import OriginTools
from backstay.tools.for_agents.patch_tools import PatchTools
from backstay.tools.for_agents.registry import Tool
from backstay.tools.for_agents.row_situation import QuarantineCriteria
from backstay.tools.for_agents.row_tools import RowTools
from backstay.tools.postgres.source import Source
from backstay.tools.schema.inspection import inspect_source
from backstay.tools.schema.outcome import Inspection
from backstay.tools.store import Store
from backstay.workflows.cause.clues import with_clues
from backstay.workflows.contracts.table_policy import governing
from backstay.workflows.damage.drift_damage import with_predictions
from backstay.workflows.workspace import Workspace


def case_tools(
    workspace: Workspace,
    source: DataSource,
    case: Case,
    inspect: Callable[[], Inspection] | None = None,
) -> CaseTools:
    store, criteria = workspace.store, partial(_criteria, workspace, case)
    shared = workspace.say, inspect or inspector(store, source)
    scored = partial(with_predictions, workspace, source, [case])
    if not case.is_drift:
        seconds = workspace.settings.contracts.timeout_seconds
        return RowTools(case, source, store, criteria, seconds, *shared, scored)
    seconds = source.settings.query_timeout_seconds
    if isinstance(source, Source):
        return DriftTools(case, source, store, criteria, seconds, *shared, scored)
    return PatchTools(case, source, store, criteria, seconds, *shared, scored)


def tools_for(workspace: Workspace, source: DataSource, case: Case) -> list[Tool]:
    own = case_tools(workspace, source, case).registry(workspace.settings.agents)
    return own + origin_tools(workspace, source, case).registry()


def origin_tools(workspace: Workspace, source: DataSource, case: Case) -> OriginTools:
    settings, clues = workspace.settings, partial(with_clues, workspace, source)
    seconds = settings.contracts.timeout_seconds
    return OriginTools(case, source, workspace.store, settings.agents, seconds, clues)


def inspector(store: Store, source: DataSource) -> Callable[[], Inspection]:
    """It reads the catalog once, when a case of drift first needs it."""

    @cache
    def inspect() -> Inspection:
        return inspect_source(source, store, store.protection_map())

    return inspect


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
    health = store.goals.health(case.source, case.table)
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
    policy = strictest([own.handling for _, own in sorted(contracts, key=lambda c: not c[1].goals)])
    occasion = f"{case.id} {spent}"
    return QuarantineCriteria(case.findings, policy, tuple(rules.items()), tuple(goals), occasion)
