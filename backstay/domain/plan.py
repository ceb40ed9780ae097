"""Playbooks rendered for one case, and their hazards."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from backstay.domain.adaptation import Adaptation, DbtPatch
from backstay.domain.damage import Damage
from backstay.domain.errors import RefusedError
from backstay.domain.online import Stages
from backstay.domain.schema import TableName
from backstay.domain.scope import Scope, Violation
from backstay.domain.strategy import Strategy


class HazardKind(StrEnum):
    UNCASTABLE_VALUES = "uncastable_values"
    VIOLATING_ROWS = "violating_rows"
    VALUES_CHANGE = "values_change"
    DATA_NOT_RECOVERABLE = "data_not_recoverable"
    TIME_ZONE_ASSUMED = "time_zone_assumed"
    LONG_LOCK = "long_lock"
    REPLICATED = "replicated"
    MANAGED_BY_MIGRATIONS = "managed_by_migrations"
    MANAGED_BY_DBT = "managed_by_dbt"
    ACCESS_WIDENS = "access_widens"
    SEQUENCE_BEHIND = "sequence_behind"
    SIDE_EFFECTS = "side_effects"
    UNREHEARSED = "unrehearsed"
    ROWS_UNCHECKED = "rows_unchecked"
    CHILD_ROWS = "child_rows"
    PROTECTED_PARTITION = "protected_partition"
    NOT_PROVEN_BAD = "not_proven_bad"
    READS_AS_NULL = "reads_as_null"
    INFERRED_CORRECTION = "inferred_correction"
    PREDICTIONS_DIFFER = "predictions_differ"
    COLUMN_ORDER = "column_order"

    @property
    def blocks(self) -> bool:
        """These rows would make the plan fail, so nobody can accept them."""
        kinds = HazardKind.UNCASTABLE_VALUES, HazardKind.VIOLATING_ROWS, HazardKind.CHILD_ROWS
        return self in kinds


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    message: str
    rows: int | None = None
    # Of the first ten such rows. They are row values, so they go into no prompt and no incident.
    keys: tuple[str, ...] = ()
    # It is not counted again when the plan runs, since the plan does nothing to these rows.
    is_past: bool = False

    def __str__(self) -> str:
        rows = "" if self.rows is None else f" ({self.rows:,} row{'s' * (self.rows != 1)})"
        return f"{self.kind}{rows}: {self.message}"


def unaccepted(found: Sequence[Hazard], accepted: Sequence[Hazard]) -> list[Hazard]:
    """The hazards that are new, or hold more rows than when they were accepted."""

    def covers(earlier: Hazard, now: Hazard) -> bool:
        is_exact = now.rows is not None or now.kind is HazardKind.SIDE_EFFECTS
        is_same = earlier.kind is now.kind and (not is_exact or earlier.message == now.message)
        has_grown = (now.rows or 0) > (earlier.rows or 0) and not now.is_past
        return is_same and not (now.kind.blocks or has_grown)

    return [now for now in found if not any(covers(earlier, now) for earlier in accepted)]


def require_covered(found: Sequence[Hazard], accepted: Sequence[Hazard]) -> None:
    if new := unaccepted(found, accepted):
        raise RefusedError(
            f"There is a hazard that the approval does not cover: {new[0]} "
            "Run `backstay plan` again."
        )


@dataclass(frozen=True)
class CastCheck:
    """SQL expressions that say what a cast would do to one value of a column."""

    # Stands for the value. No name or type can hold this character.
    VALUE: ClassVar[str] = "\0"

    column: str
    target: str
    cast: str
    changes: str
    # A cheap test that spares most values the comparison.
    surely_same: str = "false"
    # The type that the cast parses text as, where it does nothing else.
    parses_as: str | None = None


@dataclass(frozen=True)
class RowRule:
    """A query for the keys of the rows that make a hazard."""

    kind: HazardKind
    message: str
    query: str
    is_past: bool = False


@dataclass(frozen=True)
class Target:
    """The table as a plan expects to find it, and how its rows are checked."""

    table: TableName
    fingerprint: str
    is_table: bool = True
    # The views to lock before the table, outermost first, as their readers do.
    views: tuple[TableName, ...] = ()
    row_key: str = "NULL"
    casts: tuple[CastCheck, ...] = ()
    rules: tuple[RowRule, ...] = ()


@dataclass(frozen=True)
class Selection:
    """The rows that are to move into quarantine."""

    table: TableName
    # Gives each row's two-part id, and the reason.
    query: str
    detector: str
    # For each goal or rule: what still misses it, and a query for the number of those.
    checks: tuple[tuple[str, str], ...] = ()
    # The queries find the values that each of these refuses in a setting.
    casts: tuple[CastCheck, ...] = ()
    # True of a row of `t` that is in a protected partition.
    protected: str | None = None
    periods: tuple[datetime, ...] = ()
    # The detector's, from 0 to 1.
    confidence: float = 1
    # As counted for the plan: the rows that would move, and all. More than that may not move.
    rows: int | None = None
    total: int | None = None

    @staticmethod
    def setting_of(cast: int) -> str:
        return f"backstay.uncastable_{cast}"

    @property
    def share(self) -> float:
        return (self.rows or 0) / self.total if self.total else 0


@dataclass(frozen=True)
class Plan:
    id: str
    playbooks: tuple[str, ...]
    summary: str
    scope: Scope
    target: Target
    # The findings that it answers, and those of them that it takes into the baseline.
    findings: tuple[str, ...] = ()
    accepts: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()
    recreates: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # For a person: the other choice, and whatever is left open.
    steps: tuple[str, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    # From the validator, or a failed rehearsal.
    violations: tuple[Violation, ...] = ()
    rehearsal: str | None = None
    undo: "Plan | None" = None
    # A quarantine has this instead of statements.
    selection: Selection | None = None
    # Each model's damage as it would be afterwards.
    damage_left: tuple[Damage, ...] = ()
    # Set where its contents do not show it.
    given_strategy: Strategy | None = None
    # In a sentence or two each, to weigh it against the other strategies.
    cost: str = ""
    restores: str = ""
    adaptation: Adaptation | None = None
    patch: DbtPatch | None = None
    # With these, `statements` is the switch that ends them.
    stages: Stages | None = None
    # The literals that may stand in its SQL, and that are values of rows.
    row_values: tuple[str, ...] = ()
    # The values that it accepts are learned as normal.
    teaches: bool = False
    # In a plan of several tables: what concerns each of the others. They hold no statements.
    parts: tuple["Plan", ...] = ()
    part_of: str | None = None

    @property
    def strategy(self) -> Strategy:
        if self.given_strategy:
            return self.given_strategy
        if self.selection:
            return Strategy.CONTAIN
        if self.adaptation:
            return Strategy.ADAPT
        return Strategy.ACCEPT if self.accepts and not self.statements else Strategy.REVERT

    @property
    def targets(self) -> list[Target]:
        return [self.target, *(part.target for part in self.parts)]

    @property
    def whole_script(self) -> str:
        """With the stages that come before its own statements."""
        earlier = self.stages.statements if self.stages else ()
        return "".join(f"{statement};\n" for statement in earlier) + self.script

    def without_row_values(self, text: str) -> str:
        """For its SQL on the way to a prompt or an incident."""
        for value in self.row_values:
            # PostgreSQL prints a whole number without its quotes.
            bare = rf"(?<== ){re.escape(value.strip(chr(39)))}\b"
            text = re.sub(f"{re.escape(value)}|{bare}", "'(a row value)'", text)
        return text

    @property
    def script(self) -> str:
        return "".join(f"{statement};\n" for statement in self.statements)

    @property
    def own_sql(self) -> tuple[str, ...]:
        """Its statements or, for a quarantine, the query for its rows."""
        return (self.selection.query,) if self.selection else self.statements

    @property
    def has_sql(self) -> bool:
        return bool(self.own_sql or self.patch)

    @property
    def is_only_a_patch(self) -> bool:
        """It is for a platform on which Backstay changes nothing."""
        return bool(self.patch and not self.adaptation)

    @property
    def rows_moved(self) -> int:
        return (self.selection and self.selection.rows) or 0

    @property
    def vetoes(self) -> tuple[Violation, ...]:
        blocking = (Violation(h.kind, str(h)) for h in self.hazards if h.kind.blocks)
        return (*self.violations, *blocking)

    @property
    def is_unrehearsed(self) -> bool:
        return any(hazard.kind is HazardKind.UNREHEARSED for hazard in self.hazards)

    @property
    def is_manual(self) -> bool:
        return bool(self.violations) or not (self.has_sql or self.accepts)

    @property
    def status(self) -> str:
        if self.is_manual:
            return "manual"
        return "hazardous" if self.hazards else "ready"

    def may_alter_values(self, hazards: Sequence[Hazard]) -> bool:
        kinds = {hazard.kind for hazard in hazards}
        is_blind = HazardKind.ROWS_UNCHECKED in kinds and any(t.casts for t in self.targets)
        return is_blind or HazardKind.VALUES_CHANGE in kinds

    @property
    def undo_note(self) -> str:
        if self.selection:
            return "Reinstate the rows that are still in quarantine."
        if self.teaches:
            return "What has been learned cannot be undone."
        if self.undo is None:
            return "None is needed."
        if self.may_alter_values(self.hazards):
            return f"{self.undo.summary} It cannot restore values that the cast changes."
        return self.undo.summary
