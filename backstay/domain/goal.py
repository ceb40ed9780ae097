"""What is wanted of a table, with no thresholds, and the periods in which that is judged."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from functools import cached_property
from zoneinfo import ZoneInfo

from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.period import Period

# For one table. The time and the memory that a profile takes grow with it.
MAX_FEATURES = 1000


@dataclass(frozen=True)
class Goal:
    kind: Kind
    columns: tuple[str, ...] = ()
    priority: Severity = Severity.MEDIUM
    is_invariant: bool = False
    # For consistency: as the contract names them.
    related_table: str | None = None
    related_columns: tuple[str, ...] = ()
    # It comes from a model's signature and not from a contract, so damage sets its severity.
    is_inferred: bool = False

    @cached_property
    def name(self) -> str:
        columns = f" of {', '.join(self.columns)}" if self.columns else ""
        related = f" with {self.related_table}" if self.related_table else ""
        return self.kind.replace("_", " ") + columns + related

    @property
    def counts_bad_rows(self) -> bool:
        return self.kind in (Kind.COMPLETENESS, Kind.UNIQUENESS, Kind.CONSISTENCY)

    @property
    def allows_no_row(self) -> bool:
        """It needs no history, and is about all of the table's rows, whatever their time."""
        return self.is_invariant and self.counts_bad_rows


@dataclass(frozen=True)
class Clock:
    """Cuts time into periods. Days are those of the zone, and so not always 24 hours long."""

    period: Period
    zone: ZoneInfo

    @property
    def history(self) -> int:
        """The number of periods that are learned from."""
        return timedelta(weeks=26 if self.period is Period.DAY else 12) // self.period.length

    @property
    def least_history(self) -> int:
        """The number of periods that a goal needs before it has finished learning."""
        return timedelta(weeks=3 if self.period is Period.DAY else 2) // self.period.length

    @property
    def recent(self) -> int:
        """This many finished periods are judged again each time, for rows that come late."""
        return 2 if self.period is Period.DAY else 24

    def start_of(self, moment: datetime) -> datetime:
        if self.period is Period.HOUR:
            return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
        day = moment.astimezone(self.zone).date()
        return datetime.combine(day, time(), self.zone).astimezone(UTC)

    def shifted(self, start: datetime, periods: int) -> datetime:
        return self.start_of(start + (periods + 0.5) * self.period.length)

    def name_of(self, start: datetime) -> str:
        local = start.astimezone(self.zone)
        return f"{local:%Y-%m-%d}" if self.period is Period.DAY else f"{local:%Y-%m-%d %H:%M}"


class Sensitivity(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"

    @property
    def width(self) -> float:
        """The factor on the width of the band that a goal accepts."""
        return {"low": 1.4, "normal": 1.0, "high": 0.75}[self]

    @property
    def least_damage(self) -> float:
        """The smallest share of changed predictions that is worth an alert."""
        return {"low": 0.05, "normal": 0.02, "high": 0.01}[self]


@dataclass(frozen=True)
class Tuning:
    sensitivity: Sensitivity = Sensitivity.NORMAL
    holidays: frozenset[date] = frozenset()
