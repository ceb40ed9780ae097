"""A column's rows from after a change, against those from before it.

Values are put into bins once, so that each of thousands of segments costs only a histogram.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backstay.checks.goals.sketches import HUGE, Values, is_null, is_numeric
from backstay.domain.origin import NULL

# The figures that say how far apart two histograms are.
NULLS, STRANGE, ONE_VALUE, SPREAD = range(4)
FEWEST_ROWS = 20

_QUANTILES, _CATEGORIES, _PATTERNS = 20, 60, 16
_MOST_VALUES, _MOST_NUMBERS, _MOST_OF_THE_ROWS = 300, 30, 0.85
# The rest of the rows may hold this part of the change, and still count as unchanged.
_LEAK = 0.3
_STORM = 2.5


@dataclass(frozen=True)
class Window:
    """A sample of one table's rows, from before a change and from after it."""

    # In seconds since 1970.
    times: Values
    # Any number that is the same for the rows of one period.
    periods: Values
    is_after: Values
    columns: Mapping[str, Values]


@dataclass(frozen=True)
class Change:
    figure: int
    # Roughly, the share of the rows that it has moved.
    distance: float
    # Above 1, it is more than one ordinary period differs from the others.
    strength: float


@dataclass(frozen=True)
class Comparison:
    window: Window
    name: str
    # The rows that it is about, if not all, and the values that pick them out.
    rows: Values | None = None
    segment: tuple[tuple[str, str], ...] = ()

    @cached_property
    def change(self) -> Change:
        distances, limits = self._figures
        figure = int(np.argmax(distances / limits))
        return Change(figure, distances[figure], distances[figure] / limits[figure])

    def distance(self, figure: int) -> float:
        return float(self._figures[0][figure])

    @cached_property
    def _figures(self) -> tuple[Values, Values]:
        is_after = self.window.is_after
        return self._apart(self._histogram(~is_after), self._histogram(is_after))

    @property
    def share(self) -> float:
        return float(self._within[self.window.is_after].mean())

    def values(self, *, after: bool) -> Values:
        return self.window.columns[self.name][self._side(after)]

    def normal_periods(self) -> list[Values]:
        rows, column = self._side(after=False), self.window.columns[self.name]
        periods = self.window.periods
        return [column[rows & (periods == each)] for each in np.unique(periods[rows])]

    def narrowed(self) -> "Comparison":
        """To the load with which the change began, and to the rows that hold it."""
        found = self._from_first_load()
        for _ in range(2):
            if segment := max(found._segments(), key=lambda each: each[0], default=None):
                found = segment[1]
        return found._from_first_load()

    @property
    def since(self) -> float:
        return float(self.window.times[self._side(after=True)].min())

    def _from_first_load(self) -> "Comparison":
        """The cut in time after which the rows are likeliest to be of the changed kind."""
        is_after, rows = self.window.is_after, np.flatnonzero(self._within)
        before, after = (self._histogram(side) + 0.5 for side in (~is_after, is_after))
        if not self._side(after=True).any():
            return self
        odds = np.log(after / after.sum() / (before / before.sum()))[self._bins[0][rows]]
        loads, load_of = np.unique(self.window.times[rows], return_inverse=True)
        from_each_load_on = np.cumsum(np.bincount(load_of, odds)[::-1])[::-1]
        moved = self.window.times >= loads[np.argmax(from_each_load_on)]
        if np.sum(~moved) < FEWEST_ROWS:
            return self
        return replace(self, window=replace(self.window, is_after=moved))

    def _segments(self) -> Iterator[tuple[float, "Comparison"]]:
        """Those in which it has changed while it has not in the rest, each with its weight."""
        (bins, size, _), is_after = self._bins, self.window.is_after
        sides = [self._within & ~is_after, self._within & is_after]
        all_before, all_after = (np.bincount(bins[side], minlength=size) for side in sides)
        for name, column in self.window.columns.items():
            # Columns go null together when a join fails, so that one says nothing of the other.
            with_null = self.change.figure != NULLS
            if name == self.name or not (coded := _coded(column, sides[1], with_null)):
                continue
            labels, codes = coded
            cells, length = codes * size + bins, (len(labels) + 1) * size
            befores, afters = (np.bincount(cells[side], None, length) for side in sides)
            for code, label in enumerate(labels):
                own = slice(code * size, (code + 1) * size)
                before, after = befores[own], afters[own]
                # A value that is new, such as a client's version, has no past of its own.
                normal = before if before.sum() >= FEWEST_ROWS else all_before
                rest = all_before - before, all_after - after
                is_part = after.sum() <= _MOST_OF_THE_ROWS * all_after.sum()
                if is_part and (weight := self._weight((normal, after), rest)):
                    rows = self._within & (codes == code)
                    yield weight, replace(self, rows=rows, segment=(*self.segment, (name, label)))

    def _weight(self, own: tuple[Values, Values], rest: tuple[Values, Values]) -> float:
        (inside, limits), (outside, noise) = self._apart(*own), self._apart(*rest)
        figure, rows, others = np.argmax(inside / limits), own[1].sum(), rest[1].sum()
        if figure in (NULLS, STRANGE):  # No storm gives these, so the rest may be having one.
            noise[ONE_VALUE:] *= _STORM
        is_quiet = (outside <= noise) | (others * outside <= _LEAK * rows * inside)
        stands_out = inside[figure] >= max(limits[figure], outside[figure] / _LEAK)
        is_segment = stands_out and is_quiet.all() and others >= FEWEST_ROWS
        return float(rows * inside.max() ** 2) if is_segment else 0

    def _apart(self, before: Values, after: Values) -> tuple[Values, Values]:
        """Each figure, and how large it gets by chance and from one period to the next."""
        rows = 1 / (1 / max(before.sum(), 1) + 1 / max(after.sum(), 1))
        chance = np.array([3 / rows + 0.005, 3 / rows + 0.005, 1.2 / rows**0.5, 1.5 / rows**0.5])
        if not self._bins[2]:
            chance[SPREAD] += 0.4 * (np.count_nonzero(before) / rows) ** 0.5
        return self._distances(before, after), chance + self._unrest

    def _distances(self, before: Values, after: Values) -> Values:
        if not (before.sum() and after.sum()):
            return np.zeros(4)
        _, _, is_ordered = self._bins
        gain = after / after.sum() - before / before.sum()
        strange = gain[1] + gain[-1] if is_ordered else gain[-_PATTERNS:].clip(0).sum()
        spread = abs(np.cumsum(gain[1:])).max() if is_ordered else abs(gain).sum() / 2
        return np.array([abs(gain[0]), max(strange, 0), gain[1:].max(), spread])

    @cached_property
    def _unrest(self) -> Values:
        """Most periods stay within this. One storm among them must not hide a fault."""
        is_before, periods = ~self.window.is_after, self.window.periods
        whole = self._histogram(is_before)
        own = (self._histogram(is_before & (periods == p)) for p in np.unique(periods[is_before]))
        apart = [self._distances(whole - each, each) for each in own if each.sum() >= FEWEST_ROWS]
        return np.asarray(np.quantile(apart, 0.85, axis=0)) if apart else np.zeros(4)

    def _histogram(self, rows: Values) -> Values:
        bins, size, _ = self._bins
        own = rows & self._within
        is_new_segment = not (rows & self.window.is_after).any() and own.sum() < FEWEST_ROWS
        return np.bincount(bins[rows if is_new_segment else own], minlength=size)

    def _side(self, after: bool) -> Values:
        rows = self.window.is_after == after
        own = rows & self._within
        return np.asarray(own if after or own.sum() >= FEWEST_ROWS else rows)

    @cached_property
    def _within(self) -> Values:
        return np.ones(len(self.window.times), bool) if self.rows is None else self.rows

    @cached_property
    def _bins(self) -> tuple[Values, int, bool]:
        """Each row's bin, their number, and whether they are in order. Nulls have the first."""
        values, is_after = self.window.columns[self.name], self.window.is_after
        bins, size = (_by_size if is_numeric(values) else _by_category)(values, is_after)
        return np.where(is_null(values), 0, bins), size, is_numeric(values)


def _by_size(values: Values, is_after: Values) -> tuple[Values, int]:
    """A value on an edge has a bin of its own, as has the commonest one after the change."""
    before, after = (side[abs(side) < HUGE] for side in (values[~is_after], values[is_after]))
    if not len(before):
        return np.ones(len(values), int), 3
    edges = np.quantile(before, np.linspace(0, 1, _QUANTILES + 1), method="nearest")
    commonest = [
        value for value, _ in Counter(after).most_common(1) if edges[0] < value < edges[-1]
    ]
    edges = np.unique([*edges, *commonest])
    bins = 1 + np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return bins, 2 * len(edges) + 2


def _by_category(values: Values, is_after: Values) -> tuple[Values, int]:
    """Values that have hardly been seen, such as ids, are told apart by how they are written."""
    counts = Counter(values[~is_after])
    common = [value for value, rows in counts.most_common(_CATEGORIES) if rows > 1]
    bins = {value: number for number, value in enumerate(common, start=2)}
    for value in set(values) - bins.keys():
        pattern = zlib.crc32(pattern_of(value or "").encode()) % _PATTERNS
        bins[value] = 1 if counts[value] > 1 else 2 + len(common) + pattern
    return np.array([bins[value] for value in values], int), 2 + len(common) + _PATTERNS


def pattern_of(text: str) -> str:
    """Which kinds of character it has, and how it starts."""
    kinds = re.sub(r"[a-z]", "a", re.sub(r"[A-Z]", "A", re.sub(r"[1-9]", "9", text)))
    return kinds[:1] + "".join(sorted(set(kinds.replace("0", "9"))))


def _coded(column: Values, rows: Values, with_null: bool) -> tuple[list[str], Values] | None:
    """The values that could name a segment, and each row's place among them, or past their end."""
    nulls = is_null(column)
    counts = Counter(column[rows & ~nulls])
    if is_numeric(column) and (len(counts) > _MOST_NUMBERS or not all(map(_is_whole, counts))):
        counts.clear()
    values = [value for value, number in counts.most_common(_MOST_VALUES) if number >= FEWEST_ROWS]
    labels = [f"{value:.0f}" if is_numeric(column) else value for value in values]
    labels += [NULL] * (with_null and int(np.sum(rows & nulls)) >= FEWEST_ROWS)
    if not labels:
        return None
    places = {value: place for place, value in enumerate(values)}
    codes = np.array([places.get(value, len(labels)) for value in column], int)
    return labels, np.where(nulls, len(values), codes)


def _is_whole(value: float) -> bool:
    return float(value).is_integer()
