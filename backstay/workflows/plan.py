"""Make, prove and store the recommended plan for each drifted table. Needs no model."""

from dataclasses import dataclass, replace

from backstay.domain.case import Case, Check
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Unchecked
from backstay.domain.plan import HazardKind, Plan, unaccepted
from backstay.domain.repair import Repair, Stage
from backstay.playbooks import plans_for
from backstay.tools.postgres.source import Source
from backstay.tools.rehearsal import prove
from backstay.tools.schema_watch import Inspection, inspect_source
from backstay.tools.situation import situation_of
from backstay.tools.store import Store
from backstay.workflows.scan import check
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class Planned:
    repairs: tuple[Repair, ...]
    unchecked: tuple[Unchecked, ...]


def make_plans(
    workspace: Workspace, source: str | None = None, table: str | None = None
) -> Planned:
    sources = workspace.sources(source)
    found = check(workspace, sources, discovers=source is None).scan
    drifted = {(finding.source, finding.table) for finding in found.findings}
    if table is not None:
        named, name = workspace.pinned_table(table, source)
        drifted &= {(named.name, name)}
    store, repairs, unchecked = workspace.store, [], list(found.unchecked)
    for each in sources:
        cases = [
            case
            for case in store.cases.open()
            if case.check is Check.SCHEMA
            and case.source == each.name
            and (each.name, case.table) in drifted
        ]
        if not cases:
            continue
        inspection = inspect_source(each, store, store.protection_map())
        for case in sorted(cases, key=lambda case: -case.severity.rank):
            try:
                repairs.append(record(store, case, _plan(workspace, each, case, inspection)))
            except UnavailableError as error:
                unchecked.append(Unchecked(each.name, case.table, str(error)))
    return Planned(tuple(repairs), tuple(unchecked))


def record(store: Store, case: Case, plan: Plan, thread: str | None = None) -> Repair:
    """The same plan, made again, keeps its decisions. An approval lapses if the hazards grew."""
    with store.transaction():
        repair = store.repairs.find(plan.id)
        if repair is None:
            pinned = store.baselines.relations(case.source, [case.table])[case.table]
            version = store.baselines.markers(case.source)[case.table].version
            repair = Repair(plan, case.id, case.source, case.findings, pinned, version)
        if not repair.is_open:
            return repair
        repair = replace(repair, plan=plan, thread=thread or repair.thread)
        if repair.stage is Stage.APPROVED and (
            plan.vetoes or unaccepted(plan.hazards, repair.decisions[-1].hazards)
        ):
            repair = replace(repair, stage=Stage.PROPOSED)
        store.repairs.save(repair)
        if any(hazard.kind is HazardKind.DATA_NOT_RECOVERABLE for hazard in plan.hazards):
            store.cases.update(case.id, lambda now: replace(now, data_lost=True))
        return repair


def _plan(workspace: Workspace, source: Source, case: Case, inspection: Inspection) -> Plan:
    situation = situation_of(case, source, workspace.store, inspection)
    plans = plans_for(situation)
    if plans[0].statements:
        workspace.say(f"Rehearsing a repair of {case.table}")
    plan = prove(source, situation, plans[0], workspace.say)
    return replace(plan, steps=plans[-1].steps) if plan.violations else plan
