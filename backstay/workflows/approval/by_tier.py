"""What a tier may approve without a person, and the record that earns it that."""

from collections.abc import Iterator
from datetime import datetime

from backstay.domain.action import SetAside, action_of
from backstay.domain.case import Case
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.kind import Kind
from backstay.domain.quarantine import RowAction
from backstay.domain.repair import Repair, Stage, Tier
from backstay.tools.data_source import DataSource
from backstay.tools.store import Store
from backstay.workflows.approval import by_person
from backstay.workflows.approval.authority import plan_tiers
from backstay.workflows.cases.stale_decisions import ShownState
from backstay.workflows.contracts.table_policy import handling_of
from backstay.workflows.workspace import Workspace

_WAITS = "waits for a person"


def approve_by_tier(workspace: Workspace, source: DataSource, repair: Repair) -> Repair:
    """The repair, approved if the table's tier lets it run without a person."""
    store, plan = workspace.store, repair.plan
    case = store.cases.get(repair.case)
    reviews = case.investigation.reviews
    if not (
        case.status is Status.REVIEWED
        and (reviews[-1].plan, reviews[-1].approved) == (plan.id, True)
    ):
        return repair
    tiers = [tier for _, tier in plan_tiers(workspace, repair)]
    tier, action = min(tiers, key=list(Tier).index, default=Tier.APPROVE), action_of(plan)
    is_listed = set(plan.playbooks) <= set(source.settings.remediate_playbooks)
    if tier is Tier.REMEDIATE and is_listed:
        reason = "The table's tier is remediate, the Reviewer approved, and there is no hazard."
        obstacles = list(_obstacles(store, repair, case))
    elif tier in (Tier.CONTAIN, Tier.REMEDIATE) and isinstance(action, SetAside):
        reason = f"The table's tier is {tier}, the Reviewer approved, and it is within bounds."
        policy = handling_of(workspace, repair.source, repair.table)
        obstacles = [*_obstacles(store, repair, case), *action.out_of_bounds(policy)]
    else:
        return repair
    if not obstacles:
        with store.transaction():
            # The bounds were checked on this plan, and a person's decision since then comes first.
            if ShownState(case, repair).changes(store):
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
        put_back = (each for each in quarantined.transfers if each.action is RowAction.REINSTATED)
        yield from ((each.at, False) for each in put_back)


def _obstacles(store: Store, repair: Repair, case: Case) -> Iterator[str]:
    if repair.plan.status != "ready":
        yield "it has a hazard"
    if case.returned:
        yield "the drift has come back"
    if any(other.decisions for other in store.repairs.of_case(case.id)):
        yield "someone has already decided on a plan for this case"
    alike = (r for r in store.repairs.decided_in(repair.source) if _kind(r) == _kind(repair))
    verdicts = sorted(verdict for other in alike for verdict in verdicts_on(store, other))
    if not verdicts:
        yield "no person has approved a plan of this kind yet"
    elif not verdicts[-1][1]:
        yield "a person rejected or reversed the last plan of this kind"


def _kind(repair: Repair) -> tuple[object, frozenset[Kind], tuple[str, ...]]:
    """Drift is much alike in all tables, but each table's rows go wrong in their own way."""
    kinds = frozenset(f.kind for f in repair.findings if f.id in repair.plan.findings)
    table = None if action_of(repair.plan).rests_on_baseline else repair.table
    return table, kinds, repair.plan.playbooks
