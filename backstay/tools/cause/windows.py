"""Samples of any table upstream, from the periods in which a goal was missed and from before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
from psycopg import sql

from backstay.checks.cause.joins import MATCHED
from backstay.checks.cause.segments import MOST_CHARACTERS, Window
from backstay.checks.sql_names import column, composed, identifier
from backstay.checks.type_names import is_moment, is_number
from backstay.domain.errors import QueryError
from backstay.domain.goal import Clock
from backstay.domain.origin import MissedPeriods
from backstay.domain.period import Period
from backstay.domain.quarantine import QuarantinePolicy
from backstay.domain.schema import ColumnUse, TableName
from backstay.domain.shape import Field, Shape
from backstay.tools.cause.upstream import Join, Upstream
from backstay.tools.rows import profile
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Reader, Rows, shown
from backstay.tools.rows.time_column import inferred_time_column

_ROWS_A_SIDE, _MOST_COLUMNS = 20_000, 40
_NORMAL_PERIODS = {Period.DAY: 14, Period.HOUR: 168}
_MOST_MISSED_PERIODS = 7


@dataclass(frozen=True)
class FocusSegment:
    """A segment that is to have as many rows in a sample as the whole table has."""

    condition: sql.Composable
    is_after: sql.Composable


@dataclass
class Windows:
    reader: Reader
    upstream: Upstream
    missed_periods: MissedPeriods
    clock: Clock
    _timelines: dict[TableName, Timeline | None] = field(default_factory=dict)
    _counted: dict[object, tuple[int, int]] = field(default_factory=dict)

    @cached_property
    def missed(self) -> list[datetime]:
        """The first periods of the latest unbroken run."""
        *earlier, first = sorted(self.missed_periods.starts)
        run = [first]
        while (before := self.clock.shifted(run[0], -1)) in earlier:
            run.insert(0, before)
        return run[:_MOST_MISSED_PERIODS]

    @cached_property
    def normal(self) -> list[datetime]:
        back = range(-_NORMAL_PERIODS[self.clock.period], 0)
        periods = (self.clock.shifted(self.missed[0], number) for number in back)
        return [each for each in periods if each not in self.missed_periods.starts]

    def shape(self, table: TableName) -> Shape:
        return self.reader.readable(table.name, table.schema)

    def timeline(self, table: TableName) -> Timeline | None:
        """By the column from which the missed periods' time comes, or else the likeliest one."""
        if table not in self._timelines:
            shape, name = self.shape(table), self._inherited_time(table)
            name = name or inferred_time_column(self.reader, shape, datetime.now(UTC))
            self._timelines[table] = Timeline.of(shape, QuarantinePolicy(name), self.clock)
        return self._timelines[table]

    def volume_ratio(self, table: TableName) -> float:
        """Its rows a period, now against before. One that is not over counts only if it must."""
        now = datetime.now(UTC)
        over = [each for each in self.missed if self.clock.shifted(each, 1) <= now]
        periods = len(over) or max((now - self.missed[0]) / self.clock.period.length, 0.01)
        before, after = self._counts(table, over or self.missed)
        return after / periods / (max(before, 1) / len(self.normal))

    def _counts(self, table: TableName, missed: Sequence[datetime]) -> tuple[int, int]:
        """The rows of the normal periods, and of those."""
        if known := self._counted.get(key := (table, tuple(missed))):
            return known
        timeline, source = self._needed_timeline(table), Rows(self.shape(table)).source
        self.reader.only_since(self.shape(table), timeline.field.name, self.normal[0])
        sides = {
            side: profile.figure("count(*) FILTER (WHERE {})", timeline.in_periods(starts))
            for side, starts in enumerate([self.normal, missed])
        }
        both = timeline.in_periods([*self.normal, *self.missed])
        found = profile.measure(self.reader, source, sides, both)
        return self._counted.setdefault(key, (found[0], found[1]))

    def repeats(self, table: TableName) -> list[tuple[float, float]]:
        """Before and now, the share of rows that another equals in all but its key.

        One pair is for rows that arrived together, and one also counts those that came later.
        """
        shape, timeline = self.shape(table), self._needed_timeline(table)
        figures = {"rows": profile.ROW_COUNT}
        for name, left_out in {"exact": "", "later": timeline.field.name}.items():
            own = [f.name for f in shape.fields if f.name not in (*shape.primary_key, left_out)]
            values = [sql.SQL("CAST({} AS text)").format(column(each)) for each in own]
            if values:
                figures[name] = profile.figure("count(DISTINCT ({}))", sql.SQL(", ").join(values))
        before, after = (
            profile.measure(self.reader, Rows(shape).source, figures, timeline.in_periods(starts))
            for starts in (self.normal, self.missed)
        )
        return [(_repeated(before, name), _repeated(after, name)) for name in figures]

    def read(
        self,
        table: TableName,
        names: Sequence[str] = (),
        *,
        whole: bool,
        join: Join | None = None,
        focus: FocusSegment | None = None,
    ) -> Window:
        """With `whole`, also the other columns, of which some may pick out a segment."""
        shape, timeline = self.shape(table), self._needed_timeline(table)
        others = (f for f in shape.fields if f.category in "SBEN" and not is_moment(f.type))
        by_use = sorted(others if whole else (), key=lambda each: each.category == "N")
        fields = list(dict.fromkeys([*map(shape.needed, names), *by_use]))[:_MOST_COLUMNS]
        counts, is_after = self._counts(table, self.missed), self.is_missed(table)
        rate = _rate(is_after, *counts)
        if focus:
            is_after, counted = focus.is_after, self.rows_of(table, join)
            query = "SELECT count(*), count(*) FILTER (WHERE {}) {} AND {}"
            ((total, after),) = self.reader.fetch(
                composed(query, is_after, counted, focus.condition)
            )
            own = _rate(is_after, total - after, after)
            rate = composed("CASE WHEN {} THEN {} ELSE {} END", focus.condition, own, rate)
        values = [self.seconds(table), timeline.period, is_after, rate, *map(_value, fields)]
        values += [self.value(table, MATCHED)] if join else []
        draw = self.reader.draw(shape) if max(counts) > _ROWS_A_SIDE else sql.SQL("0")
        parts = sql.SQL(", ").join(values), self.rows_of(table, join), draw, rate
        rows = self.reader.fetch(composed("SELECT {} {} AND {} < {}", *parts))
        if not rows:
            raise QueryError(f"{table} has no rows from that time")
        times, periods, sides, rates, *read = zip(*rows, strict=True)
        columns = {
            each.name: np.array(own, dtype=float if is_number(each.type) else object)
            for each, own in zip(fields, read, strict=False)
        }
        columns |= {MATCHED: np.array(read[-1], dtype=float)} if join else {}
        numbers = np.unique(np.array(periods, dtype=object), return_inverse=True)[1]
        weights = 1 / np.array(rates, dtype=float)
        return Window(np.array(times), numbers, np.array(sides, dtype=bool), columns, weights)

    def rows_of(self, table: TableName, join: Join | None) -> sql.Composable:
        """FROM and WHERE, for the normal periods and the missed ones."""
        both = self._needed_timeline(table).in_periods([*self.normal, *self.missed])
        return composed("FROM {} {} WHERE {}", Rows(self.shape(table)).source, _partner(join), both)

    def is_missed(self, table: TableName) -> sql.Composable:
        return self._needed_timeline(table).in_periods(self.missed)

    def seconds(self, table: TableName) -> sql.Composable:
        return composed("date_part('epoch', {})", self._needed_timeline(table).moment)

    def value(self, table: TableName, name: str) -> sql.Composable:
        """As a window has it."""
        return (
            sql.SQL("partner.found") if name == MATCHED else _value(self.shape(table).needed(name))
        )

    def _needed_timeline(self, table: TableName) -> Timeline:
        if timeline := self.timeline(table):
            return timeline
        raise QueryError(f"{table} has no column that says when its rows arrived")

    def _inherited_time(self, table: TableName) -> str | None:
        uses = [ColumnUse(self.missed_periods.table, self.missed_periods.time_column)]
        for use in uses:
            own = self.shape(table).field(use.column or "") if use.table == table else None
            if own and is_moment(own.type):
                return own.name
            uses += [each for each in self.upstream.inputs(use) if each not in uses]
        return None


def _rate(is_after: sql.Composable, *rows: int) -> sql.Composable:
    """The share of the rows that is sampled, given how many there are before and after."""
    before, after = (min(_ROWS_A_SIDE / max(each, 1), 1) for each in rows)
    return composed("CASE WHEN {} THEN {} ELSE {} END", is_after, after, before)


def _value(of: Field) -> sql.Composable:
    is_float = is_number(of.type)
    return (
        sql.SQL("CAST({} AS float8)").format(column(of.name))
        if is_float
        else shown(column(of.name), MOST_CHARACTERS)
    )


def _repeated(counts: Mapping[str, int], distinct: str) -> float:
    return 1 - counts[distinct] / counts["rows"] if counts["rows"] else 0


def _partner(join: Join | None) -> sql.Composable:
    if join is None:
        return sql.SQL("")
    theirs = sql.SQL(", ").join(sql.Identifier(right) for _, right in join.keys)
    equal = sql.SQL(" AND ").join(
        sql.SQL("{} = {}").format(column(left), sql.Identifier("partner", right))
        for left, right in join.keys
    )
    template = "LEFT JOIN (SELECT DISTINCT {}, 1 AS found FROM {}) AS partner ON {}"
    return sql.SQL(template).format(theirs, identifier(join.right), equal)
