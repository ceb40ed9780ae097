"""The reads and writes that each kind of record is built from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Executable, Select, Table, func, select

from backstay.domain.errors import InputError
from backstay.domain.schema import TableName
from backstay.tools.store.database import Database
from backstay.tools.system.documents import from_json

T = TypeVar("T")
Condition = ColumnElement[bool]
Rows = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

PAGE_SIZE = 20


class NotFound(NamedTuple):
    """The parts of the message for an id that matches no record, or several."""

    none: str
    several: str
    hint: str


class Records:
    """Each call is a transaction of its own, unless this thread already has one open."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def _rows(self, query: Select[Any]) -> Sequence[Any]:
        with self._database.reading() as connection:
            return connection.execute(query).all()

    def _values(self, query: Select[tuple[T]]) -> list[T]:
        return [value for (value,) in self._rows(query)]

    def _count(self, table: Table, *conditions: Condition) -> int:
        return self._values(select(func.count()).select_from(table).where(*conditions))[0]

    def _documents(self, kind: type[T], query: Select[Any]) -> list[T]:
        return [from_json(kind, document) for document in self._values(query)]

    def _first(self, kind: type[T], query: Select[Any]) -> T | None:
        return next(iter(self._documents(kind, query.limit(1))), None)

    def _by_key(self, kind: type[T], query: Select[Any]) -> dict[Any, T]:
        """For a query that gives a key and a document."""
        return {key: from_json(kind, document) for key, document in self._rows(query)}

    def _by_id(self, kind: type[T], table: Table, id_or_prefix: str, words: NotFound) -> T:
        """The exact id is tried first, since only that uses the index."""
        prefix, found = id_or_prefix.strip().lower(), []
        if prefix.isalnum():
            exact = documents(table, table.c.id == prefix)
            similar = documents(table, table.c.id.startswith(prefix)).limit(2)
            found = self._documents(kind, exact) or self._documents(kind, similar)
        if len(found) != 1:
            problem = words.several if found else words.none
            raise InputError(f"{problem} {id_or_prefix!r}. {words.hint}")
        return found[0]

    def _write(self, statement: Executable, rows: Rows = None) -> None:
        with self._database.writing() as connection:
            connection.execute(statement, rows)

    def _change(self, statement: Executable, rows: Rows = None) -> None:
        """A write of something that a page shows."""
        with self._database.changing() as connection:
            connection.execute(statement, rows)


def documents(table: Table, *conditions: Condition) -> Select[tuple[str]]:
    return select(table.c.document).where(*conditions)


def on_page(query: Select[Any], number: int) -> Select[Any]:
    return query.limit(PAGE_SIZE).offset((number - 1) * PAGE_SIZE)


def place(source: str, name: TableName) -> dict[str, str]:
    """The columns that say which of the user's tables a row is about."""
    return {"source": source, "schema_name": name.schema, "table_name": name.name}


def at(table: Table, source: str, name: TableName) -> list[Condition]:
    return [table.c[column] == value for column, value in place(source, name).items()]
