"""A reader on one transaction of PostgreSQL."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors, sql

from backstay.checks.sql_names import column, identifier
from backstay.checks.type_names import is_type_name
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.health import TableMetadata
from backstay.domain.shape import Shape
from backstay.tools.postgres.deadline import limit_statements
from backstay.tools.postgres.source import Connection, Source, explain, read_sql
from backstay.tools.rows.reader import Reader, Rows, only_value, with_placeholders
from backstay.tools.system.documents import from_json

_HOLDS_ROWS = "SELECT relkind IN ('r', 'p', 'm') FROM pg_class WHERE oid = {}::oid"
# xmin is the transaction that wrote a row. A replica has it too, and VACUUM leaves it as it is.
_ROW_VERSIONS = "SELECT count(*), sum(xmin::text::bigint) FROM {}"
_SERIALS = {"smallserial": "smallint", "serial": "integer", "bigserial": "bigint"}


@contextmanager
def reader_of(source: Source, seconds: float) -> Iterator["PostgresReader"]:
    with source.reading() as connection:
        reader = PostgresReader(connection, source)
        reader.allow(seconds)
        yield reader


class PostgresReader(Reader):
    def __init__(self, connection: Connection, source: Source) -> None:
        super().__init__(source)
        self._connection = connection

    def shape(self, name: str, schema: str) -> Shape:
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

    def type_named(self, name: str) -> str | None:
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
            cursor = self._connection.execute(query)
            return cursor.fetchall() if cursor.description is not None else []

    def own_figure(
        self, query: str, tables: Mapping[str, Rows], names: Mapping[str, str]
    ) -> object:
        wrapped = with_placeholders(query, tables, names)
        schemas = [sql.Identifier(rows.shape.name.schema).as_string() for rows in tables.values()]
        # Rolled back, so that whatever the query sets goes with it.
        with self._attempt(), self._connection.transaction(force_rollback=True):
            path = ", ".join([*schemas, "public"])
            self._connection.execute("SELECT set_config('search_path', %s, true)", [path])
            # In binary mode, the server refuses a second statement.
            found = self._connection.execute(wrapped.encode(), binary=True).fetchall()
        return only_value(found)

    def read_metadata(self, shape: Shape, earlier: TableMetadata | None) -> TableMetadata:
        with self._attempt():
            ((document,),) = self._connection.execute(
                read_sql("table_metadata"), {"table": shape.identity}
            )
        return from_json(TableMetadata, document)

    def draw(self, shape: Shape) -> sql.Composable:
        if not shape.primary_key:
            return super().draw(shape)
        key = sql.SQL(", ").join(map(column, shape.primary_key))
        return sql.SQL("(hash_record(ROW({})) & 1073741823) / 1073741824::float8").format(key)

    def row_versions(self, shape: Shape) -> str | None:
        try:
            if not self.fetch(sql.SQL(_HOLDS_ROWS).format(shape.identity))[0][0]:
                return None
            ((rows, writers),) = self.fetch(sql.SQL(_ROW_VERSIONS).format(identifier(shape.name)))
        except UnreadableError:
            raise
        except QueryError:  # A role with grants on single columns may not read xmin.
            return None
        return f"{rows} {writers}"

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        left = self._seconds_left()
        try:
            with self._connection.transaction():
                limit_statements(self._connection, left)
                yield
        except errors.QueryCanceled:
            raise self._late() from None
        except errors.LockNotAvailable as error:
            raise UnreadableError(explain(error)) from error
        except errors.InvalidRegularExpression as error:
            raise QueryError(error.diag.message_primary) from error
        except psycopg.Error as error:
            if self._connection.closed:
                raise
            if error.diag.source_function == "exec_stmt_raise":  # Its words may quote a row.
                raise QueryError(f"a function raised an error ({error.sqlstate})") from error
            raise QueryError(explain(error)) from error
