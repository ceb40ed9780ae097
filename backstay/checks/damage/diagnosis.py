"""What happened to the columns that missed a goal in one period, and whether it is a fault.

A storm or a holiday moves several features at once, within the values that they can take. A broken
feed gives values that the column never had, or ones that a known mix-up explains, or moves a
column that no weather has ever moved.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from backstay.checks.damage.conversions import misfit
from backstay.checks.damage.explanations import Diagnosis, MovedColumn, missing_values
from backstay.checks.goals import BAD_SHARE, UNSEEN
from backstay.checks.goals.sketches import RowSample, is_numeric
from backstay.domain.health import MissedFigure
from backstay.domain.series import Sketch

# When this many columns move in plausible ways, the cause is a real event.
_TOGETHER = 3
# A swap explains a change if it leaves no more than this share of the misfit.
_SWAP_EXPLAINS = 0.35


def diagnose(
    sample: RowSample, misses: Mapping[str, Sequence[MissedFigure]], normals: Mapping[str, Sketch]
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
        values, missed = sample.columns[name], {miss.figure: miss for miss in misses[name]}
        if BAD_SHARE in missed or (UNSEEN in missed and sample.nans.get(name)):
            found[name] = missing_values(values, misses[name], usable.get(name))
        elif name in usable:
            is_alone = len(moved) < _TOGETHER
            found[name] = MovedColumn(values, missed, usable[name], is_alone).diagnosis()
        else:
            found[name] = Diagnosis("", values)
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
        one: Diagnosis(f"it seems to be swapped with {other}", sample.columns[other])
        for one, other in ((name, best), (best, name))
    }
