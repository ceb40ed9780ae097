"""The explanations of one column's change, in the order in which they are tried."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backstay.checks.damage.conversions import (
    Conversion,
    conversion_of,
    is_odd,
    onto_normal,
    spread_out,
)
from backstay.checks.goals import BAD_SHARE, LEVELS, PEAK, SEGMENT, TOP, UNSEEN
from backstay.checks.goals.sketches import (
    LEAST_FOR_A_LEVEL,
    Values,
    is_by_period,
    is_closed,
    is_coarser,
    is_finer,
    is_impossible,
    is_null,
    is_outside,
    is_steady,
    second_peak,
    sketch_of,
    unrest_of,
)
from backstay.domain.health import MissedFigure
from backstay.domain.series import Sketch

# A figure this far outside its band is beyond what chance or the weather does.
_BEYOND_DOUBT = 2
# A steady column does not stray further than this from its normal values by chance.
_MOST_UNREST = 0.08
# Shares of a period's rows.
_A_FEW, _NOTICEABLE, _RARE, _MANY, _MOST, _ALL_BUT_A_FEW = 0.02, 0.05, 0.15, 0.25, 0.7, 0.95


@dataclass(frozen=True)
class Diagnosis:
    # What seems to have happened. It names no value of the column.
    change: str
    # The values as they would have been, as far as they can be had from those that are there.
    restored: Values
    # The rows whose values are lost, so that those of similar rows must stand in.
    lost: Values | None = None
    is_natural: bool = False

    @property
    def has_lost(self) -> bool:
        return self.lost is not None and bool(self.lost.any())


def missing_values(
    values: Values, misses: Sequence[MissedFigure], normal: Sketch | None
) -> Diagnosis:
    usual = next((miss.expected for miss in misses if miss.figure == BAD_SHARE), 0)
    has_more = any(miss.figure != BAD_SHARE for miss in misses)
    conversion = conversion_of(values, normal) if normal and has_more else None
    restored = conversion.restored if conversion and conversion.is_known else values
    lost = _excess(is_null(values), usual)
    return Diagnosis("values are missing, as when a join stops matching", restored, lost)


@dataclass(frozen=True)
class MovedColumn:
    values: Values
    # By the figure's name.
    missed: Mapping[str, MissedFigure]
    normal: Sketch
    # Few other columns have moved with it.
    is_alone: bool

    def diagnosis(self) -> Diagnosis:
        return (
            self._crept()
            or self._stepped()
            or self._rounded()
            or self._taken_over()
            or self._converted()
            or self._strange()
            or self._sentinel()
            or self._vanished()
            or self._moved_alone()
            or self._partly_shifted()
            or self._natural("the values are plausible ones")
        )

    def _crept(self) -> Diagnosis | None:
        is_creep = all(miss.is_creep for miss in self.missed.values()) and not self._has_impossible
        return self._natural("the values have crept away over weeks") if is_creep else None

    def _stepped(self) -> Diagnosis | None:
        if not is_by_period(self.normal):
            return None
        values, normal = self.values, self.normal
        is_step = _is_a_step(values, normal) if normal.is_numeric else not self._conversion
        return self._natural("it has advanced by a step, as a date does") if is_step else None

    def _rounded(self) -> Diagnosis | None:
        values, normal = self.values, self.normal
        if not is_coarser(values, normal) or len(self._counts) < 2:
            return None
        if not self._conversion and self.missed.keys() & {TOP, *LEVELS}:
            return Diagnosis("the values seem to have been rounded", spread_out(values, normal))
        has_stayed = not (self._has_impossible or self.missed.keys() & set(LEVELS))
        return self._strange() if has_stayed and self._is_off_grid else None

    def _taken_over(self) -> Diagnosis | None:
        if self._conversion or not self._counts:
            return None
        commonest, rows = self._counts.most_common(1)[0]
        usual = _usual_share(commonest, self.normal)
        is_everywhere = rows >= max(_ALL_BUT_A_FEW * self._counts.total(), LEAST_FOR_A_LEVEL)
        is_unusual = self._is_beyond_doubt(TOP) and (self.is_alone or is_everywhere)
        if not (is_unusual or (is_everywhere and usual < _RARE)):
            return None
        lost = _excess(self.values == commonest, usual)
        return Diagnosis("one value has taken over, as a default does", self.values, lost)

    def _converted(self) -> Diagnosis | None:
        """Among so many conversions, one fits a restless column's ordinary day by chance."""
        if not (conversion := self._conversion):
            return None
        has_many_new = UNSEEN in self.missed and self.missed[UNSEEN].value > _MANY
        is_suspect = (
            has_many_new or not self.normal.is_numeric or (self.is_alone and is_steady(self.normal))
        )
        has_moved = self.is_alone and self._is_beyond_doubt(*LEVELS)
        if self._is_strange or has_moved or (conversion.is_known and is_suspect):
            return Diagnosis(conversion.text, conversion.restored)
        return None

    def _sentinel(self) -> Diagnosis | None:
        """Weather spreads rows beyond the usual range. A placeholder puts them on one number."""
        values, usual = self.values, self.normal.quantiles
        beyond = values[(values < usual[1]) | (values > usual[-2])] if usual else ()
        if len(beyond) < max(_NOTICEABLE * len(values), LEAST_FOR_A_LEVEL):
            return None
        value, rows = Counter(beyond).most_common(1)[0]
        is_far = not usual[0] - np.ptp(usual) / 2 <= value <= usual[-1] + np.ptp(usual) / 2
        if not ((is_far or PEAK in self.missed) and rows >= _MOST * len(beyond)):
            return None
        return Diagnosis(
            "many rows have one far-off value, such as a sentinel", values, values == value
        )

    def _strange(self) -> Diagnosis | None:
        if not self._is_strange:
            return None
        values, normal = self.values, self.normal
        odd, text = is_odd(values, normal), "it has values that it never had"
        if not normal.is_numeric:
            if len(self._gone) == 1 and len(set(values[odd])) == 1:
                restored = np.where(odd, self._gone[0].removeprefix(SEGMENT), values)
                return Diagnosis("a common value seems to have been renamed", restored)
            return Diagnosis(text, values, odd)
        rounded = np.round(values, normal.decimals)
        if normal.decimals and not is_odd(rounded, normal).any():
            return Diagnosis("the values have another precision", rounded)
        has_moved = is_outside(values, normal).any() or self.missed.keys() & LEVELS
        if is_coarser(values, normal) and not has_moved:
            grid = np.sort(normal.codes if is_closed(normal) else normal.quantiles)
            nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, np.nan_to_num(values))]
            return Diagnosis("the values have another precision", np.where(odd, nearest, values))
        if odd.mean() > 0.5 and len(set(values[odd])) > 1:
            return Diagnosis(text, onto_normal(values, normal))
        return Diagnosis(text, values, odd)

    def _vanished(self) -> Diagnosis | None:
        if not self._is_beyond_doubt(*self._gone):
            return None
        return Diagnosis("a common value has vanished", self.values, self._surplus())

    def _partly_shifted(self) -> Diagnosis | None:
        # Where rows come in groups, as with the weather, peaks are usual and the band is wide.
        peak = self.missed.get(PEAK)
        if not (peak and peak.value < _RARE * peak.strength):
            return None
        values, usual = self.values, np.array(self.normal.quantiles)
        _, offset = second_peak(values, self.normal)
        low, high = usual[5] + offset, usual[85] + offset
        lost = _excess(
            (values >= low) & (values <= high), np.mean((usual >= low) & (usual <= high))
        )
        restored = np.where(lost, np.round(values - offset, self.normal.decimals), values)
        return Diagnosis("some values seem to be off by one and the same amount", restored)

    def _moved_alone(self) -> Diagnosis | None:
        if not (self.is_alone and is_steady(self.normal)):
            return None
        period = sketch_of(self.values)
        if not period.rows or unrest_of(period, self.normal) <= _MOST_UNREST:
            return None
        if self._conversion:
            return Diagnosis(self._conversion.text, self._conversion.restored)
        text = "this column alone has moved, and it is usually steady"
        return replace(self._natural(text), is_natural=False)

    def _natural(self, text: str) -> Diagnosis:
        if self.normal.is_numeric:
            return Diagnosis(text, onto_normal(self.values, self.normal), is_natural=True)
        lost = is_odd(self.values, self.normal) | self._surplus()
        return Diagnosis(text, self.values, lost, is_natural=True)

    def _surplus(self) -> Values:
        """The rows of the common values that have become too common."""
        lost = np.zeros(len(self.values), dtype=bool)
        for figure, miss in self.missed.items():
            if figure.startswith(SEGMENT):
                lost |= _excess(self.values == figure.removeprefix(SEGMENT), miss.expected)
        return lost

    def _is_beyond_doubt(self, *figures: str) -> bool:
        return any(self.missed[f].strength >= _BEYOND_DOUBT for f in self.missed.keys() & figures)

    @cached_property
    def _counts(self) -> Counter[float | str]:
        return Counter(self.values[~is_null(self.values)])

    @cached_property
    def _conversion(self) -> Conversion | None:
        found = conversion_of(self.values, self.normal)
        # Many rows with one number fit almost any conversion.
        if TOP in self.missed and self.normal.is_numeric:
            return found if found and found.is_known and self._has_impossible else None
        return found

    @cached_property
    def _has_impossible(self) -> bool:
        values, normal = self.values, self.normal
        if not normal.is_numeric:
            return False
        is_record = (values < normal.lows[0]) | (values > normal.highs[0])
        is_gross = self._is_beyond_doubt(*LEVELS) and is_record.mean() > 0.5
        return bool(is_gross or is_impossible(values, normal).sum() >= max(_A_FEW * len(values), 2))

    @property
    def _is_off_grid(self) -> bool:
        """A few new numbers within the range are a rare day's, such as the visibility in a fog."""
        is_new = self._is_beyond_doubt(UNSEEN)
        return is_new and (not self.normal.is_numeric or self.missed[UNSEEN].value > _MANY)

    @property
    def _gone(self) -> list[str]:
        return [f for f, miss in self.missed.items() if f.startswith(SEGMENT) and not miss.value]

    @property
    def _is_strange(self) -> bool:
        is_replaced = bool(self._gone) and UNSEEN in self.missed
        return self._has_impossible or self._is_off_grid or is_replaced


def _is_a_step(values: Values, normal: Sketch) -> bool:
    """The values have moved no further than before, or by one, or back to one as a month does."""
    low, usual, high = normal.lows[0], normal.quantiles[50], normal.highs[0]
    is_near = abs(values - usual) <= max(high - low, abs(usual) / 4, 1)
    is_plausible = (is_near & ((values > 0) | (low <= 0))) | ((values == 1) & (not normal.decimals))
    return bool(np.all((is_plausible & ~is_finer(values, normal)) | is_null(values)))


def _usual_share(value: float | str, normal: Sketch) -> float:
    if isinstance(value, str):
        return normal.common.get(value, 0)
    return float(np.mean(np.array(normal.quantiles) == value))


def _excess(has: Values, usual: float) -> Values:
    """The marked rows beyond their usual share. Any will do, since a sample is in no order."""
    return np.asarray(has & (np.cumsum(has) > round(usual * len(has))))
