"""The quarantine table beside an Iceberg table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchTableError, ValidationError
from pyiceberg.expressions import EqualTo, Reference
from pyiceberg.expressions.literals import literal
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.types import LongType, NestedField, StringType, TimestamptzType

from backstay.checks.quarantine import UnverifiedError
from backstay.domain.errors import RefusedError
from backstay.domain.quarantine import (
    BATCH,
    BOOKKEEPING,
    DETECTOR,
    NUMBER,
    REASON,
    TIME,
    QuarantinedRows,
)
from backstay.tools.iceberg import files
from backstay.tools.iceberg.metadata import TRANSFER
from backstay.tools.iceberg.schema import path_of

_TYPES = (StringType(), LongType(), StringType(), StringType(), TimestamptzType())


@dataclass(frozen=True)
class QuarantineTable:
    """One batch's part of it."""

    table: Table
    quarantined: QuarantinedRows

    @classmethod
    def find(cls, catalog: Catalog, quarantined: QuarantinedRows) -> "QuarantineTable | None":
        try:
            table = catalog.load_table(path_of(quarantined.quarantine_table))
        except NoSuchTableError:
            return None
        is_ours = set(BOOKKEEPING) <= set(table.schema().column_names)
        return cls(table, quarantined) if is_ours else None

    @classmethod
    def prepare(
        cls, catalog: Catalog, quarantined: QuarantinedRows, like: Schema
    ) -> "QuarantineTable":
        """Create it, or add the columns that it lacks."""
        numbered = enumerate(zip(BOOKKEEPING, _TYPES, strict=True), like.highest_field_id + 1)
        own = [NestedField(number, name, kind) for number, (name, kind) in numbered]
        schema = Schema(*own, *(NestedField(f.field_id, f.name, f.field_type) for f in like.fields))
        catalog.create_table_if_not_exists(path_of(quarantined.quarantine_table), schema)
        if not (found := cls.find(catalog, quarantined)):
            raise RefusedError(
                f"{quarantined.quarantine_table} exists, and is not a quarantine table. Rename it."
            )
        try:
            with found.table.update_schema() as update:
                update.union_by_name(schema)
        except ValidationError as error:
            raise RefusedError(
                f"{quarantined.quarantine_table} cannot take the table's columns: {error}. "
                "Reinstate or dispose of its rows, and then drop it."
            ) from None
        return found

    def labelled(self, rows: pa.Table, reasons: pa.ChunkedArray, first: int) -> pa.Table:
        same = {
            BATCH: self.quarantined.id,
            DETECTOR: self.quarantined.detector,
            TIME: self.quarantined.at,
        }
        for name, value in same.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        rows = rows.append_column(NUMBER, pa.array(np.arange(first, first + len(rows))))
        return rows.append_column(REASON, reasons)

    def commit(self, old: Sequence[FileScanTask], writer: files.Writer) -> None:
        mark = {TRANSFER: self.quarantined.transfers[-1].id}
        files.replace_files(self.table, MAIN_BRANCH, old, writer.finish(), mark)

    def rows(self, numbers: Sequence[int] | None = None) -> Iterator[pa.Table]:
        for file in self._files():
            for piece in files.pieces(self.table, file):
                yield piece.filter(self._is_among(piece, numbers))

    def count(self, numbers: Sequence[int] | None = None) -> int:
        return sum(map(len, self.rows(numbers)))

    def remove(self, numbers: Sequence[int] | None = None) -> None:
        """Safe to do again."""
        old, writer, expected = [], files.Writer(self.table), 0
        for file in self._files():
            pieces = files.pieces(self.table, file)
            if any(pc.any(self._is_among(piece, numbers)).as_py() for piece in pieces):
                old.append(file)
                for piece in files.pieces(self.table, file):
                    kept = piece.filter(pc.invert(self._is_among(piece, numbers)))
                    writer.add(kept)
                    expected += len(kept)
        if sum(file.record_count for file in writer.finish()) != expected:
            raise UnverifiedError(f"rewriting {self.quarantined.quarantine_table} would lose rows")
        if old:
            self.commit(old, writer)

    def _files(self) -> list[FileScanTask]:
        current = self.table.current_snapshot()
        is_own = EqualTo(term=Reference(BATCH), value=literal(self.quarantined.id))
        return files.files_of(self.table, current.snapshot_id if current else None, is_own)

    def _is_among(self, rows: pa.Table, numbers: Sequence[int] | None) -> pa.ChunkedArray:
        is_own = pc.fill_null(pc.equal(rows[BATCH], self.quarantined.id), False)
        if numbers is None:
            return is_own
        return pc.and_(is_own, pc.is_in(rows[NUMBER], pa.array(numbers, pa.int64())))
