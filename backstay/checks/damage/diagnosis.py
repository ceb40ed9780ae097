"""What happened to the columns that missed a goal in one period, and whether it is a fault.

A storm or a holiday moves several features at once, within the values that they can take. A broken
feed gives values that the column never had, or ones that a known mix-up explains, or moves a
column that no weather has ever moved.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backstay.checks.damage.conversions import (
    conversion_of,
    is_odd,
    misfit,
    onto_normal,
)
from backstay.checks.goals import BAD_SHARE, LEVELS, SEGMENT, TOP, UNSEEN
from backstay.checks.goals.sketches import (
    LEAST_FOR_A_LEVEL,
    RowSample,
    Values,
    is_by_period,
    is_closed,
    is_coarser,
    is_finer,
    is_impossible,
    is_null,
    is_numeric,
    is_outside,
    is_steady,
    sketch_of,
    unrest_of,
)
from backstay.domain.health import Miss
from backstay.domain.series import Sketch

# A figure this far outside its band is beyond what chance or the weather does.
_BEYOND_DOUBT = 2
_RARE = 0.15
_UNHEARD_OF = 0.08
_MANY = 0.25
_A_FEW = 0.02
_ALL_BUT_A_FEW = 0.95
# With so many columns moving in plausible ways, the cause is in the world.
_TOGETHER = 3
# A swap explains a change if it leaves no more than this share of the misfit.
_SWAP_EXPLAINS = 0.35


@dataclass(frozen=True)
class Diagnosis:
    is_natural: bool
    # What seems to have happened. It names no value of the column.
    change: str
    # The values as they would have been, as far as they can be had from those that are there.
    restored: Values
    # The rows whose values are lost, so that those of similar rows must stand in.
    lost: Values


def diagnose(
    sample: RowSample, misses: Mapping[str, Sequence[Miss]], normals: Mapping[str, Sketch]
) -> dict[str, Diagnosis]:
    """`misses` is by column. A column that was swapped with one of those is in the result too."""
    usable = {
        name: normal
        for name, normal in normals.items()
        if normal.rows and name in sample.columns
        if normal.is_numeric == is_numeric(sample.columns[name])
    }
    moved = [name for name, own in misses.items() if any(m.figure != BAD_SHARE for m in own)]
    found: dict[str, Diagnosis] = {}
    for name in moved:
        if name in usable and name not in found:
            found |= _swap(sample, name, {n: s for n, s in usable.items() if n not in found})
    for name in (name for name in misses if name not in found and name in sample.columns):
        is_alone = len(moved) < _TOGETHER
        found[name] = _of_column(sample, name, misses[name], usable.get(name), is_alone)
    return found


def _swap(sample: RowSample, name: str, normals: Mapping[str, Sketch]) -> dict[str, Diagnosis]:
    values, normal, gains = sample.columns[name], normals[name], {}
    own = misfit(values, normal)
    for other, theirs in normals.items():
        if other == name or theirs.is_numeric != normal.is_numeric or not 0.5 < own < np.inf:
            continue
        if (left := misfit(sample.columns[other], normal)) < 2 * _SWAP_EXPLAINS * own:
            now = own + misfit(sample.columns[other], theirs)
            gains[other] = (left + misfit(values, theirs)) / now
    best = min(gains, key=lambda other: gains[other], default=None)
    if best is None or not gains[best] <= _SWAP_EXPLAINS:
        return {}
    return {
        one: _broken(f"it seems to be swapped with {other}", sample.columns[other])
        for one, other in ((name, best), (best, name))
    }


def _of_column(
    sample: RowSample, name: str, misses: Sequence[Miss], normal: Sketch | None, is_alone: bool
) -> Diagnosis:
    values, missed = sample.columns[name], {miss.figure: miss for miss in misses}
    nulls = missed.pop(BAD_SHARE, None)
    conversion = conversion_of(values, normal) if normal and missed else None
    if nulls or (UNSEEN in missed and sample.nans.get(name)):
        restored = conversion.restored if conversion and conversion.is_known else values
        lost = _excess(is_null(values), nulls.expected if nulls else 0)
        return Diagnosis(False, "values are missing, as when a join stops matching", restored, lost)
    if normal is None:
        return _broken("", values)

    def is_beyond_doubt(*figures: str) -> bool:
        return any(missed[each].strength >= _BEYOND_DOUBT for each in missed.keys() & figures)

    has_impossible = _has_impossible(values, normal, is_beyond_doubt(*LEVELS))
    if all(miss.is_creep for miss in misses) and not has_impossible:
        return _natural(values, normal, misses, "the values have crept away over weeks")
    if is_by_period(normal) and (
        _is_a_step(values, normal) if normal.is_numeric else not conversion
    ):
        return _natural(values, normal, misses, "it has moved on, as a date does")
    if (
        TOP in missed
        and normal.is_numeric
        and not (has_impossible and conversion and conversion.is_known)
    ):
        conversion = None  # Many rows with one value fit almost any conversion.
    if (
        not conversion
        and is_coarser(values, normal)
        and len(set(values[~is_null(values)])) > 1
        and missed.keys() & {TOP, *LEVELS}
    ):
        return _broken("the values seem to have been rounded", _spread_out(values, normal))
    if not conversion and (present := Counter(values[~is_null(values)])):
        commonest, rows = present.most_common(1)[0]
        usual = _usual_share(commonest, normal)
        is_everywhere = rows >= max(_ALL_BUT_A_FEW * present.total(), LEAST_FOR_A_LEVEL)
        if (is_everywhere and usual < _RARE) or (
            is_beyond_doubt(TOP) and (is_alone or is_everywhere)
        ):
            lost = _excess(values == commonest, usual)
            return Diagnosis(False, "one value has taken over, as a default does", values, lost)
    vanished = [m.figure for m in misses if m.figure.startswith(SEGMENT) and not m.value]
    # A few new numbers within the range are a rare day's, such as the visibility in a fog.
    is_off_grid = is_beyond_doubt(UNSEEN) and (
        not normal.is_numeric or missed[UNSEEN].value > _MANY
    )
    is_strange = has_impossible or is_off_grid or bool(vanished and UNSEEN in missed)
    if (
        is_off_grid
        and not (has_impossible or missed.keys() & set(LEVELS))
        and is_coarser(values, normal)
    ):
        return _of_strange_values(values, normal, missed)
    # Among so many conversions, one fits a restless column's ordinary day by chance.
    has_moved = is_alone and is_beyond_doubt(*LEVELS)
    is_suspect = (is_alone and is_steady(normal)) or (
        UNSEEN in missed and missed[UNSEEN].value > _MANY
    )
    if conversion and (
        is_strange or has_moved or (conversion.is_known and (is_suspect or not normal.is_numeric))
    ):
        return _broken(conversion.text, conversion.restored)
    if is_strange:
        return _of_strange_values(values, normal, missed)
    if is_beyond_doubt(*vanished):
        lost = _excess_of_segments(values, misses)
        return Diagnosis(False, "a common value has vanished", values, lost)
    natural = _natural(values, normal, misses, "the values are plausible ones")
    if (
        is_alone
        and is_steady(normal)
        and (period := sketch_of(values)).rows
        and unrest_of(period, normal) > _UNHEARD_OF
    ):
        if conversion:
            return _broken(conversion.text, conversion.restored)
        return replace(
            natural, is_natural=False, change="it has moved by itself, and is usually steady"
        )
    return natural


def _has_impossible(values: Values, normal: Sketch, has_moved_far: bool) -> bool:
    if not normal.is_numeric:
        return False
    is_record = (values < normal.lows[0]) | (values > normal.highs[0])
    is_gross = has_moved_far and is_record.mean() > 0.5
    return bool(is_gross or is_impossible(values, normal).sum() >= max(_A_FEW * len(values), 2))


def _is_a_step(values: Values, normal: Sketch) -> bool:
    """As far as it has moved before, or by one, or back to one as a month does."""
    low, usual, high = normal.lows[0], normal.quantiles[50], normal.highs[0]
    is_near = abs(values - usual) <= max(high - low, abs(usual) / 4, 1)
    is_plausible = (is_near & ((values > 0) | (low <= 0))) | ((values == 1) & (not normal.decimals))
    return bool(np.all((is_plausible & ~is_finer(values, normal)) | is_null(values)))


def _of_strange_values(values: Values, normal: Sketch, missed: Mapping[str, Miss]) -> Diagnosis:
    odd, text = is_odd(values, normal), "it has values that it never had"
    if not normal.is_numeric:
        gone = [m for m in missed.values() if m.figure.startswith(SEGMENT) and not m.value]
        if len(gone) == 1 and len(set(values[odd])) == 1:
            restored = np.where(odd, gone[0].figure.removeprefix(SEGMENT), values)
            return _broken("a common value seems to have been renamed", restored)
        return Diagnosis(False, text, values, odd)
    is_noise = not is_odd(np.round(values, normal.decimals), normal).any()
    if is_noise and normal.decimals:
        return _broken("the values have another precision", np.round(values, normal.decimals))
    if is_coarser(values, normal) and not (
        is_outside(values, normal).any() or missed.keys() & set(LEVELS)
    ):
        grid = np.sort(normal.codes if is_closed(normal) else normal.quantiles)
        nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, np.nan_to_num(values))]
        return _broken("the values have another precision", np.where(odd, nearest, values))
    if odd.mean() > 0.5 and len(set(values[odd])) > 1:
        return _broken(text, onto_normal(values, normal))
    return Diagnosis(False, text, values, odd)


def _spread_out(values: Values, normal: Sketch) -> Values:
    """Rows that were rounded to one value get the normal ones of all their ranks."""
    ranks = np.argsort(np.argsort(values, kind="stable")) / max(np.sum(~is_null(values)) - 1, 1)
    places = np.round(np.minimum(ranks, 1) * (len(normal.quantiles) - 1)).astype(int)
    return np.where(is_null(values), np.nan, np.array(normal.quantiles)[places])


def _broken(text: str, restored: Values) -> Diagnosis:
    return Diagnosis(False, text, restored, np.zeros(len(restored), dtype=bool))


def _natural(values: Values, normal: Sketch, misses: Sequence[Miss], text: str) -> Diagnosis:
    if normal.is_numeric:
        return Diagnosis(True, text, onto_normal(values, normal), np.zeros(len(values), dtype=bool))
    lost = is_odd(values, normal) | _excess_of_segments(values, misses)
    return Diagnosis(True, text, values, lost)


def _usual_share(value: float | str, normal: Sketch) -> float:
    if isinstance(value, str):
        return normal.common.get(value, 0)
    return float(np.mean(np.array(normal.quantiles) == value))


def _excess(has: Values, usual: float) -> Values:
    """Of the rows that have something, as many as are too many. A sample is in no order."""
    return np.asarray(has & (np.cumsum(has) > round(usual * len(has))))


def _excess_of_segments(values: Values, misses: Sequence[Miss]) -> Values:
    lost = np.zeros(len(values), dtype=bool)
    for miss in misses:
        if miss.figure.startswith(SEGMENT):
            lost |= _excess(values == miss.figure.removeprefix(SEGMENT), miss.expected)
    return lost
