"""Make, prove and store the recommended plan for each case that can have one. Needs no model."""

from dataclasses import dataclass, replace
from functools import cache, partial

from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Check, Unchecked
from backstay.domain.plan import HazardKind, Plan, unaccepted
from backstay.domain.repair import Repair, Stage
from backstay.domain.schema import Relation
from backstay.playbooks import plans_for
from backstay.tools.origin import Origin
from backstay.tools.postgres.source import Source
from backstay.tools.schema.inspection import Inspection, inspect_source
from backstay.tools.schema.rehearsal import prove
from backstay.tools.schema.situation import situation_of
from backstay.tools.store import Store
from backstay.workflows.damage.drift_damage import with_damage, with_predictions
from backstay.workflows.drift.scan import check_drift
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
    origins, store = workspace.origins(source), workspace.store
    found = check_drift(workspace, origins, discovers=source is None).scan
    drifted = {(finding.source, finding.table) for finding in found.findings}
    cases = [
        case
        for case in sorted(store.cases.open(), key=lambda case: -case.severity.rank)
        if (
            case.check in (Check.CONTRACT, Check.GOAL) and not (case.rebuilds or case.awaits_checks)
        )
        or (case.check is Check.SCHEMA and (case.source, case.table) in drifted)
    ]
    if table is not None:
        cases = _on_table(workspace, cases, table, source)
    repairs, unchecked = [], list(found.unchecked)
    for origin in origins:
        inspect = cache(partial(_inspect, store, origin))
        for case in (case for case in cases if case.source == origin.name):
            try:
                if case.check is Check.SCHEMA:
                    case = with_damage(workspace, origin, case)
                    plan = _for_drift(workspace, origin, case, inspect(), quarantines)
                elif not (plan := _for_rows(workspace, origin, case)).selection:
                    continue
                repairs.append(record(store, case, plan))
            except UnavailableError as error:
                unchecked.append(Unchecked(origin.name, case.table, str(error)))
    return Planned(tuple(repairs), tuple(unchecked))


def record(store: Store, case: Case, plan: Plan, thread: str | None = None) -> Repair:
    """The same plan, made again, keeps its decisions. An approval lapses if it would do more."""
    with store.transaction():
        repair = store.repairs.find(plan.id)
        if repair is None and plan.selection:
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
    if any(case.check is not Check.SCHEMA for case in named):
        return named
    found, table = workspace.pinned_table(text, source)
    return [case for case in cases if (case.source, case.table) == (found.name, table)]


def _inspect(store: Store, source: Origin) -> Inspection:
    assert isinstance(source, Source)
    return inspect_source(source, store, store.protection_map())


def _for_drift(
    workspace: Workspace, source: Origin, case: Case, inspection: Inspection, quarantines: bool
) -> Plan:
    assert isinstance(source, Source)
    if quarantines:
        from backstay.workflows.repairs.tools_for_case import drift_tools

        if first := drift_tools(workspace, source, case).quarantine():
            return first
    situation = situation_of(case, source, workspace.store, inspection)
    plans = plans_for(situation)
    if plans[0].statements:
        workspace.say(f"Rehearsing a repair of {case.table}")
    plan = with_predictions(
        workspace, source, case, prove(source, situation, plans[0], workspace.say)
    )
    return replace(plan, steps=plans[-1].steps) if plan.violations else plan


def _for_rows(workspace: Workspace, origin: Origin, case: Case) -> Plan:
    from backstay.workflows.repairs.tools_for_case import row_tools

    return row_tools(workspace, origin, case).recommended()
