"""What an owner wants of a table, with no thresholds, and how well the table does."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from backstay.domain.finding import Finding, Kind, Severity
from backstay.domain.schema import TableName

# At this health, or below, a goal is missed.
MISSED_AT = 50


@dataclass(frozen=True)
class Goal:
    kind: Kind
    columns: tuple[str, ...] = ()
    priority: Severity = Severity.MEDIUM
    is_invariant: bool = False
    # For consistency: as the contract names them.
    related_table: str | None = None
    related_columns: tuple[str, ...] = ()

    @property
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


class Period(StrEnum):
    HOUR = "hour"
    DAY = "day"

    @property
    def length(self) -> timedelta:
        return timedelta(hours=1) if self is Period.HOUR else timedelta(days=1)


@dataclass(frozen=True)
class Clock:
    """Cuts time into periods. Days are those of the zone, and so not always 24 hours long."""

    period: Period
    zone: ZoneInfo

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


@dataclass(frozen=True)
class Signal:
    """One piece of evidence against a goal. A total weight of 1 misses it."""

    text: str
    weight: float
    # A row value that it is about. It goes into no prompt, message or incident.
    value: str | None = None


@dataclass(frozen=True)
class Hint:
    """A signal from metadata alone. It asks for a profile, and adds to what that finds."""

    at: datetime
    signal: Signal
    # None for any.
    kind: Kind | None = None
    column: str | None = None

    def bears_on(self, goal: Goal) -> bool:
        is_own = self.column is None or self.column.lower() in map(str.lower, goal.columns)
        return is_own and self.kind in (None, goal.kind)


@dataclass(frozen=True)
class ColumnFigures:
    name: str
    type: str
    # Of the newest data, as far as metadata tells.
    null_share: float | None = None
    # The largest absolute value.
    magnitude: float | None = None


@dataclass(frozen=True)
class Sweep:
    """What a table's metadata says. No row was read for it, except for `row_versions`."""

    # Differs after any write. None if the metadata counts no writes, as on a read replica.
    position: str | None
    # By Iceberg's field id, or PostgreSQL's column number.
    columns: dict[int, ColumnFigures]
    rows: int | None = None
    writers: tuple[str, ...] = ()
    written_at: datetime | None = None
    snapshot: int | None = None
    # Stands in for a missing position. The last profile read it.
    row_versions: str | None = None


class Mark(StrEnum):
    """What has become of a period in which a goal was missed."""

    SUSPECT = "suspect"
    # Dealt with, but no picture of what is normal.
    SET_ASIDE = "set aside"
    # A person said that this is normal.
    ACCEPTED = "accepted"


@dataclass(frozen=True)
class Point:
    """One period's figures."""

    start: datetime
    rows: int
    # By the goal's name, and then by the figure's.
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    # By the goal's name: how many of its bad rows a person has answered for. More count again.
    excused: dict[str, int] = field(default_factory=dict)

    def bad_rows(self, goal: Goal) -> int:
        """Of a goal that counts them, whose only figure is their share."""
        return round(self.rows * sum(self.figures.get(goal.name, {}).values()))


@dataclass(frozen=True)
class Series:
    # Differs once the contract would give other figures.
    definition: str = ""
    points: tuple[Point, ...] = ()
    # By column: the values whose shares are followed, the most common first.
    segments: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # As a point's, for the goals that allow no row.
    excused: dict[str, int] = field(default_factory=dict)
    # The fewest rows with no time that the table has had.
    undated: int | None = None


@dataclass(frozen=True)
class GoalHealth:
    goal: Goal
    # From 0 to 100. None if it is not known, and then the note says why.
    score: int | None
    note: str = ""
    signals: tuple[Signal, ...] = ()
    # The starts of the periods in which it is missed.
    periods: tuple[datetime, ...] = ()
    # There are rows that should not be there, as opposed to rows that are lacking.
    has_excess: bool = False
    is_learning: bool = False
    # For a goal that allows none.
    bad_rows: int = 0
    # What a suppression did to it. Its periods are still not learned from.
    suppression: str | None = None
    is_suppressed: bool = False

    @property
    def is_missed(self) -> bool:
        return self.score is not None and self.score <= MISSED_AT

    @property
    def standing(self) -> str:
        if self.score is None:
            return "learning" if self.is_learning else "unchecked"
        return "suppressed" if self.is_suppressed else "missed" if self.is_missed else "met"

    def finding(self, source: str, table: TableName, snapshot: int | None = None) -> Finding:
        goal, seen = self.goal, f"; seen in snapshot {snapshot}" if snapshot else ""
        return Finding(
            goal.kind,
            goal.priority,
            table,
            ", ".join(goal.columns) or None,
            constraint=goal.related_table,
            note=self.note + seen,
            source=source,
        )


@dataclass(frozen=True)
class TableHealth:
    source: str
    table: TableName
    contract: str
    goals: tuple[GoalHealth, ...] = ()
    sweep: Sweep | None = None
    hints: tuple[Hint, ...] = ()
    profiled_at: datetime | None = None
    case: str | None = None
