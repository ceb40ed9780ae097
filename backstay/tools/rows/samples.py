"""A sample of each period's rows. The database draws it, so only the sample is read out."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from psycopg import sql

from backstay.checks.goals.sketches import RowSample, Values
from backstay.checks.sql_names import column, identifier
from backstay.checks.type_names import is_number
from backstay.domain.goal import Clock
from backstay.domain.series import Point
from backstay.domain.shape import Field, Shape
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Reader

MAX_TEXT = 2000

_MOST_ROWS, _LEAST_ROWS = 5000, 100
# Of all of a table's history, which is in memory at once, and of one query.
_VALUES, _VALUES_AT_ONCE = 18_000_000, 500_000


def sample_size(clock: Clock, columns: int) -> int:
    return max(min(_VALUES // (clock.history * max(columns, 1)), _MOST_ROWS), _LEAST_ROWS)


def read_samples(
    reader: Reader,
    shape: Shape,
    timeline: Timeline | None,
    fields: Sequence[Field],
    points: Sequence[Point],
    size: int,
) -> dict[datetime, RowSample]:
    """Of these periods, whose rows have been counted. With no timeline, there is only one."""
    samples: dict[datetime, RowSample] = {}
    for some in _batches(points, size, _VALUES_AT_ONCE // len(fields)):
        query = sql.SQL("SELECT {}, {} FROM {} AS t WHERE {}").format(
            timeline.period if timeline else sql.SQL("NULL"),
            sql.SQL(", ").join(map(_value, fields)),
            identifier(shape.name),
            _drawn(reader.draw(shape), timeline, some, size),
        )
        rows: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)
        for row in reader.fetch(query) if any(point.rows for point in some) else ():
            rows[row[0]].append(row)
        by_start = {timeline.start_of(p) if timeline else some[0].start: r for p, r in rows.items()}
        samples |= {p.start: _sample(fields, by_start.get(p.start, []), size) for p in some}
    return samples


def first_rows(reader: Reader, shape: Shape, fields: Sequence[Field]) -> RowSample:
    """A few, to try a model on."""
    query = sql.SQL("SELECT NULL, {} FROM {} AS t LIMIT 20")
    rows = reader.fetch(
        query.format(sql.SQL(", ").join(map(_value, fields)), identifier(shape.name))
    )
    return _sample(fields, rows, len(rows))


def _batches(points: Sequence[Point], size: int, most: int) -> Iterator[list[Point]]:
    batch, rows = list[Point](), 0
    for point in points:
        if batch and rows + min(point.rows, size) > most:
            yield batch
            batch, rows = [], 0
        batch.append(point)
        rows += min(point.rows, size)
    yield from [batch] if batch else []


def _drawn(
    draw: sql.Composable, timeline: Timeline | None, points: Sequence[Point], size: int
) -> sql.Composable:
    """Periods of about one size share a rate, so that the condition stays short."""
    by_rate = defaultdict(list)
    for point in points:
        by_rate[min(1.5 ** math.ceil(math.log(size / max(point.rows, 1), 1.5)), 1)].append(
            point.start
        )
    parts = [
        sql.SQL("({} AND {})").format(
            sql.SQL("{} < {}").format(draw, rate) if rate < 1 else sql.SQL("true"),
            timeline.in_periods(starts) if timeline else sql.SQL("true"),
        )
        for rate, starts in by_rate.items()
    ]
    if not timeline:
        return parts[0]
    span = timeline.between(points[0].start, timeline.clock.shifted(points[-1].start, 1))
    return sql.SQL("{} AND ({})").format(span, sql.SQL(" OR ").join(parts))


def _value(field: Field) -> sql.Composable:
    if is_number(field.type):
        return sql.SQL("CAST({} AS double precision)").format(column(field.name))
    return sql.SQL("left(CAST({} AS text), {})").format(column(field.name), MAX_TEXT)


def _sample(fields: Sequence[Field], rows: list[tuple[Any, ...]], size: int) -> RowSample:
    order = np.random.default_rng(0).permutation(len(rows))[:size]
    _, *columns = (
        zip(*(rows[place] for place in order), strict=True) if rows else [()] * (len(fields) + 1)
    )
    arrays: dict[str, Values] = {}
    nans = {}
    for field, values in zip(fields, columns, strict=True):
        if is_number(field.type):
            arrays[field.name] = np.array(values, dtype=float)
            nans[field.name] = int(np.isnan(arrays[field.name]).sum()) - values.count(None)
        else:
            arrays[field.name] = np.array([v and sys.intern(v) for v in values], dtype=object)
    return RowSample(arrays, nans)
