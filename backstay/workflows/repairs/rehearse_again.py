"""Rehearse a plan whose rehearsal could not be held. It needs no LLM, and decides nothing."""

from contextlib import suppress
from dataclasses import replace

from backstay.domain.case import Case
from backstay.domain.errors import BusyError
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.notification import REHEARSED
from backstay.domain.plan import Plan
from backstay.domain.repair import Stage
from backstay.tools.store import Store
from backstay.workflows.repairs.compare_strategies import compare_strategies
from backstay.workflows.repairs.plan import record
from backstay.workflows.repairs.tools_for_case import case_tools
from backstay.workflows.workspace import Workspace


def unrehearsed_plan(store: Store, case: Case) -> Plan | None:
    """The case's latest plan, unless a person has approved or rejected it as it is."""
    if not case.status.is_open or case.status is Status.APPLIED or case.is_waiting:
        return None
    drift, repairs = {each.signature for each in case.findings}, store.repairs.of_case(case.id)
    current = [r for r in repairs if {finding.signature for finding in r.findings} == drift]
    if any(repair.stage is Stage.APPROVED or repair.in_flight for repair in current):
        return None
    if current:
        plan = current[-1].plan if current[-1].stage is Stage.PROPOSED else None
    else:  # The Reviewer may have rejected it for this very hazard.
        plan = case.investigation.plan if case.status is Status.ESCALATED else None
    return plan if plan and plan.is_unrehearsed else None


def rehearse_again(workspace: Workspace, case_id: str) -> None:
    store = workspace.store
    with suppress(BusyError), store.lock(f"case-{case_id}", wait=False):
        case = store.cases.get(case_id)
        if not (earlier := unrehearsed_plan(store, case)):
            return
        workspace.say(f"Rehearsing plan {earlier.id} again")
        (source,) = workspace.data_sources(case.source)
        plan: Plan = case_tools(workspace, source, case).validate_plan(earlier).value
        if plan.is_unrehearsed or plan.playbooks != earlier.playbooks:
            workspace.say(f"Plan {earlier.id} is still unrehearsed")
            return
        with store.transaction():
            # A person or a scan may have got there first.
            if unrehearsed_plan(store, case := store.cases.get(case_id)) == earlier:
                record(store, case, plan)
                case = store.cases.update(case_id, lambda now: _with_outcome(now, earlier, plan))
                workspace.say(case.history[-1].reason)
        compare_strategies(workspace, case_id, source)


def _with_outcome(case: Case, earlier: Plan, plan: Plan) -> Case:
    found = case.investigation
    # With another id it is for a table that has changed since, and the Reviewer has not seen it.
    if found.plan and found.plan.id == plan.id:
        reviews = [
            replace(r, violations=plan.vetoes) if r.plan == plan.id else r for r in found.reviews
        ]
        found = replace(found, plan=plan, reviews=tuple(reviews))
        case = replace(case, investigation=found).republished()
    name = f"Plan {plan.id}" + (f", which replaces plan {earlier.id}," * (plan.id != earlier.id))
    if plan.vetoes:
        reason = f"{name} was rehearsed, and is vetoed. {plan.vetoes[0].message}"
        if case.status is Status.REVIEWED:
            return case.moved(Status.ESCALATED, BACKSTAY, reason)
        return case.noting(BACKSTAY, REHEARSED, reason)
    hazards = ", ".join(dict.fromkeys(hazard.kind for hazard in plan.hazards))
    left = f"Its hazards are: {hazards}." if hazards else "It has no hazard."
    return case.noting(BACKSTAY, REHEARSED, f"{name} has passed its rehearsal. {left}")
