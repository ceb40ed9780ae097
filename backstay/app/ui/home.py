"""How each model stands, and what waits for the visitor."""

from functools import partial

import streamlit as st

from backstay.app.output.terminal import count
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.parts import Visit, on_page, paged, render
from backstay.domain.finding import stable_id
from backstay.domain.protection import Suggestion
from backstay.tools.store.listings import FOR_A_PERSON
from backstay.workflows.drift.scan import scan
from backstay.workflows.lineage.discover import discover
from backstay.workflows.lineage.link import link
from backstay.workflows.publishing.to_datahub import write_back
from backstay.workflows.reports.overview import ModelStanding, Overview, Standing, overview

_MOST_WAITING, _MOST_SUGGESTED = 3, 3


def page(visit: Visit) -> None:
    visit.refresh_on_change()
    workspace, found = visit.workspace, overview(visit.workspace)
    is_connected = bool(workspace.scanned_if_any or workspace.has_catalog)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Models", anchor=False)
        if workspace.has_catalog:
            visit.button("Rediscover", partial(rediscover, visit))
        if is_connected:
            visit.button("Scan now", partial(_scan, visit), type="primary")
    state = st.query_params.get("state")
    if is_connected or found.models or found.open_cases:
        render("home", overview=found, standings=list(Standing), state=state)
        _waiting(visit, found)
    models = [each for each in found.models if state in (None, each.standing)]
    if not models:
        render("no_models", overview=found, is_connected=is_connected)
        return
    with paged(len(models), "page") as number:
        model_rows(visit, list(on_page(models, number)))


def model_rows(visit: Visit, models: list[ModelStanding]) -> None:
    """A button cannot stand within HTML, so the rows break off after a model with suggestions."""
    with st.container(gap=None):
        first = 0
        for last, item in enumerate(models, 1):
            if item.suggestions or last == len(models):
                render("model_rows", models=models[first:last], is_first=not first)
                suggestions(visit, item)
                first = last


def suggestions(visit: Visit, item: ModelStanding) -> None:
    for each in item.suggestions[:_MOST_SUGGESTED]:
        key = stable_id(item.model.urn, each.urn)
        with st.container(horizontal=True, vertical_alignment="center", key=f"suggestion-{key}"):
            render("suggestion", suggestion=each)
            visit.button("Link", partial(_link, visit, each), key=key)


def rediscover(visit: Visit) -> Outcome:
    found = discover(visit.workspace)
    problems = [*map(str, found.lost), *write_back(visit.workspace).problems]
    text = f"Found {count(len(found.models), 'production model')}."
    return " ".join([text, *problems]), "warn" if problems else "good"


def _waiting(visit: Visit, found: Overview) -> None:
    """Someone who owns no model may be on call for all of them."""
    listings, name = visit.workspace.store.listings, visit.visitor.name
    own = [e.model.urn for e in found.models if any(o.is_person(name) for o in e.model.owners)]
    listing = listings.reaching(own, FOR_A_PERSON) if own else listings.ranked(FOR_A_PERSON)
    heading = "Waiting for you" if own else "Waiting for a person"
    with st.container():
        if listing.total:
            visit.cases(heading, listing, most=_MOST_WAITING, more="queue")


def _link(visit: Visit, suggestion: Suggestion) -> Outcome:
    link(visit.workspace, suggestion.model, suggestion.urn)
    return f"{suggestion.model} is linked to {suggestion.table}.", "good"


def _scan(visit: Visit) -> Outcome:
    report = scan(visit.workspace)
    found, problems = report.scan, report.written.problems
    text = f"{len(found.checked):,} checked, {count(len(found.findings), 'finding')}"
    text += f", {len(found.unchecked):,} unchecked." if found.unchecked else "."
    return " ".join([text, *problems]), "warn" if report.exit_code else "good"
