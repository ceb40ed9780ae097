"""From an origin with a known inverse to the rows that it is for, and how to watch those rows."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from math import log
from statistics import fmean, quantiles
from typing import Any

import psycopg

from backstay.checks.type_names import is_number, is_zoned
from backstay.domain.adaptation import Correction
from backstay.domain.errors import QueryError
from backstay.domain.origin import NULL, Origin
from backstay.domain.schema import Column, ConstraintKind, Relation
from backstay.playbooks.adapt.correct_values import inverted
from backstay.playbooks.statements import literal, quoted
from backstay.tools.postgres.source import Connection, Source, explain

_SAMPLE, _FEWEST_ROWS, _BINS, _COMMON = 5000, 20, 12, 50


def correction_of(source: Source, origin: Origin, table: Relation) -> Correction:
    """Raises QueryError, with the reason why there is none."""
    column, time = table.column(origin.column or ""), table.column(origin.time_column or "")
    if not (column and time and origin.inverse and origin.since):
        raise QueryError(f"{table.name} no longer has the columns that the change was found in")
    zone, name = literal(source.settings.time_zone), quoted(time.name)
    start = f"{literal(origin.since.astimezone(UTC).isoformat())}::timestamptz"
    moment = name if is_zoned(time.base_type) else f"({name}::timestamp AT TIME ZONE {zone})"
    since = f"{name} >= " + (
        start if is_zoned(time.base_type) else f"({start} AT TIME ZONE {zone})"
    )
    segment = origin.segment or {}
    picked = " AND ".join(_is(table, name, value) for name, value in segment.items())
    restored = inverted(column, table.column(origin.inverse.swapped_with or ""), origin.inverse)
    if not restored:
        raise QueryError(f"the inverse does not fit the type of {column.name}")
    rows = " AND ".join(filter(None, [since, picked]))
    with source.reading() as connection:
        try:
            changed = _values(connection, table, column, rows, name)
            earlier = f"NOT {since} AND {picked or 'true'}"
            normal = _values(connection, table, column, earlier, f"{name} DESC")
            if len(normal) < _FEWEST_ROWS:  # A new client has no past of its own.
                normal = _values(connection, table, column, f"NOT {since}", f"{name} DESC")
            differs = f"{rows} AND {restored[column.name]} <> {quoted(column.name)}"
            witness = _witness(connection, table, column, time, differs)
        except psycopg.Error as error:
            raise QueryError(f"{table.name} could not be read: {explain(error)}") from None
    if not witness or min(len(changed), len(normal)) < _FEWEST_ROWS:
        raise QueryError(f"too few rows of {table.name} show the change")
    condition = " AND ".join(
        f"{quoted(name)} = {literal(value)}" for name, value in witness.items()
    )
    values = [literal(value) for value in (*segment.values(), *witness.values()) if value != NULL]
    return Correction(
        column.name,
        origin.inverse,
        picked,
        moment,
        since,
        condition,
        *_normality(column, normal, changed),
        row_values=tuple(values),
    )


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


def _witness(
    connection: Connection, table: Relation, column: Column, time: Column, where: str
) -> dict[str, str]:
    """The first changed row, by its key if it has one, so that a view finds it by an index."""
    keys = (each.columns for each in table.constraints if each.kind is ConstraintKind.PRIMARY_KEY)
    names = list(dict.fromkeys([*next(keys, [time.name]), column.name]))
    listed = ", ".join(f"{quoted(name)}::text" for name in names)
    order = f"t.{quoted(time.name)}, t.{quoted(column.name)} DESC"
    query = f"SELECT {listed} FROM {quoted(table.name)} t WHERE {where} ORDER BY {order} LIMIT 1"
    return dict(
        zip(names, connection.execute(query.encode(), binary=True).fetchone() or (), strict=False)
    )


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
