"""The buttons on a case. Each is bound to the case and the plan as they were drawn."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from backstay.app.output.as_text import outcome
from backstay.app.output.terminal import count
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Confirmation, Form
from backstay.app.ui.parts import Visit, notice
from backstay.domain.action import action_of
from backstay.domain.finding import stable_id
from backstay.domain.history import Status
from backstay.domain.people import require_reason
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.repair import Repair, Stage
from backstay.workflows.approval import by_person
from backstay.workflows.approval.authority import require_accepted
from backstay.workflows.baselines.accept import accept, effect_of_accepting
from backstay.workflows.cases import decide
from backstay.workflows.cases.stale_decisions import ShownState
from backstay.workflows.publishing.to_datahub import WriteBack
from backstay.workflows.repairs.apply import ApplyResult, apply, effect_of_undo, undo
from backstay.workflows.repairs.plan import make_plans
from backstay.workflows.reports.case_detail import CaseDetail


def draw(visit: Visit, found: CaseDetail) -> None:
    case, repair = found.case, found.repair
    can_undo = repair and repair.stage is Stage.APPLIED and action_of(repair.plan).can_be_undone
    can_accept = case.traits.accepting and case.current and not case.awaits_checks
    if not (case.status.is_open or can_accept or can_undo):
        return
    seen = ShownState(case, repair)
    form = Form(visit, case.id, seen.signature, partial(seen.changes, visit.workspace.store))
    with st.container(border=True, key="decision"):
        if not visit.visitor.may_act:
            notice("Only the approvers named in the settings can decide.", "info")
        hint = "It is saved in the case's history. For an approval, it is optional."
        reason = form.field(st.text_input, "Reason", placeholder=hint)
        if repair and can_undo:
            form.asking_button("Undo", partial(_ask_to_undo, visit, seen, repair, reason))
        elif repair and repair.is_open:
            _plan(visit, form, found, repair, reason)
            if repair.is_partly_done:
                form.asking_button("Undo", partial(_ask_to_undo, visit, seen, repair, reason))
        elif repair and repair.is_partly_done:
            form.button("Pause", partial(_pause, visit, repair, reason))
        if case.status.is_open or can_accept:
            has_choice = can_undo or (repair and repair.is_open)
            with st.expander("Other choices", expanded=not has_choice):
                _others(visit, form, seen, reason)
        form.question()


def _plan(visit: Visit, form: Form, found: CaseDetail, repair: Repair, reason: str) -> None:
    workspace, name, seen = visit.workspace, visit.visitor.name, ShownState(found.case, repair)
    can_approve = repair.stage is not Stage.APPROVED and not found.obstacle
    hazards = repair.plan.hazards if can_approve else ()
    kinds = dict.fromkeys(hazard.kind for hazard in hazards)
    taken = [kind for kind in kinds if _is_accepted(repair, kind, hazards)]
    is_ready = len(taken) == len(kinds)

    def approve(why: str, *, overrules: bool = False) -> Outcome:
        by_person.approve(
            workspace,
            repair.id,
            accept=taken,
            actor=name,
            reason=why,
            overrules=overrules,
            seen=seen,
        )
        return f"Approved plan {repair.id}{', overruling its rejection' * overrules}.", "good"

    def reject() -> Outcome:
        by_person.reject(workspace, repair.id, actor=name, reason=reason, seen=seen)
        return f"Rejected plan {repair.id}.", "good"

    def ask_to_overrule() -> Confirmation:
        require_reason(reason)
        effect = f"{found.rejection} Your approval would overrule that, and the plan would run."
        return Confirmation(effect, "Yes, overrule it", partial(approve, reason, overrules=True))

    with st.container(horizontal=True):
        if can_approve and found.rejection:
            form.asking_button("Overrule the rejection", ask_to_overrule, disabled=not is_ready)
        elif can_approve:
            action = partial(approve, reason.strip() or "Approved.")
            form.button("Approve", action, type="primary", disabled=not is_ready)
        elif not found.obstacle:
            run = partial(apply, workspace, repair.id, seen=seen)
            form.button("Apply now", lambda: _done(run()), empties=False)
        if repair.stage is not Stage.REJECTED:
            form.button("Reject", reject)


def _pause(visit: Visit, repair: Repair, reason: str) -> Outcome:
    by_person.reject(visit.workspace, repair.id, actor=visit.visitor.name, reason=reason)
    return f"Plan {repair.id} pauses after the rows that it is copying now.", "good"


def _is_accepted(repair: Repair, kind: HazardKind, hazards: tuple[Hazard, ...]) -> bool:
    """A tick is for the hazard as it was counted, and lasts as long as that count."""
    own = [hazard for hazard in hazards if hazard.kind is kind]
    counts = ", ".join(count(hazard.rows, "row") for hazard in own if hazard.rows is not None)
    return st.checkbox(
        f"I accept the hazard `{kind}`{f' ({counts})' if counts else ''}",
        key=stable_id(repair.id, *map(str, own)),
        persist_state="page",
    )


def _ask_to_undo(visit: Visit, seen: ShownState, repair: Repair, reason: str) -> Confirmation:
    require_reason(reason)
    effect, hazards = effect_of_undo(visit.workspace, repair)
    kinds, name = [hazard.kind for hazard in hazards], visit.visitor.name
    require_accepted(hazards, kinds)  # Some, nobody can accept.

    run = partial(undo, accept=kinds, actor=name, reason=reason, seen=seen, shown=hazards)
    answer = "Yes, accept the hazards and undo it" if kinds else "Yes, undo it"
    return Confirmation(effect, answer, lambda: _done(run(visit.workspace, repair.id)))


def _others(visit: Visit, form: Form, seen: ShownState, reason: str) -> None:
    workspace, name, case = visit.workspace, visit.visitor.name, seen.case
    drift = [*case.findings, *(f for each in case.suppressed for f in each.findings)]

    def plan() -> Outcome:
        planned = make_plans(workspace, case.source, str(case.table), quarantines=True)
        if planned.repairs:
            return f"Made and rehearsed plan {planned.repairs[0].id}.", "good"
        if planned.alternatives:
            return "Rehearsed the strategies that fit.", "good"
        reasons = [item.reason for item in planned.unchecked if item.table == case.table]
        return next(iter(reasons), "No playbook applies to the table now."), "warn"

    def take() -> Outcome:
        done = accept(
            workspace,
            str(case.table),
            source=case.source,
            actor=name,
            reason=reason,
            seen=drift,
            case_seen=seen,
        )
        return _written(f"The baseline of {case.table} has moved.", done.written)

    def publish() -> Outcome:
        _, written = decide.publish(workspace, case.id, actor=name, reason=reason, seen=seen)
        return _written("The incident is raised.", written)

    def close(status: Status) -> Outcome:
        _, written = decide.close(workspace, case.id, status, actor=name, reason=reason, seen=seen)
        return _written(f"The case is {status}.", written)

    def asking(effect: str, answer: str, action: Callable[[], Outcome]) -> Callable[..., None]:
        def ask() -> Confirmation:
            require_reason(reason)
            return Confirmation(effect, answer, action)

        return partial(form.asking_button, ask=ask)

    def closing(status: Status, answer: str) -> Callable[..., None]:
        return asking(decide.effect_of_closing(case, status), answer, partial(close, status))

    traits, is_open = case.traits, case.status.is_open
    can_publish = is_open and case.dataset and not case.incident
    # Each has its button and its meaning, which is empty if this case does not offer it.
    choices: dict[str, tuple[Callable[..., None], object]] = {
        "Make a plan": (
            partial(form.button, action=plan, empties=False),
            is_open and traits.planning,
        ),
        "Accept the change": (
            asking(effect_of_accepting(case.table, drift), "Yes, accept it", take),
            traits.accepting,
        ),
        "Raise the incident": (
            partial(form.button, action=publish),
            can_publish and traits.publishing,
        ),
        "Resolve": (closing(Status.RESOLVED, "Yes, resolve it"), is_open and traits.resolving),
        "Dismiss": (closing(Status.DISMISSED, "Yes, dismiss it"), is_open and traits.dismissing),
    }
    for label, (button, meaning) in choices.items():
        if meaning:
            with st.container(horizontal=True, vertical_alignment="center"):
                button(label, width=160)
                st.caption(meaning)


def _done(done: ApplyResult) -> Outcome:
    return _written(outcome(done), done.report.written)


def _written(text: str, written: WriteBack) -> Outcome:
    return " ".join([text, *written.problems]), "warn" if written.problems else "good"
