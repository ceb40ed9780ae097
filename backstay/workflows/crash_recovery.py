"""Bring the store into line with a repair's transaction, also after a crash."""

import time
from contextlib import suppress
from dataclasses import replace

from backstay.domain.case import BACKSTAY, Case, Status
from backstay.domain.errors import CommittedError, UnavailableError
from backstay.domain.finding import Check, Severity
from backstay.domain.investigation import Investigation
from backstay.domain.plan import HazardKind
from backstay.domain.repair import Repair, Stage
from backstay.domain.schema import Relation
from backstay.tools.origin import Origin
from backstay.tools.postgres.executor import has_committed
from backstay.tools.postgres.source import Source
from backstay.tools.store.baselines import Pin
from backstay.workflows.baselines.accept import Acceptance, acceptance_of, inspect_table
from backstay.workflows.workspace import Workspace

_PATIENCE_SECONDS = 15
_LOCK_SECONDS = 5


def settle_plans(workspace: Workspace, source: Origin) -> None:
    """Those whose process is gone. One that cannot be settled now is left for the next run."""
    store = workspace.store
    for repair in store.repairs.in_flight(source.name):
        with suppress(UnavailableError), store.lock(f"plan-{repair.id}", wait=False):
            settle(workspace, source, store.repairs.get(repair.id))


def settle(workspace: Workspace, source: Origin, repair: Repair) -> Repair:
    """The caller holds the plan's lock, so nobody is still working on it."""
    if not repair.in_flight:
        return repair
    if repair.plan.selection:
        return _settle_quarantine(workspace, source, repair)
    assert isinstance(source, Source)
    is_undo = repair.stage is Stage.UNDOING
    # A transaction is stored before it commits, so one that is not stored never did.
    commit, committed = repair.undo_commit if is_undo else repair.commit, None
    table, deadline = (
        repair.plan.target.table if is_undo else repair.table,
        time.monotonic() + _PATIENCE_SECONDS,
    )
    while commit and (committed := has_committed(source, commit, table)) is None:
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"The source has not yet seen the end of plan {repair.id}'s transaction. "
                "The next scan records how it ended."
            )
        time.sleep(0.1)
    if committed:
        _finish_when_readable(workspace, source, repair)
    else:
        workspace.store.repairs.save(
            replace(repair, stage=Stage.APPLIED if is_undo else Stage.APPROVED)
        )
    return workspace.store.repairs.get(repair.id)


def _settle_quarantine(workspace: Workspace, origin: Origin, repair: Repair) -> Repair:
    """The plan's batch has the plan's id, and is on record only if its rows moved."""
    from backstay.workflows.quarantine.transfers import settle_table

    store, is_undo = workspace.store, repair.stage is Stage.UNDOING
    settle_table(workspace, origin, repair.table)
    with store.transaction():
        quarantined, case = store.quarantined_rows.find(repair.id), store.cases.get(repair.case)
        if quarantined is None or is_undo != quarantined.transfers[-1].is_undo:
            store.repairs.save(replace(repair, stage=Stage.APPLIED if is_undo else Stage.APPROVED))
            return store.repairs.get(repair.id)
        store.repairs.save(replace(repair, stage=Stage.UNDONE if is_undo else Stage.APPLIED))
        if case.check is not Check.SCHEMA:
            others = store.cases.current_on(case.source, case.table)
            is_displaced = any(c.answers_for(case.found_by) and c.id != case.id for c in others)
            store.cases.save(_after(case, repair, is_displaced))
        elif case.status.is_open and not is_undo:
            reason = (
                "The rows that blocked the repair are in quarantine, so a repair can be planned."
            )
            case = replace(case, investigation=Investigation())
            store.cases.save(case.moved(Status.INVESTIGATING, BACKSTAY, reason))
    return store.repairs.get(repair.id)


def _finish_when_readable(workspace: Workspace, source: Source, repair: Repair) -> None:
    """Whoever waited behind the repair has the table's lock in the moment after its commit."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return finish(workspace, source, repair)
        except UnavailableError as error:
            if time.monotonic() > deadline:
                raise CommittedError(
                    f"Plan {repair.id}'s transaction has committed, and the next scan records "
                    f"that. {error}"
                ) from error
            time.sleep(0.1)


def finish(workspace: Workspace, source: Source, repair: Repair) -> None:
    """Record, in one transaction of the store, that the plan or its undo has taken effect."""
    is_undo, store = repair.stage is Stage.UNDOING, workspace.store
    decision = repair.undo_decision if is_undo else repair.decisions[-1]
    assert decision
    change = _baseline_back(repair) if is_undo else _baseline_forward(workspace, source, repair)
    with store.transaction():
        reason = f"plan {repair.id} was {'undone' if is_undo else 'applied'}"
        change.record(workspace, source.name, repair.table, actor=decision.actor, reason=reason)
        version = store.baselines.markers(source.name)[repair.table].version
        stage = Stage.UNDONE if is_undo else Stage.APPLIED
        store.repairs.save(replace(repair, stage=stage, baseline_version=version))
        case = store.cases.get(repair.case)
        is_displaced = store.cases.current(source.name).get(repair.table, case).id != case.id
        is_lost = any(hazard.kind is HazardKind.DATA_NOT_RECOVERABLE for hazard in decision.hazards)
        if is_lost or repair.plan.may_alter_values(decision.hazards):
            case = replace(case, data_lost=True)
        store.cases.save(_after(case, repair, is_displaced))


def _after(case: Case, repair: Repair, is_displaced: bool) -> Case:
    if repair.undo_decision is None or repair.stage is not Stage.UNDOING:
        actor, reason = repair.decisions[-1].actor, f"Plan {repair.id}: {repair.plan.summary}"
        return (
            case.moved(Status.APPLIED, actor, reason)
            if case.status.is_open
            else case.noting(actor, Stage.APPLIED, reason)
        )
    actor, reason = (
        repair.undo_decision.actor,
        f"Plan {repair.id} was undone: {repair.undo_decision.reason}",
    )
    if is_displaced:
        return case.noting(actor, Stage.UNDONE, reason)
    # What it answered is back, and its own case answers for it.
    return replace(case, current=True, findings=repair.findings, rebuilds=()).moved(
        Status.ESCALATED, actor, reason
    )


def _baseline_forward(workspace: Workspace, source: Source, repair: Repair) -> Acceptance:
    plan, change = repair.plan, Acceptance()
    if plan.accepts:
        inspection, findings = inspect_table(workspace, source, repair.table)
        harmless = [f for f in findings if f.id in plan.accepts and f.severity is Severity.LOW]
        # A column is accepted whole, so one with other open drift has to wait.
        waiting = {finding.column for finding in findings if finding not in harmless} - {None}
        if taken := [finding for finding in harmless if finding.column not in waiting]:
            change = acceptance_of(inspection, repair.table, taken)
    if not plan.recreates:
        return change
    stored = workspace.store.baselines.relations(source.name, [repair.table])[repair.table]
    own, *others = change.pins or [Pin(repair.table, stored)]
    assert own.relation
    return replace(
        change, pins=(replace(own, relation=_adopting(own.relation, plan.recreates)), *others)
    )


def _adopting(pinned: Relation, recreated: tuple[str, ...]) -> Relation:
    """The new columns stand for the dropped ones, and are not reported as their replacements."""
    columns = [
        replace(column, number=None, written_by=None, replaced=False)
        if column.name in recreated
        else column
        for column in pinned.columns
    ]
    return replace(pinned, columns=tuple(columns))


def _baseline_back(repair: Repair) -> Acceptance:
    if not (repair.plan.accepts or repair.plan.recreates):
        return Acceptance()
    names = [f.column for f in repair.findings if f.column and f.id in repair.plan.accepts]
    edits = tuple((name, repair.pinned.column(name)) for name in dict.fromkeys(names))
    return Acceptance((Pin(repair.table, repair.pinned),), edits)
