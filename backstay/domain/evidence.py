"""Facts that code gathers for the agents."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class DdlEvent:
    at: datetime
    role: str
    application: str
    command: str
    statements: tuple[str, ...]
    acting_role: str | None = None

    @property
    def brief(self) -> str:
        who = f"{self.role} (as {self.acting_role})" if self.acting_role else self.role
        tool = f" from {self.application}" if self.application else ""
        return f"Role {who}{tool} ran: {'; '.join(self.statements) or self.command}"

    def __str__(self) -> str:
        return f"{self.at:%Y-%m-%d %H:%M:%S} UTC: {self.brief}"


@dataclass(frozen=True)
class RowImpact:
    """What a query counted for one finding. A figure that does not apply is None."""

    finding: str
    place: str
    rows: int | None = None
    nulls: int | None = None
    uncastable: int | None = None
    sum_at_stake: str | None = None
    error: str | None = None
    # Those that a quarantine would move.
    suspect: int | None = None

    def __str__(self) -> str:
        if self.error:
            return f"{self.place}: not measured ({self.error})"
        counts = {"rows": self.rows, "nulls": self.nulls, "cannot be cast back": self.uncastable}
        counts["suspect"] = self.suspect
        figures = [f"{count:,} {label}" for label, count in counts.items() if count is not None]
        if self.sum_at_stake is not None:
            figures.append(f"values that sum to {self.sum_at_stake}")
        return f"{self.place}: {', '.join(figures)}"
