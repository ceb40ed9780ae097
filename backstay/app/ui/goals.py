"""Goal health with the record of Backstay's actions, and the batches in quarantine."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import streamlit as st

from backstay.app.output.terminal import count
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Confirmation, Form
from backstay.app.ui.parts import Visit, errors_shown, notice, on_page, paged, render
from backstay.domain.errors import InputError
from backstay.domain.people import require_reason
from backstay.domain.quarantine import QuarantinedRows
from backstay.tools.store.listings import PAGE_SIZE
from backstay.workflows.actions.row_choice import Choice
from backstay.workflows.publishing.to_datahub import write_back
from backstay.workflows.quarantine import review_rows
from backstay.workflows.reports.scorecard import record_escape, scorecard


def goals(visit: Visit) -> None:
    visit.refresh_on_change()
    workspace = visit.workspace
    st.title("Goals", anchor=False)
    first, total = workspace.store.goals.page(1)
    with paged(total, "page") as number:
        tables = workspace.store.goals.page(number)[0] if number > 1 else first
        render(
            "scorecard",
            card=scorecard(workspace, tables=tables),
            shows_values=visit.visitor.may_act,
        )
    names = [source.name for source in workspace.configured]
    with st.expander("Record an escaped incident"):
        form = Form(visit, "escape")
        source = form.field(st.selectbox, "Source", options=names) if names[1:] else None
        table = form.field(st.text_input, "Table", placeholder="SCHEMA.TABLE")
        reason = form.field(st.text_input, "What reached whom")

        def record() -> Outcome:
            record_escape(workspace, table, source, actor=visit.visitor.name, reason=reason)
            return "It is on record.", "good"

        form.button("Record", record)


def backlog(visit: Visit) -> None:
    visit.refresh_on_change()
    st.title("Quarantine", anchor=False)
    found = visit.workspace.store.quarantined_rows.since(None)
    found.sort(
        key=lambda each: (0, each.review_by.timestamp()) if each.held else (1, -each.at.timestamp())
    )
    with paged(len(found), "page") as number:
        render("quarantine_list", quarantined_rows=on_page(found, number), now=datetime.now(UTC))


def held(visit: Visit) -> None:
    visit.refresh_on_change()
    quarantined = visit.workspace.store.quarantined_rows.get(st.query_params.get("id", ""))
    render("quarantined_rows", quarantined=quarantined, now=datetime.now(UTC))
    if not quarantined.held:
        return
    if not visit.visitor.may_act:
        notice("Only the approvers named in the settings can see the rows, and decide.", "info")
        return
    with paged(quarantined.held, "page") as number, errors_shown():
        skipped = (number - 1) * PAGE_SIZE
        rows = review_rows.held_rows(visit.workspace, quarantined, None, PAGE_SIZE, skipped)
        render("held_rows", rows=rows)
    with st.container(border=True, key="decision"):
        _review(visit, quarantined)


def _review(visit: Visit, quarantined: QuarantinedRows) -> None:
    workspace, name = visit.workspace, visit.visitor.name
    done = [each for each in quarantined.transfers if each.is_done]
    seen = done[-1].id

    def changes() -> str:
        later = workspace.store.quarantined_rows.get(quarantined.id).transfers[len(done) :]
        return " ".join(str(each) for each in later if each.is_done)

    form = Form(visit, quarantined.id, seen, changes)
    named = form.field(st.text_input, "Rows", placeholder="Their numbers, as in 1,4,7-9.").strip()
    is_all = form.field(st.checkbox, "All the rows of this quarantine batch")
    reason = form.field(st.text_input, "Reason", placeholder="It goes on record.")
    hint = "Optional: UPDATE statements that correct the rows. They run on a copy first."
    correction = form.field(st.text_area, "Correction", placeholder=hint).strip() or None
    rows = None if is_all else named

    def choose() -> Choice:
        if is_all == bool(named):
            raise InputError(
                'Either name the rows, or tick "All the rows of this quarantine batch".'
            )
        require_reason(reason)
        return review_rows.choose(workspace, quarantined, None, rows)

    def carry_out(decide: Callable[..., QuarantinedRows], **options: object) -> Outcome:
        after = decide(
            workspace, quarantined.id, rows=rows, actor=name, reason=reason, seen=seen, **options
        )
        problems = write_back(workspace).problems
        return " ".join([str(after.transfers[-1]), *problems]), "warn" if problems else "good"

    def ask_to_reinstate() -> Confirmation:
        choice = choose()
        effect = choice.reinstating(is_corrected=correction is not None)
        reinstate = partial(carry_out, review_rows.reinstate, correction=correction)
        return Confirmation(effect, f"Yes, reinstate {count(choice.rows, 'row')}", reinstate)

    def ask_to_dispose() -> Confirmation:
        choice, dispose = choose(), partial(carry_out, review_rows.dispose)
        return Confirmation(choice.disposing(), f"Yes, delete {count(choice.rows, 'row')}", dispose)

    with st.container(horizontal=True):
        form.asking_button("Reinstate", ask_to_reinstate, type="primary")
        form.asking_button("Dispose of", ask_to_dispose)
    form.question()
