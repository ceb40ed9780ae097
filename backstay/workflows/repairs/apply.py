"""Run an approved plan, or undo one, exactly once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.case import BACKSTAY, NOT_APPLIED, Case, Checker, Status
from backstay.domain.errors import BackstayError, CommittedError, RefusedError, UnavailableError
from backstay.domain.finding import Check, Scan
from backstay.domain.people import require_reason
from backstay.domain.plan import Hazard, Plan, unaccepted
from backstay.domain.quarantine import RowAction
from backstay.domain.repair import Commit, Decision, Repair, Stage
from backstay.domain.schema import Relation
from backstay.tools.origin import Origin
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.executor import STALE, execute
from backstay.tools.postgres.source import Source
from backstay.tools.schema.rehearsal import live_hazards
from backstay.workflows.approval import by_person
from backstay.workflows.cases.stale_decisions import Seen, require_as_seen
from backstay.workflows.crash_recovery import finish, settle
from backstay.workflows.damage.drift_damage import note_damage_left
from backstay.workflows.drift.scan import ScanReport, check
from backstay.workflows.publishing.to_datahub import write_back
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class Done:
    repair: Repair
    # The case, and the rescan that followed the commit.
    case: Case
    report: ScanReport


def apply(
    workspace: Workspace,
    plan_id: str,
    source: str | None = None,
    *,
    approver: str | None = None,
    accept: Collection[str] = (),
    reason: str = "",
    seen: Seen | None = None,
) -> Done:
    """With `approver`, their approval is recorded first. Raises unless the plan took effect."""
    by_person.hazard_kinds(accept)
    repair = workspace.store.repairs.get(plan_id)
    return apply_to(
        workspace, workspace.source_of(repair, source), repair.id, approver, accept, reason, seen
    )


def apply_to(
    workspace: Workspace,
    source: Origin,
    plan_id: str,
    approver: str | None = None,
    accept: Collection[str] = (),
    reason: str = "",
    seen: Seen | None = None,
) -> Done:
    store = workspace.store
    with store.lock(f"plan-{plan_id}"):
        before = store.repairs.get(plan_id)
        repair = settle(workspace, source, before)
        if not (before.stage is Stage.APPLYING and repair.stage is Stage.APPLIED):
            with store.transaction():
                require_as_seen(store, seen)
                if approver and store.repairs.get(plan_id).stage is not Stage.APPROVED:
                    by_person.approve(
                        workspace, plan_id, accept=accept, actor=approver, reason=reason
                    )
                repair = store.repairs.update(plan_id, lambda now: _start(workspace, now))
            _carry_out(workspace, source, repair)
    return _verify(workspace, source, plan_id)


def undo(
    workspace: Workspace,
    plan_id: str,
    source: str | None = None,
    *,
    accept: Collection[str] = (),
    actor: str,
    reason: str,
    seen: Seen | None = None,
    shown: Sequence[Hazard] | None = None,
) -> Done:
    """`shown` holds the hazards as they were counted for the person."""
    require_reason(reason)
    store, kinds = workspace.store, by_person.hazard_kinds(accept)
    plan_id = store.repairs.get(plan_id).id
    with store.lock(f"plan-{plan_id}"):
        require_as_seen(store, seen)
        before = store.repairs.get(plan_id)
        found_in = workspace.source_of(before, source)
        repair = settle(workspace, found_in, before)
        if not (before.stage is Stage.UNDOING and repair.stage is Stage.UNDONE):
            if repair.stage is not Stage.APPLIED:
                raise RefusedError(
                    f"Plan {plan_id} is {repair.stage}. Only an applied plan can be undone."
                )
            by_person.require_tier(workspace, repair)
            hazards = [] if repair.plan.selection else _undo_hazards(workspace, found_in, repair)
            if shown is not None and (more := unaccepted(hazards, shown)):
                raise RefusedError(
                    f"The undo would do more than you confirmed, so nothing was done. {more[0]}"
                )
            by_person.require_accepted(hazards, kinds)
            decision = Decision(datetime.now(UTC), actor, reason, True, tuple(hazards))
            repair = replace(repair, stage=Stage.UNDOING, undo_decision=decision, undo_commit=None)
            store.repairs.save(repair)
            _carry_out(workspace, found_in, repair)
    return _verify(workspace, found_in, plan_id)


def effect_of_undo(
    workspace: Workspace, repair: Repair, source: str | None = None
) -> tuple[str, list[Hazard]]:
    """What an undo would do, in words with their counts, and its hazards. Changes nothing."""
    note = repair.plan.undo_note
    if repair.stage is not Stage.APPLIED:
        return note, []
    if repair.plan.selection:
        from backstay.workflows.quarantine.review_rows import choose

        quarantined = workspace.store.quarantined_rows.get(repair.id)
        return choose(workspace, quarantined, source, None).reinstating(is_corrected=False), []
    hazards = _undo_hazards(workspace, workspace.source_of(repair, source), repair)
    return " ".join([note, *map(str, hazards)]), hazards


def note_setback(workspace: Workspace, plan_id: str, failure: BackstayError) -> None:
    """Record why an approved plan did not run. The same failure again adds nothing."""
    store, reason = workspace.store, f"Plan {plan_id}: {failure}"
    with store.transaction():
        repair = store.repairs.get(plan_id)
        if repair.stage is not Stage.APPROVED:
            return
        if isinstance(failure, RefusedError):
            # It would only be refused again, so the approval lapses.
            store.repairs.save(replace(repair, stage=Stage.PROPOSED))
        case = store.cases.get(repair.case)
        if repair.plan.selection and isinstance(failure, RefusedError) and case.status.is_open:
            store.cases.save(case.moved(Status.ESCALATED, BACKSTAY, reason))
        elif not (case.setback and case.setback.reason == reason):
            store.cases.save(case.noting(BACKSTAY, NOT_APPLIED, reason))


def _start(workspace: Workspace, repair: Repair) -> Repair:
    by_person.require_runnable(workspace, repair, workspace.store.cases.get(repair.case))
    if repair.stage is not Stage.APPROVED:
        raise RefusedError(
            f"Plan {repair.id} is {repair.stage}, not approved. Run `backstay approve {repair.id}`"
            + (", or add --yes." if repair.stage is Stage.PROPOSED else ".")
        )
    return replace(repair, stage=Stage.APPLYING, commit=None)


def _carry_out(workspace: Workspace, source: Origin, repair: Repair) -> None:
    """Run the plan or its undo, as the stage says, and bring the store into line with it."""
    store, is_undo = workspace.store, repair.stage is Stage.UNDOING
    decision = repair.undo_decision if is_undo else repair.decisions[-1]
    assert decision
    failure: BackstayError = UnavailableError(
        "The transaction did not commit. Nothing was changed; try again."
    )
    try:
        (_move_rows if repair.plan.selection else _change_schema)(
            workspace, source, repair, decision
        )
    except BackstayError as error:
        failure = error
    # Even an error may have come after the commit, so the database has the last word.
    if settle(workspace, source, store.repairs.get(repair.id)).stage is (
        Stage.UNDONE if is_undo else Stage.APPLIED
    ):
        return
    if is_undo:
        reason = f"Plan {repair.id}: {failure}"
        store.cases.update(repair.case, lambda case: case.noting(BACKSTAY, "not undone", reason))
    else:
        note_setback(workspace, repair.id, failure)
    raise failure


def _change_schema(
    workspace: Workspace, source: Origin, repair: Repair, decision: Decision
) -> None:
    assert isinstance(source, Source)
    is_undo = repair.stage is Stage.UNDOING
    plan = _undo_of(repair) if is_undo else repair.plan

    def before_commit(commit: Commit) -> None:
        workspace.store.repairs.save(
            replace(repair, undo_commit=commit) if is_undo else replace(repair, commit=commit)
        )

    if plan.statements:
        ends_as = repair.plan.target.table if is_undo else repair.table
        execute(source.for_repairs, plan, decision.hazards, ends_as, before_commit)
    else:
        _require_unchanged(source, plan, STALE)
        finish(workspace, source, repair)


def _move_rows(workspace: Workspace, origin: Origin, repair: Repair, decision: Decision) -> None:
    from backstay.workflows.contracts.table_policy import handling_of
    from backstay.workflows.quarantine import transfers

    by = decision.actor, decision.reason
    if repair.stage is Stage.UNDOING:
        transfer = replace(transfers.new_transfer(RowAction.REINSTATED, *by), is_undo=True)
        transfers.take_out(workspace, origin, repair.id, transfer)
        return
    case, handling = (
        workspace.store.cases.get(repair.case),
        handling_of(workspace, origin.name, repair.table),
    )
    quarantined = transfers.new_quarantine(origin, repair.table, repair.plan, handling, *by)
    quarantined = replace(quarantined, case=case.id, found_at=case.opened_at)
    transfers.set_aside(workspace, origin, quarantined, repair.plan, decision.hazards)


def _undo_hazards(workspace: Workspace, source: Origin, repair: Repair) -> list[Hazard]:
    assert isinstance(source, Source)
    plan, too_late = _undo_of(repair), "since the plan was applied, so it cannot be undone."
    live = _require_unchanged(source, plan, f"The table has changed {too_late}")
    if by_person.has_baseline_moved(workspace, repair):
        raise RefusedError(f"The baseline has moved {too_late}")
    return live_hazards(source, plan, live, None) if plan.statements else []


def _undo_of(repair: Repair) -> Plan:
    undo = repair.plan.undo
    assert undo
    after = repair.commit.fingerprint if repair.commit else repair.plan.target.fingerprint
    return replace(undo, target=replace(undo.target, fingerprint=after))


def _require_unchanged(source: Source, plan: Plan, otherwise: str) -> Relation | None:
    with source.reading() as connection:
        live = read_relation(connection, plan.target.table)
    if fingerprint_of(live) != plan.target.fingerprint:
        raise RefusedError(otherwise)
    return live


def _verify(workspace: Workspace, source: Origin, plan_id: str) -> Done:
    store = workspace.store
    case = store.cases.get(store.repairs.get(plan_id).case)
    report = ScanReport(Scan(), is_skipped=True)
    if case.check is Check.SCHEMA:
        assert isinstance(source, Source)
        note_damage_left(workspace, source, case)
        try:
            report = check(workspace, [source], discovers=False)
        except UnavailableError as error:
            raise CommittedError(
                f"Plan {plan_id}'s transaction has committed, and the rescan failed. {error}"
            ) from error
    for checker in (case.found_by, *case.open_symptoms):
        try:
            _check_rows_again(workspace, case, checker)
        except BackstayError as error:
            workspace.say(f"The plan has run, and the next check looks at the table. {error}")
    written = write_back(workspace)
    case = store.cases.get(case.id)
    others = tuple(each for each in report.resolved if each.id != case.id)
    resolved = others + (case,) * (case.status is Status.RESOLVED)
    report = replace(report, resolved=resolved, written=written)
    return Done(store.repairs.get(plan_id), case, report)


def _check_rows_again(workspace: Workspace, case: Case, checker: Checker) -> None:
    if checker.check is Check.GOAL:
        from backstay.workflows.goals.check_goals import sense

        sense(workspace, case.source, str(case.table), writes=False)
    elif checker.check is Check.CONTRACT:
        from backstay.workflows.contracts.contract_cases import recheck_contract

        recheck_contract(workspace, checker.about)
