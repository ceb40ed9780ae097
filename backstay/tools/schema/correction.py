"""From an origin with a known inverse to the rows that it is for, and how to watch those rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from math import log
from statistics import fmean, quantiles
from typing import Any

import psycopg

from backstay.checks.type_names import is_number, is_zoned
from backstay.domain.adaptation import Correction
from backstay.domain.errors import QueryError
from backstay.domain.origin import NULL, Origin
from backstay.domain.schema import Column, Relation
from backstay.playbooks.adapt.correct_values import inverted
from backstay.playbooks.statements import literal, quoted
from backstay.tools.postgres import adapted_rows
from backstay.tools.postgres.source import Connection, Source, explain

_SAMPLE, _FEWEST_ROWS, _BINS, _COMMON = 5000, 20, 12, 50


def correction_of(source: Source, origin: Origin, table: Relation) -> Correction:
    """Raises QueryError, with the reason why there is none."""
    column, time = table.column(origin.column or ""), table.column(origin.time_column or "")
    if not (column and time and origin.inverse and origin.since):
        raise QueryError(f"{table.name} no longer has the columns that the change was found in")
    zone, name, segment = (
        literal(source.settings.time_zone),
        quoted(time.name),
        origin.segment or {},
    )
    moment = name if is_zoned(time.base_type) else f"({name}::timestamp AT TIME ZONE {zone})"
    since = f"{name} >= {_as_value_of(time, origin.since, source)}"
    picked = " AND ".join(_is(table, each, value) for each, value in segment.items()) or "true"
    with _reading(source, table) as connection:
        changed = _values(connection, table, column, f"{since} AND {picked}", name)
        normal = _values(connection, table, column, f"NOT {since} AND {picked}", f"{name} DESC")
        if len(normal) < _FEWEST_ROWS:  # A new client has no past of its own.
            normal = _values(connection, table, column, f"NOT {since}", f"{name} DESC")
    if min(len(changed), len(normal)) < _FEWEST_ROWS:
        raise QueryError(f"too few rows of {table.name} show the change")
    correction = Correction(
        column.name,
        origin.inverse,
        time.name,
        origin.since.astimezone(UTC),
        picked if segment else "",
        moment,
        since,
        "",
        *_normality(column, normal, changed),
        row_values=tuple(literal(value) for value in segment.values() if value != NULL),
    )
    return _with_witness(source, correction, table)


def renewed(source: Source, correction: Correction, table: Relation) -> Correction | None:
    """For the rows that are still changed, after a backfill or a revert. None if none are."""
    name, time = quoted(table.name), table.column(correction.time_column)
    if not (time and table.column(correction.column)):
        return None
    if end := adapted_rows.reverted_at(source, name, correction):
        until = f"{quoted(time.name)} < {_as_value_of(time, end, source)}"
        correction = replace(correction, until=until)
    if not (start := adapted_rows.still_changed_from(source, name, correction)):
        return None
    since = f"{quoted(time.name)} >= {_as_value_of(time, start, source)}"
    return _with_witness(
        source, replace(correction, start=start.astimezone(UTC), since=since), table
    )


def _as_value_of(time: Column, moment: datetime, source: Source) -> str:
    """In the column's own terms, so that an index on it is used."""
    value = f"{literal(moment.astimezone(UTC).isoformat())}::timestamptz"
    zone = literal(source.settings.time_zone)
    return value if is_zoned(time.base_type) else f"({value} AT TIME ZONE {zone})"


@contextmanager
def _reading(source: Source, table: Relation) -> Iterator[Connection]:
    with source.reading() as connection:
        try:
            yield connection
        except psycopg.Error as error:
            raise QueryError(f"{table.name} could not be read: {explain(error)}") from None


def _is(table: Relation, name: str, value: str) -> str:
    column = table.column(name)
    if value == NULL:
        return f"{quoted(name)} IS NULL"
    is_numeric = column and is_number(column.base_type)
    return f"{quoted(name)}{'' if is_numeric else '::text'} = {literal(value)}"


def _values(
    connection: Connection, table: Relation, column: Column, where: str, order: str
) -> list[Any]:
    value = f"{quoted(column.name)}::{'float8' if is_number(column.type) else 'text'}"
    is_there = f"abs({value}) < 'Infinity'" if is_number(column.type) else f"{value} IS NOT NULL"
    query = f"SELECT {value} FROM {quoted(table.name)} WHERE {where} AND {is_there} "
    rows = connection.execute(f"{query} ORDER BY {order} LIMIT {_SAMPLE}".encode(), binary=True)
    return [each for (each,) in rows]


def _with_witness(source: Source, correction: Correction, table: Relation) -> Correction:
    """The first changed row, by its key if it has one, so that a view finds it by an index."""
    column, inverse = table.column(correction.column), correction.inverse
    restored = column and inverted(column, table.column(inverse.swapped_with or ""), inverse)
    if not restored:
        raise QueryError(f"the inverse does not fit the type of {correction.column}")
    value, time = quoted(correction.column), correction.time_column
    names = list(map(quoted, dict.fromkeys([*(table.primary_key or [time]), correction.column])))
    query = (
        f"SELECT {', '.join(f'{name}::text' for name in names)} FROM {quoted(table.name)} t "
        f"WHERE {correction.rows} AND {restored[correction.column]} <> {value} "
        f"ORDER BY t.{quoted(time)}, t.{value} DESC LIMIT 1"
    )
    with _reading(source, table) as connection:
        if not (row := connection.execute(query.encode(), binary=True).fetchone()):
            raise QueryError(f"no row of {table.name} shows the change")
    values = list(map(literal, row))
    witness = " AND ".join(f"{name} = {each}" for name, each in zip(names, values, strict=True))
    return replace(correction, witness=witness, row_values=(*correction.row_values, *values))


def _normality(column: Column, normal: Sequence[Any], changed: Sequence[Any]) -> tuple[str, float]:
    """As SQL: the log of the odds that a value is a normal one. Then its mean on normal values."""
    value = quoted(column.name)
    if is_number(column.type):
        edges = sorted({*quantiles(normal, n=_BINS), *quantiles(changed, n=_BINS)})
        sides = [[bisect_right(edges, each) for each in side] for side in (normal, changed)]
        place = f"width_bucket({value}::float8, ARRAY{edges}::float8[])"
        size = len(edges) + 1
    else:
        common = (Counter(side).most_common(_COMMON) for side in (normal, changed))
        words = list(dict.fromkeys(word for side in common for word, _ in side))
        places = {word: number for number, word in enumerate(words, start=1)}
        sides = [[places.get(each, 0) for each in side] for side in (normal, changed)]
        place = (
            f"coalesce(array_position(ARRAY[{', '.join(map(literal, words))}], {value}::text), 0)"
        )
        size = len(words) + 1

    def shares(side: list[int]) -> list[float]:
        counts = Counter(side)
        return [(counts[number] + 0.5) / (len(side) + size / 2) for number in range(size)]

    odds = [round(log(a / b), 3) for a, b in zip(*map(shares, sides), strict=True)]
    return f"(ARRAY{odds})[{place} + 1]", fmean(odds[number] for number in sides[0])
