"""Quarantine on PostgreSQL. The transaction is the stage, and its commit publishes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import psycopg
from psycopg import sql

from backstay.checks.quarantine import (
    naming_matches,
    needed_since,
    require_all_corrected,
    require_all_held,
    require_as_approved,
)
from backstay.checks.sql_names import column, type_sql
from backstay.checks.type_names import unlimited
from backstay.domain.errors import QueryError, RefusedError
from backstay.domain.plan import Hazard, HazardKind, Selection, Target, require_covered
from backstay.domain.quarantine import NUMBER, REASON, QuarantinedRows, RowAction
from backstay.domain.schema import TableName
from backstay.domain.shape import Field, Shape
from backstay.tools.postgres import quarantine_table, reinstating
from backstay.tools.postgres.executor import Attempt, refusal, transact
from backstay.tools.postgres.inheritance import Describe, members_of
from backstay.tools.postgres.moving_rows import PICKED, RowMove
from backstay.tools.postgres.publications import replication_hazards
from backstay.tools.postgres.reader import PostgresReader, reader_of
from backstay.tools.postgres.removal import child_hazards, constraint_hazards, note_uncastable
from backstay.tools.postgres.source import Source
from backstay.tools.rows.mover import (
    Fetch,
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
from backstay.tools.rows.reader import SAMPLE_CHARACTERS, shown

_LIST = sql.SQL(", ")
_PICK = """
CREATE TEMP TABLE {} ON COMMIT DROP AS
SELECT *, row_number() OVER (ORDER BY part, place) AS number FROM {} AS picked
"""


@dataclass(frozen=True)
class PostgresMover(Mover):
    source: Source
    seconds: float

    def preview(self, selection: Selection) -> Preview:
        with reading(reader_of(self.source, self.seconds)) as reader:
            shape = reader.readable(selection.table.name, selection.table.schema)
            note_uncastable(reader.fetch, selection)
            return _previewed(reader.fetch, shape, selection, vetted(selection))

    def set_aside(
        self,
        quarantined: QuarantinedRows,
        selection: Selection,
        accepted: Sequence[Hazard],
        record: Record,
    ) -> None:
        def work(run: Attempt, describe: Describe) -> None:
            shape = describe(selection.table)
            note_uncastable(run.fetch, selection)
            run.fetch(sql.SQL(_PICK).format(sql.SQL(PICKED), sql.SQL(vetted(selection))))
            run.fetch(sql.SQL("ANALYZE {}").format(sql.SQL(PICKED)))
            found = _previewed(run.fetch, shape, selection, PICKED)
            require_as_approved(selection, rows := found.selection.rows or 0)
            require_covered(found.hazards, accepted)
            members = members_of(run.fetch, describe, shape, PICKED)
            held = replace(
                quarantined, identity=shape.identity, fields=shape.fields, members=members
            )
            is_load = quarantined.table != selection.table
            if is_load and held.added_columns:
                raise RefusedError(
                    f"Some of the rows are in a child of {shape.name}, and its column "
                    f"{held.added_columns[0]} could not go into {quarantined.table} with them."
                )
            quarantine_table.prepare(run.fetch, held, self.source.role)
            is_one_way = any(h.kind is HazardKind.DATA_NOT_RECOVERABLE for h in found.hazards)
            RowMove(run, describe, shape, held, rows, is_one_way).carry_out()
            note_uncastable(run.fetch, selection)
            require_goals_met(run.fetch, selection)
            record(ready(replace(held, members=()) if is_load else held, rows, rows))

        self._transact(selection.table, work)

    def bring_back(
        self, quarantined: QuarantinedRows, corrections: Sequence[str], record: Record
    ) -> None:
        def work(run: Attempt, describe: Describe) -> None:
            shape, transfer = describe(quarantined.table), quarantined.transfers[-1]
            require_all_held(
                quarantined,
                count := quarantine_table.count(run.fetch, quarantined, transfer.numbers),
            )
            rows = quarantine_table.rows_of(quarantined, transfer.numbers)
            held = quarantined
            if corrections:
                needed = needed_since(quarantined, shape)
                rows = _corrected(run, quarantined, needed, rows, count, corrections)
                held = replace(quarantined, fields=(*quarantined.fields, *needed))
            planned = list(reinstating.insertions(run.fetch, describe, held, shape, rows))
            expected = [reinstating.as_held(run.fetch, each) for each in planned]
            try:
                paused = reinstating.put_back(run, shape, planned, expected, count)
            except psycopg.IntegrityError as error:
                raise RefusedError(
                    f"It was rolled back: {refusal(error)}. The rows are still in quarantine. "
                    "Reinstate them with a correction (--sql), or choose only those that fit "
                    "(--rows)."
                ) from error
            left = quarantine_table.remove(run.fetch, quarantined)
            record(ready(quarantined.with_last(replace(transfer, paused=paused)), count, left))

        self._transact(quarantined.table, work)

    def dispose(self, quarantined: QuarantinedRows, record: Record) -> None:
        def work(run: Attempt) -> None:
            numbers, exists = (
                quarantined.transfers[-1].numbers,
                quarantine_table.exists(run.fetch, quarantined.quarantine_table),
            )
            if numbers is not None:
                if not exists:
                    raise RefusedError(
                        f"{quarantined.quarantine_table} is gone. Restore it, or dispose of the "
                        "whole quarantine batch."
                    )
                require_all_held(
                    quarantined, quarantine_table.count(run.fetch, quarantined, numbers)
                )
            rows = quarantined.held if numbers is None else len(numbers)
            record(
                ready(
                    quarantined,
                    rows,
                    quarantine_table.remove(run.fetch, quarantined) if exists else 0,
                )
            )

        transact(self.source.for_repairs, quarantined.quarantine_table, work)

    def settle(self, quarantined: QuarantinedRows) -> bool:
        """The quarantine table tells, once the transfer's transaction is over."""
        transfer, found = quarantined.transfers[-1], []

        def count(run: Attempt) -> None:
            # A transaction that has yet to commit has not made the table visible either.
            run.fetch(quarantine_table.turn_on(quarantined.quarantine_table))
            if quarantine_table.exists(run.fetch, quarantined.quarantine_table):
                found.append(quarantine_table.count(run.fetch, quarantined))
            elif transfer.action is RowAction.DISPOSED:
                found.append(0)

        if transfer.rows:  # It is stored before it commits.
            transact(self.source.for_repairs, quarantined.quarantine_table, count)
        return found == [transfer.left]

    def held_rows(self, quarantined: QuarantinedRows, most: int, skip: int) -> list[HeldRow]:
        names = [*(field.name for field in quarantined.fields), *quarantined.added_columns]
        query = sql.SQL("SELECT {0}, {1}, {2} FROM {3} AS t ORDER BY {0} LIMIT {4} OFFSET {5}")
        values = _LIST.join(shown(column(name), SAMPLE_CHARACTERS + 1) for name in names)
        parts = (
            column(NUMBER),
            column(REASON),
            values,
            quarantine_table.rows_of(quarantined),
            most,
            skip,
        )
        with reading(reader_of(self.source, self.seconds)) as reader:
            rows = reader.fetch(query.format(*parts))
        return [HeldRow.of(n, why, dict(zip(names, row, strict=True))) for n, why, *row in rows]

    def _transact(self, table: TableName, work: Callable[[Attempt, Describe], None]) -> None:
        def locked(run: Attempt) -> None:
            # Readers go on. A weaker lock would let a child row in, to vanish by cascade.
            run.lock([Target(table, "")], "EXCLUSIVE")
            reader = PostgresReader(run.connection, run.source)
            reader.allow(self.seconds)

            def describe(name: TableName) -> Shape:
                try:
                    return reader.shape(name.name, name.schema)
                except QueryError as error:
                    raise RefusedError(f"It was rolled back: {error}.") from error

            work(run, describe)

        transact(self.source.for_repairs, table, locked)


def _previewed(fetch: Fetch, shape: Shape, selection: Selection, picked: str) -> Preview:
    found = previewed(fetch, shape, selection, picked)
    hazards = (
        *found.hazards,
        *child_hazards(fetch, shape, picked),
        *constraint_hazards(fetch, shape, picked),
        *replication_hazards(fetch, shape),
    )
    return replace(found, hazards=hazards)


def _corrected(
    run: Attempt,
    quarantined: QuarantinedRows,
    needed: Sequence[Field],
    rows: sql.Composable,
    count: int,
    corrections: Sequence[str],
) -> sql.Composable:
    """A copy of the rows, under the table's name, after the corrections. `needed` start as null."""
    copy, connection = sql.Identifier("pg_temp", quarantined.table.name), run.connection
    values = {field.name: reinstating.held_value(field.name, field) for field in quarantined.fields}
    for field in needed:
        values[field.name] = sql.SQL("CAST(NULL AS {})").format(type_sql(unlimited(field.type)))
    typed = _LIST.join(
        sql.SQL("{} AS {}").format(value, sql.Identifier(name)) for name, value in values.items()
    )
    create = sql.SQL("CREATE TEMP TABLE {} ON COMMIT DROP AS SELECT {}, {} FROM {} AS t")
    as_text = _LIST.join(map(column, (NUMBER, *quarantined.added_columns)))
    run.fetch(create.format(copy, as_text, typed, rows))
    path = f"pg_catalog, pg_temp, {sql.Identifier(quarantined.table.schema).as_string()}, public"
    # Until the savepoint ends, only temporary tables can be written, even by a function.
    with connection.transaction():
        connection.execute("SET LOCAL transaction_read_only = on")
        connection.execute("SELECT set_config('search_path', %s, true)", [path])
        updates = (sql.Composed([sql.SQL(naming_matches(each))]) for each in corrections)
        matched = {row[-1] for update in updates for row in run.fetch(update)}
    require_all_corrected(matched, count)
    connection.execute("SET LOCAL search_path = pg_catalog, pg_temp")
    return copy
