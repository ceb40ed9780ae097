"""One fact from a check, and the report of a scan."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from backstay.domain.damage import Damage
from backstay.domain.schema import TableName
from backstay.domain.suppression import Suppression, SuppressionState

# What became of a view, in place of its new definition.
DROPPED = "dropped"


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


class Check(StrEnum):
    """What makes findings."""

    SCHEMA = "schema"
    CONTRACT = "contract"
    GATE = "gate"
    GOAL = "goal"


class Kind(StrEnum):
    """Each with the check that finds it."""

    check: Check | None

    def __new__(cls, value: str, check: Check | None = None) -> "Kind":
        kind = str.__new__(cls, value)
        kind._value_, kind.check = value, check
        return kind

    TYPE_CHANGED = "type_changed", Check.SCHEMA
    COLLATION_CHANGED = "collation_changed", Check.SCHEMA
    ENUM_CHANGED = "enum_changed", Check.SCHEMA
    DOMAIN_CHANGED = "domain_changed", Check.SCHEMA
    COLUMN_DROPPED = "column_dropped", Check.SCHEMA
    COLUMN_ADDED = "column_added", Check.SCHEMA
    COLUMN_RENAMED = "column_renamed", Check.SCHEMA
    COLUMN_REPLACED = "column_replaced", Check.SCHEMA
    COLUMN_REWRITTEN = "column_rewritten", Check.SCHEMA
    NULLABILITY_CHANGED = "nullability_changed", Check.SCHEMA
    DEFAULT_CHANGED = "default_changed", Check.SCHEMA
    IDENTITY_CHANGED = "identity_changed", Check.SCHEMA
    GENERATION_CHANGED = "generation_changed", Check.SCHEMA
    CONSTRAINT_DROPPED = "constraint_dropped", Check.SCHEMA
    CONSTRAINT_CHANGED = "constraint_changed", Check.SCHEMA
    CONSTRAINT_ADDED = "constraint_added", Check.SCHEMA
    TABLE_RENAMED = "table_renamed", Check.SCHEMA
    TABLE_REPLACED = "table_replaced", Check.SCHEMA
    TABLE_DROPPED = "table_dropped", Check.SCHEMA
    PARTITIONING_CHANGED = "partitioning_changed", Check.SCHEMA
    ROW_SECURITY_CHANGED = "row_security_changed", Check.SCHEMA
    VIEW_CHANGED = "view_changed", Check.SCHEMA
    FOREIGN_TARGET_CHANGED = "foreign_target_changed", Check.SCHEMA

    COLUMN_MISSING = "column_missing", Check.CONTRACT
    TYPE_MISMATCH = "type_mismatch", Check.CONTRACT
    NULL_VALUES = "null_values", Check.CONTRACT
    BLANK_VALUES = "blank_values", Check.CONTRACT
    INVALID_VALUES = "invalid_values", Check.CONTRACT
    OUT_OF_RANGE = "out_of_range", Check.CONTRACT
    DUPLICATE_KEYS = "duplicate_keys", Check.CONTRACT
    BROKEN_REFERENCES = "broken_references", Check.CONTRACT
    ROW_COUNT = "row_count", Check.CONTRACT
    LATE = "late", Check.CONTRACT
    SQL_RULE = "sql_rule", Check.CONTRACT

    SCHEMA_DRIFT = "schema_drift", Check.GATE
    NULL_RATE = "null_rate", Check.GATE
    VOLUME = "volume", Check.GATE
    CRITICAL_COLUMN = "critical_column", Check.GATE
    FAN_OUT = "fan_out", Check.GATE
    DUPLICATE_RATIO = "duplicate_ratio", Check.GATE
    SCHEMA_ALIGNMENT = "schema_alignment", Check.GATE
    SQL_ANTIPATTERN = "sql_antipattern", Check.GATE
    ROWS_LOST = "rows_lost", Check.GATE
    KEYS_DROPPED = "keys_dropped", Check.GATE
    AGGREGATE_DRIFT = "aggregate_drift", Check.GATE
    WATERMARK = "watermark", Check.GATE
    KPI = "kpi", Check.GATE
    GATE_INCOMPLETE = "gate_incomplete", Check.GATE
    KPI_ANOMALY = "kpi_anomaly", Check.GATE

    # A person's own finding.
    SUSPECT_PARTITION = "suspect_partition"

    COMPLETENESS = "completeness", Check.GOAL
    UNIQUENESS = "uniqueness", Check.GOAL
    FRESHNESS = "freshness", Check.GOAL
    STABLE_VOLUME = "stable_volume", Check.GOAL
    STABLE_DISTRIBUTION = "stable_distribution", Check.GOAL
    CONSISTENCY = "consistency", Check.GOAL
    # Only a model's features have this goal, since it is measured in predictions.
    STABLE_HISTORY = "stable_history", Check.GOAL

    @property
    def is_drift(self) -> bool:
        return self.check is Check.SCHEMA

    @property
    def is_goal(self) -> bool:
        return self.check is Check.GOAL

    @property
    def names_a_column(self) -> bool:
        whole = "constraint_", "table_", "partitioning_", "row_", "view_", "foreign_"
        return not self.startswith(whole)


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
    # Of a derived table.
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

    def unabsorbed(self) -> "Finding":
        """For a new type whose values were computed anew: no cast gives the old ones back."""
        return replace(self, effects=tuple(replace(each, absorbs=False) for each in self.effects))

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

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        """With the suppressed ones, which are drift all the same."""
        return self.findings + tuple(f for item in self.suppressed for f in item.findings)

    def suppressed_on(self, table: TableName) -> tuple[Suppressed, ...]:
        return tuple(s for s in self.suppressed if any(f.table == table for f in s.findings))

    def __add__(self, other: "Scan") -> "Scan":
        return Scan(
            self.findings + other.findings,
            self.unchecked + other.unchecked,
            self.checked | other.checked,
            self.suppressed + other.suppressed,
        )


@dataclass(frozen=True)
class ScanRecord:
    """The latest scan of one source."""

    source: str
    started_at: datetime
    # Of the latest scan that could check anything.
    succeeded_at: datetime | None
    unchecked: tuple[Unchecked, ...] = ()
