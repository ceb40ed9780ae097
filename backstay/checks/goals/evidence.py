"""Each figure of the periods that are judged, beside the band that its history gives it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import numpy as np

from backstay.checks.goals import AGE, LEAST_READINGS, LEVELS, OUTSIDE, ROWS, UNSEEN
from backstay.checks.goals.detector import Array, Readings, Scale, bands
from backstay.checks.goals.sketches import chance_of
from backstay.domain.goal import Clock, Goal
from backstay.domain.health import MissedFigure
from backstay.domain.kind import Kind
from backstay.domain.series import PeriodMark, Point, Sketch

_SCALES = {ROWS: Scale.COUNT, AGE: Scale.AGE} | dict.fromkeys(LEVELS, Scale.LEVEL)
# In this many first periods, much is new only because little is known.
_FIRST_PERIODS = 7


@dataclass(frozen=True)
class GoalEvidence:
    # Its strength is negative below the expected value.
    reading: MissedFigure
    low: float
    high: float
    point: Point


@dataclass(frozen=True)
class GoalPeriods:
    """For one goal: which of the past periods are normal, and which of the open ones are judged."""

    goal: Goal
    is_sound: Sequence[bool]
    is_judged: Sequence[bool]
    # The number of normal periods that have its figures.
    known: int
    # It has too little history, so a wide band is assumed.
    is_young: bool


@dataclass(frozen=True)
class _Figure:
    goal: Goal
    name: str
    # With NaN for the periods that do not count.
    past: Array
    now: Array


def evidence_for(
    questions: Sequence[GoalPeriods],
    past: Sequence[Point],
    open_points: Sequence[Point],
    clock: Clock,
    normals: Mapping[str, Sketch],
    width: float,
) -> dict[Goal, list[GoalEvidence]]:
    # Figures that have one scale and the same periods are fitted together, which is far quicker.
    groups: dict[tuple[Scale, tuple[datetime, ...], bool, bool, bytes], list[_Figure]]
    groups, found = defaultdict(list), defaultdict(list)
    for question in questions:
        goal = question.goal
        shifts, is_sampled = _shifts(goal, past), goal.kind is Kind.STABLE_DISTRIBUTION
        for figure in _figures(question, past, open_points):
            scale, periods = _SCALES.get(figure.name, Scale.SHARE), np.isnan(figure.past).tobytes()
            groups[scale, shifts, goal.is_invariant, is_sampled, periods].append(figure)
    local = {point.start: point.start.astimezone(clock.zone) for point in (*past, *open_points)}

    def readings(points: Sequence[Point], values: Array, is_sampled: bool) -> Readings:
        sizes = [(is_sampled and point.sampled) or point.rows for point in points]
        return Readings([local[point.start] for point in points], values, np.array(sizes, float))

    for (scale, shifts, is_invariant, is_sampled, _), figures in groups.items():
        counted = np.flatnonzero(~np.isnan(figures[0].past)).tolist()
        then, now = np.array([f.past for f in figures]).T, np.array([f.now for f in figures]).T
        judged = readings(open_points, np.nan_to_num(now), is_sampled)
        result = bands(
            readings([past[place] for place in counted], then[counted], is_sampled),
            judged,
            scale,
            shifts=shifts,
            is_invariant=is_invariant,
            chance=_chance(figures, normals, judged.sizes) if scale is Scale.LEVEL else None,
            width=width,
        )
        expected, low, high, strength, is_creep = (each.tolist() for each in result)
        for row, place in np.argwhere(~np.isnan(now)).tolist():
            point, goal, name = open_points[row], figures[place].goal, figures[place].name
            measured = point.figures[goal.name][name], expected[row][place], strength[row][place]
            reading = MissedFigure(point.start, name, *measured, is_creep[row][place])
            found[goal].append(GoalEvidence(reading, low[row][place], high[row][place], point))
    return found


def _figures(question: GoalPeriods, past: Sequence[Point], now: Sequence[Point]) -> list[_Figure]:
    goal, nothing = question.goal, dict[str, float]()

    def own(points: Sequence[Point], counts: Sequence[bool]) -> list[dict[str, float]]:
        pairs = zip(points, counts, strict=True)
        return [point.figures.get(goal.name, nothing) if it else nothing for point, it in pairs]

    earlier, judged, figures = own(past, question.is_sound), own(now, question.is_judged), []
    excused = np.array([point.excused.get(goal.name, 0) / max(point.rows, 1) for point in now])
    for name in dict.fromkeys(name for each in judged for name in each):
        history = np.array([each.get(name, np.nan) for each in earlier], dtype=float)
        if name in (OUTSIDE, UNSEEN) and not question.is_young:
            history[:_FIRST_PERIODS] = np.nan
        elif name in (OUTSIDE, UNSEEN):  # The first period had nothing to be compared with.
            history[:1] = np.nan_to_num(history[:1])
        if np.sum(~np.isnan(history)) >= (1 if question.is_young else LEAST_READINGS):
            values = np.array([each.get(name, np.nan) for each in judged], dtype=float)
            figures.append(_Figure(goal, name, history, values - excused))
    return figures


def _shifts(goal: Goal, past: Sequence[Point]) -> tuple[datetime, ...]:
    """The start of each run of periods that were accepted."""
    accepted = [point.marks.get(goal.name) is PeriodMark.ACCEPTED for point in past]
    runs = zip(past, pairwise([False, *accepted]), strict=True) if any(accepted) else ()
    return tuple(point.start for point, (before, now) in runs if now and not before)


def _chance(
    figures: Sequence[_Figure], normals: Mapping[str, Sketch], sizes: Array
) -> tuple[Array, Array]:
    sides = np.zeros((2, len(sizes), len(figures)))
    for place, figure in enumerate(figures):
        if (normal := normals.get(figure.goal.columns[0])) and normal.quantiles:
            sides[:, :, place] = chance_of(normal, figure.name, np.maximum(sizes, 1))
    return sides[0], sides[1]
