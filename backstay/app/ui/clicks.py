"""Every click is either carried out or answered, whatever has been redrawn in the meantime.

Streamlit drops a click on a button that the next run does not draw. A button's key therefore holds
the state that it acts on, and a button that has gone stays on the page for a while, hidden.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import streamlit as st

from backstay.domain.errors import BackstayError

Tone = Literal["good", "warn", "bad", "info"]
Outcome = tuple[str, Tone]

_MAX_HIDDEN = 30


@dataclass
class Tab:
    """State that outlasts a run. A rerun can interrupt a write to the session, but not to this."""

    pressed: str | None = None
    # The last button whose click was carried out.
    done: str | None = None
    # By a button's key, oldest first: what has happened since it was drawn.
    changes: dict[str, Callable[[], str]] = field(default_factory=dict)
    # With its page's address, and its time.
    outcome: tuple[Outcome, str | None, datetime] | None = None

    def press(self, key: str) -> None:
        self.pressed = key


def tab() -> Tab:
    found: Tab = st.session_state.setdefault("tab", Tab())
    return found


def is_pressed(label: str, key: str, changes: Callable[[], str], **options: Any) -> bool:
    here = tab()
    here.changes.pop(key, None)
    here.changes[key] = changes
    st.button(label, key=key, on_click=here.press, args=(key,), **options)
    return here.pressed == key and not options.get("disabled")


def act(action: Callable[[], Outcome | None]) -> None:
    """Run it, and draw the page again with what came of it."""
    here, url = tab(), st.context.url
    with st.spinner("Working"):
        # Not earlier: any use of the session lets a redraw end this run, which would lose it.
        key, here.pressed, here.done = here.pressed, None, None
        try:
            outcome, here.done = action(), key
        except BackstayError as error:
            outcome = str(error), "bad"
        here.outcome = outcome and (outcome, url, datetime.now(UTC))
    st.rerun()


def answer_stale_click(drawn: set[str]) -> None:
    """Call it after the page, with the keys of the page's buttons."""
    here = tab()
    if here.pressed and here.pressed == here.done:  # The second half of a double click.
        here.pressed = None
    if key := here.pressed:
        changes = here.changes.get(key, str)
        refusal = "The page had changed before your click arrived, so nothing was done."
        here.pressed = None
        act(lambda: (f"{refusal} {changes() or 'Look at it again before you decide.'}", "bad"))
    gone = [key for key in here.changes if key not in drawn]
    for key in gone[:-_MAX_HIDDEN]:
        del here.changes[key]
    with st.container(key="gone"):
        for key in gone[-_MAX_HIDDEN:]:
            st.button("Gone", key=key, on_click=here.press, args=(key,))
