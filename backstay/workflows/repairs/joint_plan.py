"""One plan for all the tables that one migration has changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from backstay.domain.case import Case
from backstay.domain.finding import Severity
from backstay.domain.plan import HazardKind, Plan
from backstay.domain.strategy import Strategy
from backstay.playbooks import plan_by
from backstay.playbooks.costs import priced
from backstay.tools.postgres.source import Source
from backstay.tools.schema.outcome import Inspection
from backstay.tools.schema.situation import situation_of
from backstay.tools.schema.strategies import StrategyChecker
from backstay.workflows.damage.drift_damage import with_predictions
from backstay.workflows.workspace import Workspace

# Drift that is first seen within this time of other drift is taken to be of the same migration.
_GAP = timedelta(minutes=2)
_ONLINE = (
    "An online repair may be possible for one table at a time: backstay plan TABLE --strategy "
    "revert"
)


def changed_together(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """Groups of two or more. A harmless change needs no decision, so it joins none."""
    drifted = (
        c for c in cases if c.is_drift and c.severity is not Severity.LOW and not c.left_to_do
    )
    group: list[Case] = []
    for case in sorted(drifted, key=lambda each: each.drifted_at):
        if group and case.drifted_at - group[-1].drifted_at > _GAP:
            yield from [group] * (len(group) > 1)
            group = []
        group.append(case)
    yield from [group] * (len(group) > 1)


def joint_plans(
    workspace: Workspace,
    source: Source,
    cases: Sequence[Case],
    strategies: Sequence[Strategy],
    inspect: Callable[[], Inspection],
) -> Iterator[Plan]:
    """A proven plan for each of those strategies that fits all the tables."""
    cases = sorted(cases, key=lambda case: case.table)
    situations = [situation_of(case, source, workspace.store, inspect()) for case in cases]
    findings = tuple(finding for case in cases for finding in case.findings)
    damage = tuple(each for case in cases for each in case.drift_damage)
    as_one = replace(cases[0], findings=findings, drift_damage=damage)

    def finish(plan: Plan, megabytes: float) -> Plan:
        return priced(with_predictions(workspace, source, cases, plan), as_one, megabytes)

    prover = StrategyChecker(source, situations, workspace.say, finish)
    for strategy in strategies:
        plan = [] if strategy is Strategy.CONTAIN else plan_by(strategy, situations)
        if isinstance(plan, Plan) and not (plan := prover.prove(plan)).is_manual:
            is_long = any(hazard.kind is HazardKind.LONG_LOCK for hazard in plan.hazards)
            is_revert = strategy is Strategy.REVERT
            yield replace(plan, steps=(*plan.steps, _ONLINE)) if is_long and is_revert else plan
