"""Quarantine on Iceberg. A branch is the stage, and moving main to its head publishes it.

A catalog has no commit across two tables. So rows are always written to where they go before they
leave where they were, and `settle` removes whichever copy is spare.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice

import numpy as np
import pyarrow as pa
from psycopg import sql
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import ancestors_of

from backstay.checks.quarantine import (
    added,
    naming_matches,
    require_all_corrected,
    require_all_held,
    require_as_approved,
    require_balance,
    way_back,
)
from backstay.checks.sql_names import column
from backstay.checks.type_names import is_number
from backstay.domain.errors import QueryError, RefusedError, UnavailableError
from backstay.domain.plan import Hazard, Selection, require_covered
from backstay.domain.quarantine import NUMBER, REASON, QuarantinedRows, RowAction, RowTotals
from backstay.domain.schema import TableName
from backstay.tools.iceberg import files
from backstay.tools.iceberg.branch import Branch
from backstay.tools.iceberg.lake import Lake
from backstay.tools.iceberg.quarantine_table import QuarantineTable
from backstay.tools.iceberg.reader import LakeReader, OpenedTable, reader_of
from backstay.tools.rows.mover import (
    HeldRow,
    Mover,
    Preview,
    Record,
    previewed,
    reading,
    ready,
    require_goals_met,
    vetted,
)

_CHECKSUM = "all columns, hashed,"
# The id and the name of each field in a nested type.
_NESTED = re.compile(r"(\d+): (.+?): (?:optional|required)")
_PIECE_ROWS = 100_000


@dataclass(frozen=True)
class IcebergMover(Mover):
    lake: Lake
    seconds: float

    def preview(self, selection: Selection) -> Preview:
        with reading(reader_of(self.lake, self.seconds)) as reader:
            shape = _writable(reader, selection.table).shape
            return previewed(reader.fetch, shape, selection, vetted(selection))

    def set_aside(
        self,
        quarantined: QuarantinedRows,
        selection: Selection,
        accepted: Sequence[Hazard],
        record: Record,
    ) -> None:
        def work(reader: LakeReader) -> None:
            opened = _writable(reader, selection.table)
            table, shape, schema = opened.table, opened.shape, opened.table.schema()
            reader.prepare_for(selection.query, selection.protected or "")
            reader.run(f"CREATE TEMP TABLE picked AS FROM {vetted(selection)} ORDER BY part, place")
            found = previewed(reader.fetch, shape, selection, "picked")
            require_as_approved(selection, rows := found.selection.rows or 0)
            require_covered(found.hazards, accepted)
            quarantine_table = QuarantineTable.prepare(reader.catalog, quarantined, schema)
            kept, moved = files.Writer(table), files.Writer(quarantine_table.table)
            old = _split(reader, opened, quarantine_table, kept, moved)
            branch = Branch(table, quarantined.transfers[-1].id)
            head = branch.stage(opened.snapshot, old, kept.finish())
            quarantine_table.commit((), moved)
            before, after = _changed(reader, opened, head)
            require_balance(before, after, _tally(reader, opened, quarantine_table.rows()), rows)
            reader.move_to(shape.name, head)
            require_goals_met(reader.fetch, selection)
            staged = ready(quarantined, rows, rows, head)
            record(replace(staged, identity=shape.identity, fields=shape.fields))
            branch.publish(opened.snapshot, head, schema.schema_id)

        self._until_published(quarantined, work)

    def bring_back(
        self, quarantined: QuarantinedRows, corrections: Sequence[str], record: Record
    ) -> None:
        def work(reader: LakeReader) -> None:
            opened, quarantine_table = (
                _writable(reader, quarantined.table),
                _quarantine_table(reader, quarantined),
            )
            numbers, schema = quarantined.transfers[-1].numbers, opened.table.schema()
            require_all_held(quarantined, count := quarantine_table.count(numbers))
            pairs, writer, tallies = (
                way_back(quarantined, opened.shape),
                files.Writer(opened.table),
                [],
            )
            for old, new in pairs:
                if set(_NESTED.findall(old.own_type)) - set(_NESTED.findall(new.own_type)):
                    raise RefusedError(
                        f"A field within {new.name} has been renamed or dropped. Copy the rows "
                        f"from {quarantined.quarantine_table} yourself, and dispose of the "
                        "quarantine batch."
                    )
            _require_still_out(opened, quarantined)
            held = quarantine_table.rows(numbers)
            for piece in (
                _corrected(reader, quarantined, held, corrections) if corrections else held
            ):
                piece = piece.select([old.name for old, _ in pairs])
                writer.add(piece := piece.rename_columns([new.name for _, new in pairs]))
                tallies.append(_tally(reader, opened, [piece]))
            branch = Branch(opened.table, quarantined.transfers[-1].id)
            head = branch.stage(opened.snapshot, (), writer.finish())
            before, after = _changed(reader, opened, head)
            require_balance(after, before, added(tallies), count)
            record(ready(quarantined, count, quarantined.held - count, head))
            branch.publish(opened.snapshot, head, schema.schema_id)

        self._until_published(quarantined, work)

    def dispose(self, quarantined: QuarantinedRows, record: Record) -> None:
        if (numbers := quarantined.transfers[-1].numbers) is not None:
            with reading(reader_of(self.lake, self.seconds)) as reader:
                require_all_held(quarantined, _quarantine_table(reader, quarantined).count(numbers))
        rows = quarantined.held if numbers is None else len(numbers)
        record(
            ready(quarantined, rows, quarantined.held - rows)
        )  # From here on, `settle` carries it out.

    def settle(self, quarantined: QuarantinedRows) -> bool:
        transfer = quarantined.transfers[-1]
        with reading(reader_of(self.lake, self.seconds)) as reader:
            if transfer.action is RowAction.DISPOSED:
                is_done = bool(transfer.rows)
            else:
                is_done = _is_published(reader, quarantined)
            quarantine_table = QuarantineTable.find(reader.catalog, quarantined)
            if quarantine_table and is_done != (transfer.action is RowAction.QUARANTINED):
                quarantine_table.remove(transfer.numbers)
            return is_done

    def held_rows(self, quarantined: QuarantinedRows, most: int, skip: int) -> list[HeldRow]:
        with reading(reader_of(self.lake, self.seconds)) as reader:
            pieces = _quarantine_table(reader, quarantined).rows()
            rows = (row for p in pieces for part in p.to_batches(1000) for row in part.to_pylist())
            found = [
                HeldRow.of(
                    row[NUMBER],
                    row[REASON],
                    {f.name: row[f.name] for f in quarantined.fields},
                )
                for row in islice(rows, skip, skip + most)
            ]
        return sorted(found, key=lambda row: row.number)

    def _until_published(
        self, quarantined: QuarantinedRows, work: Callable[[LakeReader], None]
    ) -> None:
        """A commit to main meanwhile is never overwritten. The work starts again from it."""
        attempts = self.lake.settings.publish_attempts
        for _ in range(attempts):
            with reading(reader_of(self.lake, self.seconds)) as reader:
                try:
                    return work(reader)
                except CommitFailedException:
                    pass
            if self.settle(quarantined):  # A commit that was sent twice fails the second time.
                return None
        raise UnavailableError(
            f"Others committed to {quarantined.table} during each of {attempts} attempts. Nothing "
            "was published. Try again, or raise publish_attempts."
        )


def _writable(reader: LakeReader, name: TableName) -> OpenedTable:
    opened = reader.opened(name)
    if opened.table.format_version > 2:
        raise RefusedError(f"{name} has Iceberg's format version 3, which cannot be written yet.")
    return opened


def _quarantine_table(reader: LakeReader, quarantined: QuarantinedRows) -> QuarantineTable:
    if found := QuarantineTable.find(reader.catalog, quarantined):
        return found
    raise RefusedError(
        f"{quarantined.quarantine_table} is gone. Restore it, or dispose of the quarantine batch."
    )


def _require_still_out(opened: OpenedTable, quarantined: QuarantinedRows) -> None:
    table, snapshot = opened.table, quarantined.transfers[0].snapshot
    line = {each.snapshot_id for each in ancestors_of(table.current_snapshot(), table.metadata)}
    if snapshot and table.snapshot_by_id(snapshot) and snapshot not in line:
        raise RefusedError(
            f"{quarantined.table} was rolled back to before the quarantine, so it may have these "
            "rows again. Check that, and dispose of the quarantine batch."
        )


def _is_published(reader: LakeReader, quarantined: QuarantinedRows) -> bool:
    transfer = quarantined.transfers[-1]
    try:
        opened = reader.opened(quarantined.table)
    except QueryError:
        if not transfer.rows:
            return False
        raise
    if transfer.action is RowAction.QUARANTINED and quarantined.identity not in (
        "",
        opened.shape.identity,
    ):
        return True  # The table was replaced, so the quarantine's copy is the only one.
    return Branch(opened.table, transfer.id).close()


def _split(
    reader: LakeReader,
    opened: OpenedTable,
    quarantine_table: QuarantineTable,
    kept: files.Writer,
    moved: files.Writer,
) -> list[FileScanTask]:
    """By position: deleting by key would take every copy, and by a filter, other rows too."""
    assert opened.files is not None
    old, count = [], 0
    for (number,) in reader.fetch(sql.SQL("SELECT DISTINCT part FROM picked ORDER BY 1").format()):
        old.append(opened.files[number])
        start = 0
        for piece in files.pieces(opened.table, old[-1]):
            picked = reader.run(
                f"SELECT place - {start} AS place, reason FROM picked WHERE part = {number} "
                f"AND place >= {start} AND place < {start + len(piece)} ORDER BY 1"
            )
            assert picked is not None
            is_picked = np.zeros(len(piece), bool)
            is_picked[picked["place"].to_numpy()] = True
            kept.add(piece.filter(~is_picked))
            moved.add(
                quarantine_table.labelled(piece.filter(is_picked), picked["reason"], count + 1)
            )
            start, count = start + len(piece), count + len(picked)
    return old


def _changed(reader: LakeReader, opened: OpenedTable, head: int) -> tuple[RowTotals, RowTotals]:
    """Read back: the files that only main has, and those that only the branch has."""
    table = opened.table
    main, staged = (
        {task.file.file_path: task for task in files.files_of(table, snapshot)}
        for snapshot in (opened.snapshot, head)
    )

    def only_in(one: dict[str, FileScanTask], other: dict[str, FileScanTask]) -> RowTotals:
        own = (one[path] for path in one.keys() - other.keys())
        return _tally(reader, opened, (rows for file in own for rows in files.pieces(table, file)))

    return only_in(main, staged), only_in(staged, main)


def _tally(reader: LakeReader, opened: OpenedTable, pieces: Iterable[pa.Table]) -> RowTotals:
    """Rewriting a file could change any value, so the rows' hashes are added up as well."""
    fields, tallies = opened.shape.fields, []
    exact = "sum(TRY_CAST({0} AS numeric(38, 9))) FILTER (WHERE {0} BETWEEN -1e20 AND 1e20)"
    sums = {f.name: sql.SQL(exact).format(column(f.name)) for f in fields if is_number(f.type)}
    everything = sql.SQL(", ").join(column(field.name) for field in fields)
    sums[_CHECKSUM] = sql.SQL("sum(hash({}))").format(everything)
    query = sql.SQL("SELECT {} FROM tallied AS t").format(sql.SQL(", ").join(sums.values()))
    for piece in pieces:
        reader.engine.register("tallied", files.conformed(piece, opened.table.schema()))
        (totals,) = reader.fetch(query)
        named = zip(sums, totals, strict=True)
        tallies.append(RowTotals(len(piece), {name: Decimal(total or 0) for name, total in named}))
    return added(tallies)


def _corrected(
    reader: LakeReader,
    quarantined: QuarantinedRows,
    held: Iterable[pa.Table],
    corrections: Sequence[str],
) -> Iterator[pa.Table]:
    """The rows, after the corrections have run on a copy of them under the table's name."""
    copy = sql.Identifier(quarantined.table.name).as_string()
    for number, piece in enumerate(held):
        reader.engine.register(
            "backstay_held", piece.select([NUMBER, *(f.name for f in quarantined.fields)])
        )
        start = f"INSERT INTO {copy}" if number else f"CREATE TEMP TABLE {copy} AS"
        reader.run(f"{start} FROM backstay_held")
    matched: set[int] = set()
    try:
        for statement in corrections:
            found = reader.run(naming_matches(statement))
            assert found is not None
            matched.update(found.columns[-1].to_pylist())
    except QueryError as error:
        raise RefusedError(f"The correction failed: {error}. Nothing was changed.") from None
    ((rows,),) = reader.fetch(sql.SQL("SELECT count(*) FROM {}").format(sql.SQL(copy)))
    require_all_corrected(matched, rows)
    for start_at in range(min(matched), max(matched) + 1, _PIECE_ROWS):
        yield reader.run(
            f"FROM {copy} WHERE {NUMBER} >= {start_at} AND {NUMBER} < {start_at + _PIECE_ROWS}"
        )
