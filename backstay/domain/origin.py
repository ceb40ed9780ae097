"""Where a finding starts, and what else happened there at that time."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from backstay.domain.damage import as_percent
from backstay.domain.period import Period
from backstay.domain.schema import TableName

# In a segment, it stands for no value.
NULL = "NULL"


class ClueKind(StrEnum):
    DDL = "DDL"
    MIGRATION = "migration"
    DBT_RUN = "dbt run"
    PROMOTION = "model promotion"
    WRITER = "Iceberg writer"
    COMMIT = "commit"
    CONTRACT = "contract edit"
    COMMENT = "comment"
    DEPRECATION = "deprecation"
    DECISION = "earlier case"

    @property
    def is_event(self) -> bool:
        """The others say what people want of the table, whenever they were written."""
        return self not in (ClueKind.COMMENT, ClueKind.DEPRECATION, ClueKind.DECISION)


@dataclass(frozen=True)
class Clue:
    kind: ClueKind
    # Other people wrote it, so it is untrusted.
    text: str
    at: datetime | None = None
    # Who did it, where that is recorded.
    by: str | None = None

    def line(self, since: datetime | None = None) -> str:
        when = f", {self.at:%Y-%m-%d %H:%M} UTC" if self.at else ""
        if self.at and since and self.kind.is_event:
            when += f" ({_distance(self.at - since)})"
        return f"{self.kind[0].upper()}{self.kind[1:]}{when}: {self.text}"


@dataclass(frozen=True)
class MissedPeriods:
    """Where and when a goal was missed. The search for its origin starts from there."""

    table: TableName
    time_column: str | None
    period: Period
    starts: tuple[datetime, ...]


@dataclass(frozen=True)
class Inverse:
    """What takes a change of values back. It holds no row value."""

    # For a number: the old value is the new one, less the offset, and divided by the factor.
    factor: float = 1
    offset: float = 0
    # The old values had no more than this.
    decimals: int | None = None
    # For text: "upper", "lower" or "initcap" after padding is taken off, or "btrim" for only that.
    spelling: str | None = None
    swapped_with: str | None = None


@dataclass(frozen=True)
class Origin:
    table: TableName
    column: str | None
    # What happened to it. It names no row value.
    change: str
    since: datetime | None = None
    # False where `since` is only the period, or the scan, in which the change was first seen.
    is_dated: bool = True
    # The columns and values that pick out the changed rows. None if that was not looked into.
    segment: dict[str, str] | None = field(default=None, hash=False)
    # The segment's share of the rows.
    share: float | None = None
    # From here to where it was seen, as SCHEMA.TABLE.COLUMN.
    path: tuple[str, ...] = ()
    # The change of the SQL that builds the table, if the fault lies in that.
    diff: str | None = None
    missed_periods: MissedPeriods | None = None
    # The most likely events first.
    clues: tuple[Clue, ...] = ()
    # What could not be looked at.
    gaps: tuple[str, ...] = ()
    # Where the change is a known one, and the table's own column that `since` is a value of.
    inverse: Inverse | None = None
    time_column: str | None = None

    @property
    def place(self) -> str:
        return f"{self.table}.{self.column}" if self.column else str(self.table)

    @property
    def where(self) -> list[str]:
        way = [f"From there it goes through {' → '.join(self.path[1:])}."] if self.path[1:] else []
        return [f"It starts at {self.place}: {self.change}.", *way]

    def which_rows(self, *, with_values: bool) -> str:
        if self.segment is None:
            return "Backstay did not search for a segment, so all the rows may have changed."
        if not self.segment:
            return (
                "Either all the rows have changed, or a part of them that cannot be described by "
                "the values of one or two columns."
            )
        rows = self.rows(with_values=with_values)
        return f"Only the rows {rows} have changed: {as_percent(self.share or 0)} of the rows."

    def rows(self, *, with_values: bool) -> str:
        """Its segment, to follow the words "the rows"."""
        segment = self.segment or {}
        if not with_values:
            return f"with one value of {' and '.join(segment)}"
        pairs = (f"{n} is {v if v == NULL else repr(v)}" for n, v in segment.items())
        return f"in which {' and '.join(pairs)}"

    @property
    def since_when(self) -> str:
        if self.since is None:
            return "It is not known when it began."
        when = f"{self.since:%Y-%m-%d %H:%M} UTC"
        return f"It began at {when}." if self.is_dated else f"It was first seen at {when}."

    @property
    def events(self) -> list[str]:
        since = self.since if self.is_dated else None
        return [clue.line(since) for clue in self.clues if clue.kind.is_event]

    @property
    def intent(self) -> list[str]:
        return [clue.line() for clue in self.clues if not clue.kind.is_event]

    def answers(self, *, with_values: bool) -> dict[str, list[str]]:
        """The five questions of someone who has been paged."""
        nothing = "Nothing that Backstay can see happened at about that time."
        silent = "No comment, deprecation or earlier decision says so."
        return {
            "Where": self.where,
            "Which rows": [self.which_rows(with_values=with_values)],
            "Since when": [self.since_when],
            "What changed then": [*(self.events or [nothing]), *self.gaps],
            "Was it meant": self.intent or [silent],
        }

    def summary(self, *, with_values: bool) -> list[str]:
        rows = [self.which_rows(with_values=with_values)] if self.segment else []
        return [self.where[0], *rows, *([self.since_when] if self.since else []), *self.gaps[:1]]


def _distance(after: timedelta) -> str:
    minutes = round(abs(after) / timedelta(minutes=1))
    if not minutes:
        return "at that very time"
    number, unit = (minutes, "minute") if minutes < 120 else (round(minutes / 60), "hour")
    side = "after" if after > timedelta(0) else "before"
    return f"{number} {unit}{'s' * (number != 1)} {side} it began"
