"""What has been learned of a table: each period's figures, and its columns' normal values."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from backstay.domain.goal import Goal


class PeriodMark(StrEnum):
    """What has become of a period in which a goal was missed."""

    SUSPECT = "suspect"
    # Dealt with, but not learned from.
    SET_ASIDE = "set aside"
    # Not worth an alert, or from before the table was watched. It is not learned from either.
    MINOR = "minor"
    # A person said that this is normal, or it was minor for a week.
    ACCEPTED = "accepted"


@dataclass(frozen=True)
class Sketch:
    """One column's values in summary: those of a period, or those that are normal."""

    is_numeric: bool
    # The number of values behind it.
    rows: int = 0
    # The values that were seen most often, and how often. Text is known by its checksum.
    codes: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    # The share of periods in which all rows had one value, as a month or a season does.
    constancy: float = 0
    # How far periods have lately been from the normal, beyond chance. Weather makes this high.
    unrest: float = 0
    # For text: the share of each value that is common.
    common: dict[str, float] = field(default_factory=dict)
    # For numbers: each percentile, and the ends and decimals of the most extreme periods.
    quantiles: tuple[float, ...] = ()
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()
    precisions: tuple[int, ...] = ()

    @property
    def decimals(self) -> int:
        """The most that were seen in more than one period."""
        return min(self.precisions, default=0)


@dataclass(frozen=True)
class FixedSample:
    """Some rows by their keys, with what the models made of them while all was well."""

    drawn_at: datetime
    scored_at: datetime
    key: tuple[str, ...]
    keys: tuple[tuple[str, ...], ...]
    # The columns that hold numbers.
    numbers: tuple[str, ...]
    # By column: a checksum of one byte for each row, in hex.
    checksums: dict[str, str]
    # By the model's name: its prediction for each row, or None where it raised an error.
    scores: dict[str, tuple[float | str | None, ...]] = field(default_factory=dict)
    # By the model's name: what tells that model from a later one under the same name.
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Point:
    """One period's figures."""

    start: datetime
    rows: int
    # By the goal's name, and then by the figure's.
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    marks: dict[str, PeriodMark] = field(default_factory=dict)
    # By the goal's name: how many of its bad rows a person has answered for. More count again.
    excused: dict[str, int] = field(default_factory=dict)
    # The number of rows from which its distributions were taken, if that is not all of them.
    sampled: int | None = None
    # By column, until they have been learned from.
    sketches: dict[str, Sketch] = field(default_factory=dict)
    # By the model's name: the share of predictions that a fault changed. A repair leaves it here.
    damage: dict[str, float] = field(default_factory=dict)

    @property
    def is_suspect(self) -> bool:
        return PeriodMark.SUSPECT in self.marks.values()

    def bad_rows(self, goal: Goal) -> int:
        """Of a goal that counts them, whose only figure is their share."""
        return round(self.rows * sum(self.figures.get(goal.name, {}).values()))


@dataclass(frozen=True)
class Series:
    # Differs once the contract would give other figures.
    definition: str = ""
    points: tuple[Point, ...] = ()
    # By column: its normal values.
    sketches: dict[str, Sketch] = field(default_factory=dict)
    # Like a point's `excused`, for the goals that allow no bad row.
    excused: dict[str, int] = field(default_factory=dict)
    # The fewest rows with no time that the table has had.
    undated: int | None = None
    fixed_sample: FixedSample | None = None
    # By column: the largest share of the fixed sample that was rewritten, and that was normal.
    rewritten: dict[str, float] = field(default_factory=dict)
    # The largest share of its predictions that changed, and that was normal.
    usual_damage: float = 0
