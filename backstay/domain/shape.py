"""A live table, as far as checks of its rows need to know it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from backstay.domain.errors import QueryError
from backstay.domain.schema import TableName


class Engine(StrEnum):
    """What runs the queries on a table."""

    POSTGRES = "postgres"
    # For Iceberg.
    DUCKDB = "duckdb"
    TRINO = "trino"
    MYSQL = "mysql"

    @classmethod
    def of_url(cls, url: str) -> "Engine":
        """PostgreSQL also takes connection strings, which have no scheme."""
        scheme = url.strip().lower().partition("://")[0].partition("+")[0] if "://" in url else ""
        return cls(scheme) if scheme in (cls.TRINO, cls.MYSQL) else cls.POSTGRES

    @property
    def label(self) -> str:
        names = {"postgres": "PostgreSQL", "duckdb": "Iceberg", "trino": "Trino", "mysql": "MySQL"}
        return names[self]

    @property
    def row_id(self) -> tuple[str, str]:
        """Two values that tell a row of `t` from its copies. They sort roughly as written."""
        if self is Engine.POSTGRES:
            return "t.tableoid", "t.ctid"
        return "t.backstay_file", "t.backstay_place"

    def is_row(self, alias: str) -> str:
        """True if `t` is the row that a selection's `part` and `place` name."""
        return "{0}.part = {1} AND {0}.place = {2}".format(alias, *self.row_id)


@dataclass(frozen=True)
class Field:
    name: str
    # For a domain, its base type.
    type: str
    # The name of the column's own type, with no schema and no limits.
    own_type: str
    # PostgreSQL's: N for numbers, S for strings, D for dates and times, and so on.
    category: str
    nullable: bool
    # Also true for an identity or a generated column.
    has_default: bool
    # It stays the same through a rename.
    number: int = 0
    is_generated: bool = False
    engine: Engine = Engine.POSTGRES


@dataclass(frozen=True)
class Shape:
    name: TableName
    fields: tuple[Field, ...]
    primary_key: tuple[str, ...] = ()
    # The sets of columns that an index keeps unique.
    unique: tuple[tuple[str, ...], ...] = ()
    # Differs for another table of the same name.
    identity: str = ""
    is_table: bool = True
    engine: Engine = Engine.POSTGRES

    def field(self, name: str) -> Field | None:
        """Letter case is ignored if only one field then fits."""
        exact = [field for field in self.fields if field.name in (name, name.strip('"'))]
        fitting = exact or [field for field in self.fields if field.name.lower() == name.lower()]
        return fitting[0] if len(fitting) == 1 else None

    def needed(self, name: str) -> Field:
        if field := self.field(name):
            return field
        raise QueryError(f"{self.name} has no column {name}")

    def is_unique_on(self, fields: Iterable[Field]) -> bool:
        """Whether an index proves that these fields are unique together."""
        names = {field.name for field in fields}
        return any(names.issuperset(key) for key in self.unique)

    @property
    def types(self) -> dict[str, str]:
        return {field.name: field.type for field in self.fields}
