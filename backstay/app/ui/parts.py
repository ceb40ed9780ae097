"""What the pages share.

Streamlit reads labels, messages and tables as Markdown. So only fixed words go into those, and all
other text goes through `render`, whose templates escape it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import jinja2
import streamlit as st

from backstay.app.output.terminal import count, duration
from backstay.app.ui.access import Visitor
from backstay.app.ui.clicks import Outcome, Tone, act, is_pressed, tab
from backstay.domain.errors import BackstayError
from backstay.tools.datahub.urns import page_of
from backstay.tools.store.listings import PAGE_SIZE
from backstay.workflows.workspace import Workspace

T = TypeVar("T")


def _ago(moment: datetime) -> str:
    minutes = int((datetime.now(UTC) - moment).total_seconds() / 60)
    for unit, size, least in (("day", 1440, 2880), ("hour", 60, 120), ("minute", 1, 1)):
        if minutes >= least:
            return f"{count(minutes // size, unit)} ago"
    return "just now"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"ago": _ago, "counted": count, "duration": duration, "page_in": page_of}


@dataclass(frozen=True)
class Visit:
    workspace: Workspace
    visitor: Visitor
    # The keys of the buttons that this run has drawn.
    drawn: set[str] = field(default_factory=set)

    @property
    def website(self) -> str | None:
        return self.workspace.settings.datahub.website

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


def render(
    template: str, *, width: Literal["stretch", "content"] = "stretch", **values: Any
) -> None:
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
def paged(total: int, key: str) -> Iterator[int]:
    """Gives the number of the chosen page. What the block draws goes above the page buttons."""
    rows, pages = st.container(), math.ceil(total / PAGE_SIZE)
    number = min(st.pagination(pages, key=key), pages) if pages > 1 else 1
    with rows:
        yield number


def on_page(items: Sequence[T], number: int) -> Sequence[T]:
    return items[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
