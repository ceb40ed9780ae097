"""What owners promise about their tables, as rules that can be checked."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from enum import StrEnum

from backstay.domain.finding import Severity
from backstay.domain.goal import Goal
from backstay.domain.kind import Kind
from backstay.domain.quarantine import QuarantinePolicy
from backstay.domain.repair import Tier
from backstay.domain.shape import Engine


@dataclass(frozen=True)
class Clause:
    file: str
    line: int
    # As the file has it.
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Move(StrEnum):
    """What a broken rule does to a load."""

    STOP = "stop"
    QUARANTINE = "quarantine"
    RETRY = "retry"
    # A contract cannot choose this. It is for the gates' own checks and for unchecked rules.
    REVIEW = "review"
    WARN = "warn"
    RECORD = "record"

    @property
    def blocks(self) -> bool:
        return self in (Move.STOP, Move.QUARANTINE, Move.RETRY)


class Operator(StrEnum):
    EQUAL = "exactly"
    NOT_EQUAL = "anything but"
    ABOVE = "more than"
    AT_LEAST = "at least"
    BELOW = "less than"
    AT_MOST = "at most"
    BETWEEN = "between"
    OUTSIDE = "not between"


@dataclass(frozen=True)
class Limit:
    """What a rule's figure must be. By default, no row may break the rule."""

    operator: Operator = Operator.EQUAL
    bounds: tuple[Decimal, ...] = (Decimal(0),)
    in_percent: bool = False

    def allows(self, figure: Decimal) -> bool:
        if figure.is_nan():
            return False
        low, high = self.bounds[0], self.bounds[-1]
        return {
            Operator.EQUAL: figure == low,
            Operator.NOT_EQUAL: figure != low,
            Operator.ABOVE: figure > low,
            Operator.AT_LEAST: figure >= low,
            Operator.BELOW: figure < low,
            Operator.AT_MOST: figure <= low,
            Operator.BETWEEN: low <= figure <= high,
            Operator.OUTSIDE: not low <= figure <= high,
        }[self.operator]

    def __str__(self) -> str:
        bounds = (f"{bound:,f}{'%' * self.in_percent}" for bound in self.bounds)
        return f"{self.operator} {' and '.join(bounds)}"


# Each test below names the `kind` of finding that it gives. A test of single rows also has
# a `failure`, which completes the sentence "3 of 10 rows ...".


@dataclass(frozen=True)
class ColumnExists:
    kind = Kind.COLUMN_MISSING


@dataclass(frozen=True)
class OfType:
    kind = Kind.TYPE_MISMATCH
    logical: str | None
    physical: str | None


@dataclass(frozen=True)
class NotBlank:
    """The value is neither null nor one of the rule's blanks."""

    kind: Kind = field(default=Kind.NULL_VALUES, compare=False)

    @property
    def failure(self) -> str:
        return "are blank" if self.kind is Kind.BLANK_VALUES else "are null"


@dataclass(frozen=True)
class AllowedValues:
    kind = Kind.INVALID_VALUES
    values: frozenset[str] | None = None
    pattern: str | None = None

    @property
    def failure(self) -> str:
        if self.values is None:
            return "do not fit the pattern"
        return "hold a value that is not allowed"


@dataclass(frozen=True)
class WithinBound:
    operator: Operator
    bound: Decimal | datetime | time
    # The bound is on the length of the text or the array, instead of on the value.
    on_length: bool = False

    @property
    def kind(self) -> Kind:
        return Kind.INVALID_VALUES if self.on_length else Kind.OUT_OF_RANGE

    @property
    def is_minimum(self) -> bool:
        return self.operator in (Operator.AT_LEAST, Operator.ABOVE)

    @property
    def is_exclusive(self) -> bool:
        return self.operator in (Operator.ABOVE, Operator.BELOW)

    @property
    def failure(self) -> str:
        subject = "have a length that is" if self.on_length else "are"
        side = "below" if self.is_minimum else "above"
        return f"{subject} {'at or ' if self.is_exclusive else ''}{side} {self.bound}"


@dataclass(frozen=True)
class MultipleOf:
    kind = Kind.INVALID_VALUES
    step: Decimal

    @property
    def failure(self) -> str:
        return f"are no multiple of {self.step}"


@dataclass(frozen=True)
class Unique:
    kind = Kind.DUPLICATE_KEYS
    failure = "repeat another row's key"


@dataclass(frozen=True)
class References:
    kind = Kind.BROKEN_REFERENCES
    # As the contract names it, perhaps with its schema.
    table: str
    columns: tuple[str, ...]

    @property
    def failure(self) -> str:
        return f"have no match in {self.table}"


@dataclass(frozen=True)
class RowCount:
    kind = Kind.ROW_COUNT


@dataclass(frozen=True)
class Freshness:
    kind = Kind.LATE
    age: timedelta


@dataclass(frozen=True)
class LandedBy:
    kind = Kind.LATE
    at: time
    zone: tzinfo
    weekdays_only: bool = False
    # How many days the column's values lag behind the day on which they land.
    lag_days: int = 0

    def last_deadline(self, now: datetime) -> datetime:
        today = now.astimezone(self.zone).date()
        deadlines = (datetime.combine(today - timedelta(n), self.at, self.zone) for n in range(5))
        return next(
            d for d in deadlines if d <= now and (d.weekday() < 5 or not self.weekdays_only)
        )

    def first_moment(self, now: datetime) -> datetime:
        """Rows from here on are those that the last deadline was for."""
        day = self.last_deadline(now).date() - timedelta(self.lag_days)
        return datetime.combine(day, time(), self.zone)


@dataclass(frozen=True)
class Query:
    kind = Kind.SQL_RULE
    sql: str


RowTest = NotBlank | AllowedValues | WithinBound | MultipleOf | Unique | References
Timing = Freshness | LandedBy
Test = RowTest | Timing | ColumnExists | OfType | RowCount | Query


@dataclass(frozen=True)
class Rule:
    kind: Kind
    # Distinguishes it from the table's other rules of this kind on these columns.
    name: str
    clause: Clause
    test: Test
    columns: tuple[str, ...] = ()
    limit: Limit = Limit()
    # The strings that count as no value.
    blanks: frozenset[str] = frozenset()
    # None where the contract is silent.
    move: Move | None = None
    severity: Severity | None = None


@dataclass(frozen=True)
class ContractTable:
    """One table of a contract."""

    # As the contract names it, perhaps with its schema.
    table: str
    rules: tuple[Rule, ...]
    keys: tuple[str, ...] = ()
    tier: Tier | None = None
    goals: tuple[Goal, ...] = ()
    handling: QuarantinePolicy = field(default_factory=QuarantinePolicy)


@dataclass(frozen=True)
class Server:
    name: str
    engine: Engine | None
    database: str | None = None
    schema: str | None = None
    environment: str | None = None


class NoteKind(StrEnum):
    MISTAKE = "mistake"
    AMBIGUOUS = "ambiguous"
    UNENFORCED = "not enforced"


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    clause: Clause
    message: str

    def __str__(self) -> str:
        return f"{self.clause}: {self.kind}: {self.message}"


@dataclass(frozen=True)
class TeamMember:
    # The user name, then any other name.
    names: tuple[str, ...]
    role: str
    joins: date | None = None
    leaves: date | None = None


def is_one_person(name: str) -> bool:
    """A route's name may have spaces. An address or a channel stands alone."""
    marks = len(re.findall("@|(?:^|[ /])#", name))
    return not re.search("[,;]", name) and (
        not marks or (marks == 1 and not re.search(r"\s", name))
    )


@dataclass(frozen=True)
class Contract:
    file: str
    name: str = ""
    id: str = ""
    status: str = "active"
    tables: tuple[ContractTable, ...] = ()
    servers: tuple[Server, ...] = ()
    members: tuple[TeamMember, ...] = ()
    review: tuple[date, Clause] | None = None
    notes: tuple[Note, ...] = ()

    @property
    def mistakes(self) -> list[Note]:
        return [note for note in self.notes if note.kind is NoteKind.MISTAKE]

    @property
    def is_in_force(self) -> bool:
        """An unknown status counts as active, so that a typo cannot switch a contract off."""
        return self.status not in ("draft", "proposed", "retired")

    def holders(self, role: str, today: date) -> list[TeamMember]:
        return [
            member
            for member in self.members
            if member.role == role
            and (member.joins or today) <= today < (member.leaves or date.max)
        ]
