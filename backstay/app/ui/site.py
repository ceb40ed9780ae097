"""What every page has: sign-in, navigation and the style sheet."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from backstay.app.login import actor
from backstay.app.ui import case, contracts, goals, home, lists, live, model, start, table
from backstay.app.ui.access import Visitor, is_recent, signed_in
from backstay.app.ui.clicks import answer_stale_click
from backstay.app.ui.parts import Visit, errors_shown, notice, render, show_outcome
from backstay.workflows.workspace import Workspace

_HERE = Path(__file__).parent


def draw(setup: start.Setup, toolbar: Callable[[], None] | None) -> None:
    workspace = setup.workspace
    st.set_page_config("Backstay", str(_HERE / "icon.svg"), layout="wide")
    st.logo(str(_HERE / "logo.svg"))
    st.html(_HERE / "style.css")
    visitor = _visitor(workspace)

    def page(content: Callable[[Visit], None]) -> Callable[[], None]:
        def guarded() -> None:
            if not (visitor and visitor.may_view):
                _sign_in_page(visitor)
                return
            visit = Visit(workspace, visitor)
            with errors_shown():
                with st.container(key="toolbar"):
                    if toolbar:
                        toolbar()
                    show_outcome()
                content(visit)
            answer_stale_click(visit.drawn)
            if workspace.settings.ui.sign_in:
                with st.container(horizontal=True, vertical_alignment="center"):
                    render("visitor", width="content", visitor=visitor)
                    st.button("Sign out", on_click=st.logout, type="tertiary")

        return guarded

    def listed(title: str, path: str, content: Callable[[Visit], None], **options: Any) -> Any:
        return st.Page(page(content), title=title, url_path=path, **options)

    hidden = partial(listed, visibility="hidden")
    everyday = [
        listed("Models", "models", home.page, default=True),
        listed("Queue", "queue", lists.queue),
        listed("Search", "search", lists.search),
        hidden("Models", "overview", home.page),
        hidden("History", "history", partial(lists.search, title="History")),
        hidden("Set up", "start", partial(start.page, setup=setup)),
        hidden("Model", "model", model.page),
        hidden("Table", "table", table.page),
        hidden("Case", "case", case.page),
        hidden("Held rows", "held", goals.held),
        hidden("Report", "report", contracts.report),
        hidden("Batch", "batch", contracts.batch),
    ]
    by_mechanism = [
        listed("Live", "live", live.page),
        listed("Contracts", "contracts", contracts.contracts),
        listed("Batches", "batches", contracts.batches),
        listed("Goals", "goals", goals.goals),
        listed("Quarantine", "quarantine", goals.backlog),
    ]
    st.navigation({"": everyday, "More": by_mechanism}, position="top").run()


def _visitor(workspace: Workspace) -> Visitor | None:
    settings = workspace.settings.ui
    if not settings.sign_in:
        return Visitor(actor(None), may_view=True, may_act=True)
    claims = st.user.to_dict()
    return signed_in(claims, settings) if claims.get("is_logged_in") and is_recent(claims) else None


def _sign_in_page(visitor: Visitor | None) -> None:
    st.title("Backstay", anchor=False)
    if visitor is None:
        st.button("Sign in", on_click=st.login, type="primary")
        return
    notice(
        f"You are signed in as {visitor.name}, which is not a verified address among the "
        "approvers or viewers under [ui] in the settings.",
        "warn",
    )
    st.button("Sign out", on_click=st.logout)
