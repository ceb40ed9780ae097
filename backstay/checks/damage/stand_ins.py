"""Values for rows that have lost theirs, from normal rows that are like them."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from backstay.checks.goals.sketches import Values, is_null, is_numeric
from backstay.domain.errors import NotScoredError
from backstay.domain.series import Sketch

_NEIGHBOURS = 5
_MAX_DONORS = 3000
_MAX_GUIDES = 4
# A column that explains less than this share of the lost one's variance says nothing about it.
_LEAST_TELLING = 0.05
_BINS = 10


def drawn_from(name: str, normal: Sketch | None, lost: Values, chance: Generator) -> Values:
    """From the column's sketch, where no normal rows are at hand."""
    if normal and normal.rows and normal.is_numeric == is_numeric(lost):
        if normal.is_numeric:
            return chance.choice(normal.quantiles[1:-1], len(lost))
        if normal.common:
            shares = np.array(list(normal.common.values()))
            values = np.array(list(normal.common), dtype=object)
            return chance.choice(values, len(lost), p=shares / shares.sum())
    raise NotScoredError(f"no normal values of {name} are known to compare with")


def like_rows(
    name: str, rows: Mapping[str, Values], donors: Mapping[str, Values], chance: Generator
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
        ordered, count = np.sort(theirs), len(theirs)
        return np.searchsorted(ordered, theirs) / count, np.searchsorted(ordered, own) / count
    numbers = {value: place for place, value in enumerate(dict.fromkeys(theirs))}
    return np.array([numbers[v] for v in theirs]), np.array([numbers.get(v, -1) for v in own])


def _as_numbers(values: Values) -> Values:
    """A column for each of the commonest values of a text, or else the ranks."""
    codes = _placed(values, values)[0]
    if is_numeric(values):
        return codes[:, None]
    return np.asarray(codes[:, None] == np.argsort(-np.bincount(codes))[:_BINS], dtype=float)


def _telling(guide: Values, target: Values) -> float:
    """The share of the target's variance that the guide explains, less what chance would."""
    groups = (guide * _BINS).astype(int) if is_numeric(guide) else guide
    sizes, centred = np.bincount(groups), target - target.mean(axis=0)
    sums = np.array([np.bincount(groups, column) for column in centred.T])
    explained = np.sum(sums**2 / np.maximum(sizes, 1)) / max(np.sum(centred**2), 1e-12)
    return float(explained - np.count_nonzero(sizes) / len(guide))
