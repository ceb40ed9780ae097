"""Measures rows in one snapshot. A query that fails does not affect the next one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from psycopg import sql

from backstay.checks.sql_names import composed, identifier
from backstay.checks.user_sql import filled_in
from backstay.domain.errors import OutOfTimeError, QueryError, UnreadableError
from backstay.domain.health import TableMetadata
from backstay.domain.result import Sample
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.data_source import DataSource

SAMPLE_CHARACTERS = 80


@dataclass(frozen=True)
class Rows:
    """A table's rows, or those of one batch. Queries know them as `t`."""

    shape: Shape
    # A column, and its value.
    batch: tuple[str, str] | None = None

    @property
    def select(self) -> sql.Composed:
        query = composed("SELECT * FROM {}", identifier(self.shape.name))
        if self.batch is None:
            return query
        return composed("{} WHERE {} = {}", query, sql.Identifier(self.batch[0]), self.batch[1])

    @property
    def source(self) -> sql.Composed:
        # Without `*` where possible, which a role with grants on single columns may not use.
        rows = composed("({})", self.select) if self.batch else identifier(self.shape.name)
        return composed("{} AS t", rows)


@dataclass(frozen=True)
class Aggregate:
    expression: sql.Composable
    # It must add no row.
    join: sql.Composable | None = None


def shown(value: sql.Composable, characters: int = SAMPLE_CHARACTERS) -> sql.Composed:
    return composed("left(CAST({} AS text), {})", value, characters)


def sample_of(keys: Sequence[str], names: Sequence[str], values: Sequence[str | None]) -> Sample:
    pairs = list(zip([*keys, *names], values, strict=True))
    return Sample(dict(pairs[: len(keys)]), dict(pairs[len(keys) :]))


class Reader(ABC):
    def __init__(self, source: DataSource) -> None:
        self.source = source
        self._seconds = self._deadline = 0.0

    def allow(self, seconds: float) -> None:
        """Sets one time limit for all the queries that follow."""
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    @abstractmethod
    def shape(self, name: str, schema: str) -> Shape:
        """`schema` is for a name that has none."""

    @abstractmethod
    def type_named(self, name: str) -> str | None:
        """The type's name as a `Field` spells it, or None if there is no such type."""

    @abstractmethod
    def fetch(self, query: sql.Composed) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def own_figure(
        self, query: str, tables: Mapping[str, Rows], names: Mapping[str, str]
    ) -> object:
        """The one value that a user's query gives. Its placeholders stand for rows and columns."""

    @abstractmethod
    def read_metadata(self, shape: Shape, earlier: TableMetadata | None) -> TableMetadata:
        """Reads only the table's metadata, and none of its rows."""

    def for_people(self, query: sql.Composed) -> str:
        """The query as a person would run it on this engine."""
        return query.as_string()

    def draw(self, shape: Shape) -> sql.Composable:
        """A number from 0 to 1 for each row of `t`: the same each time, if the rows have a key."""
        return sql.SQL("random()")

    def row_versions(self, shape: Shape) -> str | None:
        """Differs after any write, but reads every row. None if the rows do not tell."""
        return None

    def only_since(self, shape: Shape, name: str, moment: datetime) -> None:  # noqa: B027
        """No later query wants rows that are older, so files of them may be skipped."""

    def readable(self, name: str, schema: str) -> Shape:
        shape = self.shape(name, schema)
        try:
            self.fetch(composed("SELECT 1 FROM {} LIMIT 0", identifier(shape.name)))
        except QueryError as error:
            kind = OutOfTimeError if isinstance(error, OutOfTimeError) else UnreadableError
            raise kind(f"{shape.name} cannot be read: {error}") from error
        return shape

    def parents(self, name: str, governed: TableName, own: Shape) -> list[Shape]:
        """The tables that a reference may point to. A row may refer to another of its own batch."""
        parent = self.readable(name, governed.schema)
        return [parent, own] if parent.name == governed != own.name else [parent]

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self._late()
        return left

    def _late(self) -> OutOfTimeError:
        return OutOfTimeError(f"the limit of {self._seconds:g} s was reached")


def with_placeholders(query: str, tables: Mapping[str, Rows], names: Mapping[str, str]) -> str:
    values = {key: f"backstay_{key}" for key in tables}
    values |= {key: sql.Identifier(name).as_string() for key, name in names.items()}
    views = ", ".join(
        f"backstay_{key} AS NOT MATERIALIZED ({rows.select.as_string()})"
        for key, rows in tables.items()
    )
    return f"WITH {views} SELECT * FROM (\n{filled_in(query, values)}\n) AS q LIMIT 2"


def only_value(found: Sequence[Sequence[object]]) -> object:
    if len(found) != 1 or len(found[0]) != 1:
        raise QueryError("the query must give one row with one value")
    return found[0][0]
