"""One fact from a check, and the report of a scan."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from importlib import import_module
from typing import Any

from backstay.domain.damage import Damage, most_changed
from backstay.domain.origin import FaultOrigin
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


_KINDS: dict[str, "Kind"] = {}


def _intern(kind_class: type["Kind"], name: str, check: Check | None) -> "Kind":
    kind = str.__new__(kind_class, name)
    kind.check = check
    return _KINDS.setdefault(name, kind)


def _drift_rules() -> Any:
    """By kind. They are plug-ins from the layer above, so they are imported only on first use."""
    return import_module("backstay.checks.drift.kinds").rules()


class _Constant:
    """A kind that code refers to as `Kind.NAME`. Its value is that name in lower case."""

    def __init__(self, check: Check | None) -> None:
        self._check = check

    def __set_name__(self, owner: type["Kind"], name: str) -> None:
        self._kind = _intern(owner, name.lower(), self._check)

    def __get__(self, instance: object, owner: object) -> "Kind":
        return self._kind


class _KindSet(type):
    def __iter__(cls) -> Iterator["Kind"]:
        return map(Kind, _KINDS | _drift_rules())


class Kind(str, metaclass=_KindSet):
    """Like a string enum, but each file in `checks/drift/kinds/` is a member without a constant."""

    # The check that finds it.
    check: Check | None

    def __new__(cls, name: str) -> "Kind":
        if name in _KINDS:
            return _KINDS[name]
        if name in _drift_rules():
            return _intern(cls, name, Check.SCHEMA)
        *others, last = map(repr, cls)
        raise ValueError(f"Input should be {', '.join(others)} or {last}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())

    # The rules of drift run in this order, followed by those that have no constant.
    NULLABILITY_CHANGED = _Constant(Check.SCHEMA)
    TYPE_CHANGED = _Constant(Check.SCHEMA)
    COLLATION_CHANGED = _Constant(Check.SCHEMA)
    ENUM_CHANGED = _Constant(Check.SCHEMA)
    DOMAIN_CHANGED = _Constant(Check.SCHEMA)
    COLUMN_DROPPED = _Constant(Check.SCHEMA)
    COLUMN_ADDED = _Constant(Check.SCHEMA)
    COLUMN_RENAMED = _Constant(Check.SCHEMA)
    COLUMN_REPLACED = _Constant(Check.SCHEMA)
    COLUMN_REWRITTEN = _Constant(Check.SCHEMA)
    GENERATION_CHANGED = _Constant(Check.SCHEMA)
    IDENTITY_CHANGED = _Constant(Check.SCHEMA)
    DEFAULT_CHANGED = _Constant(Check.SCHEMA)
    CONSTRAINT_DROPPED = _Constant(Check.SCHEMA)
    CONSTRAINT_CHANGED = _Constant(Check.SCHEMA)
    CONSTRAINT_ADDED = _Constant(Check.SCHEMA)
    TABLE_RENAMED = _Constant(Check.SCHEMA)
    TABLE_REPLACED = _Constant(Check.SCHEMA)
    TABLE_DROPPED = _Constant(Check.SCHEMA)
    PARTITIONING_CHANGED = _Constant(Check.SCHEMA)
    ROW_SECURITY_CHANGED = _Constant(Check.SCHEMA)
    VIEW_CHANGED = _Constant(Check.SCHEMA)
    FOREIGN_TARGET_CHANGED = _Constant(Check.SCHEMA)

    COLUMN_MISSING = _Constant(Check.CONTRACT)
    TYPE_MISMATCH = _Constant(Check.CONTRACT)
    NULL_VALUES = _Constant(Check.CONTRACT)
    BLANK_VALUES = _Constant(Check.CONTRACT)
    INVALID_VALUES = _Constant(Check.CONTRACT)
    OUT_OF_RANGE = _Constant(Check.CONTRACT)
    DUPLICATE_KEYS = _Constant(Check.CONTRACT)
    BROKEN_REFERENCES = _Constant(Check.CONTRACT)
    ROW_COUNT = _Constant(Check.CONTRACT)
    LATE = _Constant(Check.CONTRACT)
    SQL_RULE = _Constant(Check.CONTRACT)

    SCHEMA_DRIFT = _Constant(Check.GATE)
    NULL_RATE = _Constant(Check.GATE)
    VOLUME = _Constant(Check.GATE)
    CRITICAL_COLUMN = _Constant(Check.GATE)
    FAN_OUT = _Constant(Check.GATE)
    DUPLICATE_RATIO = _Constant(Check.GATE)
    SCHEMA_ALIGNMENT = _Constant(Check.GATE)
    SQL_ANTIPATTERN = _Constant(Check.GATE)
    ROWS_LOST = _Constant(Check.GATE)
    KEYS_DROPPED = _Constant(Check.GATE)
    AGGREGATE_DRIFT = _Constant(Check.GATE)
    WATERMARK = _Constant(Check.GATE)
    KPI = _Constant(Check.GATE)
    GATE_INCOMPLETE = _Constant(Check.GATE)
    KPI_ANOMALY = _Constant(Check.GATE)

    # A person's own finding.
    SUSPECT_PARTITION = _Constant(None)

    COMPLETENESS = _Constant(Check.GOAL)
    UNIQUENESS = _Constant(Check.GOAL)
    FRESHNESS = _Constant(Check.GOAL)
    STABLE_VOLUME = _Constant(Check.GOAL)
    STABLE_DISTRIBUTION = _Constant(Check.GOAL)
    CONSISTENCY = _Constant(Check.GOAL)
    # Only a model's features have this goal, since it is measured in predictions.
    STABLE_HISTORY = _Constant(Check.GOAL)

    @property
    def is_drift(self) -> bool:
        return self.check is Check.SCHEMA

    @property
    def is_goal(self) -> bool:
        return self.check is Check.GOAL

    @property
    def names_a_column(self) -> bool:
        return self.is_drift and bool(_drift_rules()[self].names_a_column)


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
    origin: FaultOrigin | None = None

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
        """Includes the suppressed findings, which are still drift."""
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
    # The time of the latest scan that could check anything.
    succeeded_at: datetime | None
    unchecked: tuple[Unchecked, ...] = ()
