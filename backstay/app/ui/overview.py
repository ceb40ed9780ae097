"""Each model as healthy, at risk or uncovered."""

import streamlit as st

from backstay.app.cli.output import count
from backstay.app.ui.parts import Outcome, Visit, pager, render
from backstay.tools.store.listings import PAGE_SIZE
from backstay.workflows.discover import discover
from backstay.workflows.overview import Standing, overview
from backstay.workflows.scan import scan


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
        text = st.text_input(hint, placeholder=hint, label_visibility="collapsed", key="model")
    models, rows = found.matching(text), st.container()
    start = (pager(len(models), f"models {text}") - 1) * PAGE_SIZE
    with rows:
        shown = models[start : start + PAGE_SIZE]
        render("models", models=shown, overview=found, website=visit.website)


def _rediscover(visit: Visit) -> Outcome:
    found = discover(visit.workspace)
    return f"Found {count(len(found.models), 'production model')} in DataHub.", "good"


def _scan(visit: Visit) -> Outcome:
    report = scan(visit.workspace)
    found, problems = report.scan, report.written.problems
    text = f"{len(found.checked):,} checked, {count(len(found.findings), 'finding')}"
    text += f", {len(found.unchecked):,} unchecked." if found.unchecked else "."
    return " ".join([text, *problems]), "warn" if report.exit_code else "good"
