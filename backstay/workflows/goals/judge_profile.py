"""Add a table's profile to its series, and judge its goals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from backstay.checks.damage.counterfactual import Scorer
from backstay.checks.damage.replay import NORMAL_PERIODS, judge_for, replay
from backstay.checks.goals.detector import SHORT_WINDOW
from backstay.checks.goals.history import LASTING, History
from backstay.checks.goals.sketches import RowSample, joined
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.finding import Severity
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.kind import Check
from backstay.domain.series import PeriodMark, Point, Series
from backstay.tools.engines import open_reader
from backstay.workflows.goals.profile_table import Profile, samples_of
from backstay.workflows.goals.watched_tables import WatchedTable
from backstay.workflows.workspace import Workspace

_NORMAL_ROWS_A_PERIOD = 450


@dataclass(frozen=True)
class GoalCheck:
    workspace: Workspace
    watched: WatchedTable
    health: TableHealth
    profile: Profile
    scorers: Sequence[Scorer]

    def judged(self) -> tuple[list[GoalHealth], Series]:
        profile, history, clock = self.profile, self._history, self.watched.clock
        covered = self._covered_from()
        if profile.has_past:
            past = profile.periods_before(profile.judged_from)
            for _ in replay(history, past, LASTING // clock.period.length):
                pass
        elif not self._has_time:
            history.begin_with(profile.points[0], profile.samples.get(profile.current))
        history.learn(min(profile.judged_from, covered or profile.judged_from))
        for point in profile.points:
            is_suspect = history.points.get(point.start, point).is_suspect
            is_judged = is_suspect or point.start >= profile.judged_from
            sample = profile.samples.get(point.start) if is_judged else None
            history.add(point, sample, is_again=point.start < profile.judged_from)
        awaited_from = clock.shifted(profile.current, -self.health.lag_days)
        assessor = replace(
            history.assessor(profile.judged_from, clock.shifted(profile.current, 1)),
            unfinished=profile.current if self._has_time else None,
            awaited_from=awaited_from if self._has_time else None,
            covered_from=covered,
            hints=self.health.hints,
            is_whole_table=not self._has_time,
        )
        judge = judge_for(history, profile.samples, self.scorers, lambda: self._normal_rows)
        found, series = history.judged(assessor, judge), profile.series
        unmeasured = (goal for goal in profile.goals if goal.name in profile.problems)
        found += [GoalHealth.unchecked(goal, profile.problems[goal.name]) for goal in unmeasured]
        fewest = profile.undated if series.undated is None else min(profile.undated, series.undated)
        if undated := profile.undated - fewest:
            why = f"{undated:,} new rows have no {self.watched.handling.time_column}"
            found = [h if h.is_missed else GoalHealth.unchecked(h.goal, why) for h in found]
        series = replace(series, points=self._kept(), sketches=history.sketches, undated=fewest)
        return found, series

    @property
    def _has_time(self) -> bool:
        return bool(self.watched.handling.time_column)

    @cached_property
    def _history(self) -> History:
        profile, names = self.profile, {goal.name for goal in self.profile.goals}

        def marks(point: Point) -> dict[str, PeriodMark]:
            # A table with no time column cannot be measured again for an earlier period.
            is_over = point.start < (profile.horizon if self._has_time else profile.current)
            return {
                name: PeriodMark.SET_ASIDE if is_over and mark is PeriodMark.SUSPECT else mark
                for name, mark in point.marks.items()
                if name in names
            }

        return History(
            profile.measured_goals,
            self.watched.clock,
            self.workspace.settings.goals.tuning(profile.horizon.date(), profile.current.date()),
            {point.start: replace(point, marks=marks(point)) for point in profile.series.points},
            {} if profile.has_past else dict(profile.series.sketches),
        )

    def _covered_from(self) -> datetime | None:
        """When the table's oldest open case began. For features, their own marks are enough."""
        cases = self.workspace.store.cases.on_table(self.health.source, self.health.table)
        times = [
            case.opened_at
            for case in cases
            if case.status.is_open and case.severity is not Severity.LOW
            if self.watched.declared or case.check is not Check.GOAL
        ]
        return self.watched.clock.start_of(min(times)) if times else None

    @cached_property
    def _normal_rows(self) -> RowSample | None:
        """Read only where a model is run. Without them, the sketches stand in."""
        history, profile = self._history, self.profile
        past = (p for s, p in sorted(history.points.items()) if s < profile.judged_from and p.rows)
        points = [p for p in past if history.is_sound(p.start)][-NORMAL_PERIODS:]
        if profile.has_past or not (self._has_time and points):
            return joined([profile.samples[p.start] for p in points if p.start in profile.samples])
        seconds, table = self.workspace.settings.contracts.timeout_seconds, self.health.table
        try:
            with open_reader(self.watched.source, seconds) as reader:
                shape = reader.readable(table.name, table.schema)
                found = samples_of(reader, shape, self.watched, points, _NORMAL_ROWS_A_PERIOD)
        except (QueryError, UnavailableError):
            return None
        return joined([sample for sample in found.values() if sample])

    def _kept(self) -> tuple[Point, ...]:
        """An invariant is held to the first window for good."""
        points = self._history.points
        is_fixed = any(goal.is_invariant for goal in self.profile.goals)
        first = min(points, default=self.profile.horizon)
        return tuple(
            points[start]
            for start in sorted(points)
            if start >= self.profile.horizon or (is_fixed and start < first + SHORT_WINDOW)
        )
