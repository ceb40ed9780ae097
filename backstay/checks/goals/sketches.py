"""A column's values in summary, and the figures that compare a period's values with the normal."""

import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backstay.checks.goals import (
    HIGH,
    LOW,
    MEAN,
    MEDIAN,
    OUTSIDE,
    PEAK,
    SEGMENT,
    SPREAD,
    TOP,
    UNSEEN,
)
from backstay.checks.goals.detector import LIMIT
from backstay.domain.series import Sketch

# One column of a sample: floats with NaN for a null, or strings with None.
Values = np.ndarray[Any, Any]

PERCENTILES = np.linspace(0, 1, 101)
LEAST_FOR_A_LEVEL = 10

_LEAST_FOR_A_PEAK, _FURTHEST_PEAK = 200, 200
_MAX_CODES = 500
_MAX_SEGMENTS = 12
_LEAST_COMMON = 0.01
_MAX_VALUE_LENGTH = 200
_MANY_DECIMALS = 5
# So that one or two wild periods do not stretch the range for good.
_EXTREMES = 3
# If this share of the values has been seen more than once, a new value is unexpected.
_CLOSED = 0.9
_STEADY = 0.05
HUGE = 1e150


@dataclass(frozen=True)
class RowSample:
    """Some of a period's rows, in no order. It is never stored."""

    columns: dict[str, Values]
    # By column: the number of NaNs, which PostgreSQL does not count as nulls.
    nans: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def joined(samples: Collection[RowSample], rows: int = 3000) -> RowSample | None:
    """One shuffled sample, with about as many rows from each of these."""
    if not samples:
        return None
    most, names = rows // len(samples), next(iter(samples)).columns
    columns = {n: np.concatenate([each.columns[n][:most] for each in samples]) for n in names}
    order = np.random.default_rng(0).permutation(len(RowSample(columns)))
    return RowSample({name: values[order] for name, values in columns.items()})


def is_numeric(values: Values) -> bool:
    return bool(values.dtype.kind == "f")


def is_null(values: Values) -> Values:
    return np.isnan(values) if is_numeric(values) else np.equal(values, np.array(None))


def sketch_of(values: Values) -> Sketch:
    present = values[abs(values) < HUGE] if is_numeric(values) else values[~is_null(values)]
    if not len(present):
        return Sketch(is_numeric(values))
    codes, counts = np.unique(_codes(present), return_counts=True)
    constancy = float(len(codes) == 1)
    # A measurement hardly ever repeats, and its values would only fill the store.
    is_kept = counts > (len(present) >= 200 and len(codes) > 0.8 * len(present))
    kept = _commonest(codes[is_kept], counts[is_kept])
    if not is_numeric(values):
        common = {
            value: rows / len(present)
            for value, rows in Counter(present).most_common(100)
            if rows >= max(_LEAST_COMMON * len(present), 2) and len(value) <= _MAX_VALUE_LENGTH
        }
        return Sketch(False, len(present), *kept, constancy, common=common)
    quantiles = _quantiles(present, PERCENTILES).tolist()
    decimals = int(_quantiles(_decimals(present), np.array(0.99)))
    ends = (quantiles[0],), (quantiles[-1],)
    return Sketch(True, len(present), *kept, constancy, 0, {}, tuple(quantiles), *ends, (decimals,))


def learned(normal: Sketch | None, period: Sketch, weight: float) -> Sketch:
    """What is normal once this period is part of it. `weight` is its part in the shares."""
    if normal is None or not normal.rows or normal.is_numeric != period.is_numeric:
        return period
    if not period.rows:
        return normal
    weight = max(weight, period.rows / (normal.rows + period.rows))
    codes, places = np.unique([*normal.codes, *period.codes], return_inverse=True)
    counts = np.bincount(places, [*normal.counts, *period.counts]).astype(int)
    shares = {
        value: (1 - weight) * normal.common.get(value, 0) + weight * period.common.get(value, 0)
        for value in normal.common | period.common
    }
    common = sorted(shares.items(), key=lambda each: -each[1])
    both = np.array([*normal.quantiles, *period.quantiles])
    order = np.argsort(both)
    weights = np.repeat([1 - weight, weight], len(normal.quantiles))[order] / len(PERCENTILES)
    ranks = np.searchsorted(np.cumsum(weights), np.clip(PERCENTILES, 0.003, 0.997))
    return Sketch(
        normal.is_numeric,
        normal.rows + period.rows,
        *_commonest(codes, counts),
        (1 - weight) * normal.constancy + weight * period.constancy,
        max((1 - weight / 8) * normal.unrest, unrest_of(period, normal)),
        {value: share for value, share in common if share >= _LEAST_COMMON / 4},
        tuple(both[order][ranks].tolist()) if len(both) else (),
        tuple(sorted(normal.lows + period.lows)[:_EXTREMES]),
        tuple(sorted(normal.highs + period.highs, reverse=True)[:_EXTREMES]),
        tuple(sorted(normal.precisions + period.precisions, reverse=True)[:2]),
    )


def unrest_of(period: Sketch, normal: Sketch) -> float:
    """From 0 to 1: how far a period's values are from the normal ones, beyond what chance does."""
    rows = 1 / (1 / period.rows + 1 / normal.rows)
    if normal.is_numeric:
        return max(rank_distance(np.array(period.quantiles), normal) - 1.4 / rows**0.5, 0)
    apart = (abs(period.common.get(value, 0) - share) for value, share in normal.common.items())
    chance = sum((share / rows) ** 0.5 for share in normal.common.values())
    return float(max(sum(apart) / 2 - 0.7 * chance, 0))


def rank_distance(values: Values, normal: Sketch) -> float:
    """0 for numbers that are distributed like the normal ones, and 1 for ones far from them."""
    usual = np.array(normal.quantiles)
    return float(2 * np.mean(abs(ranks_among(np.sort(values), usual) - ranks_among(usual, usual))))


def ranks_among(ordered: Values, values: Values) -> Values:
    """From 0 to 1. A tie, which a count has many of, gets the middle of its ranks."""
    ends = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return np.asarray(ends / (2 * max(len(ordered), 1)))


def is_steady(normal: Sketch) -> bool:
    return normal.unrest < _STEADY


def figures_of(values: Values, nans: int, normal: Sketch | None) -> dict[str, float]:
    """A common value's share is of all rows, and any other share is of those that are not null."""
    present, figures = values[~is_null(values)], {}
    if normal and normal.rows and normal.is_numeric == is_numeric(values):
        if len(present) or nans:
            share = np.mean(is_unseen(present, normal)) if len(present) else 0
            if share and normal.is_numeric:  # One new number in many rows is a group, and no grid.
                share = min(share, np.mean(is_unseen(np.unique(present), normal)))
            figures[UNSEEN] = (share * len(present) + nans) / (len(present) + nans)
        if len(present) and normal.is_numeric:
            figures[OUTSIDE] = is_impossible(present, normal).mean()
        if len(present) >= _LEAST_FOR_A_PEAK and normal.is_numeric:
            figures[PEAK] = second_peak(present, normal)[0]
        for value in list(normal.common)[:_MAX_SEGMENTS] if len(present) else ():
            figures[SEGMENT + value] = np.mean(values == value)
    if len(present):
        figures[TOP] = np.unique(_codes(present), return_counts=True)[1].max() / len(present)
    if is_numeric(values) and len(finite := values[abs(values) < HUGE]) >= LEAST_FOR_A_LEVEL:
        low, median, high = _quantiles(finite, np.array([0.1, 0.5, 0.9]))
        # Unlike a plain mean, this one is not moved by a single large value. It is geometric for
        # values well above one, and takes zero and below too.
        mean = np.sinh(np.arcsinh(finite).mean())
        figures |= {MEDIAN: median, MEAN: mean, LOW: low, HIGH: high, SPREAD: high - low}
    return {name: float(value) for name, value in figures.items()}


def second_peak(values: Values, normal: Sketch) -> tuple[float, float]:
    """The share of the rows by which it rises above the valley before it, and its distance.

    A storm stretches a tail smoothly. An offset in some of the rows leaves a gap, and then a peak.
    """
    middle, step = normal.quantiles[50], (normal.quantiles[75] - normal.quantiles[25]) / 2
    found = [(0.0, 0.0)]
    for side in (step, -step) if step else ():
        cells = np.round((values[abs(values) < HUGE] - middle) / side)
        counts = np.bincount(
            cells[(cells >= 0) & (cells < _FURTHEST_PEAK)].astype(int), minlength=2
        )
        pairs = counts[:-1] + counts[1:]
        rises = pairs - np.minimum.accumulate(pairs)
        found.append((rises.max() / len(values), (rises.argmax() + 0.5) * side))
    return max(found)


def is_impossible(values: Values, normal: Sketch) -> Values:
    """No real event gives such a number."""
    return is_outside(values, normal) | is_finer(values, normal)


def is_outside(values: Values, normal: Sketch) -> Values:
    """Twice as far from the median as the normal range reaches, which no season explains."""
    low, middle, high = normal.lows[-1], normal.quantiles[50], normal.highs[-1]
    slack = (high - low) / 20
    below, above = max(middle - low, slack), max(high - middle, slack)
    # A column that comes down to zero and never below it is a count or an amount.
    floor = 0 if 0 <= normal.lows[0] <= slack else low - below
    return (values < min(floor, normal.lows[0])) | (values > max(high + above, normal.highs[0]))


def is_unseen(values: Values, normal: Sketch) -> Values:
    """A new category, or a number that is off the grid on which the column's numbers lie."""
    is_new = ~is_known(values, normal) & is_closed(normal) & ~is_null(values)
    if not normal.is_numeric:
        return is_new
    return is_new & (values > normal.lows[-1]) & (values < normal.highs[-1])


def is_finer(values: Values, normal: Sketch) -> Values:
    return (_decimals(values) > normal.decimals) & np.isfinite(values)


def is_coarser(values: Values, normal: Sketch) -> bool:
    """All of them have fewer decimals than most normal ones, as after rounding."""
    if not normal.is_numeric:
        return False
    most = _decimals(values[~is_null(values)]).max(initial=0)
    return bool(np.mean(_decimals(np.array(normal.quantiles)) > most) > 0.5)


def is_known(values: Values, normal: Sketch) -> Values:
    return np.isin(_codes(values), normal.codes)


def is_by_period(normal: Sketch) -> bool:
    """All of a period's rows have one value, as they have of a month or of a day's price."""
    return normal.constancy > 0.8


def has_grid(normal: Sketch) -> bool:
    return normal.decimals < _MANY_DECIMALS or is_closed(normal)


def is_closed(normal: Sketch) -> bool:
    return sum(count for count in normal.counts if count > 1) >= _CLOSED * normal.rows


def chance_of(normal: Sketch, figure: str, rows: Values) -> tuple[Values, Values]:
    """How far down and up a level may lie in so many rows that are drawn from the normal ones."""
    quantiles = np.array([normal.lows[-1], *normal.quantiles[1:-1], normal.highs[-1]])
    quantiles = np.maximum.accumulate(quantiles)
    if figure == SPREAD:
        (low_down, low_up), (high_down, high_up) = (chance_of(normal, f, rows) for f in (LOW, HIGH))
        return np.maximum(low_up, high_down), np.maximum(low_down, high_up)
    if figure == MEAN:
        scaled = np.arcsinh(quantiles)
        middle = scaled.mean()
        reach = LIMIT * (scaled.std() + np.ptp(scaled) / rows**0.5) / rows**0.5
        return np.sinh(middle) - np.sinh(middle - reach), np.sinh(middle + reach) - np.sinh(middle)
    rank = {LOW: 10, MEDIAN: 50, HIGH: 90}[figure]
    ranks = np.ceil(LIMIT * np.sqrt(rank * (100 - rank) / rows)).astype(int)
    lowest, highest = (quantiles[np.clip(rank + side * ranks, 0, 100)] for side in (-1, 1))
    # A little more, since the values of a count lie exactly on these.
    return 1.05 * (quantiles[rank] - lowest), 1.05 * (highest - quantiles[rank])


def _quantiles(values: Values, shares: Values) -> Values:
    """Values that occur, so that they stay on the column's grid."""
    ranks = np.round(shares * (len(values) - 1)).astype(int)
    return np.asarray(np.sort(values)[ranks])


def _codes(values: Values) -> Values:
    if is_numeric(values):  # In single precision, so that a conversion's rounding does not show.
        return np.clip(values, -1e38, 1e38).astype(np.float32).astype(float)
    checksums = {v: zlib.crc32(v.encode()) for v in set(values) if v is not None}
    return np.array([checksums.get(value, -1) for value in values], dtype=float)


def _decimals(values: Values) -> Values:
    scaled = np.clip(values, -HUGE, HUGE)[:, None] * 10.0 ** np.arange(_MANY_DECIMALS)
    is_whole = abs(scaled - np.round(scaled)) <= 2e-7 * abs(scaled) + 1e-9
    return np.asarray(_MANY_DECIMALS - is_whole.sum(axis=1))


def _commonest(codes: Values, counts: Values) -> tuple[tuple[float, ...], tuple[int, ...]]:
    order = np.argsort(-counts, kind="stable")[:_MAX_CODES]
    return tuple(codes[order].tolist()), tuple(counts[order].tolist())
