"""The fields and buttons of one decision, and the question before one that cannot be undone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st

from backstay.app.ui.clicks import Outcome
from backstay.app.ui.parts import Visit, notice
from backstay.domain.finding import stable_id


@dataclass(frozen=True)
class Confirmation:
    effect: str
    # The label of the button that confirms. Only fixed words and numbers.
    answer: str
    action: Callable[[], Outcome]


@dataclass(frozen=True)
class _Asked:
    question: Confirmation
    typed: list[object]
    state: object
    changes: Callable[[], str]


@dataclass
class _Memory:
    # The fields' keys hold it, so only this person's own decision empties them.
    decisions: int = 0
    asked: _Asked | None = None


class Form:
    """The buttons are bound to `state`, and `changes` says who has done what since."""

    def __init__(
        self, visit: Visit, name: str, state: object = None, changes: Callable[[], str] = str
    ) -> None:
        self._visit, self._name, self._state, self._changes = visit, name, state, changes
        self._memory: _Memory = st.session_state.setdefault(f"form {name}", _Memory())
        self._typed: list[object] = []

    def field(self, widget: Callable[..., Any], label: str, **options: Any) -> Any:
        key = stable_id(self._name, label, self._memory.decisions)
        may_act = self._visit.visitor.may_act
        value = widget(label, key=key, persist_state="page", disabled=not may_act, **options)
        self._typed.append(value)
        return value

    def button(
        self, label: str, action: Callable[[], Outcome], *, empties: bool = True, **options: Any
    ) -> None:
        def decide() -> Outcome:
            self._memory.asked = None
            outcome = action()
            self._memory.decisions += empties
            return outcome

        self._button(label, decide, **options)

    def asking_button(self, label: str, ask: Callable[[], Confirmation], **options: Any) -> None:
        """It changes nothing: `question` draws the button that does."""

        def remember() -> None:
            self._memory.asked = None
            self._memory.asked = _Asked(ask(), list(self._typed), self._state, self._changes)

        self._button(label, remember, **options)

    def question(self) -> None:
        """Call it after the fields. Editing one of them withdraws the question."""
        if (asked := self._memory.asked) and asked.typed != self._typed:
            self._withdraw()
        elif asked and asked.state != self._state:
            changes = asked.changes()
            notice(f"This changed before you confirmed, so nothing was done. {changes}", "bad")
        elif asked:
            question = asked.question
            notice(question.effect, "warn")
            with st.container(horizontal=True):
                self.button(question.answer, question.action, about=question.effect, type="primary")
                st.button("Cancel", on_click=self._withdraw)

    def _withdraw(self) -> None:
        self._memory.asked = None

    def _button(
        self, label: str, action: Callable[[], Outcome | None], about: str = "", **options: Any
    ) -> None:
        key = stable_id(self._name, label, about, self._state)
        self._visit.button(label, action, key=key, changes=self._changes, **options)
