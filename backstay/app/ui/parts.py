"""What the pages share.

Streamlit reads labels, messages and tables as Markdown. So only fixed words go into those, and all
other text goes through `render`, whose templates escape it.
"""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

import jinja2
import streamlit as st
from markupsafe import Markup, escape

from backstay.app.output.terminal import count, duration
from backstay.app.ui import addresses, charts
from backstay.app.ui.access import Visitor
from backstay.app.ui.clicks import Outcome, Tone, act, is_pressed, tab
from backstay.checks.goals.trends import name_of
from backstay.domain.damage import as_percent
from backstay.domain.errors import BackstayError
from backstay.domain.finding import Severity
from backstay.tools.datahub.urns import page_of
from backstay.tools.store.listings import PAGE_SIZE, Listing
from backstay.workflows.workspace import Workspace

T = TypeVar("T")


def _ago(moment: datetime) -> str:
    minutes = int((datetime.now(UTC) - moment).total_seconds() / 60)
    for unit, size, least in (("day", 1440, 2880), ("hour", 60, 120), ("minute", 1, 1)):
        if minutes >= least:
            return f"{count(minutes // size, unit)} ago"
    return "just now"


def _with_code(text: str) -> Markup:
    """Messages put commands in backticks."""
    return Markup(re.sub("`([^`<>]+)`", r"<code>\1</code>", str(escape(text))))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"ago": _ago, "counted": count, "duration": duration, "page_in": page_of}
_templates.filters |= {"percent": as_percent, "linked": addresses.linked, "with_code": _with_code}
_templates.filters |= {"figure_name": name_of, "chart": charts.feature_chart}
_templates.filters |= {"edges": charts.edges_image, "for_shell": shlex.quote}
_templates.globals |= {
    each.__name__: each
    for each in (
        addresses.address,
        addresses.model_address,
        addresses.table_address,
        charts.figure_text,
    )
}


@dataclass(frozen=True)
class Visit:
    workspace: Workspace
    visitor: Visitor
    # The keys of the buttons that this run has drawn.
    drawn: set[str] = field(default_factory=set)

    @property
    def website(self) -> str | None:
        return self.workspace.settings.datahub.website

    @property
    def least_severity(self) -> Severity:
        """Of a case that the agents take up."""
        return self.workspace.settings.notifications.min_severity

    def cases(self, heading: str, listing: Listing, most: int = PAGE_SIZE, more: str = "") -> None:
        """`more` is the address of the page that lists them all."""
        shown, least = listing.cases[:most], self.least_severity
        render("cases", heading=heading, cases=shown, total=listing.total, least=least, more=more)

    def paged_cases(self, heading: str, listing: Callable[[int], Listing], key: str) -> int:
        """Draws nothing if there are none. Gives their number."""
        first = listing(1)
        with paged(first.total, key) as number:
            if first.total:
                self.cases(heading, listing(number) if number > 1 else first)
        return first.total

    def button(
        self,
        label: str,
        action: Callable[[], Outcome | None],
        *,
        key: str | None = None,
        changes: Callable[[], str] = str,
        **options: Any,
    ) -> None:
        """The only way from the page to a workflow that changes something.

        `changes` tells a person whose click came too late what has happened since.
        """
        options["disabled"] = options.get("disabled") or not self.visitor.may_act
        self.drawn.add(key := key or label)
        if is_pressed(label, key, changes, **options):
            act(action)

    def refresh_on_change(self) -> None:
        """Call it before reading, so that a change in between is not missed."""
        store = self.workspace.store

        def state() -> object:
            minute = datetime.now(UTC).minute  # For "5 minutes ago".
            return store.generation(), store.activity.scans(), minute

        self.refresh_when(state, state())

    @staticmethod
    def refresh_when(state: Callable[[], object], drawn_at: object) -> None:
        @st.fragment(run_every=1)
        def poll() -> None:
            with errors_shown():
                if state() != drawn_at:
                    st.rerun()

        with st.container(key="poll"):
            poll()


def show_outcome() -> None:
    """It outlasts the refreshes that the action itself sets off."""
    here = tab()
    if here.outcome:
        (text, tone), url, at = here.outcome
        if url == st.context.url and (datetime.now(UTC) - at).total_seconds() < 60:
            render("outcome", text=text, tone=tone, at=at)
        else:
            here.outcome = None


def render(template: str, **values: Any) -> None:
    width = values.pop("width", "stretch")
    st.html(_templates.get_template(f"{template}.html").render(values), width=width)


def notice(text: str, tone: Tone) -> None:
    render("notice", text=text, tone=tone)


@contextmanager
def errors_shown() -> Iterator[None]:
    try:
        yield
    except BackstayError as error:
        notice(str(error), "bad")


@contextmanager
def paged(total: int, key: str, size: int = PAGE_SIZE) -> Iterator[int]:
    """Gives the number of the chosen page, which the address holds under `key`.

    What the block draws goes above the page buttons. They come and go inside a container, since
    fields that shift lose what is being typed in them.
    """
    with st.container(key=f"paged-{key}"):
        rows, pages, number = st.container(), math.ceil(total / size), 1
        if pages > 1:
            if st.session_state.get(key, 1) > pages:
                st.session_state[key] = pages
            number = st.pagination(pages, key=key, bind="query-params", persist_state="page")
    with rows:
        yield number


def on_page(items: Sequence[T], number: int, size: int = PAGE_SIZE) -> Sequence[T]:
    return items[(number - 1) * size : number * size]
