"""The shape of a table or view, as pinned or as found live."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, order=True)
class TableName:
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    @classmethod
    def parse(cls, text: str, default_schema: str) -> "TableName":
        schema, _, name = text.strip().replace('"', "").rpartition(".")
        return cls(schema or default_schema, name)

    def is_called(self, text: str) -> bool:
        """With or without quotes, capitals, and its schema or the first parts of that."""
        parts = self.schema.lower().split(".")
        names = (".".join([*parts[start:], self.name.lower()]) for start in range(len(parts) + 1))
        return text.replace('"', "").lower() in names


@dataclass(frozen=True)
class Expression:
    """SQL as PostgreSQL prints it.

    The text moves when something it mentions is renamed. The stamp, a hash of the stored parse
    tree, does not, so within one database equal stamps mean equal meaning.
    """

    text: str
    stamp: str | None = None


def text_or_none(expression: Expression | None) -> str:
    return expression.text if expression else "none"


@dataclass(frozen=True)
class Domain:
    base_type: str
    not_null: bool
    checks: tuple[str, ...]
    default: str | None = None


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    nullable: bool = True
    collation: str | None = None
    default: Expression | None = None
    identity: str | None = None
    generated: Expression | None = None
    labels: tuple[str, ...] | None = None
    domain: Domain | None = None
    fields: tuple[str, ...] | None = None
    # In a foreign table, in the form of `ForeignTarget.options`.
    foreign_options: tuple[str, ...] = ()
    # DataHub's spelling of the type, kept for as long as the live catalog disagrees with it.
    declared: str | None = None

    # Physical markers: they say which column this is, not what it means.
    number: int | None = None
    type_oid: int | None = None
    written_by: str | None = None
    default_written_by: str | None = None
    # Added with a default, and the older rows have not been given it on disk yet.
    has_missing_value: bool = False
    has_own_storage: bool = False
    settings: str | None = None
    # Remembered, because a later VACUUM FULL or restore erases the traces of both.
    rewritten_by: str | None = None
    replaced: bool = False

    @property
    def base_type(self) -> str:
        """The column's type, or the base type of its domain."""
        return self.domain.base_type if self.domain else self.type

    @property
    def is_serial(self) -> bool:
        return self.default is not None and self.default.text.startswith("nextval(")


class ConstraintKind(StrEnum):
    PRIMARY_KEY = "primary key"
    UNIQUE = "unique"
    CHECK = "check"
    FOREIGN_KEY = "foreign key"
    EXCLUSION = "exclusion"


@dataclass(frozen=True)
class Constraint:
    """A table constraint, or a unique index, which promises the same."""

    name: str
    kind: ConstraintKind
    definition: Expression
    columns: tuple[str, ...]
    valid: bool = True
    references: TableName | None = None

    @property
    def is_key(self) -> bool:
        return self.kind in (ConstraintKind.PRIMARY_KEY, ConstraintKind.UNIQUE)


@dataclass(frozen=True)
class Policy:
    applies_to: str
    condition: Expression


@dataclass(frozen=True)
class ForeignTarget:
    """What a foreign table reads.

    Each option is `name=value`. Credentials and tuning are left out, and a value that could hold
    a secret is replaced by a short hash.
    """

    server: str
    server_oid: int
    server_options: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class ObjectKind(StrEnum):
    VIEW = "view"
    MATERIALIZED_VIEW = "materialized view"
    INDEX = "index"
    CONSTRAINT = "constraint"
    POLICY = "policy"
    TRIGGER = "trigger"
    # Of a view's column.
    DEFAULT = "default"
    # Backstay cannot rebuild it.
    OTHER = "other"

    @property
    def is_view(self) -> bool:
        return self in (ObjectKind.VIEW, ObjectKind.MATERIALIZED_VIEW)


@dataclass(frozen=True)
class ColumnUse:
    table: TableName
    # None for the whole row.
    column: str | None = None


@dataclass(frozen=True)
class Dependent:
    """An object that may have to be dropped and created again around a repair."""

    kind: ObjectKind
    # The view itself, or the relation that the object belongs to.
    on: TableName
    name: str
    # The statement that creates it, then those that restore its owner, grants and the like.
    definition: str
    trimmings: tuple[str, ...] = ()
    uses: tuple[ColumnUse, ...] = ()
    owner: str | None = None

    def __str__(self) -> str:
        if self.kind is ObjectKind.OTHER:
            return self.name
        return f"{self.kind} {self.name} on {self.on}" if self.name else f"{self.kind} {self.on}"


@dataclass(frozen=True)
class ModelOutput:
    """The columns that an incremental dbt model's SQL gives. Its table may hold others."""

    # Of its source. One source compiles differently for a full refresh, which is no change.
    checksum: str
    columns: tuple[Column, ...]
    # A person has accepted it, so the table may follow.
    is_accepted: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        return self.checksum, *(column.name for column in self.columns)


@dataclass(frozen=True)
class Relation:
    name: TableName
    columns: tuple[Column, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    partitioning: Expression | None = None
    row_security: str = "off"
    policies: tuple[Policy, ...] = ()
    parents: tuple[TableName, ...] = ()
    view: Expression | None = None
    # Those of security_barrier and security_invoker that are on. None if the baseline lacks them.
    view_options: tuple[str, ...] | None = None
    foreign: ForeignTarget | None = None
    reads: tuple[TableName, ...] = ()
    selected: ModelOutput | None = None
    # No part of the table's meaning. In a baseline they are as they were before any open drift,
    # or None if the drift came first.
    dependents: tuple[Dependent, ...] | None = None

    # Physical markers. `database` changes with a restore or a major upgrade, and takes the
    # meaning of every oid, column number and stamp with it.
    database: str | None = None
    oid: int | None = None
    has_rows: bool = False
    files: tuple[str, ...] = ()
    file_writers: tuple[str, ...] = ()
    # The oldest transaction that was running when this was read.
    seen_at: str | None = None

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    @property
    def primary_key(self) -> tuple[str, ...]:
        keys = (each for each in self.constraints if each.kind is ConstraintKind.PRIMARY_KEY)
        return next((key.columns for key in keys), ())

    def constraint(self, name: str | None) -> Constraint | None:
        return next((item for item in self.constraints if item.name == name), None)


@dataclass(frozen=True)
class DeclaredColumn:
    """A column as DataHub's `schemaMetadata` records it."""

    name: str
    native_type: str
    nullable: bool
    in_key: bool = False
