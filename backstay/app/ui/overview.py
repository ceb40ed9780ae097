"""Each model as healthy, at risk or uncovered."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from backstay.app.output.terminal import count
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.parts import Visit, on_page, paged, render
from backstay.domain.finding import stable_id
from backstay.domain.protection import Suggestion
from backstay.tools.store.listings import PAGE_SIZE
from backstay.workflows.drift.scan import scan
from backstay.workflows.lineage.discover import discover
from backstay.workflows.lineage.link import link
from backstay.workflows.publishing.to_datahub import write_back
from backstay.workflows.reports.overview import Standing, overview


def page(visit: Visit) -> None:
    visit.refresh_on_change()
    found = overview(visit.workspace)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Models", anchor=False)
        visit.button("Rediscover", lambda: _rediscover(visit))
        visit.button("Scan now", lambda: _scan(visit), type="primary")
    render("overview", overview=found, standings=list(Standing))
    text = ""
    if len(found.models) > PAGE_SIZE:
        hint = "Find a model, an owner or a state"
        text = st.text_input(
            hint, placeholder=hint, label_visibility="collapsed", key="model", persist_state="page"
        )
    models = found.matching(text)
    with paged(len(models), f"models {text}") as number:
        render("models", models=on_page(models, number), overview=found, website=visit.website)
    _suggestions(visit, found.suggestions)


def _suggestions(visit: Visit, suggestions: Sequence[Suggestion]) -> None:
    if not suggestions:
        return
    st.subheader("Suggested links", anchor=False)
    with paged(len(suggestions), "suggestions") as number:
        for each in on_page(suggestions, number):
            with st.container(horizontal=True, vertical_alignment="center"):
                render("suggestion", suggestion=each)
                key = stable_id(each.model, each.urn)
                visit.button("Link", partial(_link, visit, each), key=key)


def _link(visit: Visit, suggestion: Suggestion) -> Outcome:
    link(visit.workspace, suggestion.model, suggestion.urn)
    return f"{suggestion.model} is linked to {suggestion.table}.", "good"


def _rediscover(visit: Visit) -> Outcome:
    found = discover(visit.workspace)
    problems = [*map(str, found.lost), *write_back(visit.workspace).problems]
    text = f"Found {count(len(found.models), 'production model')}."
    return " ".join([text, *problems]), "warn" if problems else "good"


def _scan(visit: Visit) -> Outcome:
    report = scan(visit.workspace)
    found, problems = report.scan, report.written.problems
    text = f"{len(found.checked):,} checked, {count(len(found.findings), 'finding')}"
    text += f", {len(found.unchecked):,} unchecked." if found.unchecked else "."
    return " ".join([text, *problems]), "warn" if report.exit_code else "good"
