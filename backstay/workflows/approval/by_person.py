"""A person approves or rejects a stored plan, and that goes on record."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from backstay.domain.action import action_of
from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.history import OVERRULED, Status
from backstay.domain.people import require_reason
from backstay.domain.repair import Decision, Repair, Stage
from backstay.workflows.approval.authority import (
    authorise,
    has_baseline_moved,
    hazard_kinds,
    plan_tiers,
    require_changeable,
)
from backstay.workflows.cases.stale_decisions import ShownState, require_as_seen
from backstay.workflows.workspace import Workspace


def approve(
    workspace: Workspace,
    plan_id: str,
    *,
    accept: Collection[str] = (),
    actor: str,
    reason: str,
    overrules: bool = False,
    seen: ShownState | None = None,
) -> Repair:
    """With `overrules`, this replaces an earlier rejection. Nothing replaces a veto."""
    require_reason(reason)
    hazard_kinds(accept)
    store = workspace.store
    with store.transaction():
        require_as_seen(store, seen)
        repair = store.repairs.get(plan_id)
        case = store.cases.get(repair.case)
        require_runnable(workspace, repair, case)
        members = store.repairs.members_of(repair)
        rejections = (rejection(workspace, each, store.cases.get(each.case)) for each in members)
        if (rejected := next(filter(None, rejections), None)) and not overrules:
            raise RefusedError(
                f"{rejected} To overrule that, run `backstay approve {repair.id} --reason TEXT`."
            )
        plan, tiers = repair.plan, plan_tiers(workspace, repair)
        decision = authorise(tiers, plan.vetoes, plan.hazards, accept, actor, reason)
        return _record(workspace, repair, case, replace(decision, overruled=rejected))


def reject(
    workspace: Workspace, plan_id: str, *, actor: str, reason: str, seen: ShownState | None = None
) -> Repair:
    require_reason(reason)
    store = workspace.store
    with store.transaction():
        require_as_seen(store, seen)
        repair = store.repairs.get(plan_id)
        # An online repair pauses at its next batch, unless its switch is already committing.
        if not (repair.stage is Stage.APPLYING and repair.plan.stages and not repair.commit):
            _require_open(repair)
        case = store.cases.get(repair.case)
        if repair.thread and case.status is Status.REVIEWED:
            again = "The plan was rejected, so the agents will propose another."
            case = case.moved(Status.INVESTIGATING, actor, again)
        return _record(workspace, repair, case, Decision(datetime.now(UTC), actor, reason, False))


def require_runnable(workspace: Workspace, repair: Repair, case: Case) -> None:
    """What no person and no flag can override."""
    plan = repair.plan
    _require_open(repair)
    if plan.part_of:
        raise RefusedError(f"This is only a part of plan {plan.part_of}. Decide on that one.")
    require_tier(workspace, repair)
    if plan.vetoes:
        raise RefusedError(f"Plan {plan.id} is vetoed. {plan.vetoes[0].message}")
    if plan.is_manual:
        raise RefusedError(
            f"Plan {plan.id} has nothing that Backstay can run. A person has to carry out its "
            f"steps. {' '.join(plan.steps)}"
        )
    for member in workspace.store.repairs.members_of(repair):
        own = case if member.case == case.id else workspace.store.cases.get(member.case)
        _require_current(workspace, member, own)
    waits = action_of(plan).waits_for_online_repair
    for other in workspace.store.repairs.followed(repair.source) if waits else ():
        if other.is_partly_done and other.id != repair.id and other.table in repair.tables:
            raise RefusedError(other.standing)


def _require_current(workspace: Workspace, repair: Repair, case: Case) -> None:
    plan = repair.plan
    if not case.status.is_open:
        raise RefusedError(f"The plan's case {case.id} is closed. {case.last_move}")
    if has_baseline_moved(workspace, repair) or set(plan.findings) - {f.id for f in case.findings}:
        raise RefusedError(
            f"{action_of(plan).subject} has changed since the plan was made. "
            "Run `backstay plan` again."
        )


def require_tier(workspace: Workspace, repair: Repair) -> None:
    advice = f"To make the change by hand, see the SQL that `backstay export {repair.id}` prints."
    require_changeable(plan_tiers(workspace, repair), advice)


def rejection(workspace: Workspace, repair: Repair, case: Case) -> str | None:
    """It covers each plan that would repair the same finding in that way, until one is approved.

    A plan's own rejection stands until that very plan is approved.
    """
    repaired = set(repair.plan.findings) - set(repair.plan.accepts)
    related = [
        other
        for other in workspace.store.repairs.of_case(case.id)
        if other.id == repair.id
        or (repair.stage is not Stage.REJECTED and repaired & set(other.plan.findings))
        if other.plan.strategy is repair.plan.strategy
    ]
    if decisions := [(decision, other) for other in related for decision in other.decisions]:
        last, other = max(decisions, key=lambda pair: pair[0].at)
        which = "the plan" if other.id == repair.id else f"plan {other.id}, for the same finding"
        if not last.approved:
            return f"{last.actor} rejected {which}: {last.reason.rstrip('.')}."
    reviews = [review for review in case.investigation.reviews if review.plan == repair.id]
    if reviews and reviews[-1].is_models_rejection and not repair.decisions:
        return f"The Reviewer rejected the plan: {reviews[-1].reasoning.rstrip('.')}."
    return None


def _require_open(repair: Repair) -> None:
    if not repair.is_open:
        raise RefusedError(
            f"Plan {repair.id} is already {repair.stage}, as {repair.decision.actor} decided: "
            f"{repair.decision.reason}"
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
