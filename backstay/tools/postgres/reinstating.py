"""Putting held rows back into a PostgreSQL table, and comparing them whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import sql

from backstay.checks.quarantine import UnverifiedError, member_way_back, way_back
from backstay.checks.sql_names import column, identifier, type_sql
from backstay.checks.type_names import unlimited
from backstay.domain.errors import RefusedError
from backstay.domain.quarantine import NUMBER, QuarantinedRows
from backstay.domain.schema import TableName
from backstay.domain.shape import Field, Shape
from backstay.tools.postgres import triggers
from backstay.tools.postgres.executor import Attempt
from backstay.tools.postgres.inheritance import Describe, find_member, only, tables_of
from backstay.tools.rows.mover import Fetch

_LIST = sql.SQL(", ")
_INSERT = "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {} AS t"
_CHECKSUM = "SELECT coalesce(sum(hashtextextended(CAST(ROW({}) AS text), 0)), 0) FROM {} AS t"
# The table is locked, so its newest rows are this transaction's. Very old ones can look as new,
# and cancel out, as they are counted both before and after.
_NEW_ROWS = "(SELECT * FROM {} AS t WHERE age(t.xmin) <= 0)"
# Any change to a row gives it another ctid, which is much cheaper to hash than its values.
_OLD_ROWS = """
SELECT count(*), sum(hashtidextended(t.ctid, t.tableoid::bigint)) FILTER (WHERE age(t.xmin) > 0)
FROM {} AS t
"""
# Arrays compare by their type's own equality, which may be in a schema that is not on the path.
_ALTERED = """
SELECT count(*) FROM {rows} AS t
WHERE CASE WHEN CAST({held} AS text) <> CAST({stored} AS text)
           THEN ARRAY[{held}] <> ARRAY[{stored}] END
"""


@dataclass(frozen=True)
class Insertion:
    """Held rows, and the one table that they go into."""

    table: TableName
    # Where they must turn up: in that table alone, or anywhere below it.
    within: sql.Composable
    rows: sql.Composable
    # Each held column, and the one that it goes into.
    pairs: Sequence[tuple[Field, Field]]
    # The table's, with those that are generated.
    columns: Sequence[str]

    @property
    def statement(self) -> sql.Composed:
        names = _LIST.join(sql.Identifier(new.name) for _, new in self.pairs)
        values = _LIST.join(held_value(old.name, new) for old, new in self.pairs)
        return sql.SQL(_INSERT).format(identifier(self.table), names, values, self.rows)


@dataclass(frozen=True)
class ExpectedRows:
    """What the new rows of a table must be, in these columns."""

    within: sql.Composable
    columns: Sequence[str]
    checksum: int


def held_value(name: str, field: Field) -> sql.Composable:
    """With no length, since a cast would cut a long value short where the column refuses it."""
    return sql.SQL("CAST(CAST({} AS pg_catalog.text) AS {})").format(
        column(name), type_sql(unlimited(field.type))
    )


def checksum(fetch: Fetch, rows: sql.Composable, values: Sequence[sql.Composable]) -> int:
    return int(fetch(sql.SQL(_CHECKSUM).format(_LIST.join(values), rows))[0][0])


def insertions(
    fetch: Fetch,
    describe: Describe,
    quarantined: QuarantinedRows,
    shape: Shape,
    rows: sql.Composable,
) -> Iterator[Insertion]:
    if not quarantined.members:
        pairs = way_back(quarantined, shape)
        yield Insertion(shape.name, identifier(shape.name), rows, pairs, list(shape.types))
        return
    tables, between = tables_of(fetch, shape), "(SELECT * FROM {} AS t WHERE {} BETWEEN {} AND {})"
    for member in quarantined.members:
        own = sql.SQL(between).format(rows, column(NUMBER), member.first, member.last)
        if fetch(sql.SQL("SELECT EXISTS {}").format(own))[0][0]:
            live = describe(find_member(tables, quarantined, shape, member))
            pairs = member_way_back(quarantined, shape, member, live)
            yield Insertion(live.name, only(live.name), own, pairs, list(live.types))


def as_held(fetch: Fetch, insertion: Insertion) -> ExpectedRows:
    """Refuses a value that its column would round or cut short."""
    values = []
    for old, new in insertion.pairs:
        held = held_value(old.name, new)
        values.append(stored := sql.SQL("CAST({} AS {})").format(held, type_sql(new.type)))
        altered = sql.SQL(_ALTERED).format(rows=insertion.rows, held=held, stored=stored)
        if new.type != unlimited(new.type) and (count := fetch(altered)[0][0]):
            raise RefusedError(
                f"{new.name} is {new.type}, which would round or cut the value in {count:,} of "
                "the rows, so they were refused. Correct them with --sql, or widen the column."
            )
    columns = [new.name for _, new in insertion.pairs]
    return ExpectedRows(insertion.within, columns, checksum(fetch, insertion.rows, values))


def put_back(
    run: Attempt,
    shape: Shape,
    planned: Sequence[Insertion],
    expected: Sequence[ExpectedRows],
    rows: int,
) -> tuple[str, ...]:
    """Gives the triggers and rules that were paused, because the rows came out altered with them.

    First all of them run. Then those that get a row before it is stored are paused, and then all.
    """
    fetch, found = run.fetch, triggers.insert_triggers(run.fetch, shape)
    attempts = list(dict.fromkeys([(), tuple(t for t in found if t.comes_first), tuple(found)]))
    (count, places), sums = _old_rows(fetch, shape), _new_rows(fetch, expected)
    wanted = [before + each.checksum for before, each in zip(sums, expected, strict=True)]
    for pausing in attempts:
        try:
            with run.connection.transaction():
                with triggers.paused(fetch, pausing):
                    triggers.write(run, shape, [each.statement for each in planned])
                if _old_rows(fetch, shape) != (count + rows, places):
                    raise UnverifiedError(f"{shape.name} did not gain exactly these {rows:,} rows")
                if _new_rows(fetch, expected) != wanted:
                    raise UnverifiedError("the rows came back with other values")
            break
        except (UnverifiedError, psycopg.IntegrityError, psycopg.NotSupportedError) as error:
            if pausing == attempts[-1] or not _may_be_altered(fetch, shape, error):
                raise
    return tuple(dict.fromkeys(map(str, pausing)))


def _may_be_altered(fetch: Fetch, shape: Shape, error: Exception) -> bool:
    """An overwritten value may not fit its partition or a constraint. A trigger's veto stands."""
    if not isinstance(error, psycopg.Error):
        return True
    if error.diag.source_function == "ExecBRInsertTriggers":  # It left its partition.
        return True
    refusing = TableName(error.diag.schema_name or "", error.diag.table_name or "")
    return refusing in tables_of(fetch, shape).values()


def _old_rows(fetch: Fetch, shape: Shape) -> tuple[int, object]:
    ((count, places),) = fetch(sql.SQL(_OLD_ROWS).format(identifier(shape.name)))
    return count, places


def _new_rows(fetch: Fetch, expected: Sequence[ExpectedRows]) -> list[int]:
    return [
        checksum(fetch, sql.SQL(_NEW_ROWS).format(each.within), list(map(column, each.columns)))
        for each in expected
    ]
