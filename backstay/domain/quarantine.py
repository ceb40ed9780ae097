"""Rows that are set aside, what a contract allows, and what becomes of them."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum

from backstay.domain.finding import stable_id
from backstay.domain.period import Period
from backstay.domain.plan import Hazard
from backstay.domain.ranges import Ranges, as_text, ranges_of, without
from backstay.domain.repair import Decision
from backstay.domain.schema import TableName
from backstay.domain.shape import Field
from backstay.domain.stored_names import stored_as

# The columns that a quarantine table has before the table's own.
BATCH = "backstay_batch"
NUMBER = "backstay_row"
REASON = "backstay_reason"
DETECTOR = "backstay_detector"
TIME = "backstay_at"
BOOKKEEPING = (BATCH, NUMBER, REASON, DETECTOR, TIME)

_SUFFIX = "_quarantine"
_MAX_NAME_BYTES = 63
# A sentence about a transfer names at most so many ranges of rows.
RANGES_NAMED = 12


def quarantine_table_of(table: TableName) -> TableName:
    name = table.name + _SUFFIX
    if len(name.encode()) > _MAX_NAME_BYTES:
        start = table.name.encode()[:39].decode(errors="ignore")
        name = f"{start}_{stable_id(table.name)}{_SUFFIX}"
    return TableName(table.schema, name)


def is_quarantine_table(table: TableName, columns: Collection[str]) -> bool:
    """Neither the name nor the columns alone make a quarantine table: a user may have either."""
    return table.name.endswith(_SUFFIX) and set(BOOKKEEPING) <= set(columns)


@dataclass(frozen=True)
class SortKey:
    column: str
    is_descending: bool = False


@dataclass(frozen=True)
class Partition:
    """The rows in which a column has a value, or anything below it."""

    column: str
    value: str
    is_before: bool = False

    def __str__(self) -> str:
        return f"{self.column} {'<' if self.is_before else '='} {self.value}"


@dataclass(frozen=True)
class QuarantinePolicy:
    """What a contract says about a table's time, its duplicates, and the bounds of a quarantine."""

    time_column: str | None = None
    period: Period = Period.DAY
    lag_days: int = 0
    # Of the rows with one key, the first in this order stays.
    keep: tuple[SortKey, ...] = ()
    # Of the rows with one key, the latest by this column corrects the others.
    superseded_by: str | None = None
    max_share: float = 0.05
    min_confidence: float = 0.9
    protected: tuple[Partition, ...] = ()
    review_days: int = 7

    @property
    def review_time(self) -> timedelta:
        return timedelta(days=self.review_days)


def strictest(handlings: Sequence[QuarantinePolicy]) -> QuarantinePolicy:
    """Of several contracts on one table."""
    if not handlings:
        return QuarantinePolicy()
    first = next((each for each in handlings if each.time_column), handlings[0])
    return replace(
        first,
        keep=next((each.keep for each in handlings if each.keep), ()),
        superseded_by=next((each.superseded_by for each in handlings if each.superseded_by), None),
        max_share=min(each.max_share for each in handlings),
        min_confidence=max(each.min_confidence for each in handlings),
        protected=tuple(partition for each in handlings for partition in each.protected),
        review_days=min(each.review_days for each in handlings),
    )


@dataclass(frozen=True)
class RowTotals:
    """Exact, so that the order of the rows makes no difference."""

    rows: int = 0
    totals: dict[str, Decimal] = field(default_factory=dict)


class RowAction(StrEnum):
    QUARANTINED = "quarantined"
    REINSTATED = "reinstated"
    CORRECTED = "corrected"
    DISPOSED = "disposed of"


@dataclass(frozen=True)
class Transfer:
    """One movement of a batch's rows."""

    id: str
    action: RowAction = field(metadata=stored_as("way"))
    at: datetime
    actor: str
    reason: str
    # The rows that a person named, or None for all. Once it is done, only `ranges` is kept.
    numbers: tuple[int, ...] | None = None
    correction: str | None = None
    # It takes back the whole plan, and does not vouch for the rows.
    is_undo: bool = False
    # These four are stored just before it is published.
    rows: int = 0
    # The batch's rows that the quarantine table has afterwards.
    left: int = 0
    snapshot: int | None = None
    staged_at: datetime | None = None
    # Until this is set, only the back end knows whether it took effect.
    is_done: bool = False
    # The numbers of the rows that left quarantine.
    ranges: Ranges = ()
    # The triggers and rules that did not run, because they would have altered the rows.
    paused: tuple[str, ...] = ()
    # Those that the decision accepted.
    hazards: tuple[Hazard, ...] = ()

    @classmethod
    def of(cls, action: RowAction, decision: Decision) -> "Transfer":
        own = secrets.token_hex(6), action, datetime.now(UTC)
        return cls(*own, decision.actor, decision.reason, hazards=decision.hazards)

    def __str__(self) -> str:
        snapshot = f" in snapshot {self.snapshot}" if self.snapshot else ""
        rows = f"{self.rows:,} row{'s' * (self.rows != 1)}"
        notes = [f"paused {', '.join(self.paused)}"] if self.paused else []
        notes += dict.fromkeys(f"accepted {hazard.kind}" for hazard in self.hazards)
        if self.ranges:
            notes.insert(0, f"row{'s' * (self.rows != 1)} {as_text(self.ranges, RANGES_NAMED)}")
        noted = f" ({'; '.join(notes)})" if notes else ""
        return f"{rows} {self.action} by {self.actor}{snapshot}{noted}: {self.reason}"


@dataclass(frozen=True)
class InheritedTable:
    """A table of an inheritance tree, and the batch's rows that came from it."""

    table: TableName
    identity: str
    # Those that it has beyond its parent's.
    fields: tuple[Field, ...]
    first: int
    last: int


@dataclass(frozen=True)
class QuarantinedRows:
    """A batch of rows in quarantine."""

    id: str
    source: str
    # The table that the rows belong in. For a load, they were taken from its staging table.
    table: TableName
    playbook: str
    detector: str
    review_by: datetime
    transfers: tuple[Transfer, ...]
    case: str | None = None
    # When the violation was found.
    found_at: datetime | None = None
    # The periods whose goals it was for.
    periods: tuple[datetime, ...] = ()
    # The table that the rows left, as it was then.
    identity: str = ""
    fields: tuple[Field, ...] = ()
    has_alerted: bool = False
    # Empty unless the table had inheritance children.
    members: tuple[InheritedTable, ...] = ()

    @property
    def quarantine_table(self) -> TableName:
        return quarantine_table_of(self.table)

    @property
    def at(self) -> datetime:
        return self.transfers[0].at

    @property
    def moved_at(self) -> datetime:
        return self.transfers[0].staged_at or self.at

    @property
    def rows(self) -> int:
        return self.transfers[0].rows

    @property
    def pending(self) -> Transfer | None:
        return None if self.transfers[-1].is_done else self.transfers[-1]

    @property
    def history(self) -> list[Transfer]:
        """What took effect. Where a record has no ranges, they follow from those before it."""
        return self._replay()[0]

    @property
    def held_ranges(self) -> Ranges:
        return self._replay()[1]

    def _replay(self) -> tuple[list[Transfer], Ranges]:
        history: list[Transfer] = []
        held: Ranges = ()
        for each in filter(lambda each: each.is_done, self.transfers):
            if each.action is RowAction.QUARANTINED:
                history.append(each)
                held = ((1, each.rows),)
            else:
                ranges = each.ranges or ranges_of(each.numbers or ()) or held
                history.append(replace(each, ranges=ranges))
                held = without(held, ranges)
        return history, held

    @property
    def added_columns(self) -> list[str]:
        """Those that only some of its rows have, from an inheritance child."""
        return list(dict.fromkeys(f.name for member in self.members for f in member.fields))

    def count(self, action: RowAction) -> int:
        return sum(each.rows for each in self.transfers if each.action is action and each.is_done)

    @property
    def held(self) -> int:
        return self.count(RowAction.QUARANTINED) - sum(map(self.count, list(RowAction)[1:]))

    @property
    def state(self) -> str:
        """Once it is empty, this is what was done with most of its rows."""
        if self.pending:
            return "unsettled"
        return "held" if self.held else max(list(RowAction)[1:], key=self.count)

    def is_overdue(self, now: datetime) -> bool:
        return bool(self.held) and now > self.review_by

    def with_last(self, transfer: Transfer) -> "QuarantinedRows":
        return replace(self, transfers=(*self.transfers[:-1], transfer))


@dataclass(frozen=True)
class Escape:
    """Bad data that reached a consumer, as a person recorded it."""

    at: datetime
    source: str
    table: TableName
    actor: str
    reason: str
