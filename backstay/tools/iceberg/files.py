"""An Iceberg table's data files, read and written a piece at a time."""

from collections.abc import Iterable, Iterator, Sequence
from uuid import UUID

import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.io.pyarrow import (
    ArrowScan,
    _dataframe_to_data_files,
    _read_all_delete_files,
    schema_to_pyarrow,
)
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table

from backstay.domain.errors import RefusedError
from backstay.tools.iceberg import null_collections  # noqa: F401

_BUFFER_BYTES = 64_000_000
_ALL = AlwaysTrue()


def files_of(
    table: Table, snapshot: int | None, row_filter: BooleanExpression = _ALL
) -> list[FileScanTask]:
    """Roughly the oldest first. `row_filter` leaves out files that surely have no such row."""
    if snapshot is None:
        return []
    return list(table.scan(row_filter, snapshot_id=snapshot).plan_files())[::-1]


def pieces(table: Table, file: FileScanTask, schema: Schema | None = None) -> Iterator[pa.Table]:
    """Its live rows, in the same order every time.

    No filter is pushed down, since pyiceberg's filters disagree about NaN. Its public reader would
    hold the whole file in memory.
    """
    scan = ArrowScan(table.metadata, table.io, schema or table.schema(), _ALL)
    deletes = _read_all_delete_files(table.io, [file])
    for batch in scan._record_batches_from_scan_tasks_and_deletes([file], deletes):
        yield pa.Table.from_batches([batch])


def arrow_schema(schema: Schema) -> pa.Schema:
    """With no field ids, so that a writer matches columns by name."""
    return schema_to_pyarrow(schema, include_field_ids=False)


def conformed(rows: pa.Table, schema: Schema) -> pa.Table:
    """By name. A column that the rows lack is null, and one that the schema lacks is left out."""
    target, columns = arrow_schema(schema), []
    for field in target:
        is_there = field.name in rows.column_names
        try:
            values = _cast(rows[field.name], field.type) if is_there else None
        except pa.ArrowException:
            raise RefusedError(
                f"A value does not fit {field.name}, which is {field.type}."
            ) from None
        columns.append(pa.nulls(len(rows), field.type) if values is None else values)
        if columns[-1].null_count and not field.nullable:
            raise RefusedError(f"{field.name} is required, and a row has no value for it.")
    return pa.Table.from_arrays(columns, schema=target)


def _cast(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if kind == pa.uuid() and pa.types.is_string(values.type):  # As DuckDB gives them.
        return pa.chunked_array([[text and UUID(text).bytes for text in values.to_pylist()]], kind)
    return values.cast(kind)


class Writer:
    """Writes data files, which belong to the table only once a commit names them."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._waiting: list[pa.Table] = []
        self._written: list[DataFile] = []

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self._waiting.append(conformed(rows, self._table.schema()))
        if sum(each.nbytes for each in self._waiting) > _BUFFER_BYTES:
            self.finish()

    def finish(self) -> list[DataFile]:
        if self._waiting:
            rows, self._waiting = pa.concat_tables(self._waiting), []
            self._written += _dataframe_to_data_files(self._table.metadata, rows, self._table.io)
        return self._written


def replace_files(
    table: Table,
    branch: str,
    old: Sequence[FileScanTask],
    new: Iterable[DataFile],
    properties: dict[str, str],
) -> int:
    """One commit. Gives its snapshot."""
    with table.transaction() as transaction:
        update = transaction.update_snapshot(properties, branch=branch)
        with update.overwrite() if old else update.fast_append() as change:
            for task in old:
                change.delete_data_file(task.file)
            for file in new:
                change.append_data_file(file)
    return change.snapshot_id
