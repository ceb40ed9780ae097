"""What a playbook is given, and what it gives back."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from backstay.checks.retypes import Using
from backstay.checks.wrappings import Wrapping
from backstay.domain.adaptation import Adaptation, Correction
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.plan import CastCheck, Hazard, RowRule
from backstay.domain.protection import Owner, ProtectedTable
from backstay.domain.repair import Repair
from backstay.domain.schema import Column, ColumnUse, Dependent, Relation, TableName
from backstay.domain.scope import Action, ScopedObject


@dataclass(frozen=True)
class DbtFile:
    """A dbt model's file that names the table."""

    # From the project's folder.
    path: str
    text: str
    # Matches the `source` or `ref` by which it does.
    reference: str
    # What dbt builds from it: one table or view, or for an ephemeral model, those that use it.
    builds: tuple[TableName, ...]


@dataclass(frozen=True)
class Readers:
    """What an adaptation has to know of the table's readers."""

    dbt_files: tuple[DbtFile, ...] = ()
    # Why the dbt models cannot be patched.
    dbt_problem: str | None = None
    # All that dbt builds, each with what it reads.
    built_by_dbt: Mapping[TableName, tuple[TableName, ...]] = field(default_factory=dict)
    dbt_sql: Mapping[TableName, str] = field(default_factory=dict)
    # The table's owner, and the roles that may read all of it.
    owner: str | None = None
    grantees: tuple[str, ...] = ()
    # The models that read the table itself, by name, and the columns that each needs.
    models: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    # The adaptations that are in place.
    adaptations: tuple[Repair, ...] = ()
    server_version: int = 0


@dataclass(frozen=True)
class Situation:
    findings: tuple[Finding, ...]
    pinned: Relation
    live: Relation | None
    # Drift on the table that no plan is to touch.
    suppressed: tuple[Finding, ...] = ()
    # Tells this plan from an equal one in another case, or from one that was undone.
    occasion: str = ""
    owners: tuple[Owner, ...] = ()
    # The table on the protection map, and the tables and views that are built from it.
    protected: ProtectedTable | None = None
    downstream: tuple[ProtectedTable, ...] = ()
    # Those of them that have a finding of their own.
    drifted_downstream: frozenset[TableName] = frozenset()
    # Dependent views that have a baseline of their own, as it holds them.
    pinned_views: Mapping[TableName, Dependent] = field(default_factory=dict)
    # The pairs of types, from and to, between which PostgreSQL has a cast.
    casts: frozenset[tuple[str, str]] = frozenset()
    # By pinned column: how the drift changed its type, where the audit trail shows that, and what
    # its values are wrapped in.
    usings: Mapping[str, Using] = field(default_factory=dict)
    wrappings: Mapping[str, Wrapping] = field(default_factory=dict)
    # By live column: the default that each partition and inheritance child has for it.
    child_defaults: Mapping[str, Mapping[TableName, str | None]] = field(default_factory=dict)
    # By name, those that stand where a key of that name was, on no other columns than it had.
    plain_indexes: Mapping[str, Dependent] = field(default_factory=dict)
    # Columns of other tables whose type has drifted too.
    retyped_elsewhere: frozenset[ColumnUse] = frozenset()
    # The roles that default privileges would give a new view to.
    default_grantees: tuple[str, ...] = ()
    time_zone: str = "UTC"
    # Set once the rows are known to hold values that a cast would cut short.
    truncates: bool = False
    readers: Readers = Readers()
    # The baselines of the views and tables that are built from it.
    pinned_readers: Mapping[TableName, Relation] = field(default_factory=dict)
    # For a change in values that has a known inverse.
    correction: Correction | None = None
    # What is to take the place of an outdated correction, if some rows are still wrong.
    renewed: Correction | None = None
    # The row values that corrections have put into the source's views.
    row_values: tuple[str, ...] = ()
    # The other tables that the same plan is for.
    peers: tuple["Situation", ...] = ()
    is_on_postgres: bool = True

    @property
    def table(self) -> TableName:
        return self.pinned.name

    @cached_property
    def renames(self) -> dict[str, str]:
        """Each renamed column's pinned name, and its name now."""
        renamed = self.to_reverse(Kind.COLUMN_RENAMED)
        return {f.column: f.after for f in renamed if f.column and f.after}

    @cached_property
    def _lost_columns(self) -> set[str | None]:
        return {f.column for f in self.to_reverse(Kind.COLUMN_DROPPED, Kind.COLUMN_REPLACED)}

    def to_reverse(self, *kinds: Kind) -> list[Finding]:
        """A low finding is harmless, so it is accepted instead.

        A view has one definition, so whatever an edit did to its columns is reversed together.
        """
        if self.pinned.view:
            renames = [f for f in self.findings if f.kind is Kind.TABLE_RENAMED]
            if renames or all(f.severity is Severity.LOW for f in self.findings):
                return renames if Kind.TABLE_RENAMED in kinds else []
            return list(self.findings) if Kind.VIEW_CHANGED in kinds else []
        in_table = (f for f in self.findings if not f.is_in_sql)
        return [f for f in in_table if f.kind in kinds and f.severity is not Severity.LOW]

    def columns(self, *kinds: Kind) -> list[tuple[Finding, Column, Column]]:
        """Findings to reverse, each with its column as pinned and as it is now."""
        return [
            (finding, old, new)
            for finding in self.to_reverse(*kinds)
            if (old := self.pinned.column(finding.column or "")) and (new := self.now(old.name))
        ]

    def now(self, pinned_name: str) -> Column | None:
        """The live column that a pinned one has become."""
        if self.live is None or pinned_name in self._lost_columns:
            return None
        return self.live.column(self.renames.get(pinned_name, pinned_name))

    def accept_command(self, *columns: str) -> str:
        options = [f"--column={column}" for column in columns]
        return shlex.join(["backstay", "accept", str(self.table), *options]) + " --reason '...'"


class Phase(IntEnum):
    """The order of a plan's steps. Up to RENAME they use live names, and after it pinned ones."""

    CLEAR = 1
    RENAME = 2
    COLUMNS = 3
    VALUES = 4
    CONSTRAINTS = 5
    REBUILD = 6


@dataclass(frozen=True)
class Step:
    phase: Phase
    do: tuple[str, ...]
    undo: tuple[str, ...]
    # The scope that the step declares to the validator.
    actions: tuple[Action, ...] = ()
    objects: tuple[ScopedObject, ...] = ()
    definitions: tuple[str, ...] = ()
    undo_definitions: tuple[str, ...] = ()
    defaults: tuple[str, ...] = ()
    aliases: tuple[TableName, ...] = ()
    enums: tuple[str, ...] = ()
    children: tuple[TableName, ...] = ()


@dataclass
class Remedy:
    """One playbook's part of a plan."""

    findings: list[Finding] = field(default_factory=list)
    # Each completes "The plan will ...".
    summary: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    accepts: bool = False
    # Writers may have come to depend on what it reverses.
    reverses: bool = False
    # Pinned columns whose dependents must be rebuilt.
    retypes: list[str] = field(default_factory=list)
    recreates: list[str] = field(default_factory=list)
    casts: list[CastCheck] = field(default_factory=list)
    rules: list[RowRule] = field(default_factory=list)
    undo_casts: list[CastCheck] = field(default_factory=list)
    undo_rules: list[RowRule] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    # The dependents that are dropped first, and those that are created at the end.
    going: list[Dependent] = field(default_factory=list)
    coming: list[Dependent] = field(default_factory=list)
    adaptation: Adaptation | None = None
    # Each is a dbt model's file, and what gives its new text.
    edits: list[tuple[DbtFile, Callable[[str], str]]] = field(default_factory=list)
    # For a person, once the plan has run.
    advice: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Playbook:
    name: str
    # Shown to the model, which chooses by it.
    purpose: str
    # A remedy with no findings where the playbook does not apply.
    remedy: Callable[[Situation], Remedy]
