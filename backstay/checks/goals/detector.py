"""How far a figure lies from what its history leads one to expect.

History is fitted with a trend and with daily and weekly seasons, twice. The short window follows
the table as it changes. The long one leaves the short one's data out, so that a slow creep, which
the short window takes for a trend, shows against it.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.robust.norms import HuberT
from statsmodels.robust.robust_linear_model import RLM

from backstay.checks.goals import LEAST_READINGS

Array = np.ndarray[Any, np.dtype[np.float64]]

SHORT_WINDOW = timedelta(days=28)

# The chance that an ordinary day has a reading beyond the limit, on one side.
_TAIL = 2e-5
# Readings this many deviations out are left out of the fit.
_OUTLIER = 4
_WEEK = timedelta(days=7)
_HOURS_A_WEEK = 168


class Scale(StrEnum):
    COUNT = "count"
    SHARE = "share"
    # Such as a mean.
    LEVEL = "level"
    # In periods.
    AGE = "age"


# The least spread that is assumed, on each transformed scale. Without it, any change at all to a
# steady figure would be an anomaly.
_FLOORS = {Scale.COUNT: 0.01, Scale.SHARE: 0.002, Scale.LEVEL: 0.01, Scale.AGE: 0.05}


@dataclass(frozen=True)
class Reading:
    # In the zone whose days and weeks the data follows.
    at: datetime
    value: float
    # The number of rows behind a share or a level.
    size: int = 1


@dataclass(frozen=True)
class Deviation:
    expected: float
    # Negative below the expected value. At 1 or -1, it has reached the limit of the ordinary.
    strength: float
    # Only the long window shows this much.
    is_creep: bool = False


def deviations(
    history: Sequence[Reading],
    readings: Sequence[Reading],
    scale: Scale,
    *,
    shifts: Sequence[datetime] = (),
    is_invariant: bool = False,
) -> list[Deviation]:
    """One for each reading. The history is oldest first, and has at least LEAST_READINGS.

    `shifts` are moments at which a person accepted a change. It may have lasted or passed, so a
    reading is ordinary if it fits either. An invariant is held to its first window, with no trend.
    """
    if is_invariant:
        first = _window(history, history[0].at)
        return _Fit(first, readings, scale, (), has_trend=False).deviations()
    plain = _anchored(history, readings, scale, ())
    if not shifts:
        return plain
    pairs = zip(plain, _anchored(history, readings, scale, shifts), strict=True)
    return [min(pair, key=lambda each: abs(each.strength)) for pair in pairs]


def _anchored(
    history: Sequence[Reading],
    readings: Sequence[Reading],
    scale: Scale,
    shifts: Sequence[datetime],
) -> list[Deviation]:
    short = _window(history[::-1], history[-1].at)[::-1]
    long = history[: -len(short)]
    near = _Fit(short, readings, scale, shifts).deviations()
    if len(long) < len(short) or any(shift > long[-1].at for shift in shifts):
        return near
    return [
        Deviation(far.expected, far.strength, abs(own.strength) < 1)
        if abs(far.strength) > abs(own.strength)
        else own
        for own, far in zip(near, _Fit(long, readings, scale, shifts).deviations(), strict=True)
    ]


def _window(readings: Sequence[Reading], end: datetime) -> Sequence[Reading]:
    within = sum(abs(reading.at - end) < SHORT_WINDOW for reading in readings)
    return readings[: max(within, 2 * LEAST_READINGS)]


class _Fit:
    """The arrays hold the history, and then the readings."""

    def __init__(
        self,
        history: Sequence[Reading],
        readings: Sequence[Reading],
        scale: Scale,
        shifts: Sequence[datetime],
        *,
        has_trend: bool = True,
    ) -> None:
        both, self._known, self._scale = [*history, *readings], len(history), scale
        values = np.array([reading.value for reading in both], dtype=float)
        past = values[: self._known]
        # Far above this unit, levels compare by ratio. Below it, as around zero, by difference.
        self._unit = max(np.median(abs(past)) / 10, stats.median_abs_deviation(past)) or 1.0
        self._y = self._transformed(values)
        self._sizes = np.array([max(reading.size, 1) for reading in both], dtype=float)
        self._moments = [reading.at for reading in both]
        self._x = _design(self._moments, self._known, shifts, has_trend)

    def deviations(self) -> list[Deviation]:
        known, floor = self._known, _FLOORS[self._scale]
        x, y = self._x[:known], self._y[:known]
        with warnings.catch_warnings():
            # A perfect fit, or a season that has no readings left, is no trouble here.
            warnings.simplefilter("ignore")
            residuals = RLM(y, x, M=HuberT()).fit(maxiter=10).resid if np.ptp(y) else y - y[0]
            spread = max(np.quantile(abs(residuals), 0.9) / stats.norm.isf(0.05), floor)
            habits = self._habits(residuals, spread)
            # A fit absorbs part of the spread, and more of it the shorter the history is.
            spread *= np.sqrt(known / max(known - x.shape[1], 1))
            is_usual = abs(residuals - habits[:known]) <= _OUTLIER * spread
            fitted = OLS((y - habits[:known])[is_usual], x[is_usual]).fit()
            forecast = fitted.get_prediction(self._x[known:])
        expected = forecast.predicted_mean + habits[known:]
        spreads = self._spreads(np.nan_to_num(forecast.se_obs), expected)
        is_hourly = len({at.hour for at in self._moments}) == 24
        limit = stats.t.isf(_TAIL / (24 if is_hourly else 1), max(fitted.df_resid, 3))
        strengths = (self._y[known:] - expected) / (limit * spreads)
        return list(map(Deviation, self._restored(expected).tolist(), strengths.tolist()))

    def _habits(self, residuals: Array, spread: float) -> Array:
        """What one hour of the week does every time, such as a weekly job."""
        slots = np.array([24 * at.weekday() + at.hour for at in self._moments])
        habits = np.zeros(_HOURS_A_WEEK)
        for slot in set(slots[: self._known][abs(residuals) > _OUTLIER * spread]):
            own = residuals[slots[: self._known] == slot]
            if len(own) > 1 and np.mean(abs(own) > _OUTLIER * spread) > 0.5:
                habits[slot] = np.median(own)
        found: Array = habits[slots]
        return found

    def _spreads(self, errors: Array, expected: Array) -> Array:
        """A period with few rows is noisier than the fit's typical one."""
        sizes, usual = self._sizes[self._known :], np.median(self._sizes[: self._known])
        variances = np.maximum(errors, _FLOORS[self._scale]) ** 2
        if self._scale is Scale.LEVEL:
            variances *= np.maximum(usual / sizes, 1)
        elif self._scale is Scale.SHARE:
            variances = np.maximum(variances, 0.25 / usual) + np.maximum(
                0.25 / sizes - 0.25 / usual, 0
            )
        elif self._scale is Scale.COUNT:
            own, typical = np.exp(-np.maximum(expected, 0)), np.exp(-np.median(self._y))
            variances = np.maximum(variances + np.maximum(own - typical, 0), own)
        spreads: Array = np.sqrt(variances)
        return spreads

    def _transformed(self, values: Array) -> Array:
        """So that seasons add up, and noise is about as large at any level."""
        if self._scale is Scale.SHARE:
            return np.arcsin(np.sqrt(np.clip(values, 0, 1)))
        if self._scale is Scale.LEVEL:
            return np.arcsinh(values / self._unit)
        return np.log1p(np.maximum(values, 0))

    def _restored(self, values: Array) -> Array:
        if self._scale is Scale.SHARE:
            return np.sin(np.clip(values, 0, np.pi / 2)) ** 2
        if self._scale is Scale.LEVEL:
            return np.sinh(np.clip(values, -700, 700)) * self._unit
        return np.expm1(np.clip(values, 0, 700))


def _design(
    moments: Sequence[datetime], known: int, shifts: Sequence[datetime], has_trend: bool
) -> Array:
    span = moments[known - 1] - moments[0]
    weekdays = np.array([at.weekday() for at in moments])
    hours = np.array([at.hour for at in moments])
    columns: list[Any] = [np.array([at >= shift for at in moments]) for shift in shifts]
    if has_trend and span >= _WEEK:
        columns.append(np.array([(at - moments[0]) / span for at in moments]))
    if span >= 2 * _WEEK - timedelta(days=1):
        columns += [weekdays == day for day in np.unique(weekdays[:known])[1:]]
        if known >= 2 * _HOURS_A_WEEK * 0.9:
            # Weekends have a daily rhythm of their own.
            sides = weekdays < 5, weekdays >= 5
            columns += [side & (hours == hour) for side in sides for hour in range(1, 24)]
    varying = [column for column in columns if np.ptp(column[:known].astype(float))]
    return np.column_stack([np.ones(len(moments)), *varying])
