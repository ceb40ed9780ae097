"""What every page has: sign-in, navigation and the style sheet."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st

from backstay.app.login import actor
from backstay.app.ui import case, contracts, goals, lists, live, overview
from backstay.app.ui.access import Visitor, is_recent, signed_in
from backstay.app.ui.clicks import answer_stale_click
from backstay.app.ui.parts import Visit, errors_shown, notice, render, show_outcome
from backstay.workflows.workspace import Workspace

_HERE = Path(__file__).parent


def draw(workspace: Workspace, toolbar: Callable[[], None] | None) -> None:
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

    pages = [
        st.Page(page(overview.page), title="Overview", url_path="overview", default=True),
        st.Page(page(lists.queue), title="Queue", url_path="queue"),
        st.Page(page(live.page), title="Live", url_path="live"),
        st.Page(page(lists.history), title="History", url_path="history"),
        st.Page(page(contracts.contracts), title="Contracts", url_path="contracts"),
        st.Page(page(contracts.batches), title="Batches", url_path="batches"),
        st.Page(page(goals.goals), title="Goals", url_path="goals"),
        st.Page(page(goals.backlog), title="Quarantine", url_path="quarantine"),
        st.Page(page(goals.held), title="Held rows", url_path="held", visibility="hidden"),
        st.Page(page(contracts.report), title="Report", url_path="report", visibility="hidden"),
        st.Page(page(contracts.batch), title="Batch", url_path="batch", visibility="hidden"),
        st.Page(page(case.page), title="Case", url_path="case", visibility="hidden"),
    ]
    st.navigation(pages, position="top").run()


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
