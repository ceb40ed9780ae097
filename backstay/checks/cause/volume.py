"""The rows that a table has lost or gained, and whether one segment accounts for them."""

import numpy as np

from backstay.checks.cause.segments import (
    FEWEST_ROWS,
    Candidates,
    Counts,
    Window,
    candidates_in,
    label_of,
)

# A segment must account for this share of the difference.
_EXPLAINS = 0.75


def candidates_for_volume(window: Window) -> Candidates:
    """From both sides, since the segment may be gone."""
    return {
        name: values
        for name, column in window.columns.items()
        if (values := candidates_in(column, FEWEST_ROWS, with_null=True))
    }


def segment_of_volume(counts: Counts, ratio: float) -> tuple[dict[str, str], float]:
    """`ratio` is the table's rows a period, now against before. Also gives the segment's share."""
    best, found, share = 0.0, {}, 0.0
    all_before, all_after = (max(side.sum(), 1) for side in counts.whole)
    for (name, value), sides in counts.by_value.items():
        before, after = (side.sum() for side in sides)
        usual, now = before / all_before, ratio * after / all_after
        part = (now - usual) / (ratio - 1)
        is_large = max(before, after) >= FEWEST_ROWS and usual < _EXPLAINS
        if is_large and _EXPLAINS <= part <= 1 / _EXPLAINS and part / max(usual, now) > best:
            best, share = part / max(usual, now), max(usual, now / ratio)
            found = {name: label_of(value)}
    return found, float(np.clip(share, 0, 1))
