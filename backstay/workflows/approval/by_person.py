"""Who may let a plan run, and the record of their decision."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from backstay.domain.case import OVERRULED, Case, Status
from backstay.domain.errors import InputError, RefusedError
from backstay.domain.finding import Kind
from backstay.domain.people import require_reason
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.repair import Decision, Repair, Stage, Tier
from backstay.domain.schema import TableName
from backstay.tools.origin import Origin
from backstay.workflows.cases.stale_decisions import Seen, require_as_seen
from backstay.workflows.workspace import Workspace


def approve(
    workspace: Workspace,
    plan_id: str,
    *,
    accept: Collection[str] = (),
    actor: str,
    reason: str,
    overrules: bool = False,
    seen: Seen | None = None,
) -> Repair:
    """With `overrules`, this replaces an earlier rejection. Nothing replaces a veto."""
    require_reason(reason)
    kinds, store = hazard_kinds(accept), workspace.store
    with store.transaction():
        require_as_seen(store, seen)
        repair = store.repairs.get(plan_id)
        case = store.cases.get(repair.case)
        require_runnable(workspace, repair, case)
        if (rejected := rejection(workspace, repair, case)) and not overrules:
            raise RefusedError(
                f"{rejected} To overrule that, run `backstay approve {repair.id} --reason TEXT`."
            )
        require_accepted(repair.plan.hazards, kinds)
        decision = Decision(datetime.now(UTC), actor, reason, True, repair.plan.hazards, rejected)
        return _record(workspace, repair, case, decision)


def reject(
    workspace: Workspace, plan_id: str, *, actor: str, reason: str, seen: Seen | None = None
) -> Repair:
    require_reason(reason)
    store = workspace.store
    with store.transaction():
        require_as_seen(store, seen)
        _require_open(repair := store.repairs.get(plan_id))
        case = store.cases.get(repair.case)
        if repair.thread and case.status is Status.REVIEWED:
            case = case.moved(
                Status.INVESTIGATING,
                actor,
                "The plan was rejected, so the agents will propose another.",
            )
        return _record(workspace, repair, case, Decision(datetime.now(UTC), actor, reason, False))


def require_runnable(workspace: Workspace, repair: Repair, case: Case) -> None:
    """What no person and no flag can override."""
    plan = repair.plan
    _require_open(repair)
    require_tier(workspace, repair)
    if plan.vetoes:
        raise RefusedError(f"Plan {plan.id} is vetoed. {plan.vetoes[0].message}")
    if plan.is_manual:
        raise RefusedError(
            f"Plan {plan.id} has nothing that Backstay can run. A person has to carry out its "
            f"steps. {' '.join(plan.steps)}"
        )
    if not case.status.is_open:
        raise RefusedError(f"The plan's case {case.id} is closed. {case.last_move}")
    if has_baseline_moved(workspace, repair) or set(plan.findings) - {f.id for f in case.findings}:
        what = "What the case is about" if plan.selection else "The drift or its baseline"
        raise RefusedError(
            f"{what} has changed since the plan was made. Run `backstay plan` again."
        )


def has_baseline_moved(workspace: Workspace, repair: Repair) -> bool:
    """A quarantine does not depend on it."""
    markers = workspace.store.baselines.markers(repair.source)
    return not repair.plan.selection and markers[repair.table].version != repair.baseline_version


def require_tier(workspace: Workspace, repair: Repair) -> None:
    for table, tier in tiers(workspace, repair):
        if tier is Tier.OBSERVE:
            raise RefusedError(
                f"The tier of {table} is observe, so Backstay changes nothing there. "
                f"`backstay export {repair.id}` gives the SQL for a person to run."
            )


def tiers(workspace: Workspace, repair: Repair) -> Iterator[tuple[TableName, Tier]]:
    """Of all that the plan changes, under each configured source that is this database."""
    store, scope = workspace.store, repair.plan.scope
    tables = [repair.table, *scope.aliases, *(item.on for item in scope.objects)]
    labels = {(f.before, f.after) for f in repair.findings if f.kind is Kind.ENUM_CHANGED}
    for case in store.cases.current(repair.source).values() if scope.enums else ():
        tables += [f.table for f in case.findings if (f.before, f.after) in labels]
    for source in workspace.configured:
        # A URL that spells the host another way must not escape the settings.
        databases = {marker.database for marker in store.baselines.markers(source.name).values()}
        if source.name == repair.source or repair.pinned.database in databases - {None}:
            for table in dict.fromkeys(tables):
                yield from ((table, tier) for tier in _tiers_in(workspace, source, table))


def _tiers_in(workspace: Workspace, origin: Origin, table: TableName) -> list[Tier]:
    if not workspace.settings.contracts.folder.is_dir():
        return [origin.tier(table)]
    from backstay.workflows.contracts.table_policy import tiers_of

    return tiers_of(workspace, origin, table)


def require_accepted(hazards: Sequence[Hazard], kinds: Collection[HazardKind]) -> None:
    for hazard in hazards:
        if hazard.kind.blocks:
            raise RefusedError(f"{hazard} Such rows cannot be accepted: correct them first.")
    if missing := [hazard for hazard in hazards if hazard.kind not in kinds]:
        flags = " ".join(dict.fromkeys(f"--accept {hazard.kind}" for hazard in missing))
        raise RefusedError(
            f"{' '.join(map(str, missing))} To go ahead anyway, accept each hazard by name (on "
            f"the command line: {flags})."
        )


def hazard_kinds(names: Collection[str]) -> set[HazardKind]:
    try:
        return {HazardKind(name.strip().lower().replace("-", "_")) for name in names}
    except ValueError:
        known = ", ".join(kind for kind in HazardKind if not kind.blocks)
        raise InputError(f"--accept takes one of these at a time: {known}.") from None


def rejection(workspace: Workspace, repair: Repair, case: Case) -> str | None:
    """It covers every plan that would repair the same finding, until a person approves one.

    A plan's own rejection stands until that very plan is approved.
    """
    repaired = set(repair.plan.findings) - set(repair.plan.accepts)
    related = [
        other
        for other in workspace.store.repairs.of_case(case.id)
        if other.id == repair.id
        or (repair.stage is not Stage.REJECTED and repaired & set(other.plan.findings))
    ]
    if decisions := [(decision, other) for other in related for decision in other.decisions]:
        last, other = max(decisions, key=lambda pair: pair[0].at)
        which = "the plan" if other.id == repair.id else f"plan {other.id}, for the same finding"
        if not last.approved:
            return f"{last.actor} rejected {which}: {last.reason.rstrip('.')}."
    reviews = [review for review in case.investigation.reviews if review.plan == repair.id]
    if reviews and not reviews[-1].model_approved and not repair.decisions:
        return f"The Reviewer rejected the plan: {reviews[-1].reasoning.rstrip('.')}."
    return None


def _require_open(repair: Repair) -> None:
    if not repair.is_open:
        is_undo = repair.stage in (Stage.UNDOING, Stage.UNDONE)
        decision = (is_undo and repair.undo_decision) or repair.decisions[-1]
        raise RefusedError(
            f"Plan {repair.id} is already {repair.stage}, as {decision.actor} decided: "
            f"{decision.reason}"
        )


def _record(workspace: Workspace, repair: Repair, case: Case, decision: Decision) -> Repair:
    stage = Stage.APPROVED if decision.approved else Stage.REJECTED
    repair = replace(repair, stage=stage, decisions=(*repair.decisions, decision))
    workspace.store.repairs.save(repair)
    if decision.overruled:
        case = case.noting(decision.actor, OVERRULED, decision.overruled)
    accepted = "".join(dict.fromkeys(f" Accepted: {hazard.kind}." for hazard in decision.hazards))
    workspace.store.cases.save(
        case.noting(decision.actor, stage, f"Plan {repair.id}: {decision.reason}{accepted}")
    )
    return repair
