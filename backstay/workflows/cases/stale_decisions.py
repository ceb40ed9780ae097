"""Bind a decision to the case and the plan as its maker saw them."""

from dataclasses import dataclass

from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.repair import Repair
from backstay.tools.store import Store

_MAX_ENTRIES_TOLD = 4


@dataclass(frozen=True)
class ShownState:
    case: Case
    repair: Repair | None = None

    @property
    def signature(self) -> tuple[object, ...]:
        case, repair = self.case, self.repair
        return case.id, len(case.history), case.signature, repair and repair.signature

    def changes(self, store: Store) -> str:
        """Who has done what since then. Empty if all is as it was."""
        case = store.cases.get(self.case.id)
        if entries := case.history[len(self.case.history) :]:
            # The first is the decision, and the others mostly follow from it.
            return " ".join(map(str, entries[:_MAX_ENTRIES_TOLD]))
        if case.signature != self.case.signature:
            return f"Its findings have changed: {case.title}."
        if self.repair and (now := store.repairs.get(self.repair.id)).stage != self.repair.stage:
            return f"Plan {now.id} is {now.stage}."
        if self.repair and now.signature != self.repair.signature:
            return f"Plan {now.id} was made again, and its counts or hazards differ."
        return ""


def require_as_seen(store: Store, seen: ShownState | None) -> None:
    """Call it in the transaction that records the decision, so that only one of two can pass."""
    if seen and (changes := seen.changes(store)):
        raise RefusedError(
            f"Case {seen.case.id} has changed since you looked, so nothing was done. {changes} "
            "Look at it again before you decide."
        )
