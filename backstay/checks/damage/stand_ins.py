"""Values for rows that have lost theirs, from normal rows that are like them."""

from collections.abc import Mapping

import numpy as np

from backstay.checks.goals.sketches import Values, is_null, is_numeric
from backstay.domain.series import Sketch

_NEIGHBOURS = 5
_MAX_DONORS = 3000
_MAX_GUIDES = 4
# A column that explains less than this share of the lost one's variance says nothing about it.
_LEAST_TELLING = 0.05
_BINS = 10


def drawn_from(normal: Sketch, rows: int, chance: np.random.Generator) -> Values | None:
    """Where no normal rows are at hand. None for text that has no common values."""
    if normal.is_numeric:
        return chance.choice(normal.quantiles[1:-1], rows)
    if not normal.common:
        return None
    shares = np.array(list(normal.common.values()))
    return chance.choice(np.array(list(normal.common), dtype=object), rows, p=shares / shares.sum())


def like_rows(
    name: str, rows: Mapping[str, Values], donors: Mapping[str, Values], chance: np.random.Generator
) -> Values:
    """A value of the column for each row. The rows have only the columns that can be trusted."""
    kept = np.flatnonzero(~is_null(donors[name]))[:_MAX_DONORS]
    wanted, count = donors[name][kept], len(next(iter(rows.values())))
    target = _as_numbers(wanted)
    guides = []
    for other in rows.keys() & donors.keys() - {name}:
        if is_numeric(rows[other]) == is_numeric(donors[other]):
            theirs, own = _placed(donors[other][kept], rows[other])
            guides.append((_telling(theirs, target), other, theirs, own))
    guides = [g for g in sorted(guides, key=lambda g: (-g[0], g[1])) if g[0] >= _LEAST_TELLING]
    # A little noise, so that donors who are equally near all get their turn.
    distances = 1e-4 * chance.random((count, len(kept)), dtype=np.float32)
    for telling, other, theirs, own in guides[:_MAX_GUIDES]:
        apart = abs(own[:, None] - theirs).astype(np.float32)
        distances += telling * (apart if is_numeric(rows[other]) else 0.5 * (apart > 0))
    few = min(_NEIGHBOURS, len(kept))
    nearest = np.argpartition(distances, few - 1, axis=1)[:, :few]
    return np.asarray(wanted[nearest[np.arange(count), chance.integers(few, size=count)]])


def _placed(theirs: Values, own: Values) -> tuple[Values, Values]:
    """Numbers as their rank among the donors, from 0 to 1. Text as a number for each value."""
    if is_numeric(theirs):
        ordered = np.sort(theirs)
        return np.searchsorted(ordered, theirs) / len(theirs), np.searchsorted(ordered, own) / len(
            theirs
        )
    numbers = {value: place for place, value in enumerate(dict.fromkeys(theirs))}
    return np.array([numbers[v] for v in theirs]), np.array([numbers.get(v, -1) for v in own])


def _as_numbers(values: Values) -> Values:
    """A column for each of the commonest values of a text, or else the ranks."""
    if is_numeric(values):
        return _placed(values, values)[0][:, None]
    codes = _placed(values, values)[0]
    return np.asarray(codes[:, None] == np.argsort(-np.bincount(codes))[:_BINS], dtype=float)


def _telling(guide: Values, target: Values) -> float:
    """The share of the target's variance that the guide explains, less what chance would."""
    groups = (guide * _BINS).astype(int) if is_numeric(guide) else guide
    sizes, centred = np.bincount(groups), target - target.mean(axis=0)
    sums = np.array([np.bincount(groups, column) for column in centred.T])
    explained = np.sum(sums**2 / np.maximum(sizes, 1)) / max(np.sum(centred**2), 1e-12)
    return float(explained - np.count_nonzero(sizes) / len(guide))
