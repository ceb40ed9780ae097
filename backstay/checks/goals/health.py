"""From a table's series and hints to the health of each goal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise

from backstay.checks.goals import LEAST_READINGS
from backstay.checks.goals.detector import Deviation, Reading, Scale, deviations
from backstay.domain.finding import Kind
from backstay.domain.goal import (
    MISSED_AT,
    Clock,
    Goal,
    GoalHealth,
    Hint,
    Mark,
    Period,
    Point,
    Signal,
)
from backstay.domain.result import percent

# The names of figures. A segment's is the prefix and then its value.
BAD_SHARE, ROWS, AGE, MEAN, MEDIAN = "share", "rows", "age", "geometric mean", "median"
SEGMENT, OTHER_VALUES = "=", "others"

LEAST_HISTORY = {Period.DAY: timedelta(days=21), Period.HOUR: timedelta(days=14)}

_SCALES = {ROWS: Scale.COUNT, AGE: Scale.AGE, MEAN: Scale.LEVEL, MEDIAN: Scale.LEVEL}
_BAD_ROWS = {
    Kind.COMPLETENESS: "are null",
    Kind.UNIQUENESS: "repeat an earlier row's key",
    Kind.CONSISTENCY: "have no match",
}
_MOST_WEIGHT = 10
_MOST_FROM_HINTS = 0.6
_LEAST_FOR_A_LEVEL = 20
_MAX_SIGNALS = 6


@dataclass(frozen=True)
class _Evidence:
    signal: Signal
    is_excess: bool


@dataclass(frozen=True)
class Assessor:
    clock: Clock
    # Oldest first.
    points: Sequence[Point]
    # The periods from here on are judged, with any that are still suspect.
    judged_from: datetime
    # The start of the period that is still filling, if there is one.
    unfinished: datetime | None = None
    # The periods from here on are under an open case, and nothing is learned from them.
    covered_from: datetime | None = None
    hints: Sequence[Hint] = ()

    def health_of(self, goal: Goal) -> GoalHealth:
        judged = [point for point in self.points if self._is_judged(point, goal)]
        history = [point for point in self.points if self._is_learned_from(point)]
        if goal.kind is Kind.FRESHNESS:  # A stall that is over is no longer stale data.
            judged = [point for point in judged if point.start != self.unfinished][-1:]
        needed = LEAST_HISTORY[self.clock.period] // self.clock.period.length
        known = sum(goal.name in point.figures for point in history)
        if known < needed:
            note = f"too little history: {known} of the {needed} {self.clock.period}s that it needs"
            return GoalHealth(goal, None, note, is_learning=True)
        found: dict[datetime, list[_Evidence]] = defaultdict(list)
        for start, evidence in self._evidence(goal, history, judged):
            found[start].append(evidence)
        if not found and any(point.rows for point in judged):
            return GoalHealth(goal, None, "not checked: the latest periods have too few rows")
        health = self._summed_up(goal, found)
        return health if found or not judged else replace(health, note="it has no new rows")

    def _summed_up(self, goal: Goal, found: dict[datetime, list[_Evidence]]) -> GoalHealth:
        hints = [hint.signal for hint in self.hints if hint.bears_on(goal)]
        hinted = min(sum(signal.weight for signal in hints), _MOST_FROM_HINTS)
        scores = {
            start: _score(hinted + sum(each.signal.weight for each in own))
            for start, own in found.items()
        }
        missed = sorted(start for start, score in scores.items() if score <= MISSED_AT)
        worst = min(scores, key=lambda start: (scores[start], start), default=None)
        ranked = sorted(found[worst] if worst else (), key=lambda each: -each.signal.weight)
        signals = [each.signal for each in ranked if each.signal.weight][:_MAX_SIGNALS] + hints
        notes = [signal.text for signal in signals]
        if missed[1:]:
            notes.append(f"it is missed in {len(missed):,} {self.clock.period}s")
        return GoalHealth(
            goal,
            scores[worst] if worst else _score(hinted),
            "; ".join(notes),
            tuple(signals),
            tuple(missed),
            bool(missed) and all(any(each.is_excess for each in found[s]) for s in missed),
        )

    def _is_judged(self, point: Point, goal: Goal) -> bool:
        mark = point.marks.get(goal.name)
        is_open = mark is None or goal.counts_bad_rows
        return mark is Mark.SUSPECT or (is_open and point.start >= self.judged_from)

    def _is_learned_from(self, point: Point) -> bool:
        is_sound = set(point.marks.values()) <= {Mark.ACCEPTED}
        is_new = point.start >= self.judged_from and not point.marks
        is_covered = self.covered_from is not None and point.start >= self.covered_from
        return is_sound and not (is_new or is_covered or point.start == self.unfinished)

    def _evidence(
        self, goal: Goal, history: list[Point], judged: list[Point]
    ) -> Iterator[tuple[datetime, _Evidence]]:
        names = list(dict.fromkeys(name for p in judged for name in p.figures.get(goal.name, ())))
        for name in names:
            scale = _SCALES.get(name, Scale.SHARE)
            points = [point for point in judged if _has(point, goal, name, scale)]
            found = self._deviations(goal, name, scale, history, points) if points else []
            for point, deviation in zip(points, found, strict=False):
                strength = self._against(goal, point, deviation.strength)
                text = self._described(goal, name, point, deviation, names.index(name) + 1)
                value = name.removeprefix(SEGMENT) if name.startswith(SEGMENT) else None
                signal = Signal(text, min(max(2 * strength - 1, 0) ** 2, _MOST_WEIGHT), value)
                is_excess = deviation.strength > 0 or goal.kind is Kind.STABLE_DISTRIBUTION
                yield point.start, _Evidence(signal, is_excess and name != AGE)

    def _deviations(
        self, goal: Goal, name: str, scale: Scale, history: list[Point], points: list[Point]
    ) -> list[Deviation]:
        def reading(point: Point, excused: int = 0) -> Reading:
            value = point.figures[goal.name][name] - excused / max(point.rows, 1)
            return Reading(point.start.astimezone(self.clock.zone), value, point.rows)

        accepted = [point.marks.get(goal.name) is Mark.ACCEPTED for point in self.points]
        starts = zip(self.points, pairwise([False, *accepted]), strict=True)
        known = [reading(point) for point in history if _has(point, goal, name, scale)]
        if len(known) < LEAST_READINGS:
            return []
        return deviations(
            known,
            [reading(point, point.excused.get(goal.name, 0)) for point in points],
            scale,
            shifts=[point.start for point, (before, now) in starts if now and not before],
            is_invariant=goal.is_invariant,
        )

    def _against(self, goal: Goal, point: Point, strength: float) -> float:
        """Only some directions are bad, and part of a period is not like a whole one."""
        is_unfinished = point.start == self.unfinished
        if goal.kind is Kind.STABLE_DISTRIBUTION:
            return abs(strength) / (3 if is_unfinished else 1)
        if goal.kind is Kind.STABLE_VOLUME and not is_unfinished:
            return abs(strength)
        return max(strength, 0)

    def _described(self, goal: Goal, name: str, point: Point, found: Deviation, rank: int) -> str:
        value, expected = point.figures[goal.name][name], found.expected
        usually = ", and in the long run " if found.is_creep else ", and usually "
        if name == ROWS:
            text = f"{value:,.0f} rows{usually}{expected:,.0f}"
        elif name == AGE:
            hours = self.clock.period.length / timedelta(hours=1)
            text = (
                f"the newest row was {value * hours:,.1f} h old{usually}{expected * hours:,.1f} h"
            )
        elif name in (MEAN, MEDIAN):
            text = f"the {name} is {value:,.4g}{usually}{expected:,.4g}"
        else:
            segment = "hold a rare value" if name == OTHER_VALUES else f"hold common value #{rank}"
            text = f"{round(value * point.rows):,} of {point.rows:,} rows ({percent(value, 1)}) "
            text += _BAD_ROWS.get(goal.kind, segment)
            text += f"{usually}{percent(round(expected, 4), 1)}"
        return f"{self.clock.name_of(point.start)}: {text}"


def strict_health(goal: Goal, bad: int, rows: int, excused: int) -> GoalHealth:
    """Of a goal that allows no row."""
    if bad <= excused:
        return GoalHealth(goal, 100, "" if rows else "it has no rows", bad_rows=bad)
    text = f"{bad:,} of {rows:,} rows ({percent(bad, rows)}) {_BAD_ROWS[goal.kind]}, which none may"
    return GoalHealth(goal, 0, text, (Signal(text, _MOST_WEIGHT),), has_excess=True, bad_rows=bad)


def with_marks(points: Sequence[Point], found: Sequence[GoalHealth]) -> tuple[Point, ...]:
    """Suspect where a goal is missed, and no longer where it is known to be met."""

    def marked(point: Point) -> Point:
        marks = dict(point.marks)
        for health in found:
            name = health.goal.name
            if point.start in health.periods:
                marks[name] = Mark.SUSPECT
            elif marks.get(name) is Mark.SUSPECT and health.score is not None:
                del marks[name]
                if health.goal.kind is Kind.FRESHNESS and point is not points[-1]:
                    marks[name] = Mark.SET_ASIDE
        return replace(point, marks=marks)

    return tuple(map(marked, points))


def _has(point: Point, goal: Goal, name: str, scale: Scale) -> bool:
    is_thin = scale is Scale.LEVEL and point.rows < _LEAST_FOR_A_LEVEL
    return name in point.figures.get(goal.name, ()) and not is_thin


def _score(weight: float) -> int:
    return round(100 * 2**-weight)
