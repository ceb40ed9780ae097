"""Profile one table, add that to its series, and judge its goals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from backstay.checks.goals.detector import SHORT_WINDOW
from backstay.checks.goals.health import AGE, LEAST_HISTORY, Assessor, strict_health, with_marks
from backstay.domain.contract import ContractTable
from backstay.domain.finding import Kind, stable_id
from backstay.domain.goal import Clock, Goal, GoalHealth, Mark, Period, Point, Series, TableHealth
from backstay.domain.shape import Shape
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.profile import Profiler
from backstay.tools.rows.reader import Reader

_LONG_WINDOW = {Period.DAY: timedelta(weeks=26), Period.HOUR: timedelta(weeks=12)}
# So many finished periods are measured and judged again each time, for rows that come late.
_RECENT = {Period.DAY: 2, Period.HOUR: 24}
_UNDATED = "neither its statistics nor its rows show when it was written; give it a timeColumn"


@dataclass(frozen=True)
class GoalCheck:
    reader: Reader
    shape: Shape
    governed: ContractTable
    clock: Clock
    health: TableHealth
    now: datetime
    # When the oldest case that is open on the table began.
    covered_from: datetime | None

    def of(self, series: Series) -> tuple[tuple[GoalHealth, ...], Series]:
        strict = [goal for goal in self.governed.goals if goal.allows_no_row]
        found = self._strictly(strict, series) if strict else []
        excused = {
            name: rows if each.score is None else min(rows, each.bad_rows)
            for each in found
            if (rows := series.excused.get(name := each.goal.name, 0))
        }
        if self._learned:
            learned, series = self._against_history(series)
            found += learned
        in_order = sorted(found, key=lambda each: self.governed.goals.index(each.goal))
        return tuple(in_order), replace(series, excused=excused)

    @property
    def _learned(self) -> list[Goal]:
        return [goal for goal in self.governed.goals if not goal.allows_no_row]

    def _strictly(self, goals: list[Goal], series: Series) -> list[GoalHealth]:
        now = self.now
        profiler = Profiler(self.reader, self.shape, self.clock, None, now, now, now, {})
        points = profiler.points(goals, None)
        rows = sum(point.rows for point in points)
        return [
            _unchecked(goal, profiler.problems[goal.name])
            if goal.name in profiler.problems
            else strict_health(
                goal, points[0].bad_rows(goal), rows, series.excused.get(goal.name, 0)
            )
            for goal in goals
        ]

    def _against_history(self, series: Series) -> tuple[list[GoalHealth], Series]:
        goals, clock, handling = self._learned, self.clock, self.governed.handling
        timeline = Timeline.of(self.shape, handling, clock)
        now = self.now - timedelta(days=handling.lag_days if timeline else 0)
        current, horizon = clock.start_of(now), clock.start_of(now - _LONG_WINDOW[clock.period])
        definition = stable_id(timeline and timeline.field.name, clock.period, clock.zone.key)
        if series.definition != definition:
            series = Series(definition)
        judged_from = since = current
        newest = self.health.sweep.written_at if self.health.sweep else None
        if timeline:
            # Whatever has come since the last profile is judged before it is learned from.
            last = [point.start for point in series.points[-1:]]
            judged_from = max(min([clock.shifted(current, -_RECENT[clock.period]), *last]), horizon)
            suspect = [p.start for p in series.points if Mark.SUSPECT in p.marks.values()]
            since = max(min([judged_from, *suspect]), horizon)
            since = since if self._is_whole(series, since) else horizon
            newest = self._newest_before(series, since)
            # A related table may be this one, and then all its rows are needed.
            if not any(goal.related_table for goal in goals):
                is_keyed = any(goal.kind is Kind.UNIQUENESS for goal in goals)
                self.reader.only_since(
                    self.shape, timeline.field.name, horizon if is_keyed else since
                )
        segments = dict(series.segments)
        profiler = Profiler(self.reader, self.shape, clock, timeline, horizon, since, now, segments)
        if not (timeline or newest):
            profiler.problems |= {g.name: _UNDATED for g in goals if g.kind is Kind.FRESHNESS}
        points = self._merged(series.points, profiler.points(goals, newest), since, horizon)
        covered = self.covered_from and clock.start_of(self.covered_from)
        unfinished = current if timeline else None
        assessor = Assessor(clock, points, judged_from, unfinished, covered, self.health.hints)
        found = [
            _unchecked(goal, profiler.problems[goal.name])
            if goal.name in profiler.problems
            else assessor.health_of(goal)
            for goal in goals
        ]
        undated = profiler.undated()
        fewest = undated if series.undated is None else min(undated, series.undated)
        if undated > fewest:
            why = f"{undated - fewest:,} new rows have no {handling.time_column}"
            found = [each if each.is_missed else _unchecked(each.goal, why) for each in found]
        return found, Series(definition, with_marks(points, found), segments, undated=fewest)

    def _is_whole(self, series: Series, since: datetime) -> bool:
        """Otherwise the table's own past is read again: it may have been filled in since."""
        before = [point for point in series.points if point.start < since]
        needed = LEAST_HISTORY[self.clock.period] // self.clock.period.length
        return all(sum(g.name in p.figures for p in before) >= needed for g in self._learned)

    def _newest_before(self, series: Series, since: datetime) -> datetime | None:
        """Only freshness needs more than to know that there was a row."""
        before = [point for point in series.points if point.start == self.clock.shifted(since, -1)]
        names = [goal.name for goal in self.governed.goals if goal.kind is Kind.FRESHNESS]
        ages = [point.figures.get(name, {}).get(AGE, 0) for point in before for name in names]
        return since - max(ages, default=0) * self.clock.period.length if before else None

    def _merged(
        self, old: Sequence[Point], new: Sequence[Point], since: datetime, horizon: datetime
    ) -> list[Point]:
        names = {goal.name for goal in self.governed.goals}
        has_time = bool(self.governed.handling.time_column)

        def marks(point: Point) -> dict[str, Mark]:
            # A table with no time cannot be asked again how it was then.
            is_over = point.start < (horizon if has_time else since)
            return {
                name: Mark.SET_ASIDE if is_over and mark is Mark.SUSPECT else mark
                for name, mark in point.marks.items()
                if name in names
            }

        known = {point.start: replace(point, marks=marks(point)) for point in old}
        for point in new:
            earlier = known.get(point.start, point)
            known[point.start] = replace(point, marks=earlier.marks, excused=earlier.excused)
        # An invariant is held to the first window for good.
        first = min(known, default=horizon)
        is_fixed = any(goal.is_invariant for goal in self._learned)
        return [
            known[start]
            for start in sorted(known)
            if start >= horizon or (is_fixed and start < first + SHORT_WINDOW)
        ]


def _unchecked(goal: Goal, why: str) -> GoalHealth:
    return GoalHealth(goal, None, f"not checked: {why}")
