"""A table's history as it is judged and learned from. Watching and backtests share it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import takewhile

from backstay.checks.goals.health import Assessor, is_sound_for
from backstay.checks.goals.sketches import RowSample, figures_of, learned, sketch_of
from backstay.domain.damage import most_changed
from backstay.domain.goal import Clock, Goal, Tuning
from backstay.domain.health import GoalHealth, GoalVerdict, MissedFigure
from backstay.domain.kind import Kind
from backstay.domain.series import PeriodMark, Point, Sketch

# What has been minor for so long has come to stay, and is learned as normal.
LASTING = timedelta(days=7)

# For the goals that are missed in the period that starts then.
Judge = Callable[[datetime, Mapping[Goal, Sequence[MissedFigure]]], Mapping[Goal, GoalVerdict]]


@dataclass
class History:
    goals: Sequence[Goal]
    clock: Clock
    tuning: Tuning = field(default_factory=Tuning)
    # By their starts.
    points: dict[datetime, Point] = field(default_factory=dict)
    sketches: dict[str, Sketch] = field(default_factory=dict)

    def add(self, point: Point, sample: RowSample | None, *, is_again: bool = False) -> None:
        """The period keeps its marks. With no sample, it also keeps its distributions.

        With `is_again`, the columns that it has already taught are not learned from twice.
        """
        earlier = self.points.get(point.start, point)
        figures, sketches = dict(point.figures), {} if sample is not None else earlier.sketches
        for goal in self._distributions:
            name = goal.columns[0]
            if sample is None and goal.name in earlier.figures:
                figures[goal.name] = earlier.figures[goal.name]
            elif sample is not None and name in sample.columns:
                values, nans = sample.columns[name], sample.nans.get(name, 0)
                figures[goal.name] = figures_of(values, nans, self.sketches.get(name))
                if name in earlier.sketches or not is_again:
                    sketches[name] = sketch_of(values)
        sampled = earlier.sampled if sample is None else len(sample)
        self.points[point.start] = replace(
            earlier,
            rows=point.rows,
            figures=figures,
            sampled=None if sampled == point.rows else sampled,
            sketches=sketches,
        )

    def begin_with(self, point: Point, sample: RowSample | None) -> None:
        """The first look at a table with no time is all that the second can be compared with."""
        if not self.points and any(goal.is_inferred for goal in self.goals):
            self.add(replace(point, start=self.clock.shifted(point.start, -1)), sample)
            return
        for name, values in sample.columns.items() if sample else ():
            if name not in self.sketches:
                self.sketches[name] = sketch_of(values)

    def assessor(self, judged_from: datetime, end: datetime) -> Assessor:
        points = [self.points[start] for start in sorted(self.points) if start < end]
        return Assessor(self.clock, points, judged_from, sketches=self.sketches, tuning=self.tuning)

    def judged(
        self, assessor: Assessor, judge: Judge, *, is_past: bool = False
    ) -> list[GoalHealth]:
        """Each goal's health, with the verdict on its worst period. It marks the periods too.

        Nobody is asked about the time before a table was watched, so nothing there is suspect.
        """
        healths = assessor.healths_of(self.goals)
        missed: dict[datetime, dict[Goal, list[MissedFigure]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for health in healths:
            for miss in health.misses:
                missed[miss.start][health.goal].append(miss)
        verdicts = {start: judge(start, goals) for start, goals in sorted(missed.items())}
        for start, judged in verdicts.items():
            point = self.points[start]
            self.points[start] = replace(point, damage=_worst_damage(point, judged.values()))
        found = []
        for health in healths:
            own = {start: verdicts[start][health.goal] for start in health.periods}
            if health.score is not None or health.is_learning:
                self._mark(health.goal, assessor.judged_for(health.goal), own, is_past)
            worst = max(own, key=lambda start: _badness(own[start]), default=None)
            if worst and len(own) > 1:  # Its signals are to be those of the same period.
                health = assessor.health_of(health.goal, worst)
            found.append(replace(health, verdict=own[worst]) if worst else health)
        return found

    def is_sound(self, start: datetime) -> bool:
        return set(self.points[start].marks.values()) <= {PeriodMark.ACCEPTED}

    def learn(self, before: datetime) -> None:
        """Learn from finished, normal periods. The sketches of the rest wait for a verdict."""
        past = [start for start in sorted(self.points) if start < before]
        recent = [self.points[start] for start in past if start >= before - LASTING]
        for name in {name for point in recent for name in point.marks}:
            # A period with no rows, such as a weekend, does not interrupt a run of minor misses.
            own = (self.points[s] for s in reversed(past) if self.points[s].figures.get(name))
            run = _minor_run(own, name)
            for point in run if run and run[-1].start <= before - LASTING else ():
                self._set_mark(point.start, name, PeriodMark.ACCEPTED)
        weight = self.clock.period.length / LASTING
        for point in (self.points[start] for start in past if self.points[start].sketches):
            waiting = {}
            for goal in self._distributions:
                if (sketch := point.sketches.get(name := goal.columns[0])) is None:
                    continue
                if is_sound_for(point, goal):
                    self.sketches[name] = learned(self.sketches.get(name), sketch, weight)
                elif point.is_suspect or point.start >= before - 2 * LASTING:
                    waiting[name] = sketch
            self.points[point.start] = replace(point, sketches=waiting)

    @property
    def _distributions(self) -> list[Goal]:
        return [goal for goal in self.goals if goal.kind is Kind.STABLE_DISTRIBUTION]

    def _mark(
        self,
        goal: Goal,
        judged: list[Point],
        verdicts: Mapping[datetime, GoalVerdict],
        is_past: bool,
    ) -> None:
        for point in judged:
            start, mark = point.start, point.marks.get(goal.name)
            verdict = verdicts.get(start)
            if is_past and mark not in (None, PeriodMark.MINOR):
                continue
            if verdict and not is_past and not (goal.is_inferred and verdict.is_minor):
                self._set_mark(start, goal.name, PeriodMark.SUSPECT)
            elif verdict and not verdict.is_natural:
                self._set_mark(start, goal.name, PeriodMark.MINOR)
            elif mark in (PeriodMark.SUSPECT, PeriodMark.MINOR):
                # Only the latest period is judged for freshness. An earlier stall was still real.
                is_over = goal.kind is Kind.FRESHNESS and start != max(self.points)
                self._set_mark(start, goal.name, PeriodMark.SET_ASIDE if is_over else None)

    def _set_mark(self, start: datetime, name: str, mark: PeriodMark | None) -> None:
        point = self.points[start]
        marks = {other: each for other, each in point.marks.items() if other != name}
        self.points[start] = replace(point, marks=marks | ({name: mark} if mark else {}))


def _worst_damage(point: Point, verdicts: Iterable[GoalVerdict]) -> dict[str, float]:
    """By model, the worst that was ever measured. A real event is no damage."""
    found = dict(point.damage)
    for damage in (d for each in verdicts if not each.is_natural for d in each.damage):
        if damage.changed is not None:
            found[damage.model] = max(found.get(damage.model, 0), damage.changed)
    return found


def _minor_run(points: Iterable[Point], name: str) -> list[Point]:
    return list(takewhile(lambda point: point.marks.get(name) is PeriodMark.MINOR, points))


def _badness(verdict: GoalVerdict) -> tuple[int, float]:
    return verdict.severity.rank, most_changed(verdict.damage)
