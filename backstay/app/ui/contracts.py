"""The contracts with the watchdog's reports, and the batches."""

import streamlit as st

from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Confirmation, Form
from backstay.app.ui.parts import Visit, notice, paged, render
from backstay.domain.batch import BatchVerdict
from backstay.domain.people import require_reason
from backstay.workflows.gates.gate import effect_of_release, release
from backstay.workflows.reports.delivered import batch_by_now, report_by_now


def contracts(visit: Visit) -> None:
    visit.refresh_on_change()
    reports = visit.workspace.store.reports
    st.title("Contracts", anchor=False)
    last = reports.last()
    render("contracts", last=last, report=reports.last_finished() if last and last.stop else last)
    _, total = reports.page(1)
    if total:
        with paged(total, "page") as number:
            render("reports", reports=reports.page(number)[0], total=total)


def report(visit: Visit) -> None:
    found = visit.workspace.store.reports.get(st.query_params.get("id", ""))
    found = report_by_now(visit.workspace, found)
    only = st.query_params.get("contract")
    render("report", report=found, only=only, shows_values=visit.visitor.may_act)


def batches(visit: Visit) -> None:
    visit.refresh_on_change()
    store = visit.workspace.store
    st.title("Batches", anchor=False)
    found, total = store.batches.page(1)
    with paged(total, "page") as number:
        render("batches", batches=store.batches.page(number)[0] if number > 1 else found)


def batch(visit: Visit) -> None:
    asked = [st.query_params.get(name, "") for name in ("pipeline", "id")]
    if not any(asked):
        batches(visit)
        return
    visit.refresh_on_change()
    found = visit.workspace.store.batches.get(*asked)
    render("batch", batch=batch_by_now(visit.workspace, found), shows_values=visit.visitor.may_act)
    if found.verdict is not BatchVerdict.PENDING_REVIEW:
        return
    workspace, place, name = visit.workspace, (found.pipeline, found.id), visit.visitor.name
    form = Form(
        visit, found.name, found.signature, lambda: workspace.store.batches.get(*place).headline
    )

    def let_through() -> Outcome:
        release(workspace, *place, actor=name, reason=reason, seen=found.signature)
        return "Released. The next run of its gates lets it through.", "good"

    def ask() -> Confirmation:
        require_reason(reason)
        return Confirmation(effect_of_release(found), "Yes, release it", let_through)

    with st.container(border=True, key="decision"):
        if not visit.visitor.may_act:
            notice("Only the approvers named in the settings can decide.", "info")
        reason = form.field(st.text_input, "Reason", placeholder="It goes on record.")
        form.asking_button("Release", ask, type="primary")
        form.question()
