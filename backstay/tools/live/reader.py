"""A reader on Trino or MySQL. Every query runs in the engine, and only its result comes back."""

from collections.abc import Mapping
from typing import Any

from psycopg import sql

from backstay.checks.foreign_types import category_of, standard_type
from backstay.checks.sql_names import composed, identifier
from backstay.checks.type_names import without_modifier
from backstay.domain.errors import OutOfTimeError, QueryError, UnreadableError
from backstay.domain.health import ColumnFigures, TableMetadata
from backstay.domain.schema import TableName
from backstay.domain.shape import Engine, Field, Shape
from backstay.tools.data_source import DataSource
from backstay.tools.live.connection import (
    Connection,
    NoSuchTableError,
    ScanCapError,
    Table,
)
from backstay.tools.rows.reader import Reader, Rows, only_value, with_placeholders

_ZONE_TABLES = (
    "the server does not know the time zone {}. Load its time zone tables, which "
    "mysql_tzinfo_to_sql does, or set time_zone to UTC"
)


class LiveReader(Reader):
    def __init__(self, source: DataSource, engine: Engine, connection: Connection) -> None:
        super().__init__(source)
        self._engine, self._connection = engine, connection
        self._dialect = connection.dialect(self._shape)
        self._tables: dict[TableName, tuple[Table, Shape]] = {}
        self._readable: set[TableName] = set()
        self._known_zones = {"UTC"}
        self._bytes_left = int(source.settings.max_scan_gigabytes * 1e9)

    def shape(self, name: str, schema: str) -> Shape:
        return self._shape(TableName.parse(name, schema))

    def readable(self, name: str, schema: str) -> Shape:
        if (shape := self.shape(name, schema)).name not in self._readable:
            self._readable.add(super().readable(name, schema).name)
        return shape

    def type_named(self, name: str) -> str | None:
        found = standard_type(name, self._engine)
        if category_of(found) == "X":
            return None
        return found if "(" in name else without_modifier(found)

    def fetch(self, query: sql.Composed) -> list[tuple[Any, ...]]:
        return self._run(self._dialect.render(query.as_string()))

    def for_people(self, query: sql.Composed) -> str:
        return self._dialect.render(query.as_string())

    def own_figure(
        self, query: str, tables: Mapping[str, Rows], names: Mapping[str, str]
    ) -> object:
        schema = next(iter(tables.values())).shape.name.schema
        rendered = self._dialect.render(with_placeholders(query, tables, names), rule_in=schema)
        try:
            return only_value(self._run(rendered))
        except NoSuchTableError as error:  # It is this query's trouble, and not the table's.
            raise QueryError(str(error)) from None

    def read_metadata(self, shape: Shape, earlier: TableMetadata | None) -> TableMetadata:
        """A column has no number here that outlasts a change, so it keeps the one it had."""
        numbers = {c.name: n for n, c in earlier.columns.items()} if earlier else {}
        for field in shape.fields:
            numbers.setdefault(field.name, max(numbers.values(), default=0) + 1)
        columns = {numbers[f.name]: ColumnFigures(f.name, f.type) for f in shape.fields}
        return TableMetadata(self._tables[shape.name][0].position, columns)

    def _run(self, query: str) -> list[tuple[Any, ...]]:
        if self._engine is Engine.MYSQL:  # It would give null for each time, with no error.
            for zone in self._dialect.zones - self._known_zones:
                probe = self._dialect.to_local("NOW()", zone)
                if self._answer(f"SELECT {probe}") == [(None,)]:
                    raise QueryError(_ZONE_TABLES.format(zone))
                self._known_zones.add(zone)
        return self._answer(query)

    def _answer(self, query: str) -> list[tuple[Any, ...]]:
        if self._bytes_left <= 0:
            raise ScanCapError
        try:
            answer = self._connection.query(query, self._seconds_left(), self._bytes_left)
        except ScanCapError:
            raise
        except OutOfTimeError:
            raise self._late() from None
        self._bytes_left -= answer.scanned_bytes
        return answer.rows

    def _shape(self, name: TableName) -> Shape:
        """Letter case is ignored if only one table then fits."""
        if name not in self._tables:
            found = self._connection.describe([name], self._seconds_left())
            fitting = [table for table in found if table.name == name] or found
            if not fitting:
                self._explain_absence(name)
            if len(fitting) != 1:
                problem = "has several tables called" if fitting else "has no table"
                raise UnreadableError(f"{self.source.name} {problem} {name}")
            known = fitting[0], shape_of(fitting[0], self._engine)
            self._tables[name] = self._tables[fitting[0].name] = known
        return self._tables[name][1]

    def _explain_absence(self, name: TableName) -> None:
        """An engine hides the tables that the user may not read."""
        try:
            self.fetch(composed("SELECT 1 FROM {} LIMIT 0", identifier(name)))
        except OutOfTimeError:
            raise
        except NoSuchTableError:
            return
        except QueryError as error:
            raise UnreadableError(f"{name} cannot be read: {error}") from None


def shape_of(table: Table, engine: Engine) -> Shape:
    fields = tuple(
        Field(
            column.name,
            column.type,
            # MySQL's BOOLEAN is this integer, and can hold other numbers too.
            "boolean" if native == "tinyint(1)" else native,
            category_of(column.type),
            column.nullable,
            column.default is not None,
            engine=engine,
        )
        for column in table.columns
        if (native := table.native_types.get(column.name))
    )
    keys = {name: tuple(columns) for name, columns in table.keys.items()}
    primary_key = keys.get(table.primary_key or "", ())
    return Shape(
        table.name, fields, primary_key, tuple(keys.values()), "", not table.is_view, engine
    )
