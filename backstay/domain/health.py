"""How well a table meets its goals, and the evidence for that."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from backstay.domain.damage import Damage
from backstay.domain.finding import Finding, Severity
from backstay.domain.goal import Goal
from backstay.domain.kind import Kind
from backstay.domain.origin import Origin
from backstay.domain.schema import TableName
from backstay.domain.stored_names import stored_as

# At this health, or below, a goal is missed.
MISSED_AT = 50
_LISTED_IN_FULL = 50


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
    # None if it bears on goals of any kind, or on any column.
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
class TableMetadata:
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


@dataclass(frozen=True)
class MissedFigure:
    """One figure of one period that is outside its band."""

    start: datetime
    figure: str
    value: float
    expected: float
    # At 1 it is at the band's edge.
    strength: float
    is_creep: bool = False


@dataclass(frozen=True)
class GoalVerdict:
    """What seems to have happened where a goal is missed, and what that does to the models."""

    # It counts for an inferred goal. A declared one has its priority.
    severity: Severity
    is_natural: bool = False
    change: str = ""
    damage: tuple[Damage, ...] = ()

    @property
    def is_minor(self) -> bool:
        return self.severity is Severity.LOW

    @property
    def text(self) -> str:
        looks = "it looks like a real event" if self.is_natural else "it looks like a broken feed"
        return f"{looks}: {self.change}" if self.change else ""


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
    # Counted only for a goal that allows no bad row.
    bad_rows: int = 0
    # What a suppression did to it. Its periods are still not learned from.
    suppression: str | None = None
    is_suppressed: bool = False
    misses: tuple[MissedFigure, ...] = ()
    # What it accepts in the latest period, and whether even a gross fault would fit in that.
    band: str = ""
    is_too_wide: bool = False
    # On the worst period in which it is missed.
    verdict: GoalVerdict | None = None
    origin: Origin | None = None
    # The figure of the last period in which it is missed, if its signals are about an earlier one.
    latest: str = ""

    @classmethod
    def unchecked(cls, goal: Goal, why: object) -> "GoalHealth":
        return cls(goal, None, f"not checked: {why}")

    @property
    def severity(self) -> Severity:
        verdict, goal = self.verdict, self.goal
        return verdict.severity if verdict and goal.is_inferred else goal.priority

    @property
    def damage(self) -> tuple[Damage, ...]:
        return self.verdict.damage if self.verdict else ()

    @property
    def is_minor(self) -> bool:
        """It is missed, but that is nothing to alert anyone about."""
        return self.goal.is_inferred and self.severity is Severity.LOW

    @property
    def is_missed(self) -> bool:
        return self.score is not None and self.score <= MISSED_AT

    @property
    def standing(self) -> str:
        if self.score is None:
            return "learning" if self.is_learning else "unchecked"
        if self.is_suppressed:
            return "suppressed"
        return "minor" if self.is_minor else "missed" if self.is_missed else "met"

    @property
    def remarks(self) -> list[str]:
        """What there is to say beside its signals."""
        looks = self.verdict.text if self.verdict else ""
        wide = ", which is too wide to catch even a gross fault" * self.is_too_wide
        band = f"It accepts {self.band}{wide}." if self.band and not self.is_missed else ""
        note = "" if self.signals else self.note
        latest = self.latest and f"It is still missed on {self.latest}."
        lines = [latest, looks and f"I{looks[1:]}.", note, band, self.suppression]
        return [line for line in lines if line]

    def finding(self, source: str, table: TableName, snapshot: int | None = None) -> Finding:
        goal, seen = self.goal, f"; seen in snapshot {snapshot}" if snapshot else ""
        verdict = self.verdict
        return Finding(
            goal.kind,
            self.severity,
            table,
            ", ".join(goal.columns) or None,
            constraint=goal.related_table,
            note="; ".join(filter(None, [self.note, verdict.text if verdict else None])) + seen,
            source=source,
            damage=self.damage,
            is_natural=verdict.is_natural if verdict and verdict.change else None,
            origin=self.origin,
        )


@dataclass(frozen=True)
class TableHealth:
    source: str
    table: TableName
    contract: str
    goals: tuple[GoalHealth, ...] = ()
    metadata: TableMetadata | None = field(default=None, metadata=stored_as("sweep"))
    hints: tuple[Hint, ...] = ()
    profiled_at: datetime | None = None
    case: str | None = None
    # What cuts it into periods, and whether Backstay chose that.
    time_column: str | None = None
    is_time_inferred: bool = False
    # For a table that no contract describes: by how many days its rows usually come late.
    lag_days: int = 0
    # The models whose features it holds.
    models: tuple[str, ...] = ()
    # What is not watched, and why.
    notes: tuple[str, ...] = ()

    @property
    def time_note(self) -> str:
        if self.time_column:
            return f"Its time column is {self.time_column}."
        return "It has no time column, so each check is compared with earlier ones."

    @property
    def listed(self) -> list[GoalHealth]:
        """The worst first. Routine goals of features are only counted, in `summaries`."""
        own = (each for each in self.goals if not self._is_summed_up(each))
        return sorted(own, key=lambda each: (not each.is_missed, -each.severity.rank))

    @property
    def summaries(self) -> list[str]:
        rest = [each for each in self.goals if self._is_summed_up(each)]
        counts = Counter("are met" if e.score else f"are {e.standing} ({e.note})" for e in rest)
        return [
            f"{number:,} other goals of its features {what}." for what, number in counts.items()
        ]

    def _is_summed_up(self, health: GoalHealth) -> bool:
        is_routine = not (health.is_missed or health.is_too_wide or health.signals)
        is_long = len(self.goals) > _LISTED_IN_FULL or health.score is None
        is_plain = is_long or health.goal.kind is Kind.COMPLETENESS
        return health.goal.is_inferred and bool(health.goal.columns) and is_routine and is_plain
