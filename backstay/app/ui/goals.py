"""Goal health with the record of Backstay's actions, and the batches in quarantine."""

from collections.abc import Callable
from datetime import UTC, datetime

import streamlit as st

from backstay.app.ui.parts import Outcome, Visit, errors_shown, notice, pager, render
from backstay.domain.quarantine import Holding
from backstay.tools.store.listings import PAGE_SIZE
from backstay.workflows import quarantine
from backstay.workflows.scorecard import record_escape, scorecard
from backstay.workflows.write_back import write_back


def goals(visit: Visit) -> None:
    visit.refresh_on_change()
    workspace = visit.workspace
    st.title("Goals", anchor=False)
    render("scorecard", card=scorecard(workspace))
    names = [origin.name for origin in workspace.configured]
    with st.expander("Record an escaped incident"):
        source = st.selectbox("Source", names) if names[1:] else None
        table = st.text_input("Table", placeholder="SCHEMA.TABLE")
        reason = st.text_input("What reached whom")

        def record() -> Outcome:
            record_escape(workspace, table, source, actor=visit.visitor.name, reason=reason)
            return "It is on record.", "good"

        visit.button("Record", record)


def backlog(visit: Visit) -> None:
    visit.refresh_on_change()
    st.title("Quarantine", anchor=False)
    found = visit.workspace.store.holdings.since(None)
    found.sort(
        key=lambda each: (0, each.review_by.timestamp()) if each.held else (1, -each.at.timestamp())
    )
    rows, number = st.container(), pager(len(found), "holdings")
    with rows:
        shown = found[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        render("holdings", holdings=shown, now=datetime.now(UTC))


def held(visit: Visit) -> None:
    visit.refresh_on_change()
    holding = visit.workspace.store.holdings.get(st.query_params.get("id", ""))
    render("holding", holding=holding, now=datetime.now(UTC))
    if not holding.held:
        return
    if not visit.visitor.may_act:
        notice("Only the approvers named in the settings can see the rows, and decide.", "info")
        return
    table, number = st.container(), pager(holding.held, f"rows {holding.held}")
    with table, errors_shown():
        rows = quarantine.held_rows(
            visit.workspace, holding, None, PAGE_SIZE, (number - 1) * PAGE_SIZE
        )
        render("held_rows", rows=rows)
    with st.container(border=True, key="decision"):
        _review(visit, holding)


def _review(visit: Visit, holding: Holding) -> None:
    """Each key holds the batch's last transfer, so a stale click does nothing."""
    workspace, seen = visit.workspace, holding.transfers[-1].id
    rows = st.text_input("Rows", placeholder="As in 1,4,7-9. Empty means all.", key=f"rows {seen}")
    reason = st.text_input("Reason", placeholder="It goes on record.", key=f"reason {seen}")
    correction = st.text_area(
        "Correction", placeholder="Optional: UPDATEs, to run on a copy first.", key=f"sql {seen}"
    )
    is_sure = st.checkbox("Rows that I dispose of are deleted for good", key=f"sure {seen}")
    chosen, name = rows.strip() or None, visit.visitor.name

    def reinstate() -> Holding:
        sql = correction.strip() or None
        return quarantine.reinstate(
            workspace, holding.id, rows=chosen, correction=sql, actor=name, reason=reason
        )

    def dispose() -> Holding:
        return quarantine.dispose(workspace, holding.id, rows=chosen, actor=name, reason=reason)

    def told(action: Callable[[], Holding]) -> Outcome:
        done, problems = action().transfers[-1], write_back(workspace).problems
        return " ".join([str(done), *problems]), "warn" if problems else "good"

    with st.container(horizontal=True):
        visit.button("Reinstate", lambda: told(reinstate), type="primary", key=f"back {seen}")
        visit.button("Dispose of", lambda: told(dispose), disabled=not is_sure, key=f"end {seen}")
