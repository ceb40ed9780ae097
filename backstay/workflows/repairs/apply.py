"""Run an approved plan, or undo one, exactly once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from backstay.domain.case import Case
from backstay.domain.errors import BackstayError, RefusedError
from backstay.domain.history import BACKSTAY
from backstay.domain.people import require_reason
from backstay.domain.plan import Hazard, unaccepted
from backstay.domain.repair import Repair, Stage
from backstay.tools.data_source import DataSource
from backstay.workflows.actions.plans import executor_for
from backstay.workflows.approval import by_person
from backstay.workflows.approval.authority import authorise, hazard_kinds, plan_tiers
from backstay.workflows.cases.stale_decisions import ShownState, require_as_seen
from backstay.workflows.drift.scan import ScanReport
from backstay.workflows.repairs.verify import verify
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class ApplyResult:
    repair: Repair
    # The case, and the rescan that followed the commit.
    case: Case
    report: ScanReport
    notes: Sequence[str]


def apply(
    workspace: Workspace,
    plan_id: str,
    source: DataSource | str | None = None,
    *,
    approver: str | None = None,
    accept: Collection[str] = (),
    reason: str = "",
    seen: ShownState | None = None,
) -> ApplyResult:
    """With `approver`, their approval is recorded first. Raises unless the plan took effect."""
    hazard_kinds(accept)
    store, repair = workspace.store, workspace.store.repairs.get(plan_id)
    data_source = source if isinstance(source, DataSource) else workspace.source_of(repair, source)
    with store.lock(f"plan-{repair.id}"):
        if not _was_finished_before_crash(workspace, data_source, repair.id, Stage.APPLYING):
            with store.transaction():
                require_as_seen(store, seen)
                if approver and store.repairs.get(repair.id).stage is not Stage.APPROVED:
                    by_person.approve(
                        workspace, repair.id, accept=accept, actor=approver, reason=reason
                    )
                repair = store.repairs.update(repair.id, lambda now: _start(workspace, now))
            try:
                executor_for(workspace, data_source, repair).carry_out()
            except BackstayError as failure:
                note_setback(workspace, data_source, repair.id, failure)
                raise
    return _verified(workspace, data_source, repair)


def undo(
    workspace: Workspace,
    plan_id: str,
    source: str | None = None,
    *,
    accept: Collection[str] = (),
    actor: str,
    reason: str,
    seen: ShownState | None = None,
    shown: Sequence[Hazard] | None = None,
) -> ApplyResult:
    """`shown` holds the hazards as they were counted for the person."""
    require_reason(reason)
    hazard_kinds(accept)
    store, repair = workspace.store, workspace.store.repairs.get(plan_id)
    with store.lock(f"plan-{repair.id}"):
        require_as_seen(store, seen)
        data_source = workspace.source_of(repair, source)
        if repair.plan.part_of:
            raise RefusedError(f"This is only a part of plan {repair.plan.part_of}. Undo that one.")
        is_done = _was_finished_before_crash(workspace, data_source, repair.id, Stage.UNDOING)
        if (repair := store.repairs.get(repair.id)).is_partly_done:
            _abandon(workspace, data_source, repair, actor, reason)
            done = _verified(workspace, data_source, repair)
            return replace(done, notes=["All that it had added to the table has been removed."])
        if not is_done:
            if repair.stage is not Stage.APPLIED:
                raise RefusedError(
                    f"Plan {repair.id} is {repair.stage}. Only an applied plan can be undone."
                )
            by_person.require_tier(workspace, repair)
            hazards = executor_for(workspace, data_source, repair).undo_hazards()
            if shown is not None and (more := unaccepted(hazards, shown)):
                raise RefusedError(
                    f"The undo would do more than you confirmed, so nothing was done. {more[0]}"
                )
            decision = authorise(plan_tiers(workspace, repair), (), hazards, accept, actor, reason)
            repair = replace(repair, stage=Stage.UNDOING, undo_decision=decision, undo_commit=None)
            store.repairs.save(repair)
            try:
                executor_for(workspace, data_source, repair).carry_out()
            except BackstayError as failure:
                if store.repairs.get(repair.id).stage is Stage.APPLIED:
                    why = f"Plan {repair.id}: {failure}"
                    store.cases.update(repair.case, lambda c: c.noting(BACKSTAY, "not undone", why))
                raise
    return _verified(workspace, data_source, repair)


def effect_of_undo(
    workspace: Workspace, repair: Repair, source: str | None = None
) -> tuple[str, list[Hazard]]:
    """What an undo would do, in words with their counts, and its hazards. Changes nothing."""
    if repair.is_partly_done:
        return "The column, trigger and indexes that the plan has added would be dropped.", []
    if repair.stage is not Stage.APPLIED:
        return repair.plan.undo_note, []
    executor = executor_for(workspace, workspace.source_of(repair, source), repair)
    hazards = executor.undo_hazards()
    return " ".join([executor.effect_of_undo(), *map(str, hazards)]), hazards


def note_setback(
    workspace: Workspace, source: DataSource, plan_id: str, failure: BackstayError
) -> None:
    """Record why an approved plan did not run."""
    store, reason = workspace.store, f"Plan {plan_id}: {failure}"
    with store.transaction():
        repair = store.repairs.get(plan_id)
        if repair.stage is not Stage.APPROVED:
            return
        reason += f" {repair.standing}" * repair.is_partly_done
        case = store.cases.get(repair.case)
        if isinstance(failure, RefusedError):
            # It would only be refused again, so the approval lapses.
            store.repairs.save(replace(repair, stage=Stage.PROPOSED))
            store.cases.save(executor_for(workspace, source, repair).after_refusal(case, reason))
        elif (noted := case.not_applied(reason)) != case:
            store.cases.save(noted)


def _abandon(
    workspace: Workspace, source: DataSource, repair: Repair, actor: str, reason: str
) -> None:
    """Its approval lapses first, so that nothing takes the plan up again."""
    store, stage = (
        workspace.store,
        Stage.PROPOSED if repair.stage is Stage.APPROVED else repair.stage,
    )
    by_person.require_tier(workspace, repair)
    store.repairs.save(repair := replace(repair, stage=stage))
    executor_for(workspace, source, repair).abandon()
    with store.transaction():
        store.repairs.save(replace(repair, is_partly_done=False))
        why = f"What plan {repair.id} had added was removed: {reason}"
        store.cases.update(repair.case, lambda case: case.noting(actor, Stage.UNDONE, why))


def _was_finished_before_crash(
    workspace: Workspace, source: DataSource, plan_id: str, stage: Stage
) -> bool:
    """Settles what an earlier process left. True if that was this very work, and it committed."""
    repair = workspace.store.repairs.get(plan_id)
    is_done = repair.in_flight and executor_for(workspace, source, repair).settle()
    return is_done and repair.stage is stage


def _start(workspace: Workspace, repair: Repair) -> Repair:
    by_person.require_runnable(workspace, repair, workspace.store.cases.get(repair.case))
    if repair.stage is not Stage.APPROVED:
        raise RefusedError(
            f"Plan {repair.id} is {repair.stage}, not approved. Run `backstay approve {repair.id}`"
            + (", or add --yes." if repair.stage is Stage.PROPOSED else ".")
        )
    return replace(repair, stage=Stage.APPLYING, commit=None)


def _verified(workspace: Workspace, source: DataSource, repair: Repair) -> ApplyResult:
    report, store = verify(workspace, source, repair), workspace.store
    repair, case = store.repairs.get(repair.id), store.cases.get(repair.case)
    return ApplyResult(repair, case, report, executor_for(workspace, source, repair).outcome(case))
