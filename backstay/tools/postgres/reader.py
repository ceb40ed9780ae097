"""Figures about rows, from one snapshot. A query that fails does not spoil the next."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors, sql

from backstay.checks.own_query import QueryError, filled_in
from backstay.checks.type_names import is_type_name
from backstay.domain.result import Sample
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.documents import from_json
from backstay.tools.postgres.source import Connection, Source, explain, read_sql

_SAMPLE_CHARACTERS = 80
_TIME_LEFT = "SELECT pg_catalog.set_config('statement_timeout', %s, true)"
_SERIALS = {"smallserial": "smallint", "serial": "integer", "bigserial": "bigint"}


class UnreadableError(QueryError):
    """No query on these rows would fare better."""


class OutOfTimeError(UnreadableError):
    pass


@dataclass(frozen=True)
class Rows:
    """A table's rows, or those of one batch. Queries know them as `t`."""

    shape: Shape
    # A column, and its value.
    batch: tuple[str, str] | None = None

    @property
    def select(self) -> sql.Composed:
        query = sql.SQL("SELECT * FROM {}").format(identifier(self.shape.name))
        if self.batch is None:
            return query
        return sql.SQL("{} WHERE {} = {}").format(
            query, sql.Identifier(self.batch[0]), self.batch[1]
        )

    @property
    def source(self) -> sql.Composed:
        # Without `*` where possible, which a role with grants on single columns may not use.
        rows = sql.SQL("({})").format(self.select) if self.batch else identifier(self.shape.name)
        return sql.SQL("{} AS t").format(rows)


@dataclass(frozen=True)
class Aggregate:
    expression: sql.Composable
    # It must add no row.
    join: sql.Composable | None = None


def identifier(table: TableName) -> sql.Identifier:
    return sql.Identifier(table.schema, table.name)


def column(name: str) -> sql.Identifier:
    return sql.Identifier("t", name)


def shown(value: sql.Composable) -> sql.Composed:
    return sql.SQL("left(CAST({} AS text), {})").format(value, _SAMPLE_CHARACTERS)


def sample_of(keys: Sequence[str], names: Sequence[str], values: Sequence[str | None]) -> Sample:
    pairs = list(zip([*keys, *names], values, strict=True))
    return Sample(dict(pairs[: len(keys)]), dict(pairs[len(keys) :]))


@contextmanager
def reader_of(source: Source, seconds: float) -> Iterator["Reader"]:
    with source.reading() as connection:
        reader = Reader(connection, source)
        reader.allow(seconds)
        yield reader


class Reader:
    def __init__(self, connection: Connection, source: Source) -> None:
        self._connection, self.source = connection, source
        self._seconds = self._deadline = 0.0

    def allow(self, seconds: float) -> None:
        """For all the queries from here on."""
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def shape(self, name: str, schema: str) -> Shape:
        """`schema` is for a name that has none."""
        name = name.replace('"', "")
        spellings = [name, f"{schema}.{name}"]
        with self._attempt():
            rows = self._connection.execute(read_sql("shape"), {"names": spellings})
            found = [from_json(Shape, document) for (document,) in rows]
        fitting = [shape for shape in found if str(shape.name) in spellings] or found
        if len(fitting) != 1:
            problem = "has several tables called" if fitting else "has no table"
            raise UnreadableError(f"{self.source.name} {problem} {spellings['.' not in name]}")
        return fitting[0]

    def readable(self, name: str, schema: str) -> Shape:
        shape = self.shape(name, schema)
        try:
            self.fetch(sql.SQL("SELECT FROM {} LIMIT 0").format(identifier(shape.name)))
        except QueryError as error:
            kind = OutOfTimeError if isinstance(error, OutOfTimeError) else UnreadableError
            raise kind(f"{shape.name} cannot be read: {error}") from error
        return shape

    def type_named(self, name: str) -> str | None:
        """As the catalog prints it. None if PostgreSQL has no such type."""
        name = " ".join(name.lower().split()).replace(" (", "(").replace(" ,", ",")
        if not is_type_name(name := _SERIALS.get(name, name)):
            return None
        try:
            with self._attempt():
                cast = self._connection.execute(f"SELECT CAST(NULL AS {name})".encode()).pgresult
        except UnreadableError:
            raise
        except QueryError:
            return None
        assert cast
        query = sql.SQL("SELECT format_type({}, nullif({}, -1))")
        return str(self.fetch(query.format(cast.ftype(0), cast.fmod(0)))[0][0])

    def fetch(self, query: sql.Composed) -> list[tuple[Any, ...]]:
        with self._attempt():
            return self._connection.execute(query).fetchall()

    def measure(self, rows: Rows, wanted: Mapping[Hashable, Aggregate]) -> dict[Hashable, Any]:
        """All in one pass. One that cannot be computed gives its QueryError instead."""
        try:
            return self._aggregate(rows, wanted)
        except UnreadableError:
            raise
        except QueryError as error:
            if len(wanted) == 1:
                return dict.fromkeys(wanted, error)
        # Most errors show on no rows at all, and then the rest still need only one pass.
        found = {}
        for key, aggregate in wanted.items():
            try:
                self._aggregate(rows, {key: aggregate}, "WHERE false")
            except UnreadableError:
                raise
            except QueryError as error:
                found[key] = error
        rest = [item for item in wanted.items() if item[0] not in found]
        for part in [rest] if found else [rest[: len(rest) // 2], rest[len(rest) // 2 :]]:
            found |= self.measure(rows, dict(part)) if part else {}
        return found

    def own_figure(
        self, query: str, tables: Mapping[str, Rows], names: Mapping[str, str]
    ) -> object:
        """The one value that a user's query gives. Its placeholders stand for rows and columns."""
        values = {key: f"backstay_{key}" for key in tables}
        values |= {key: sql.Identifier(name).as_string() for key, name in names.items()}
        views = ", ".join(
            f"backstay_{key} AS NOT MATERIALIZED ({rows.select.as_string()})"
            for key, rows in tables.items()
        )
        wrapped = f"WITH {views} SELECT * FROM (\n{filled_in(query, values)}\n) AS q LIMIT 2"
        schemas = [sql.Identifier(rows.shape.name.schema).as_string() for rows in tables.values()]
        # Rolled back, so that whatever the query sets goes with it.
        with self._attempt(), self._connection.transaction(force_rollback=True):
            path = ", ".join([*schemas, "public"])
            self._connection.execute("SELECT set_config('search_path', %s, true)", [path])
            # In binary mode, the server refuses a second statement.
            found = self._connection.execute(wrapped.encode(), binary=True).fetchall()
        if len(found) != 1 or len(found[0]) != 1:
            raise QueryError("the query must give one row with one value")
        return found[0][0]

    def _aggregate(
        self, rows: Rows, wanted: Mapping[Hashable, Aggregate], condition: str = ""
    ) -> dict[Hashable, Any]:
        query = sql.SQL("SELECT {} FROM {} {} {}").format(
            sql.SQL(", ").join(each.expression for each in wanted.values()),
            rows.source,
            sql.SQL(" ").join(each.join for each in wanted.values() if each.join),
            sql.SQL(condition),
        )
        return dict(zip(wanted, self.fetch(query)[0], strict=True))

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        late = OutOfTimeError(f"the limit of {self._seconds:g} s was reached")
        if (left := self._deadline - time.monotonic()) <= 0:
            raise late
        try:
            with self._connection.transaction():
                self._connection.execute(_TIME_LEFT, [f"{round(left * 1000) + 1}ms"])
                yield
        except errors.QueryCanceled:
            raise late from None
        except errors.LockNotAvailable as error:
            raise UnreadableError(explain(error)) from error
        except errors.InvalidRegularExpression as error:
            raise QueryError(error.diag.message_primary) from error
        except psycopg.Error as error:
            if self._connection.closed:
                raise
            raise QueryError(explain(error)) from error
