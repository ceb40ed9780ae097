"""What each goal asks of the profiler, and the points of a series that its answers give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from psycopg import sql

from backstay.checks.goals import AGE, BAD_SHARE, ROWS
from backstay.checks.sql_names import column
from backstay.domain.contract import Clause, NotBlank, Rule
from backstay.domain.errors import OutOfTimeError, QueryError, UnreadableError
from backstay.domain.goal import Clock, Goal
from backstay.domain.kind import Kind
from backstay.domain.series import Point
from backstay.domain.shape import Field, Shape
from backstay.tools.rows import profile, rule_sql
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Aggregate, Reader, Rows

_NEWEST = "newest"


def breach_of(reader: Reader, shape: Shape, goal: Goal, alias: str) -> rule_sql.Breach:
    """The rows that count against completeness or consistency, as for a contract's rule."""
    fields = [shape.needed(name) for name in goal.columns]
    rule = Rule(goal.kind, goal.name, Clause("", 0), NotBlank(), goal.columns)
    if goal.kind is Kind.COMPLETENESS:
        return rule_sql.breach_of(rule, fields[0])
    assert goal.related_table
    parent = reader.readable(goal.related_table, shape.name.schema)
    return rule_sql.orphans(rule, fields, [parent], list(goal.related_columns), alias)


@dataclass
class GoalFigures:
    """One pass serves all of a table's goals, except that each uniqueness goal needs its own."""

    reader: Reader
    shape: Shape
    clock: Clock
    # None for a table with no time column, which is measured whole, as the current period.
    timeline: Timeline | None
    # A duplicate's earlier row is looked for from here on.
    horizon: datetime
    since: datetime
    now: datetime
    # By the goal's name: why it could not be measured.
    problems: dict[str, str] = field(default_factory=dict)
    # By period: the number of rows, the newest time, and each goal's bad rows under its name.
    _found: dict[str, dict[datetime, Any]] = field(default_factory=dict)

    def points(self, goals: Sequence[Goal], newest: datetime | None) -> list[Point]:
        """`newest` is the time of the last row before `since`, or else of the last write."""
        self._measure_goals(goals)
        goals = [goal for goal in goals if goal.name not in self.problems]
        points, counts = [], self._found[ROWS]
        start = self.since if newest and self.timeline else min(counts, default=self._end)
        while start < self._end:
            rows, end = counts.get(start, 0), self.clock.shifted(start, 1)
            if rows and self.timeline:
                newest = datetime.fromtimestamp(float(self._found[_NEWEST][start]), UTC)
            figures: dict[str, dict[str, float]] = {goal.name: {} for goal in goals}
            for goal in goals:
                if goal.kind is Kind.STABLE_VOLUME:
                    figures[goal.name][ROWS] = rows
                elif goal.kind is Kind.FRESHNESS and newest:
                    age = (min(end, self.now) - newest) / self.clock.period.length
                    figures[goal.name][AGE] = max(age, 0)
                elif goal.counts_bad_rows and rows:
                    bad = self._found.get(goal.name, {}).get(start, 0)
                    figures[goal.name][BAD_SHARE] = bad / rows
            points.append(Point(start, rows, figures))
            start = end
        return points

    def undated(self) -> int:
        if not self.timeline:
            return 0
        is_undated = sql.SQL("{} IS NULL").format(column(self.timeline.field.name))
        return profile.count_rows(self.reader, self.shape, is_undated)

    def _measure_goals(self, goals: Sequence[Goal]) -> None:
        """A goal that cannot be measured does not keep the others from being measured."""
        table, basics = Rows(self.shape).source, {ROWS: profile.ROW_COUNT}
        if self.timeline:
            basics[_NEWEST] = profile.newest_time(self.timeline.moment)
        bad_rows, own_passes = {}, []
        for number, goal in enumerate(goals):
            try:
                fields = list(map(self.shape.needed, goal.columns))
                if goal.kind in (Kind.COMPLETENESS, Kind.CONSISTENCY):
                    bad_rows[goal.name] = self._bad_rows(goal, fields[0], f"p{number}")
                elif goal.kind is Kind.UNIQUENESS and not self.shape.is_unique_on(fields):
                    own_passes.append((goal.name, *self._repeats(fields)))
            except QueryError as error:
                self.problems[goal.name] = str(error)
        try:
            self._measure(table, basics | bad_rows)
        except QueryError as error:
            if not bad_rows or _is_fatal(error, *bad_rows.values()):
                raise
            self._measure(table, basics)
            own_passes[:0] = [(name, table, figure) for name, figure in bad_rows.items()]
        for name, source, figure in own_passes:
            try:
                self._measure(source, {name: figure})
            except QueryError as error:
                if _is_fatal(error, figure):
                    raise
                self.problems[name] = str(error)

    def _bad_rows(self, goal: Goal, first: Field, alias: str) -> Aggregate:
        if self.timeline and first == self.timeline.field:
            raise QueryError("rows with no time are in no period; make the column `required`")
        return breach_of(self.reader, self.shape, goal, alias).count

    def _repeats(self, key: list[Field]) -> tuple[sql.Composable, Aggregate]:
        """The rows that share a key, oldest first, and the count of all but each key's first."""
        time = column(self.timeline.field.name) if self.timeline else sql.SQL("NULL")
        ranked = sql.SQL(
            "(SELECT {time} AS {name}, row_number() OVER (PARTITION BY {keys} {order}) AS "
            "backstay_standing FROM {table} WHERE {window} AND ({keys}) IN (SELECT {keys} FROM "
            "{table} WHERE {window} AND {has_key} GROUP BY {keys} HAVING count(*) > 1)) AS t"
        ).format(
            time=time,
            name=sql.Identifier(self.timeline.field.name if self.timeline else "time"),
            keys=rule_sql.key_of(key),
            order=sql.SQL("ORDER BY {}").format(time) if self.timeline else sql.SQL(""),
            table=Rows(self.shape).source,
            window=self._window(self.horizon),
            has_key=rule_sql.has_key(None, key),
        )
        return ranked, profile.figure("count(*) FILTER (WHERE t.backstay_standing > 1)")

    def _measure(self, source: sql.Composable, figures: dict[str, Aggregate]) -> None:
        window, current = self._window(self.since), self.clock.start_of(self.now)
        found = profile.measure(self.reader, source, figures, window, self.timeline)
        self._found |= found if self.timeline else {n: {current: v} for n, v in found.items()}

    def _window(self, start: datetime) -> sql.Composable:
        return self.timeline.between(start, self._end) if self.timeline else sql.SQL("true")

    @cached_property
    def _end(self) -> datetime:
        return self.clock.shifted(self.clock.start_of(self.now), 1)


def _is_fatal(error: QueryError, *figures: Aggregate) -> bool:
    """The table itself cannot be read. With a join, the trouble may be the related table's."""
    may_be_related = any(each.join for each in figures) and not isinstance(error, OutOfTimeError)
    return isinstance(error, UnreadableError) and not may_be_related
