"""The shape of a table or view, as pinned or as found live."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, order=True)
class TableName:
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class Expression:
    """SQL as PostgreSQL prints it.

    The text moves when something it mentions is renamed. The stamp, a hash of the stored parse
    tree, does not, so within one database equal stamps mean equal meaning.
    """

    text: str
    stamp: str | None = None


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
class Relation:
    name: TableName
    columns: tuple[Column, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    partitioning: Expression | None = None
    row_security: str = "off"
    policies: tuple[Policy, ...] = ()
    parents: tuple[TableName, ...] = ()
    view: Expression | None = None
    reads: tuple[TableName, ...] = ()

    # Physical markers. `database` changes with a restore or a major upgrade, and takes the
    # meaning of every oid, column number and stamp with it.
    database: str | None = None
    oid: int | None = None
    has_rows: bool = False
    files: tuple[str, ...] = ()
    file_writers: tuple[str, ...] = ()

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def constraint(self, name: str | None) -> Constraint | None:
        return next((item for item in self.constraints if item.name == name), None)


@dataclass(frozen=True)
class DeclaredColumn:
    """A column as DataHub's `schemaMetadata` records it."""

    name: str
    native_type: str
    nullable: bool
    in_key: bool = False
