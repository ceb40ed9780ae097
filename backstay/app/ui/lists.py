"""The queue, and the history."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from backstay.app.ui.parts import Visit, paged, render
from backstay.domain.history import Status
from backstay.tools.store.listings import Listing

_FOR_A_PERSON = (Status.REVIEWED, Status.ESCALATED, Status.FAILED, Status.APPLIED)


def queue(visit: Visit) -> None:
    visit.refresh_on_change()
    listings = visit.workspace.store.listings
    st.title("Queue", anchor=False)
    waiting = partial(listings.ranked, _FOR_A_PERSON)
    _cases("Waiting for a person", waiting, "Nothing waits for a person.")
    _cases("Not investigated yet", partial(listings.ranked, [Status.INVESTIGATING]), None)


def history(visit: Visit) -> None:
    visit.refresh_on_change()
    st.title("History", anchor=False)
    hint = "Search by table, column, model, person, status or id"
    text = st.text_input(
        hint,
        placeholder=hint,
        label_visibility="collapsed",
        max_chars=200,
        key="q",
        bind="query-params",
    )
    empty = "No case holds all of those words." if text else "There has been no case."
    _cases("Newest first", partial(visit.workspace.store.listings.search, text), empty, text)


def _cases(
    heading: str, listing: Callable[[int], Listing], empty: str | None, key: str = ""
) -> None:
    found = listing(1)
    if found.total or empty:
        with paged(found.total, f"{heading} {key}") as number:
            shown = listing(number) if number > 1 else found
            render("cases", heading=heading, listing=shown, empty=empty)
