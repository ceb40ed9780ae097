"""The rows that a table has lost or gained, and whether one segment accounts for them."""

from collections import Counter

import numpy as np

from backstay.checks.cause.comparison import FEWEST_ROWS, Window
from backstay.checks.goals.sketches import is_numeric

# A segment must account for this share of the difference.
_EXPLAINS = 0.75


def segment_of_volume(window: Window, ratio: float) -> tuple[dict[str, str], float]:
    """`ratio` is the table's rows a period, now against before. Also gives the segment's share."""
    best, found, share = 0.0, {}, 0.0
    for name, column in window.columns.items():
        before, after = (Counter(column[window.is_after == side]) for side in (False, True))
        for value in () if is_numeric(column) else (before | after).keys() - {None}:
            usual = before[value] / max(before.total(), 1)
            now = ratio * after[value] / max(after.total(), 1)
            part = (now - usual) / (ratio - 1)
            is_large = max(before[value], after[value]) >= FEWEST_ROWS and usual < _EXPLAINS
            if is_large and _EXPLAINS <= part <= 1 / _EXPLAINS and part / max(usual, now) > best:
                best, found, share = part / max(usual, now), {name: value}, max(usual, now / ratio)
    return found, float(np.clip(share, 0, 1))
