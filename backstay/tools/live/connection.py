"""All that Backstay needs of an engine: to describe tables, and to run a query that only reads."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from backstay.domain.errors import OutOfTimeError, UnreadableError
from backstay.domain.schema import Column, TableName
from backstay.tools.live.dialect import Dialect


@dataclass
class Table:
    name: TableName
    is_view: bool = False
    # Their types have standard names. `native_types` has the engine's own, by column.
    columns: list[Column] = field(default_factory=list)
    native_types: dict[str, str] = field(default_factory=dict)
    # By name: the columns that an index keeps unique.
    keys: dict[str, list[str]] = field(default_factory=dict)
    primary_key: str | None = None
    # A view's query, in the engine's dialect.
    definition: str | None = None
    # Differs after a write, where the engine keeps such a thing.
    position: str | None = None


class QueryResult(NamedTuple):
    rows: list[tuple[Any, ...]]
    scanned_bytes: int


class NoSuchTableError(UnreadableError):
    """The engine says that the table does not exist, and not that the user may not see it."""


class ScanCapError(OutOfTimeError):
    def __init__(self) -> None:
        super().__init__("the check would scan more than max_scan_gigabytes allows")


class Connection(Protocol):
    """Its methods raise a QueryError that quotes no row, or UnavailableError."""

    @property
    def dialect(self) -> type[Dialect]: ...

    def describe(self, tables: Collection[TableName] | None, seconds: float) -> list[Table]:
        """Those that the user can see, in any letter case. With None, all of them."""

    def query(self, sql: str, seconds: float, most_bytes: int) -> QueryResult:
        """The server itself ends a query that passes either limit."""
