"""A column's values in bins, so that each of thousands of segments costs only a histogram."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from backstay.checks.goals.sketches import HUGE, Values, is_null, is_numeric

# The last bins of a column of text are for this many ways of writing a rare value.
PATTERNS = 16

_QUANTILES, _CATEGORIES = 20, 60
_KINDS = {"a": "a-z", "A": "A-Z", "9": "0-9"}


@dataclass(frozen=True)
class Bins:
    # Each row's bin. Nulls have the first.
    numbers: Values
    size: int
    # Only numbers have them. Then come the values below the first edge, those on it, and so on.
    edges: Values | None = None

    @classmethod
    def of(cls, values: Values, is_after: Values) -> "Bins":
        found = (_by_size if is_numeric(values) else _by_category)(values, is_after)
        return cls(np.where(is_null(values), 0, found.numbers), found.size, found.edges)

    @property
    def is_ordered(self) -> bool:
        return self.edges is not None


def _by_size(values: Values, is_after: Values) -> Bins:
    """A value on an edge has a bin of its own, as has the commonest one after the change."""
    before, after = (side[abs(side) < HUGE] for side in (values[~is_after], values[is_after]))
    if not len(before):
        return Bins(np.ones(len(values), int), 3, before)
    edges = np.quantile(before, np.linspace(0, 1, _QUANTILES + 1), method="nearest")
    commonest = [
        value for value, _ in Counter(after).most_common(1) if edges[0] < value < edges[-1]
    ]
    edges = np.unique([*edges, *commonest])
    bins = 1 + np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return Bins(bins, 2 * len(edges) + 2, edges)


def _by_category(values: Values, is_after: Values) -> Bins:
    """Values that have hardly been seen, such as ids, are told apart by how they are written."""
    counts = Counter(values[~is_after])
    common = [value for value, rows in counts.most_common(_CATEGORIES) if rows > 1]
    bins = {value: number for number, value in enumerate(common, start=2)}
    for value in set(values) - bins.keys():
        pattern = zlib.crc32(pattern_of(value or "").encode()) % PATTERNS
        bins[value] = 1 if counts[value] > 1 else 2 + len(common) + pattern
    return Bins(np.array([bins[value] for value in values], int), 2 + len(common) + PATTERNS)


def pattern_of(text: str) -> str:
    """Which kinds of character it has, and how it starts."""
    kinds = re.sub(r"[a-z]", "a", re.sub(r"[A-Z]", "A", re.sub(r"[1-9]", "9", text)))
    return kinds[:1] + "".join(sorted(set(kinds.replace("0", "9"))))


def regex_of(pattern: str) -> str:
    """It matches the texts that have this pattern."""
    if not pattern:
        return r"\A(?!(?s:.))"
    first, *kinds = (_KINDS.get(each) or re.escape(each) for each in pattern)
    has_each = "".join(f"(?=[^{each}]*[{each}])" for each in kinds)
    return rf"\A(?=[{first.replace('0-9', '1-9')}]){has_each}[{''.join(kinds)}]*(?!(?s:.))"
