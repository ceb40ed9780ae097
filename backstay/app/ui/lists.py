"""The queue, and the search."""

from functools import partial

import streamlit as st

from backstay.app.ui.parts import Visit, on_page, paged, render
from backstay.tools.store.listings import FOR_A_PERSON
from backstay.workflows.reports.search import models_matching, tables_matching

_NAMES_A_PAGE = 5
_PAGERS = ("models", "tables", "page")


def queue(visit: Visit) -> None:
    visit.refresh_on_change()
    listings, least = visit.workspace.store.listings, visit.least_severity
    st.title("Queue", anchor=False)
    has_agents = bool(visit.workspace.settings.model.name)
    with_agents = "With the agents" if has_agents else "Not investigated yet"
    parts = {
        "page": ("Waiting for a person", partial(listings.ranked, FOR_A_PERSON)),
        "agents": (with_agents, partial(listings.uninvestigated, least, is_wanted=True)),
        "minor": (
            "Low severity, so the agents leave these to you",
            partial(listings.uninvestigated, least, is_wanted=False),
        ),
    }
    totals = [visit.paged_cases(heading, cases, key) for key, (heading, cases) in parts.items()]
    if not any(totals):
        render("empty", text="No case is open. `backstay watch` opens one when the data changes.")


def search(visit: Visit, title: str = "Search") -> None:
    visit.refresh_on_change()
    workspace = visit.workspace
    st.title(title, anchor=False)
    text = st.text_input(
        "Search for a model, a table, a case, a plan, a person, a reason or a state",
        max_chars=200,
        key="q",
        bind="query-params",
        on_change=_back_to_first_pages,
    ).strip()
    models = models_matching(workspace, text) if text else []
    tables = tables_matching(workspace, text) if text else []
    with paged(len(models), "models", _NAMES_A_PAGE) as number:
        if models:
            shown = on_page(models, number, _NAMES_A_PAGE)
            render("model_rows", models=shown, is_first=True, total=len(models))
    with paged(len(tables), "tables", _NAMES_A_PAGE) as number:
        if tables:
            render("table_rows", places=on_page(tables, number, _NAMES_A_PAGE), total=len(tables))
    cases = partial(workspace.store.listings.search, text)
    if not (visit.paged_cases("Cases, newest first", cases, "page") or models or tables):
        none = "There has been no case yet. Type a word to find a model or a table."
        render("empty", text="Nothing matches all of those words. Try fewer." if text else none)


def _back_to_first_pages() -> None:
    st.session_state.update(dict.fromkeys(_PAGERS, 1))
