"""Make, prove and store the recommended plan for each case that can have one. Needs no model."""

from dataclasses import dataclass, replace

from backstay.domain.action import action_of
from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Unchecked
from backstay.domain.plan import HazardKind, Plan, unaccepted
from backstay.domain.repair import Repair, Stage
from backstay.domain.schema import Relation
from backstay.tools.store import Store
from backstay.workflows.damage.drift_damage import with_damage
from backstay.workflows.drift.scan import check_drift
from backstay.workflows.repairs.tools_for_case import case_tools, inspector
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class Planned:
    repairs: tuple[Repair, ...]
    unchecked: tuple[Unchecked, ...]


def make_plans(
    workspace: Workspace,
    source: str | None = None,
    table: str | None = None,
    *,
    quarantines: bool = False,
) -> Planned:
    """With `quarantines`, rows that keep a type from being restored are to be set aside first."""
    sources, store = workspace.data_sources(source), workspace.store
    found = check_drift(workspace, sources, discovers=source is None).scan
    drifted = {(finding.source, finding.table) for finding in found.findings}
    cases = [
        case
        for case in sorted(store.cases.open(), key=lambda case: -case.severity.rank)
        if ((case.source, case.table) in drifted if case.is_drift else not case.is_waiting)
        and case.traits.planning
    ]
    if table is not None:
        cases = _on_table(workspace, cases, table, source)
    repairs, unchecked = [], list(found.unchecked)
    for data_source in sources:
        inspect = inspector(store, data_source)
        for case in (case for case in cases if case.source == data_source.name):
            try:
                case = with_damage(workspace, data_source, case)
                tools = case_tools(workspace, data_source, case, inspect)
                if plan := tools.recommended(quarantines_first=quarantines):
                    repairs.append(record(store, case, plan))
            except UnavailableError as error:
                unchecked.append(Unchecked(data_source.name, case.table, str(error)))
    return Planned(tuple(repairs), tuple(unchecked))


def record(store: Store, case: Case, plan: Plan, thread: str | None = None) -> Repair:
    """The same plan, made again, keeps its decisions. An approval lapses if it would do more."""
    with store.transaction():
        repair = store.repairs.find(plan.id)
        if repair is None and not action_of(plan).rests_on_baseline:
            repair = Repair(plan, case.id, case.source, case.findings, Relation(case.table), 0)
        elif repair is None:
            pinned = store.baselines.relations(case.source, [case.table])[case.table]
            version = store.baselines.markers(case.source)[case.table].version
            repair = Repair(plan, case.id, case.source, case.findings, pinned, version)
        if not repair.is_open:
            return repair
        has_grown = plan.rows_moved > repair.plan.rows_moved
        repair = replace(repair, plan=plan, thread=thread or repair.thread)
        if repair.stage is Stage.APPROVED and (
            has_grown or plan.vetoes or unaccepted(plan.hazards, repair.decisions[-1].hazards)
        ):
            repair = replace(repair, stage=Stage.PROPOSED)
        store.repairs.save(repair)
        # What dbt builds, it can build again.
        is_rebuilt = case.dataset and case.dataset.dbt
        if not is_rebuilt and any(h.kind is HazardKind.DATA_NOT_RECOVERABLE for h in plan.hazards):
            store.cases.update(case.id, lambda now: replace(now, data_lost=True))
        return repair


def _on_table(workspace: Workspace, cases: list[Case], text: str, source: str | None) -> list[Case]:
    """Only drift needs the table to be pinned."""
    named = [case for case in cases if case.table.is_called(text)]
    if any(not case.is_drift for case in named):
        return named
    found, table = workspace.pinned_table(text, source)
    return [case for case in cases if (case.source, case.table) == (found.name, table)]
