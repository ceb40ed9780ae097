"""The band in which a figure is expected, from its history.

A figure is expected at the median of its last week, plus what its weekday and hour usually add. So
the expectation follows a season, and never runs ahead of it. The band is as wide as the errors that
this rule has made in the past. A creep, which the last week follows, shows against older history,
where that was steady.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backstay.checks.goals import LEAST_READINGS

# A row for each period, and a column for each figure.
Array = np.ndarray[Any, np.dtype[np.float64]]

SHORT_WINDOW = timedelta(days=28)
# The band's half width, in standard deviations.
LIMIT = 4.0

_WEEK = timedelta(days=7)
# Real series have heavy tails, so the band also holds what all but the wildest period did.
_BEYOND_EXTREMES = 1.25
# A trend is followed for at most this many windows with no new reading.
_LONGEST_REACH = 4
# Older history counts as steady if it strays no more than this many times a forecast's error.
_STEADY = 1.5


class Scale(StrEnum):
    COUNT = "count"
    SHARE = "share"
    # Such as a mean.
    LEVEL = "level"
    # In periods.
    AGE = "age"


# Standard deviations on each transformed scale. Without the least, any change at all to a steady
# figure would be an anomaly.
_LEAST = {Scale.COUNT: 0.02, Scale.SHARE: 0.002, Scale.LEVEL: 0.01, Scale.AGE: 0.05}
_ASSUMED = {Scale.COUNT: 0.1, Scale.SHARE: 0.11, Scale.LEVEL: 0.06, Scale.AGE: 0.25}


@dataclass(frozen=True)
class Readings:
    # Oldest first, in the zone whose days and weeks the data follows.
    moments: Sequence[datetime]
    values: Array
    # The number of rows behind each period's shares and levels.
    sizes: Array

    @classmethod
    def of(cls, figures: Sequence[tuple[datetime, float]], size: int = 1) -> "Readings":
        """Of a single figure."""
        values = np.array([[value] for _, value in figures], dtype=float)
        return cls([at for at, _ in figures], values, np.full(len(figures), float(size)))


class Bands(NamedTuple):
    expected: Array
    low: Array
    high: Array
    # Negative below the expected value. At 1 or -1, the reading is at the band's edge.
    strength: Array
    # Only older history shows this much.
    is_creep: Any


class _Forecast(NamedTuple):
    """On the transformed scale."""

    centre: Array
    below: Array
    above: Array


def bands(
    history: Readings,
    readings: Readings,
    scale: Scale,
    *,
    shifts: Sequence[datetime] = (),
    is_invariant: bool = False,
    chance: tuple[Array, Array] | None = None,
    width: float = 1,
) -> Bands:
    """`shifts` are moments at which a change was accepted. It may have lasted or passed, so a
    reading is ordinary if it fits either or lies between. An invariant is held to its first
    window. `chance` is how far down and up sampling alone may move each level.
    """
    fit = _Fit(history, readings, scale, shifts)

    def nearest(forecasts: Sequence[_Forecast]) -> Bands:
        best, *others = (fit.bands(each, chance, width) for each in forecasts)
        for other in others:
            is_between = best.strength * other.strength < 0
            best = _where(abs(other.strength) < abs(best.strength), other, best)
            best = best._replace(strength=np.where(is_between, 0, best.strength))
        return best

    if len(history.moments) < LEAST_READINGS:
        return nearest([fit.assumed()])
    if is_invariant:
        return nearest([fit.first_window()])
    near = nearest(fit.recent())
    if not (older := fit.older()):
        return near
    far = nearest(older)._replace(is_creep=np.ones_like(near.is_creep))
    # One wild period is no creep: the last week must have come at least half the way too.
    edge = np.where(far.strength > 0, far.high, far.low)
    has_crept = (near.expected - (far.expected + edge) / 2) * far.strength > 0
    return _where(has_crept & (abs(near.strength) < 1) & (abs(far.strength) >= 1), far, near)


def _where(mask: Any, first: Bands, second: Bands) -> Bands:
    return Bands(*(np.where(mask, one, other) for one, other in zip(first, second, strict=True)))


class _Fit:
    def __init__(
        self, history: Readings, readings: Readings, scale: Scale, shifts: Sequence[datetime]
    ) -> None:
        self._readings, self._scale, self._known = readings, scale, len(history.moments)
        self._usual_size = np.median(history.sizes)
        self._unit: Any = 1
        if scale is Scale.LEVEL:
            # Far above this unit, levels compare by ratio. Below it, as around zero, by difference.
            middle = np.median(history.values, axis=0)
            unit = np.maximum(abs(middle) / 10, np.median(abs(history.values - middle), axis=0))
            self._unit = np.where(unit > 0, unit, 1)
        moments, start = [*history.moments, *readings.moments], history.moments[0]
        self._days = np.array([(at - start).total_seconds() for at in moments]) / 86_400
        self._shifts = [(at - start).total_seconds() / 86_400 for at in shifts]
        hours = np.array([at.hour for at in moments])
        self._is_hourly = len(set(hours)) > 12
        self._window = 24 if self._is_hourly else 7
        past = self._transformed(history.values)
        self._typical = np.median(past, axis=0)
        self._seasons, self._spent = np.zeros((len(moments), past.shape[1])), 1
        if self._known >= LEAST_READINGS:
            self._find_seasons(past, np.array([at.weekday() for at in moments]), hours)
        self._level = past - self._seasons[: self._known]

    def assumed(self) -> _Forecast:
        centre = np.median(self._level[-self._window :], axis=0)
        seen = _BEYOND_EXTREMES * abs(self._level - centre).max(axis=0)
        half = np.maximum(LIMIT * _ASSUMED[self._scale], seen)
        return _Forecast(centre, half, half)

    def first_window(self) -> _Forecast:
        count = max(int(np.sum(self._days[: self._known] < SHORT_WINDOW.days)), LEAST_READINGS)
        centre = np.median(self._level[:count], axis=0)
        return self._around(centre, self._level[:count] - centre)

    def recent(self) -> list[_Forecast]:
        level, window, days = self._level, self._window, self._days
        start = np.repeat(np.median(level[:window], axis=0)[None], window, axis=0)
        medians = np.median(sliding_window_view(np.vstack([start, level]), window, axis=0), axis=2)
        errors = level - medians[:-1]
        # The errors after an accepted step are not the usual ones.
        firsts = np.searchsorted(days[: self._known], self._shifts)
        is_usual = np.ones(self._known, dtype=bool)
        for first in firsts:
            is_usual[first : first + window // 2 + 1] = False
        errors = errors[is_usual] if is_usual.sum() >= LEAST_READINGS // 2 else errors
        # A median lags half its window behind a trend, and further while no reading comes.
        lag = np.median(errors, axis=0)
        waited = (days[self._known :] - days[self._known - 1]) / (np.median(np.diff(days)) or 1)
        reach = np.clip(1 + 2 * (waited - 1) / (window + 1), 1, 2 * _LONGEST_REACH)[:, None]
        forecast = self._around(medians[-1] + lag * reach, errors - lag)
        centres = [
            centre
            for shift, first in zip(self._shifts, firsts, strict=True)
            if first < self._known and shift > days[self._known - 1] - SHORT_WINDOW.days
            for centre in (medians[first], level[first])
        ]
        return [forecast, *(forecast._replace(centre=each) for each in centres)]

    def older(self) -> list[_Forecast]:
        """As flat and as a trend, since neither alone may be carried so far forward."""
        days, end = self._days[: self._known], self._days[self._known - 1] - SHORT_WINDOW.days
        is_older = (days <= end) & (days >= max(self._shifts, default=0))
        days, level = days[is_older], self._level[is_older]
        if len(days) < 2 * LEAST_READINGS or np.ptp(days) < 2 * SHORT_WINDOW.days - 1:
            return []
        slope, intercept = np.polyfit(days, level, 1)
        flat, strays = np.median(level, axis=0), level - intercept - slope * days[:, None]
        steps = _deviation(np.diff(level, axis=0)) / np.sqrt(2)
        is_steady = _deviation(strays) <= _STEADY * np.maximum(steps, _LEAST[self._scale])
        along = intercept + slope * self._days[self._known :, None]
        return [
            _Forecast(each.centre, *np.where(is_steady, [each.below, each.above], 1e3))
            for each in (self._around(flat, level - flat), self._around(along, strays))
        ]

    def bands(self, forecast: _Forecast, chance: tuple[Array, Array] | None, width: float) -> Bands:
        centre = forecast.centre + self._seasons[self._known :]
        expected, sizes = self._restored(centre), np.maximum(self._readings.sizes, 1)[:, None]
        below, above = forecast.below, forecast.above
        if self._scale is Scale.LEVEL:  # A period with few rows is noisier than the usual one.
            noise = np.sqrt(np.maximum(self._usual_size / sizes, 1))
            below, above = below * noise, above * noise
        elif self._scale is Scale.COUNT:  # So is an hour or a weekday that expects few.
            more = LIMIT**2 * np.maximum(1 / (expected + 1) - np.exp(-self._typical), 0)
            below, above = np.sqrt(below**2 + more), np.sqrt(above**2 + more)
            chance = np.array(2.5), np.array(2.5)
        elif self._scale is Scale.SHARE:
            chance = _binomial_reach(1 - expected, sizes), _binomial_reach(expected, sizes)
        if chance:
            below = np.maximum(below, centre - self._transformed(expected - chance[0], clip=False))
            above = np.maximum(above, self._transformed(expected + chance[1], clip=False) - centre)
        below, above = below * width, above * width
        away = self._transformed(self._readings.values) - centre
        strength = away / np.where(away < 0, below, above)
        low, high = self._restored(centre - below), self._restored(centre + above)
        return Bands(expected, low, high, strength, np.zeros(strength.shape, dtype=bool))

    def _around(self, centre: Array, errors: Array) -> _Forecast:
        # A fit absorbs part of the spread, and a short history shows the rest less surely.
        free = max(len(errors) - self._spent, LEAST_READINGS // 2)
        deviation = _deviation(errors) * np.sqrt(max(len(errors) / free, 1))
        limit = LIMIT + 0.5 * self._is_hourly + (LIMIT**3 + LIMIT) / (4 * free)
        half = limit * np.maximum(deviation, _LEAST[self._scale])
        ranked = np.sort(errors, axis=0)
        below, above = -_BEYOND_EXTREMES * ranked[1], _BEYOND_EXTREMES * ranked[-2]
        return _Forecast(centre, np.maximum(half, below), np.maximum(half, above))

    def _find_seasons(self, past: Array, weekdays: Any, hours: Any) -> None:
        known, week = self._known, min(7 * (24 if self._is_hourly else 1), self._known)
        # Weekends have a daily rhythm of their own.
        slots = 24 * (weekdays > 4) + hours if self._is_hourly else weekdays
        if self._days[known - 1] < 2 * _WEEK.days - 1:
            slots = hours if self._is_hourly else 0 * weekdays
        self._spent = len(set(slots[:known]))
        for _ in range(2):  # Gaps in the history bias the first pass.
            means = sliding_window_view(past - self._seasons[:known], week, axis=0).mean(axis=2)
            rest = past - np.pad(means, ((week // 2, (week - 1) // 2), (0, 0)), mode="edge")
            self._seasons = _medians_by(slots, rest)
        if self._is_hourly:  # What one hour of the week does every time, such as a weekly job.
            rest, slots = rest - self._seasons[:known], 24 * weekdays + hours
            is_large = abs(rest) > LIMIT * np.maximum(_deviation(rest), _LEAST[self._scale])
            is_habit = _medians_by(slots, is_large.astype(float)) > 0.5
            self._seasons += np.where(is_habit, _medians_by(slots, rest), 0)

    def _transformed(self, values: Array, *, clip: bool = True) -> Array:
        """So that seasons add up, and noise is about as large at any level."""
        if self._scale is Scale.SHARE:
            within = np.clip(values, 0, 1)
            return np.asarray(np.arcsin(np.sqrt(within)) + (0 if clip else values - within))
        if self._scale is Scale.LEVEL:
            return np.asarray(np.arcsinh(values / self._unit))
        return np.log1p(np.maximum(values, 0))

    def _restored(self, values: Array) -> Array:
        if self._scale is Scale.SHARE:
            return np.sin(np.clip(values, 0, np.pi / 2)) ** 2
        if self._scale is Scale.LEVEL:
            return np.asarray(np.sinh(np.clip(values, -300, 300)) * self._unit)
        return np.expm1(np.clip(values, 0, 300))


def _deviation(errors: Array) -> Array:
    """A standard deviation that a few wild periods do not move."""
    return np.asarray(np.sort(abs(errors), axis=0)[round(0.9 * (len(errors) - 1))] / 1.645)


def _medians_by(slots: Any, values: Array) -> Array:
    """The median of each slot, or 0 if it has one value. `values` covers the first `slots`."""
    known, medians = slots[: len(values)], np.zeros((slots.max() + 1, values.shape[1]))
    for slot in set(known):
        own = np.sort(values[known == slot], axis=0)
        if len(own) > 1:
            medians[slot] = (own[len(own) // 2] + own[(len(own) - 1) // 2]) / 2
    return np.asarray(medians[slots])


def _binomial_reach(share: Array, rows: Array) -> Array:
    """How far above its share chance may put a count, allowing for the skew of a rare event."""
    deviations = LIMIT * np.sqrt(rows * share * (1 - share))
    return np.asarray((deviations + np.maximum(LIMIT**2 / 6 * (1 - 2 * share), 0) + 0.5) / rows)
