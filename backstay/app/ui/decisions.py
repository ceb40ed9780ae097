"""The buttons on a case. Each key holds what its button acts on, so a stale click does nothing."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from backstay.app.cli.as_text import outcome
from backstay.app.ui.parts import Outcome, Visit, notice
from backstay.domain.case import Case, Check, Status
from backstay.domain.finding import stable_id
from backstay.domain.plan import HazardKind
from backstay.domain.repair import Repair, Stage
from backstay.workflows import authorise, decide
from backstay.workflows.accept import accept
from backstay.workflows.apply import Done, apply, undo
from backstay.workflows.dossier import Dossier
from backstay.workflows.plan import make_plans
from backstay.workflows.write_back import WriteBack

_QUARANTINE = "Counts the rows that a quarantine would move, without the agents."


def draw(visit: Visit, found: Dossier) -> None:
    case, repair = found.case, found.repair
    can_undo = repair is not None and repair.stage is Stage.APPLIED
    has_drift = case.current and case.check is Check.SCHEMA
    if not (case.status.is_open or has_drift or can_undo):
        return
    with st.container(border=True, key="decision"):
        if not visit.visitor.may_act:
            notice("Only the approvers named in the settings can decide.", "info")
        reason = st.text_input(
            "Reason",
            placeholder="It goes on record. Only an approval needs none.",
            key=f"reason {case.id} {repair and repair.stage}",
            disabled=not visit.visitor.may_act,
        )
        if repair and can_undo:
            _undo(visit, repair, reason)
        elif repair and repair.is_open:
            _plan(visit, found, repair, reason)
        if case.status.is_open or has_drift:
            has_choice = can_undo or (repair and repair.is_open) or case.status.awaits_agents
            with st.expander("Other choices", expanded=not has_choice):
                _others(visit, case, reason)


def _plan(visit: Visit, found: Dossier, repair: Repair, reason: str) -> None:
    workspace, name, hazards = visit.workspace, visit.visitor.name, repair.plan.hazards
    shown = stable_id(repair.id, repair.plan.rows_moved, *map(str, hazards))
    can_approve = repair.stage is not Stage.APPROVED and not found.obstacle
    kinds = dict.fromkeys(hazard.kind for hazard in hazards if can_approve)
    taken = [k for k in kinds if st.checkbox(f"I accept the hazard `{k}`", key=f"{k} {shown}")]

    def approve() -> Outcome:
        why = reason.strip() or "Approved."
        authorise.approve(workspace, repair.id, accept=taken, actor=name, reason=why)
        return f"Approved plan {repair.id}.", "good"

    def reject() -> Outcome:
        authorise.reject(workspace, repair.id, actor=name, reason=reason)
        return f"Rejected plan {repair.id}.", "good"

    with st.container(horizontal=True):
        if can_approve:
            is_ready = len(taken) == len(kinds)
            visit.button("Approve", approve, type="primary", disabled=not is_ready, key=shown)
        elif not found.obstacle:
            visit.button(
                "Apply now", lambda: _done(apply(workspace, repair.id)), key=f"apply {shown}"
            )
        if repair.stage is not Stage.REJECTED:
            visit.button("Reject", reject, key=f"reject {shown}")


def _undo(visit: Visit, repair: Repair, reason: str) -> None:
    taken = st.multiselect(
        "Hazards to accept",
        [kind.value for kind in HazardKind if not kind.blocks],
        placeholder="None, unless a refusal names them",
        key=f"undo hazards {repair.id}",
    )
    run = partial(
        undo, visit.workspace, repair.id, accept=taken, actor=visit.visitor.name, reason=reason
    )
    visit.button("Undo", lambda: _done(run()), key=f"undo {repair.id}")


def _others(visit: Visit, case: Case, reason: str) -> None:
    workspace, name = visit.workspace, visit.visitor.name

    def plan() -> Outcome:
        planned = make_plans(workspace, case.source, str(case.table), quarantines=True)
        if planned.repairs:
            return f"Made and rehearsed plan {planned.repairs[0].id}.", "good"
        reasons = [item.reason for item in planned.unchecked if item.table == case.table]
        return next(iter(reasons), "No playbook applies to the table now."), "warn"

    def take() -> Outcome:
        seen = [*case.findings, *(f for each in case.suppressed for f in each.findings)]
        done = accept(
            workspace, str(case.table), source=case.source, actor=name, reason=reason, seen=seen
        )
        return _written(f"The baseline of {case.table} has moved.", done.written)

    def publish() -> Outcome:
        _, written = decide.publish(workspace, case.id, actor=name, reason=reason)
        return _written("The incident is raised.", written)

    def close(status: Status) -> Outcome:
        _, written = decide.close(workspace, case.id, status, actor=name, reason=reason)
        return _written(f"The case is {status}.", written)

    choices: dict[str, tuple[Callable[[], Outcome], str]] = {
        "Make a plan": (plan, "Rehearses the recommended repair now, without the agents."),
        "Accept the change": (take, "Moves the baseline. The table stays as it is."),
        "Raise the incident": (publish, "Writes it to DataHub with no approved fix."),
        "Resolve": (partial(close, Status.RESOLVED), "It was dealt with. The baseline stays."),
        "Dismiss": (partial(close, Status.DISMISSED), "It needs no action. The baseline stays."),
    }
    if case.check is not Check.SCHEMA:
        meanings = {
            Check.GATE: {"Dismiss": "It needs no action. The rules stay."},
            Check.CONTRACT: {
                "Make a plan": _QUARANTINE,
                "Dismiss": "It needs no action. The rules stay.",
            },
            Check.GOAL: {
                "Make a plan": _QUARANTINE,
                "Resolve": "It was dealt with. Nothing is learned from it.",
                "Dismiss": "This is normal, and Backstay learns that.",
            },
        }
        choices = {name: (choices[name][0], text) for name, text in meanings[case.check].items()}
    elif not case.status.is_open:
        choices = {"Accept the change": choices["Accept the change"]}
    elif case.incident or not case.dataset:
        del choices["Raise the incident"]
    for label, (action, meaning) in choices.items():
        with st.container(horizontal=True, vertical_alignment="center"):
            visit.button(label, action, width=160, key=f"{label} {case.id} {case.signature}")
            st.caption(meaning)


def _done(done: Done) -> Outcome:
    return _written(outcome(done), done.report.written)


def _written(text: str, written: WriteBack) -> Outcome:
    return " ".join([text, *written.problems]), "warn" if written.problems else "good"
