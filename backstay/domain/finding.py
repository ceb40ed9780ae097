"""One fact from a check, and the report of a scan."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from backstay.domain.damage import Damage, most_changed
from backstay.domain.kind import Kind
from backstay.domain.origin import Origin
from backstay.domain.schema import TableName
from backstay.domain.suppression import Suppression, SuppressionState

# What became of a view, in place of its new definition.
DROPPED = "dropped"
# What a finding upstream did to a view.
VIEW_DROPPED = f"view {DROPPED}"
VIEW_FOLLOWS = "view follows"


def stable_id(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Certainty(StrEnum):
    CERTAIN = "certain"
    POSSIBLE = "possible"

    @property
    def adverb(self) -> str:
        return "certainly" if self is Certainty.CERTAIN else "possibly"


@dataclass(frozen=True)
class AffectedModel:
    urn: str
    name: str
    certainty: Certainty


@dataclass(frozen=True)
class Effect:
    """A change in another table or view that a finding explains."""

    table: TableName
    change: str
    # Set for a column of a derived table.
    column: str | None = None
    # Its own columns are as they were, and hold the same values.
    absorbs: bool = False

    def __str__(self) -> str:
        return f"{self.table}{f'.{self.column}' if self.column else ''}, {self.change}"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    severity: Severity
    table: TableName
    column: str | None = None
    before: str | None = None
    after: str | None = None
    constraint: str | None = None
    note: str | None = None
    source: str = ""
    effects: tuple[Effect, ...] = ()
    models: tuple[AffectedModel, ...] = ()
    # For an edit of a view: the lines of its definition that changed, and those around them.
    diff: str | None = None
    # It shows in the SQL of the dbt model that fills the table, and not in the table itself.
    is_in_sql: bool = False
    # For a change in values: each model's damage, and whether it looks like a real event.
    damage: tuple[Damage, ...] = ()
    is_natural: bool | None = None
    origin: Origin | None = None

    @property
    def id(self) -> str:
        table = self.table
        return stable_id(
            self.source, table.schema, table.name, self.kind, self.column, self.constraint
        )

    @property
    def signature(self) -> str:
        """Differs when the same place drifts again in another way."""
        return stable_id(self.id, self.after)

    @property
    def is_of_a_correction(self) -> bool:
        """It is gone only once the correction is, so it cannot be accepted."""
        return self.kind is Kind.ADAPTATION_OUTDATED and self.column is not None

    def unabsorbed(self) -> "Finding":
        """For a new type whose values were computed anew: no cast gives the old ones back."""
        return replace(self, effects=tuple(replace(each, absorbs=False) for each in self.effects))

    @property
    def harm(self) -> tuple[int, float]:
        """For ordering: its severity, and then the share of predictions that it changes itself."""
        parts = [each.parts[self.column] for each in self.damage if self.column in each.parts]
        return self.severity.rank, max(parts, default=most_changed(self.damage))

    @property
    def place(self) -> str:
        return f"{self.table}.{self.column}" if self.column else str(self.table)

    @property
    def headline(self) -> str:
        if (self.kind, self.after) == (Kind.VIEW_CHANGED, DROPPED):
            return f"{self.place}: view dropped"
        return f"{self.place}: {self.kind.replace('_', ' ')}{' missed' * self.kind.is_goal}"

    @property
    def summary(self) -> str:
        if self.before and self.after:
            change = f" from {self.before} to {self.after}"
        elif self.before:
            change = f" (was {self.before})"
        else:
            change = f" ({self.after})" if self.after not in (None, "", DROPPED) else ""
        return self.headline + change + (f"; {self.note}" if self.note else "")


@dataclass(frozen=True)
class Unchecked:
    source: str
    table: TableName
    reason: str
    # Set while a dbt run is taken to be rebuilding it, which is routine.
    rebuilding_since: datetime | None = None
    # Its schema was read, and its drift can be worked on, but it may be out of date.
    is_stale: bool = False


@dataclass(frozen=True)
class Suppressed:
    """What became of one suppression in a scan."""

    suppression: Suppression
    state: SuppressionState
    findings: tuple[Finding, ...] = ()

    @property
    def lines(self) -> list[str]:
        rule = self.suppression
        if self.state is SuppressionState.ACTIVE:
            why = f"(until {rule.until}: {rule.reason})"
            return [f"suppressed {finding.summary} {why}" for finding in self.findings]
        outcome = {
            SuppressionState.LOWERING: f"lowers its finding to medium until {rule.until}",
            SuppressionState.UNUSED: f"matches no finding, and holds until {rule.until}",
            SuppressionState.EXPIRED: f"expired on {rule.until}; remove or renew it",
            SuppressionState.OVERRULED: "has no effect, because the finding is critical",
        }
        return [f"The suppression of {rule.headline} {outcome[self.state]}."]


@dataclass(frozen=True)
class Scan:
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    checked: frozenset[tuple[str, TableName]] = frozenset()
    suppressed: tuple[Suppressed, ...] = ()
    # Of the tables that only DataHub shows: the oldest of their last ingestions.
    catalog_seen_at: datetime | None = None

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        """Includes the suppressed findings, which are still drift."""
        return self.findings + tuple(f for item in self.suppressed for f in item.findings)

    def why_unread(self, table: TableName) -> str | None:
        return next((u.reason for u in self.unchecked if u.table == table and not u.is_stale), None)

    def suppressed_on(self, table: TableName) -> tuple[Suppressed, ...]:
        return tuple(s for s in self.suppressed if any(f.table == table for f in s.findings))

    def __add__(self, other: "Scan") -> "Scan":
        return Scan(
            self.findings + other.findings,
            self.unchecked + other.unchecked,
            self.checked | other.checked,
            self.suppressed + other.suppressed,
            self.catalog_seen_at or other.catalog_seen_at,
        )


@dataclass(frozen=True)
class ScanRecord:
    """The latest scan of one source."""

    source: str
    started_at: datetime
    # The time of the latest scan that could check anything.
    succeeded_at: datetime | None
    unchecked: tuple[Unchecked, ...] = ()
