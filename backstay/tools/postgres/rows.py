"""Read-only, time-limited queries over a table's rows."""

import json
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import sql

from backstay.checks.sql_names import identifier, type_sql
from backstay.checks.type_names import unlimited
from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Connection, Source
from backstay.tools.rows.reader import shown

_IS_FINITE = "CAST({0} AS text) NOT IN ('NaN', 'Infinity', '-Infinity')"
_SUM = f"sum(CAST({{0}} AS numeric)) FILTER (WHERE {_IS_FINITE})"

# Tries the real cast on each distinct value, which works on every version and needs no temporary
# function. Grouping by the text also serves types without an equality operator.
_CAST_EACH_VALUE = """
DECLARE
    item record;
    failed bigint := 0;
    total numeric;
BEGIN
    FOR item IN EXECUTE {values} LOOP
        BEGIN
            IF {is_finite} THEN
                total := coalesce(total, 0) + {addend} * item.times;
            END IF;
        EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
            failed := failed + item.times;
        END;
    END LOOP;
    PERFORM set_config('backstay.result', json_build_array(failed, total::text)::text, true);
END
"""


@dataclass(frozen=True)
class Counts:
    rows: int
    nulls: int | None = None
    uncastable: int | None = None
    total: Decimal | None = None


def count_rows(source: Source, table: TableName) -> Counts:
    with source.reading() as connection:
        return Counts(
            *_one(connection, sql.SQL("SELECT count(*) FROM {}").format(identifier(table)))
        )


def count_column(
    source: Source,
    table: TableName,
    column: str,
    *,
    current_type: str,
    cast_to: str | None = None,
    is_measure: bool = False,
) -> Counts:
    """Rows and nulls; with `cast_to`, the values that fail; for a measure, the finite sum."""
    value: sql.Composable = sql.Identifier(column)
    if cast_to and not _has_cast(source, current_type, cast_to):
        # As the repair would do it.
        value, current_type = sql.SQL("CAST({} AS text)").format(value), "text"
    if cast_to:
        value = sql.SQL("CAST({} AS {})").format(value, type_sql(cast_to))
    query = sql.SQL("SELECT count(*), count(*) - count({}), count({}), {} FROM {}")
    fitting = value
    if cast_to and cast_to.startswith("character"):
        # This cast would cut a long value short instead of failing.
        whole = sql.SQL("CAST({} AS {})").format(
            sql.Identifier(column), type_sql(unlimited(cast_to))
        )
        fitting = sql.SQL("nullif({} = {}, false)").format(value, whole)

    def counting(counted: sql.Composable, summed: bool) -> sql.Composed:
        total = sql.SQL(_SUM).format(value) if summed else sql.NULL
        return query.format(sql.Identifier(column), counted, total, identifier(table))

    with source.reading() as connection:
        try:
            with connection.transaction():
                rows, nulls, fit, total = _one(connection, counting(fitting, is_measure))
            return Counts(rows, nulls, rows - nulls - fit if cast_to else None, total)
        except (psycopg.DataError, psycopg.IntegrityError):
            if not cast_to:
                raise
        rows, nulls, _, _ = _one(connection, counting(sql.Identifier(column), False))
        failed, total = _cast_each(connection, table, column, current_type, cast_to, is_measure)
        return Counts(rows, nulls, failed, total)


def profile_column(source: Source, table: TableName, column: str) -> tuple[int, int, int]:
    """Rows, nulls and distinct values."""
    query = sql.SQL(
        "SELECT count(*), count(*) - count({0}), count(DISTINCT CAST({0} AS text)) FROM {1}"
    ).format(sql.Identifier(column), identifier(table))
    with source.reading() as connection:
        rows, nulls, distinct = _one(connection, query)
        return rows, nulls, distinct


def sample_values(source: Source, table: TableName, column: str) -> list[str]:
    query = sql.SQL("SELECT {} FROM {} WHERE {} IS NOT NULL LIMIT 5")
    value = sql.Identifier(column)
    with source.reading() as connection:
        rows = connection.execute(query.format(shown(value), identifier(table), value))
        return [value for (value,) in rows]


def _has_cast(source: Source, current: str, target: str) -> bool:
    query = sql.SQL("SELECT CAST(x AS {}) FROM (SELECT CAST(NULL AS {}) LIMIT 0) AS t (x)")
    with source.reading() as connection, suppress(psycopg.errors.CannotCoerce):
        with connection.transaction():
            connection.execute(query.format(type_sql(target), type_sql(current)))
        return True
    return False


def _cast_each(
    connection: Connection, table: TableName, column: str, current: str, target: str, summed: bool
) -> tuple[int, Decimal | None]:
    values = sql.SQL(
        "SELECT CAST({0} AS text) AS text, count(*) AS times FROM {1} "
        "WHERE {0} IS NOT NULL GROUP BY 1"
    ).format(sql.Identifier(column), identifier(table))
    cast = sql.SQL("CAST(CAST(item.text AS {}) AS {})").format(type_sql(current), type_sql(target))
    body = sql.SQL(_CAST_EACH_VALUE).format(
        values=sql.Literal(values.as_string(connection)),
        is_finite=sql.SQL(_IS_FINITE).format(cast),
        addend=sql.SQL("CAST({} AS numeric)").format(cast) if summed else sql.NULL,
    )
    connection.execute(sql.SQL("DO {}").format(sql.Literal(body.as_string(connection))))
    (result,) = _one(connection, sql.SQL("SELECT current_setting('backstay.result')"))
    failed, total = json.loads(result)
    return failed, total and Decimal(total)


def _one(connection: Connection, query: sql.SQL | sql.Composed) -> tuple[Any, ...]:
    row = connection.execute(query).fetchone()
    assert row is not None
    return row
