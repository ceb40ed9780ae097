"""Recognise a change that can be inverted: another unit, a sign, an offset or another spelling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from backstay.checks.goals.sketches import (
    HUGE,
    PERCENTILES,
    Values,
    has_grid,
    is_by_period,
    is_closed,
    is_finer,
    is_impossible,
    is_known,
    is_null,
    is_outside,
    is_steady,
    is_unseen,
    rank_distance,
    ranks_among,
)
from backstay.domain.numbers import as_number
from backstay.domain.origin import Inverse
from backstay.domain.series import Sketch

# Between units of amount, time, length, speed, weight and size.
_COMMON_FACTORS = (10, 100, 1000, 60, 3600, 1.609)
_OTHER_FACTORS = (
    *(1e6, 2, 3, 4, 5, 7, 12, 24, 1440, 86_400, 1024),
    *(1609.344, 1.609344, 1.852, 1.15078, 2.54, 25.4, 3.28084, 3.6, 2.23694, 2.20462),
)
# A season moves values away from the usual ones, but not out of their range or off their grid.
_OUT_OF_RANGE, _OFF_GRID = 3, 1
# A conversion explains a change if it leaves no more than this share of the misfit.
_EXPLAINS = 0.5
# An offset fits almost any change of level, and is seldom its cause.
_OFFSET = 0.7
# By how much a less likely conversion must fit better to be believed.
_CERTAIN, _LIKELY, _LESS_LIKELY, _FITTED = -1.0, 0.0, 0.05, 0.25
_MUST_FIT = 3
_TELLING = 0.05
_MAX_CODES = 20
_LOOKED_AT = 500

Invert = Callable[[Values], Values]
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "btrim": str,
    "upper": str.upper,
    "lower": str.lower,
    "initcap": str.title,
}


@dataclass(frozen=True)
class Conversion:
    # What seems to have happened to the values, and how to take that back.
    text: str
    restored: Values
    # It is a known mix-up, and not merely a curve that was fitted.
    is_known: bool = True
    # Where one formula takes it back in all the rows.
    inverse: Inverse | None = None


@dataclass(frozen=True)
class _Line:
    factor: float
    offset: float = 0

    def __call__(self, values: Values) -> Values:
        return (values - self.offset) / self.factor


def misfit(values: Values, normal: Sketch, off_grid: float = _OFF_GRID) -> float:
    """0 for values that are just like the normal ones."""
    values = values[~is_null(values)]
    if not len(values):
        return np.inf
    if not normal.is_numeric:
        return _OUT_OF_RANGE * float(np.mean(~is_known(values, normal)))
    distance = rank_distance(values, normal)
    outside = is_outside(values, normal)
    # A value that is merely new may have been rounded, or be a new season's.
    off = np.maximum(is_impossible(values, normal), is_unseen(values, normal) / 2)
    return float(distance + _OUT_OF_RANGE * outside.mean() + off_grid * off.mean())


def is_odd(values: Values, normal: Sketch) -> Values:
    odd = is_unseen(values, normal)
    return odd | is_impossible(values, normal) if normal.is_numeric else odd


def conversion_of(values: Values, normal: Sketch) -> Conversion | None:
    """The one that best explains the change, if any does."""
    if not normal.is_numeric:
        return _respelling(values, normal)
    some = values[abs(values) < HUGE][:_LOOKED_AT]
    if not len(some) or not (np.ptp(some) or is_by_period(normal)):
        return None
    before, was_odd, found = misfit(some, normal), is_odd(some, normal).mean() > 0.5, []
    # One impossible value in many rows is a sentinel, and no other unit.
    impossible = is_impossible(some, normal)
    may_be_part = impossible.mean() < 0.7 and len(set(some[impossible])) > 1
    for is_all in (True, False) if may_be_part else (True,):
        for text, invert, doubt in _candidates(some, normal, is_all):
            restored = _restored(some, normal, invert, is_all)
            # A fitted conversion is never exact enough to land on the grid.
            left = misfit(restored, normal, _OFF_GRID * (doubt < _FITTED))
            is_exact = was_odd and doubt < _FITTED and not is_odd(restored, normal).any()
            if (is_exact or left < _EXPLAINS * before) and not _has_wrong_sign(restored, normal):
                left += _OFF_GRID * (doubt >= _FITTED and has_grid(normal))
                left += 0 if is_all else _other_size(restored[impossible], normal) / 2
                left += _other_size(restored, normal) + doubt + _LESS_LIKELY * (not is_all)
                # What is the same every day must be the same again once it is put back.
                left += _MUST_FIT * is_steady(normal) * rank_distance(restored, normal)
                found.append((left, text, invert, doubt, is_all))
    if not found:
        return None
    _, text, invert, doubt, is_all = min(found, key=lambda each: each[0])
    text = f"{'the' if is_all else 'some'} values seem to {text}"
    restored = _restored(values, normal, invert, is_all)
    inverse = None
    if is_all and isinstance(invert, _Line) and doubt != _FITTED:
        decimals = normal.decimals if has_grid(normal) else None
        inverse = Inverse(float(invert.factor), float(invert.offset), decimals)
    # A model may take nothing but whole numbers.
    restored = restored if normal.decimals else np.round(restored)
    return Conversion(text, restored, doubt < _FITTED, inverse)


def onto_normal(values: Values, normal: Sketch) -> Values:
    """Each number becomes the normal one of its rank."""
    return _at_ranks(ranks_among(np.sort(values[~is_null(values)]), values), values, normal)


def spread_out(values: Values, normal: Sketch) -> Values:
    """Rows that were rounded to one value get the normal ones of all their ranks."""
    ranks = np.argsort(np.argsort(values, kind="stable")) / max(np.sum(~is_null(values)) - 1, 1)
    return _at_ranks(np.minimum(ranks, 1), values, normal)


def _at_ranks(ranks: Values, values: Values, normal: Sketch) -> Values:
    places = np.round(ranks * (len(PERCENTILES) - 1)).astype(int)
    return np.where(is_null(values), np.nan, np.array(normal.quantiles)[places])


def _has_wrong_sign(values: Values, normal: Sketch) -> bool:
    """Dividing negative amounts brings them near the usual ones, and leaves them as wrong."""
    return normal.lows[-1] > 0 and bool(np.median(values) < 0)


def _other_size(values: Values, normal: Sketch) -> float:
    """How far the values' level and spread are from the normal ones, which ranks do not show."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    usual, spread = normal.quantiles[50], normal.quantiles[90] - normal.quantiles[10]
    away = abs(middle - usual) / (abs(usual) + spread or 1)
    # No day is exact in its spread.
    wider = max(abs(np.log((high - low) / spread)) - 1, 0) if spread and high > low else 0
    return float(away + wider)


def _restored(values: Values, normal: Sketch, invert: Invert, is_all: bool) -> Values:
    inverted = _snapped(invert(np.clip(values, -HUGE, HUGE)), normal)
    if is_all:
        return inverted
    # A converted value may be far from the usual ones and yet within their range.
    is_better = ~is_odd(inverted, normal) & (values != inverted)
    low, high = normal.quantiles[0], normal.quantiles[-1]
    is_far = ((values < low) | (values > high)) & (inverted >= low) & (inverted <= high)
    # Few ordinary minutes are multiples of 60, so landing on the grid is then telling enough.
    usual = np.array(normal.quantiles)
    is_telling = np.mean(~is_odd(_snapped(invert(usual), normal), normal) & (usual != 0)) < _TELLING
    is_converted = is_better & (is_far | is_telling)
    return np.where(is_impossible(values, normal) | is_converted, inverted, values)


def _snapped(values: Values, normal: Sketch) -> Values:
    """Back onto the column's grid, where only a conversion's rounding keeps them off it."""
    rounded = np.round(values, normal.decimals)
    is_near = abs(rounded - values) <= np.minimum(1e-3 * abs(values), 0.02 / 10**normal.decimals)
    return np.where(is_near & is_finer(values, normal), rounded, values)


def _candidates(
    values: Values, normal: Sketch, is_all: bool
) -> Iterator[tuple[str, Invert, float]]:
    def wrapped(hours: int) -> Invert:
        return lambda each: (each - hours) % 24

    for factor in (*_COMMON_FACTORS, *_OTHER_FACTORS):
        doubt = _LIKELY if factor in _COMMON_FACTORS else _LESS_LIKELY
        yield f"have been multiplied by {factor:,.7g}", _Line(factor), doubt
        yield f"have been divided by {factor:,.7g}", _Line(1 / factor), doubt
    # Whole numbers that all share a factor have been multiplied by just that.
    is_whole = not normal.decimals and not np.any(values % 1) and abs(values).max() < 2**53
    if is_all and is_whole and len(set(values)) >= 5:
        step = np.gcd.reduce(np.clip(normal.codes, -(2**53), 2**53).astype(int)) or 1
        if (shared := np.gcd.reduce(values.astype(int)) // step) > 1:
            yield f"have been multiplied by {shared:,}", _Line(shared), _CERTAIN
    yield "have the opposite sign", _Line(-1), _LIKELY
    if not is_all:
        return
    yield "have been converted from °F to °C", _Line(5 / 9, -160 / 9), _LIKELY
    yield "have been converted from °C to °F", _Line(9 / 5, 32), _LIKELY
    yield "have been converted from °C to kelvin", _Line(1, 273.15), _LESS_LIKELY
    yield "have been converted from degrees to radians", _Line(np.pi / 180), _LESS_LIKELY
    if is_whole and is_closed(normal) and 1 < len(normal.codes) <= _MAX_CODES:
        first, last = min(normal.codes), max(normal.codes)
        yield "be codes in the opposite order", _Line(-1, first + last), _LESS_LIKELY
        for step in (-1, 1):
            yield f"be codes that are off by {step:+d}", _Line(1, step), _LESS_LIKELY
    is_hour = not normal.decimals and normal.lows[0] >= 0 and 12 < normal.highs[0] <= 23
    for hours in range(-11, 13) if is_hour and 0 <= values.min() <= values.max() <= 23 else ():
        yield f"be hours of another time zone, {hours:+d}", wrapped(hours), _LESS_LIKELY
    now, usual = np.quantile(values, PERCENTILES[10:91]), np.array(normal.quantiles[10:91])
    if offset := round(float(np.median(now - usual)), normal.decimals):
        side = "high" if offset > 0 else "low"
        yield f"be about {as_number(abs(offset))} too {side}", _Line(1, offset), _OFFSET
    if usual.any() and (factor := float(abs(now).mean() / abs(usual).mean())):
        yield (
            f"have been multiplied by about {as_number(float(f'{factor:.3g}'))}",
            _Line(factor),
            _FITTED,
        )


def _respelling(values: Values, normal: Sketch) -> Conversion | None:
    def folded(value: str) -> str:
        return "".join(filter(str.isalnum, value.casefold())).lstrip("0")

    is_new = ~is_known(values, normal) & ~is_null(values)
    common, usual = {folded(value): value for value in reversed(normal.common)}, {}
    for value in list(dict.fromkeys(values[is_new]))[:_LOOKED_AT] if is_closed(normal) else ():
        bare = value.strip()
        spellings = np.array([bare, bare.upper(), bare.lower(), bare.title()], dtype=object)
        if known := [*spellings[is_known(spellings, normal)], common.get(folded(value))][0]:
            usual[value] = known
    restored = np.array([usual.get(value, value) for value in values], dtype=object)
    if not usual or np.sum(restored != values) < is_new.sum() / 2:
        return None
    text = "known values are spelled differently, as in letter case or padding"
    right = {each: usual.get(each, each) for each in values[is_known(values, normal)]} | usual
    fitting = (
        Inverse(spelling=name)
        for name, spell in _SPELLINGS.items()
        if all(spell(value.strip(" ")) == known for value, known in right.items() if value)
    )
    return Conversion(text, restored, inverse=next(fitting, None))
