"""Quarantine on PostgreSQL. The transaction is the stage, and its commit publishes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from psycopg import sql

from backstay.checks.quarantine import (
    UnverifiedError,
    require_all_held,
    require_as_approved,
    require_balance,
    way_back,
)
from backstay.checks.sql_names import column, identifier, type_sql
from backstay.checks.type_names import is_fractional, is_number, unlimited
from backstay.domain.errors import QueryError, RefusedError
from backstay.domain.plan import Hazard, Selection, Target, require_covered
from backstay.domain.quarantine import BOOKKEEPING, NUMBER, REASON, Holding, Tally, Way
from backstay.domain.schema import TableName
from backstay.domain.shape import Field, Shape
from backstay.tools.mover import (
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
from backstay.tools.postgres import sibling
from backstay.tools.postgres.executor import Run, transact
from backstay.tools.postgres.reader import PostgresReader
from backstay.tools.postgres.removal import child_hazards, deletions_elsewhere, note_uncastable
from backstay.tools.postgres.source import Source
from backstay.tools.reader import shown

_PICKED = "pg_temp.backstay_picked"
# A deferred trigger would otherwise run after the verification.
_NO_DEFERRING = "SET CONSTRAINTS ALL IMMEDIATE"
_MOVE = """
WITH moved AS (
    DELETE FROM {table} AS t USING {picked} AS picked WHERE {is_picked}
    RETURNING picked.reason AS backstay_reason, t.*
)
INSERT INTO {sibling} ({names})
SELECT {batch}, row_number() OVER (), t.backstay_reason, {detector}, {at}, {values} FROM moved AS t
"""


@dataclass(frozen=True)
class PostgresMover(Mover):
    source: Source
    seconds: float

    def preview(self, selection: Selection) -> Preview:
        with reading(self.source.reader(self.seconds)) as reader:
            shape = reader.readable(selection.table.name, selection.table.schema)
            note_uncastable(reader.fetch, selection)
            return _previewed(reader.fetch, shape, selection, vetted(selection))

    def set_aside(
        self, holding: Holding, selection: Selection, accepted: Sequence[Hazard], record: Record
    ) -> None:
        def work(run: Run, shape: Shape) -> None:
            note_uncastable(run.fetch, selection)
            keep = sql.SQL("CREATE TEMP TABLE {} ON COMMIT DROP AS {}")
            run.fetch(keep.format(sql.SQL(_PICKED), sql.SQL(vetted(selection))))
            run.fetch(sql.SQL("ANALYZE {}").format(sql.SQL(_PICKED)))
            found = _previewed(run.fetch, shape, selection, _PICKED)
            require_as_approved(selection, rows := found.selection.rows or 0)
            require_covered(found.hazards, accepted)
            sibling.prepare(run.fetch, holding, shape, self.source.role)
            table, own = identifier(shape.name), {f.name: (column(f.name), f) for f in shape.fields}
            before = _tally(run.fetch, table, own)
            others = deletions_elsewhere(run.fetch, shape)
            run.fetch(_move(holding, shape))
            run.connection.execute(_NO_DEFERRING)
            if deletions_elsewhere(run.fetch, shape) != others:
                raise UnverifiedError("a trigger deleted rows from another table")
            held = {f.name: (_cast(f.name, f), f) for f in shape.fields}
            moved = _tally(run.fetch, sibling.rows_of(holding), held)
            require_balance(before, _tally(run.fetch, table, own), moved, rows)
            note_uncastable(run.fetch, selection)
            require_goals_met(run.fetch, selection)
            record(
                replace(ready(holding, rows, rows), identity=shape.identity, fields=shape.fields)
            )

        self._transact(selection.table, work)

    def bring_back(self, holding: Holding, corrections: Sequence[str], record: Record) -> None:
        def work(run: Run, shape: Shape) -> None:
            rows = sibling.rows_of(holding, holding.transfers[-1].numbers)
            require_all_held(holding, count := _tally(run.fetch, rows, {}).rows)
            if corrections:
                rows = _corrected(run, holding, rows, corrections)
            table, pairs = identifier(shape.name), way_back(holding, shape)
            own = {new.name: (column(new.name), new) for _, new in pairs}
            held = {new.name: (_cast(old.name, new), new) for old, new in pairs}
            before, moved = _tally(run.fetch, table, own), _tally(run.fetch, rows, held)
            insert = sql.SQL("INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {} AS t")
            names, values = map(sql.Identifier, held), (value for value, _ in held.values())
            run.fetch(insert.format(table, _LIST.join(names), _LIST.join(values), rows))
            run.connection.execute(_NO_DEFERRING)
            require_balance(_tally(run.fetch, table, own), before, moved, count)
            record(ready(holding, count, sibling.remove(run.fetch, holding)))

        self._transact(holding.table, work)

    def dispose(self, holding: Holding, record: Record) -> None:
        def work(run: Run) -> None:
            if not sibling.exists(run.fetch, holding.sibling):
                record(ready(holding, holding.held, 0))
                return
            if (numbers := holding.transfers[-1].numbers) is not None:
                found = _tally(run.fetch, sibling.rows_of(holding, numbers), {})
                require_all_held(holding, found.rows)
            rows = holding.held if numbers is None else len(numbers)
            record(ready(holding, rows, sibling.remove(run.fetch, holding)))

        transact(self.source.for_repairs, holding.sibling, work)

    def settle(self, holding: Holding) -> bool:
        """The quarantine table tells, once the transfer's transaction is over."""
        transfer, found = holding.transfers[-1], []

        def count(run: Run) -> None:
            # A transaction that has yet to commit has not made the table visible either.
            run.fetch(sibling.turn_on(holding.sibling))
            if sibling.exists(run.fetch, holding.sibling):
                found.append(_tally(run.fetch, sibling.rows_of(holding), {}).rows)
            elif transfer.way is Way.DISPOSED:
                found.append(0)

        if transfer.rows:  # It is stored before it commits.
            transact(self.source.for_repairs, holding.sibling, count)
        return found == [transfer.left]

    def held_rows(self, holding: Holding, most: int, skip: int) -> list[HeldRow]:
        names = [field.name for field in holding.fields]
        query = sql.SQL("SELECT {0}, {1}, {2} FROM {3} AS t ORDER BY {0} LIMIT {4} OFFSET {5}")
        values = _LIST.join(shown(column(name)) for name in names)
        parts = column(NUMBER), column(REASON), values, sibling.rows_of(holding), most, skip
        with reading(self.source.reader(self.seconds)) as reader:
            rows = reader.fetch(query.format(*parts))
        return [HeldRow(n, why, dict(zip(names, row, strict=True))) for n, why, *row in rows]

    def _transact(self, table: TableName, work: Callable[[Run, Shape], None]) -> None:
        def locked(run: Run) -> None:
            # Readers go on. A weaker lock would let a child row in, to vanish by cascade.
            run.lock(Target(table, ""), "EXCLUSIVE")
            reader = PostgresReader(run.connection, run.source)
            reader.allow(self.seconds)
            try:
                shape = reader.shape(table.name, table.schema)
            except QueryError as error:
                raise RefusedError(f"It was rolled back: {error}.") from error
            work(run, shape)

        transact(self.source.for_repairs, table, locked)


_LIST = sql.SQL(", ")


def _previewed(fetch: Fetch, shape: Shape, selection: Selection, picked: str) -> Preview:
    found = previewed(fetch, shape, selection, picked)
    return replace(found, hazards=(*found.hazards, *child_hazards(fetch, shape, picked)))


def _move(holding: Holding, shape: Shape) -> sql.Composed:
    names = [field.name for field in shape.fields]
    return sql.SQL(_MOVE).format(
        table=identifier(shape.name),
        picked=sql.SQL(_PICKED),
        is_picked=sql.SQL(shape.engine.is_row("picked")),
        sibling=identifier(holding.sibling),
        names=_LIST.join(map(sql.Identifier, (*BOOKKEEPING, *names))),
        batch=holding.id,
        detector=holding.detector,
        at=holding.at,
        values=_LIST.join(sql.SQL("CAST({} AS text)").format(column(name)) for name in names),
    )


def _corrected(
    run: Run, holding: Holding, rows: sql.Composable, corrections: Sequence[str]
) -> sql.Composable:
    """A copy of the rows, under the table's name, after the corrections."""
    copy, connection = sql.Identifier("pg_temp", holding.table.name), run.connection
    typed = _LIST.join(
        sql.SQL("{} AS {}").format(_cast(field.name, field), sql.Identifier(field.name))
        for field in holding.fields
    )
    create = sql.SQL("CREATE TEMP TABLE {} ON COMMIT DROP AS SELECT {}, {} FROM {} AS t")
    run.fetch(create.format(copy, column(NUMBER), typed, rows))
    path = f"pg_catalog, pg_temp, {sql.Identifier(holding.table.schema).as_string()}, public"
    # Until the savepoint ends, only temporary tables can be written, even by a function.
    with connection.transaction():
        connection.execute("SET LOCAL transaction_read_only = on")
        connection.execute("SELECT set_config('search_path', %s, true)", [path])
        for statement in corrections:
            run.fetch(sql.Composed([sql.SQL(statement)]))
    connection.execute("SET LOCAL search_path = pg_catalog, pg_temp")
    return copy


def _cast(name: str, field: Field) -> sql.Composable:
    """With no length, since a cast would cut a long value short where the column refuses it."""
    return sql.SQL("CAST(CAST({} AS text) AS {})").format(
        column(name), type_sql(unlimited(field.type))
    )


def _tally(
    fetch: Fetch, rows: sql.Composable, values: Mapping[str, tuple[sql.Composable, Field]]
) -> Tally:
    """As numeric, whose sums are exact. NaN and infinity would swallow the rest."""
    sums = {
        name: sql.SQL(
            "coalesce(sum(CAST({0} AS numeric)) FILTER (WHERE {0} > '-Infinity' "
            "AND {0} < 'Infinity'), 0)"
            if is_fractional(field.type)
            else "coalesce(sum(CAST({0} AS numeric)), 0)"
        ).format(value)
        for name, (value, field) in values.items()
        if is_number(field.type)
    }
    listed = _LIST.join([sql.SQL("count(*)"), *sums.values()])
    ((count, *totals),) = fetch(sql.SQL("SELECT {} FROM {} AS t").format(listed, rows))
    return Tally(count, dict(zip(sums, totals, strict=True)))
