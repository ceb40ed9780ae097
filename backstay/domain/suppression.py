"""A known drift that is not to raise alarms for a while."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum


class SuppressionState(StrEnum):
    ACTIVE = "active"
    UNUSED = "unused"
    EXPIRED = "expired"
    # Its finding is critical.
    OVERRULED = "overruled"


@dataclass(frozen=True)
class Suppression:
    table: str
    column: str | None
    kind: str
    reason: str
    # The last day, in UTC, on which it holds.
    until: date

    @property
    def headline(self) -> str:
        place = f"{self.table}.{self.column}" if self.column else self.table
        return f"{place}: {self.kind.replace('_', ' ')}"
