"""A table's counts for each period. One pass serves all its goals but uniqueness."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from psycopg import sql

from backstay.checks.goals import AGE, BAD_SHARE, ROWS
from backstay.checks.sql_names import column, identifier
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.finding import Kind
from backstay.domain.goal import Clock, Goal
from backstay.domain.series import Point
from backstay.domain.shape import Shape
from backstay.tools.rows import goal_sql, rule_sql
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Aggregate, Reader

_NEWEST = "newest"
_NOT_IN_THE_PASS = (Kind.UNIQUENESS, Kind.STABLE_DISTRIBUTION)

Wanted = dict[tuple[str, str], Aggregate]


@dataclass
class Profiler:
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
    _found: dict[datetime, dict[tuple[str, str], float]] = field(default_factory=dict)

    def points(self, goals: Sequence[Goal], newest: datetime | None) -> list[Point]:
        """`newest` is the time of the last row before `since`, or else of the last write."""
        for goal in goals:  # Found here, a missing column costs no pass of its own.
            if missing := [name for name in goal.columns if not self.shape.field(name)]:
                self.problems[goal.name] = f"{self.shape.name} has no column {missing[0]}"
        goals = [goal for goal in goals if goal.name not in self.problems]
        self._measure([goal for goal in goals if goal.kind not in _NOT_IN_THE_PASS])
        for goal in goals:
            if goal.kind is Kind.UNIQUENESS:
                self._measure([goal])
        points, last = [], self.clock.start_of(self.now)
        never = self.clock.shifted(last, 1)
        start = self.since if newest and self.timeline else min(self._found, default=never)
        while start <= last:
            found, end = self._found.get(start, {}), self.clock.shifted(start, 1)
            if ("", _NEWEST) in found:
                newest = datetime.fromtimestamp(found["", _NEWEST], UTC)
            age = (min(end, self.now) - newest) / self.clock.period.length if newest else None
            rows = int(found.get(("", ROWS), 0))
            measured = (goal for goal in goals if goal.name not in self.problems)
            figures = {goal.name: _figures(goal, found, rows, age) for goal in measured}
            points.append(Point(start, rows, figures))
            start = end
        return points

    def undated(self) -> int:
        if not self.timeline:
            return 0
        query = sql.SQL("SELECT count(*) FROM {} WHERE {} IS NULL")
        return int(
            self.reader.fetch(query.format(self._table, column(self.timeline.field.name)))[0][0]
        )

    def _measure(self, goals: Sequence[Goal]) -> None:
        """A goal that cannot be measured leaves the others as they are."""
        try:
            wanted: Wanted = {("", ROWS): Aggregate(sql.SQL("count(*)"))}
            if self.timeline:
                newest = sql.SQL("extract(epoch FROM max({}))").format(self.timeline.moment)
                wanted["", _NEWEST] = Aggregate(newest)
            if goals and goals[0].kind is Kind.UNIQUENESS:
                self._count_repeats(goals[0])
                return
            for number, goal in enumerate(goals):
                wanted |= {(goal.name, k): v for k, v in self._aggregates(goal, number).items()}
            self._run(wanted, self._table, self._window(self.since))
        except QueryError as error:
            if isinstance(error, UnreadableError) and not any(g.related_table for g in goals):
                raise
            if not goals:
                raise
            if len(goals) == 1:
                self.problems[goals[0].name] = str(error)
            for part in [[], *([goal] for goal in goals)] if goals[1:] else [[]]:
                self._measure(part)

    def _aggregates(self, goal: Goal, number: int) -> dict[str, Aggregate]:
        if goal.kind in (Kind.COMPLETENESS, Kind.CONSISTENCY):
            if self.timeline and self.shape.needed(goal.columns[0]) == self.timeline.field:
                raise QueryError("rows with no time are in no period; make the column `required`")
            return {
                BAD_SHARE: goal_sql.breach_of(self.reader, self.shape, goal, f"p{number}").count
            }
        return {}

    def _count_repeats(self, goal: Goal) -> None:
        fields = [self.shape.needed(name) for name in goal.columns]
        if self.shape.is_unique_on(fields):
            return
        time = column(self.timeline.field.name) if self.timeline else sql.SQL("NULL")
        name = sql.Identifier(self.timeline.field.name if self.timeline else "time")
        ranked = sql.SQL(
            "(SELECT {time} AS {name}, row_number() OVER (PARTITION BY {keys} {order}) AS "
            "backstay_standing FROM {table} WHERE {window} AND ({keys}) IN (SELECT {keys} FROM "
            "{table} WHERE {window} AND {has_key} GROUP BY {keys} HAVING count(*) > 1)) AS t"
        ).format(
            time=time,
            name=name,
            keys=rule_sql.key_of(fields),
            order=sql.SQL("ORDER BY {}").format(time) if self.timeline else sql.SQL(""),
            table=self._table,
            window=self._window(self.horizon),
            has_key=rule_sql.has_key(None, fields),
        )
        surplus = Aggregate(sql.SQL("count(*) FILTER (WHERE t.backstay_standing > 1)"))
        self._run({(goal.name, BAD_SHARE): surplus}, ranked, self._window(self.since))

    def _run(self, wanted: Wanted, rows: sql.Composable, window: sql.Composable) -> None:
        query = sql.SQL("SELECT {}, {} FROM {} {} WHERE {} {}").format(
            self.timeline.period if self.timeline else sql.SQL("NULL"),
            sql.SQL(", ").join(each.expression for each in wanted.values()),
            rows,
            sql.SQL(" ").join(each.join for each in wanted.values() if each.join),
            window,
            sql.SQL("GROUP BY 1" if self.timeline else ""),
        )
        for period, *values in self.reader.fetch(query):
            start = (
                self.timeline.start_of(period) if self.timeline else self.clock.start_of(self.now)
            )
            named = zip(wanted, values, strict=True)
            self._found.setdefault(start, {}).update(
                {k: float(v) for k, v in named if v is not None}
            )

    @property
    def _table(self) -> sql.Composable:
        return sql.SQL("{} AS t").format(identifier(self.shape.name))

    def _window(self, start: datetime) -> sql.Composable:
        if not self.timeline:
            return sql.SQL("true")
        return self.timeline.between(start, self.clock.shifted(self.clock.start_of(self.now), 1))


def _figures(
    goal: Goal, found: dict[tuple[str, str], float], rows: int, age: float | None
) -> dict[str, float]:
    if goal.kind is Kind.STABLE_VOLUME:
        return {ROWS: rows}
    if goal.kind is Kind.FRESHNESS:
        return {} if age is None else {AGE: max(age, 0)}
    if not (rows and goal.counts_bad_rows):
        return {}
    return {BAD_SHARE: found.get((goal.name, BAD_SHARE), 0) / rows}
