"""A known finding that is not to raise alarms for a while."""

from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum


class SuppressionState(StrEnum):
    """A suppression that matches several findings takes the first of these states that occurs."""

    ACTIVE = "active"
    # Its finding was high, and counts as medium.
    LOWERING = "lowering"
    # Its finding is critical.
    OVERRULED = "overruled"
    EXPIRED = "expired"
    UNUSED = "unused"


@dataclass(frozen=True)
class Suppression:
    table: str
    # None for any.
    column: str | None
    # A kind of finding, or the name of a contract's rule.
    kind: str
    reason: str
    # The last day, in UTC, on which it holds.
    until: date
    only_lowers: bool = False
    # None for any.
    batch: str | None = None
    source: str | None = None
    # An edit above it moves this, and does not make it another suppression.
    file: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)

    @property
    def headline(self) -> str:
        place = f"{self.table}.{self.column}" if self.column else self.table
        return f"{place}: {self.kind.replace('_', ' ')}"

    def explain(self, state: SuppressionState) -> str | None:
        """The text to show beside a finding that it matches."""
        return {
            SuppressionState.ACTIVE: f"Suppressed until {self.until}: {self.reason}",
            SuppressionState.LOWERING: f"Lowered from high until {self.until}: {self.reason}",
            SuppressionState.EXPIRED: f"Its suppression expired on {self.until}.",
            SuppressionState.OVERRULED: "Its suppression has no effect, because it is critical.",
        }.get(state)
