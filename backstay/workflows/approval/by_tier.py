"""What a tier may approve without a person, and the record that earns it that."""

from collections.abc import Iterator
from datetime import datetime

from backstay.domain.case import BACKSTAY, Case, Status
from backstay.domain.finding import Kind
from backstay.domain.quarantine import RowAction
from backstay.domain.repair import Repair, Stage, Tier
from backstay.domain.result import percent
from backstay.tools.origin import Origin
from backstay.tools.store import Store
from backstay.workflows.approval import by_person
from backstay.workflows.cases.stale_decisions import Seen
from backstay.workflows.workspace import Workspace

_WAITS = "waits for a person"


def approve_by_tier(workspace: Workspace, origin: Origin, repair: Repair) -> Repair:
    """The repair, approved if the table's tier lets it run without a person."""
    store, plan = workspace.store, repair.plan
    case = store.cases.get(repair.case)
    reviews = case.investigation.reviews
    if not (
        case.status is Status.REVIEWED
        and (reviews[-1].plan, reviews[-1].approved) == (plan.id, True)
    ):
        return repair
    tier = min(
        (each for _, each in by_person.tiers(workspace, repair)),
        key=list(Tier).index,
        default=Tier.APPROVE,
    )
    is_listed = set(plan.playbooks) <= set(origin.settings.remediate_playbooks)
    if tier is Tier.REMEDIATE and is_listed:
        reason = "The table's tier is remediate, the Reviewer approved, and there is no hazard."
        obstacles = list(_obstacles(store, repair, case))
    elif tier in (Tier.CONTAIN, Tier.REMEDIATE) and plan.selection:
        reason = f"The table's tier is {tier}, the Reviewer approved, and it is within bounds."
        obstacles = [*_obstacles(store, repair, case), *_out_of_bounds(workspace, repair)]
    else:
        return repair
    if not obstacles:
        with store.transaction():
            # The bounds were checked on this plan, and a person's decision since then comes first.
            if Seen(case, repair).changes(store):
                return store.repairs.get(plan.id)
            return by_person.approve(workspace, plan.id, actor=BACKSTAY, reason=reason)
    why = f"Plan {plan.id}: {'; '.join(obstacles)}."
    if not (repair.decisions or any(entry.reason == why for entry in case.history)):
        store.cases.update(case.id, lambda now: now.noting(BACKSTAY, _WAITS, why))
    return repair


def verdicts_on(store: Store, repair: Repair) -> Iterator[tuple[datetime, bool]]:
    """What people have said of it: for or against, and when."""
    for decision in repair.decisions:
        if decision.actor != BACKSTAY and (repair.stage is Stage.APPLIED or not decision.approved):
            yield decision.at, decision.approved
    if repair.stage is Stage.UNDONE and repair.undo_decision:
        yield repair.undo_decision.at, False
    if quarantined := store.quarantined_rows.find(repair.id):
        yield from (
            (each.at, False)
            for each in quarantined.transfers
            if each.action is RowAction.REINSTATED
        )


def _obstacles(store: Store, repair: Repair, case: Case) -> Iterator[str]:
    if repair.plan.status != "ready":
        yield "it has a hazard"
    if case.returned:
        yield "the drift has come back"
    if any(other.decisions for other in store.repairs.of_case(case.id)):
        yield "a plan for this case has been decided on before"
    alike = (r for r in store.repairs.decided_in(repair.source) if _kind(r) == _kind(repair))
    verdicts = sorted(verdict for other in alike for verdict in verdicts_on(store, other))
    if not verdicts:
        yield "no person has approved one of this kind yet"
    elif not verdicts[-1][1]:
        yield "a person rejected or reversed the last one of this kind"


def _kind(repair: Repair) -> tuple[object, frozenset[Kind], tuple[str, ...]]:
    """Drift is much alike in all tables, but each table's rows go wrong in their own way."""
    kinds = frozenset(f.kind for f in repair.findings if f.id in repair.plan.findings)
    return repair.table if repair.plan.selection else None, kinds, repair.plan.playbooks


def _out_of_bounds(workspace: Workspace, repair: Repair) -> Iterator[str]:
    from backstay.workflows.contracts.table_policy import handling_of

    selection, bounds = repair.plan.selection, handling_of(workspace, repair.source, repair.table)
    assert selection
    if selection.share > bounds.max_share:
        shares = percent(selection.share, 1), percent(bounds.max_share, 1)
        yield "it would move {} of the rows, and the cap is {}".format(*shares)
    if selection.confidence < bounds.min_confidence:
        shares = percent(selection.confidence, 1), percent(bounds.min_confidence, 1)
        yield "the confidence is {}, and the floor is {}".format(*shares)
