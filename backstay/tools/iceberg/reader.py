"""A reader on Iceberg tables. The columns that queries name are copied into a scratch DuckDB."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from psycopg import sql
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.expressions import (
    AlwaysTrue,
    BooleanExpression,
    GreaterThanOrEqual,
    IsNull,
    Reference,
)
from pyiceberg.expressions.literals import literal
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table

from backstay.checks.sql_names import identifier
from backstay.checks.type_names import is_zoned
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.health import TableMetadata
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.iceberg import files
from backstay.tools.iceberg.lake import Lake
from backstay.tools.iceberg.metadata import metadata_of, shape_of, type_named
from backstay.tools.iceberg.schema import path_of
from backstay.tools.rows.reader import Reader, Rows, only_value, with_placeholders
from backstay.tools.system.temporary import temporary_folder

FILE, PLACE = "backstay_file", "backstay_place"

_TABLE = re.compile(r'FROM "((?:[^"]|"")+)"\."((?:[^"]|"")+)"')
# Their messages quote no row.
_ABOUT_THE_QUERY = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)


@contextmanager
def reader_of(lake: Lake, seconds: float) -> Iterator["LakeReader"]:
    settings: dict[str, Any] = {
        "memory_limit": f"{lake.settings.memory_megabytes}MB",
        # Each thread needs memory of its own.
        "threads": max(lake.settings.memory_megabytes // 256, 1),
        # A user's SQL runs here, and must reach no file and no network.
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with (
        lake.catalog() as catalog,
        temporary_folder("lake") as scratch,
        closing(duckdb.connect(Path(scratch, "backstay_scratch.db"), config=settings)) as engine,
    ):
        engine.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        reader = LakeReader(lake, catalog, engine)
        reader.allow(seconds)
        yield reader


@dataclass
class OpenedTable:
    """A table at one snapshot."""

    table: Table
    shape: Shape
    snapshot: int | None
    # A row's id is the number of its file in this list, and its place in that file.
    files: list[FileScanTask] | None = None
    copied: set[str] | None = None
    # Each rule and goal asks, and only the manifests tell.
    has_equality_deletes: bool = False

    def find_files(self, row_filter: BooleanExpression) -> list[FileScanTask]:
        if not self.has_equality_deletes:
            try:
                return files.files_of(self.table, self.snapshot, row_filter)
            except (ValueError, NotImplementedError) as error:
                if "equality deletes" not in str(error):
                    raise
                self.has_equality_deletes = True
        raise QueryError(
            f"{self.shape.name} has equality deletes, such as Flink's upserts write, and Backstay "
            "cannot read rows through them. Compact the table until none remain (in Spark, with "
            "rewrite_data_files and remove-dangling-deletes), or check a copy that has none"
        )


class LakeReader(Reader):
    def __init__(self, lake: Lake, catalog: Catalog, engine: duckdb.DuckDBPyConnection) -> None:
        super().__init__(lake)
        self.catalog, self.engine = catalog, engine
        self._opened: dict[TableName, OpenedTable] = {}

    def shape(self, name: str, schema: str) -> Shape:
        return self.opened(TableName.parse(name, schema)).shape

    def readable(self, name: str, schema: str) -> Shape:
        return self.shape(name, schema)

    def opened(self, name: TableName) -> OpenedTable:
        """In another letter case too, as engines that fold names have written it."""
        for spelling in dict.fromkeys([name, TableName(name.schema.lower(), name.name.lower())]):
            if spelling not in self._opened:
                try:
                    table = self.catalog.load_table(path_of(spelling))
                except (NoSuchTableError, NoSuchNamespaceError):
                    continue
                current = table.current_snapshot()
                self._opened[spelling] = OpenedTable(
                    table, shape_of(spelling, table), current.snapshot_id if current else None
                )
            return self._opened[spelling]
        raise UnreadableError(f"{self.source.name} has no table {name}")

    def move_to(self, name: TableName, snapshot: int) -> None:
        opened = self._opened[name]
        self._opened[name] = OpenedTable(opened.table, opened.shape, snapshot)

    def only_since(self, shape: Shape, name: str, moment: datetime) -> None:
        opened, kind = self._opened[shape.name], shape.types[name]
        moment -= timedelta(days=1)  # The column may be in any zone.
        naive = moment.date() if kind == "date" else moment.replace(tzinfo=None)
        bound = (moment if is_zoned(kind) else naive).isoformat()
        recent: BooleanExpression = GreaterThanOrEqual(term=Reference(name), value=literal(bound))
        recent |= IsNull(term=Reference(name))
        try:
            opened.files = opened.find_files(recent)
        except ValueError:  # The snapshot is from before the column had this name.
            return

    def type_named(self, name: str) -> str | None:
        return type_named(name)

    def read_metadata(self, shape: Shape, earlier: TableMetadata | None) -> TableMetadata:
        return metadata_of(self._opened[shape.name].table, earlier)

    def draw(self, shape: Shape) -> sql.Composable:
        return sql.SQL(f"(hash(t.{FILE} * 4294967296 + t.{PLACE}) % 1073741824) / 1073741824")

    def fetch(self, query: sql.Composed) -> list[tuple[Any, ...]]:
        return self._rows(query.as_string())

    def own_figure(
        self, query: str, tables: Mapping[str, Rows], names: Mapping[str, str]
    ) -> object:
        for rows in tables.values():
            self._copy(self._opened[rows.shape.name], set(rows.shape.types))
        return only_value(self._rows(with_placeholders(query, tables, names)))

    def run(self, query: str) -> pa.Table | None:
        """On what has been copied so far."""
        timer = threading.Timer(self._seconds_left(), self.engine.interrupt)
        timer.start()
        try:
            found = self.engine.sql(query)
            return None if found is None else found.to_arrow_table()
        except duckdb.InterruptException:
            raise self._late() from None
        except duckdb.OutOfMemoryException:
            raise UnreadableError("it needs more than the lake's memory_megabytes") from None
        except _ABOUT_THE_QUERY as error:
            raise QueryError(str(error).splitlines()[0]) from None
        except duckdb.Error as error:
            raise QueryError(f"a value was refused ({type(error).__name__})") from None
        finally:
            timer.cancel()

    def prepare_for(self, *queries: str) -> None:
        """Code quotes every name, so these hold at least the names that they read."""
        text = "\n".join(queries)
        for parts in set(_TABLE.findall(text)):
            opened = self.opened(TableName(*(part.replace('""', '"') for part in parts)))
            named = {n for n in opened.shape.types if sql.Identifier(n).as_string() in text}
            self._copy(opened, named)

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        self.prepare_for(query)
        found = self.run(query)
        columns = found.columns if found is not None else ()
        return list(zip(*(values.to_pylist() for values in columns), strict=True))

    def _copy(self, opened: OpenedTable, names: set[str]) -> None:
        if opened.copied is not None and names <= opened.copied:
            return
        names |= opened.copied or set()
        table, name = opened.table, opened.shape.name
        fields = [each for each in table.schema().fields if each.name in names]
        schema = Schema(*fields or table.schema().fields[:1])
        if opened.files is None:
            opened.files = opened.find_files(AlwaysTrue())
        target, namespace = identifier(name).as_string(), sql.Identifier(name.schema).as_string()
        self.run(f"CREATE SCHEMA IF NOT EXISTS {namespace}")
        self.engine.register("piece", _placed(files.arrow_schema(schema).empty_table(), 0, 0))
        self.run(f"CREATE OR REPLACE TABLE {target} AS FROM piece")
        for number, file in enumerate(opened.files):
            start = 0
            for piece in files.pieces(table, file, schema):
                self.engine.register("piece", _placed(piece, number, start))
                self.run(f"INSERT INTO {target} FROM piece")
                start += len(piece)
        self.engine.unregister("piece")
        opened.copied = names


def _placed(rows: pa.Table, file: int, start: int) -> pa.Table:
    rows = rows.append_column(FILE, pa.array(np.full(len(rows), file, np.int32)))
    return rows.append_column(PLACE, pa.array(np.arange(start, start + len(rows))))
