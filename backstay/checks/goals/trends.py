"""One figure of each feature over time, beside the band that the detector gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import pairwise

from backstay.checks.goals import (
    BAD_SHARE,
    HIGH,
    LEVELS,
    LOW,
    MEDIAN,
    OUTSIDE,
    SEGMENT,
    TOP,
    UNSEEN,
)
from backstay.checks.goals.health import Assessor
from backstay.checks.goals.history import LASTING
from backstay.domain.goal import Clock, Goal, Tuning
from backstay.domain.health import GoalHealth
from backstay.domain.kind import Kind
from backstay.domain.period import Period
from backstay.domain.series import PeriodMark, Point, Series

_WEEKS = {Period.DAY: 10, Period.HOUR: 2}
_SHARE_NAMES = {
    BAD_SHARE: "share of nulls",
    TOP: "share of the commonest value",
    UNSEEN: "share of new values",
    OUTSIDE: "share far outside the usual range",
}
_COMPARED = (LOW, MEDIAN, HIGH, BAD_SHARE, TOP, UNSEEN)


@dataclass(frozen=True)
class Reading:
    start: datetime
    # None if the period has no value to take the figure from.
    value: float | None
    # None until there is enough history.
    band: tuple[float, float] | None
    is_missed: bool


@dataclass(frozen=True)
class Trend:
    column: str
    figure: str
    clock: Clock
    readings: tuple[Reading, ...]
    # The last normal period before its latest trouble, and the last period of that trouble.
    before: Point | None
    after: Point | None

    @property
    def comparison(self) -> dict[str, tuple[float | None, float | None]]:
        """By figure: its value before and after."""
        if not (self.before and self.after):
            return {}
        old, new = (_figures(each, self.column) for each in (self.before, self.after))
        names = dict.fromkeys([self.figure, *_COMPARED])
        return {
            name: (old.get(name), new.get(name)) for name in names if name in old or name in new
        }


def name_of(figure: str) -> str:
    """It never names a row's value."""
    if figure in LEVELS:
        return figure
    is_segment = figure.startswith(SEGMENT)
    return "share of one common value" if is_segment else _SHARE_NAMES.get(figure, "second peak")


def trends(
    series: Series,
    healths: Sequence[GoalHealth],
    columns: Sequence[str],
    clock: Clock,
    tuning: Tuning,
) -> list[Trend]:
    """The latest periods have the band that judges them, and earlier weeks have one each."""
    charted = {c: own for c in columns if (own := _charted(c, series.points, healths))}
    wanted = {goal.name: figure for goal, figure in charted.values()}
    points = [replace(point, figures=_only(point, wanted)) for point in series.points]
    week, goals = LASTING // clock.period.length, [goal for goal, _ in charted.values()]
    shown = series.points[-week * _WEEKS[clock.period] :]
    bands: dict[tuple[Goal, datetime], tuple[float, float]] = {}
    weekly = range(len(points) - clock.recent - 1, len(points) - len(shown) - week, -week)
    for end, start in pairwise([len(points), *weekly]) if goals else ():
        first = points[max(start, 0)].start
        assessor = Assessor(
            clock, points[: max(end, 0)], first, sketches=series.sketches, tuning=tuning
        )
        bands |= {key: band for key, band in assessor.bands(goals).items() if key not in bands}
    found = []
    for column, (goal, figure) in charted.items():
        readings, band = [], None
        for point in shown:
            band = bands.get((goal, point.start), band)
            value = point.figures.get(goal.name, {}).get(figure)
            if band and _is_never_negative(series, column, figure):
                band = max(band[0], 0), band[1]
            readings.append(Reading(point.start, value, band, _is_missed(point, column)))
        found.append(Trend(column, figure, clock, tuple(readings), *_around(shown, column)))
    return found


def _charted(
    column: str, points: Sequence[Point], healths: Sequence[GoalHealth]
) -> tuple[Goal, str] | None:
    """The figure that is furthest from its band, or else the one that says most."""
    own = [each for each in healths if each.goal.name in _goal_names(column)]
    if misses := [(miss, each.goal) for each in own for miss in each.misses]:
        # A level is easier to read than a share of odd values, and a fault mostly moves both.
        miss, goal = max(misses, key=lambda m: (m[0].figure in _COMPARED[:4], m[0].strength))
        return goal, miss.figure
    medians = [_figures(point, column).get(MEDIAN, 1) for point in points]
    # Around zero, as for a delay, the median's band is too wide to show anything.
    level = HIGH if min(medians, default=1) <= 0 <= max(medians) + 1 else MEDIAN
    return next(
        (
            (each.goal, figure)
            for figure in (level, TOP, BAD_SHARE)
            for each in own
            if any(figure in point.figures.get(each.goal.name, ()) for point in points)
        ),
        None,
    )


@lru_cache
def _goal_names(column: str) -> tuple[str, ...]:
    return tuple(Goal(k, (column,)).name for k in (Kind.COMPLETENESS, Kind.STABLE_DISTRIBUTION))


def _only(point: Point, wanted: dict[str, str]) -> dict[str, dict[str, float]]:
    known = ((name, point.figures[name]) for name in wanted if name in point.figures)
    return {name: {f: v for f, v in own.items() if f == wanted[name]} for name, own in known}


def _figures(point: Point, column: str) -> dict[str, float]:
    return {f: v for name in _goal_names(column) for f, v in point.figures.get(name, {}).items()}


def _is_missed(point: Point, column: str) -> bool:
    marks = map(point.marks.get, _goal_names(column))
    return any(mark in (PeriodMark.SUSPECT, PeriodMark.SET_ASIDE) for mark in marks)


def _is_never_negative(series: Series, column: str, figure: str) -> bool:
    normal = series.sketches.get(column)
    return figure not in LEVELS or bool(normal and min(normal.lows, default=-1) >= 0)


def _around(points: Sequence[Point], column: str) -> tuple[Point | None, Point | None]:
    after = next((each for each in reversed(points) if _is_missed(each, column)), None)
    earlier = (each for each in reversed(points) if after and each.start < after.start)
    return next((each for each in earlier if each.rows and not each.marks), None), after
