"""A sample of each period's rows. The database draws it, so only the sample is read out."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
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

_MAX_TEXT = 2000
_MOST_ROWS, _LEAST_ROWS = 5000, 100
# The most values for a table's whole history, which is in memory at once, and for one query.
_VALUES, _VALUES_AT_ONCE = 18_000_000, 500_000


def sample_size(clock: Clock, columns: int) -> int:
    return max(min(_VALUES // (clock.history * max(columns, 1)), _MOST_ROWS), _LEAST_ROWS)


def read_samples(
    reader: Reader,
    shape: Shape,
    timeline: Timeline | None,
    by_name: Mapping[str, Field],
    points: Sequence[Point],
    size: int,
) -> dict[datetime, RowSample]:
    """A sample of each of these periods. With no timeline, there is only one period."""
    fields, samples = list(dict.fromkeys(by_name.values())), dict[datetime, RowSample]()
    for some in _batches(points, size, _VALUES_AT_ONCE // len(fields)):
        period = timeline.period if timeline else sql.SQL("NULL")
        drawn = _drawn(reader.draw(shape), timeline, some, size)
        query = sql.SQL("{} WHERE {}").format(_select(shape, period, fields), drawn)
        rows: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)
        for row in reader.fetch(query) if any(point.rows for point in some) else ():
            rows[row[0]].append(row)
        by_start = {timeline.start_of(p) if timeline else some[0].start: r for p, r in rows.items()}
        samples |= {p.start: _sample(by_name, by_start.get(p.start, []), size) for p in some}
    return samples


def first_rows(reader: Reader, shape: Shape, fields: Sequence[Field]) -> RowSample:
    """A few, to try a model on."""
    by_name = {field.name: field for field in fields}
    select = _select(shape, sql.SQL("NULL"), list(by_name.values()))
    rows = reader.fetch(sql.SQL("{} LIMIT 20").format(select))
    return _sample(by_name, rows, len(rows))


def as_text(name: str) -> sql.Composable:
    return sql.SQL("left(CAST({} AS text), {})").format(column(name), _MAX_TEXT)


def _select(shape: Shape, period: sql.Composable, fields: Sequence[Field]) -> sql.Composable:
    number = sql.SQL("CAST({} AS double precision)")
    values = sql.SQL(", ").join(
        number.format(column(f.name)) if is_number(f.type) else as_text(f.name) for f in fields
    )
    return sql.SQL("SELECT {}, {} FROM {} AS t").format(period, values, identifier(shape.name))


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
        rate = 1.5 ** math.ceil(math.log(size / max(point.rows, 1), 1.5))
        by_rate[min(rate, 1)].append(point.start)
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


def _sample(by_name: Mapping[str, Field], rows: list[tuple[Any, ...]], size: int) -> RowSample:
    """Each row holds its period, and then each field once, even if that has several names."""
    order = np.random.default_rng(0).permutation(len(rows))[:size]
    _, *columns = zip(*(rows[place] for place in order), strict=True) if rows else [()]
    read = dict(zip(dict.fromkeys(by_name.values()), columns, strict=False))
    arrays, nans = dict[str, Values](), {}
    for name, field in by_name.items():
        values = read.get(field, ())
        if is_number(field.type):
            arrays[name] = np.array(values, dtype=float)
            nans[name] = int(np.isnan(arrays[name]).sum()) - values.count(None)
        else:
            arrays[name] = np.array([v and sys.intern(v) for v in values], dtype=object)
    return RowSample(arrays, nans)
