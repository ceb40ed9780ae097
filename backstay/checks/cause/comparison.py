"""A column's rows from after a change, against those from before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backstay.checks.cause.bins import PATTERNS, Bins
from backstay.checks.cause.segments import (
    FEWEST_ROWS,
    Candidates,
    Counts,
    Pick,
    Sides,
    Window,
    candidates_in,
    counted_in_sample,
    label_of,
)
from backstay.checks.goals.sketches import Values

# The figures that say how far apart two histograms are.
NULLS, STRANGE, ONE_VALUE, SPREAD = range(4)

_MOST_OF_THE_ROWS = 0.85
# The rest of the rows may hold this part of the change, and still count as unchanged.
_LEAK = 0.3
_STORM = 2.5
# So many ordinary rows are added to the changed ones, so that no bin is impossible for them.
_PRIOR_ROWS = 10


@dataclass(frozen=True)
class FigureChange:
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
    picks: tuple[Pick, ...] = ()

    @cached_property
    def change(self) -> FigureChange:
        distances, limits = self._figures
        figure = int(np.argmax(distances / limits))
        return FigureChange(figure, distances[figure], distances[figure] / limits[figure])

    def distance(self, figure: int) -> float:
        return float(self._figures[0][figure])

    @cached_property
    def _figures(self) -> tuple[Values, Values]:
        is_after = self.window.is_after
        return self._apart(self._histogram(~is_after), self._histogram(is_after))

    @property
    def share(self) -> float:
        is_after, weights = self.window.is_after, self.window.weights
        own = None if weights is None else weights[is_after]
        return float(np.average(self._within[is_after], weights=own))

    def values(self, *, after: bool) -> Values:
        return self.window.columns[self.name][self._side(after)]

    def normal_periods(self) -> list[Values]:
        rows, column = self._side(after=False), self.window.columns[self.name]
        periods = self.window.periods
        return [column[rows & (periods == each)] for each in np.unique(periods[rows])]

    def narrower(self) -> "Comparison | None":
        """To the likeliest segment of its rows in the sample, if there is one."""
        candidates = self.candidates(FEWEST_ROWS, self.window.is_after)
        counts = counted_in_sample(self.window, self._within, self.bins, candidates)
        return self.only(pick) if (pick := self.likeliest(counts)) else None

    def narrowed(
        self, narrower: Callable[["Comparison"], "Comparison | None"] = narrower
    ) -> "Comparison":
        """To the load with which the change began, and to the rows that hold it."""
        found = self.from_first_load(is_cautious=True)
        if in_segment := narrower(found):
            found = narrower(in_segment) or in_segment
        # The first of these cuts still learns from some rows that had not changed.
        return found.from_first_load().from_first_load()

    def candidates(self, fewest: int, among: Values | bool = True) -> Candidates:
        # Columns go null together when a join fails, so that one says nothing of the other.
        with_null, rows = self.change.figure != NULLS, self._within & among
        return {
            name: values
            for name, column in self.window.columns.items()
            if name != self.name
            and (values := candidates_in(column[rows], fewest, with_null=with_null))
        }

    def likeliest(self, counts: Counts) -> Pick | None:
        """Of the segments in which it has changed while it has not in the rest, the weightiest."""
        (all_before, all_after), weights = counts.whole, {}
        for pick, (before, after) in counts.by_value.items():
            # A value that is new, such as a client's version, has no past of its own.
            normal = before if before.sum() >= FEWEST_ROWS else all_before
            rest = all_before - before, all_after - after
            if after.sum() >= FEWEST_ROWS and (weight := self._weight((normal, after), rest)):
                weights[pick] = weight
        return max(weights, key=weights.__getitem__, default=None)

    def only(self, pick: Pick) -> "Comparison":
        rows = self._within & self.window.having([pick])
        return replace(self, rows=rows, picks=(*self.picks, pick))

    def around_start(self) -> tuple[float, float] | None:
        """The times between which unsampled rows may hold the real start, if there may be any."""
        times, since = np.sort(self.window.times[self._within]), self.since
        starts_load = np.sum(times == since) >= FEWEST_ROWS
        if starts_load or self.window.has_every_row_of(self._within & (self.window.times == since)):
            return None
        place = np.searchsorted(times, since)
        first = times[place - FEWEST_ROWS] if place >= FEWEST_ROWS else self.window.times.min()
        return float(first), float(times.take(place + FEWEST_ROWS, mode="clip"))

    @property
    def segment(self) -> tuple[tuple[str, str], ...]:
        return tuple((name, label_of(value)) for name, value in self.picks)

    @property
    def since(self) -> float:
        return float(self.window.times[self._side(after=True)].min())

    def from_first_load(self, *, is_cautious: bool = False, like_from: float = 0) -> "Comparison":
        """The cut in time after which the rows are likeliest to be of the changed kind.

        What that kind is like is learned only from the rows since `like_from`.
        """
        if not self._side(after=True).any():
            return self
        is_after, rows = self.window.is_after, np.flatnonzero(self._within)
        is_changed = is_after & (self.window.times >= like_from)
        before, after = self._histogram(~is_after) + 0.5, self._histogram(is_changed)
        # A row that counts as its own evidence holds the cut back. That is wanted only while
        # the change may be faint, because its segment is not known.
        bins, is_counted = self.bins.numbers[rows], is_changed[rows] & (not is_cautious)
        usual, others = before[bins] / before.sum(), after[bins] - is_counted
        odds = np.log((others / usual + _PRIOR_ROWS) / (after.sum() - is_counted + _PRIOR_ROWS))
        loads, load_of = np.unique(self.window.times[rows], return_inverse=True)
        from_each_load_on = np.cumsum(np.bincount(load_of, odds)[::-1])[::-1]
        moved = self.window.times >= loads[np.argmax(from_each_load_on)]
        if np.sum(~moved) < FEWEST_ROWS:
            return self
        return replace(self, window=replace(self.window, is_after=moved))

    def _weight(self, own: Sides, rest: Sides) -> float:
        (inside, limits), (outside, noise) = self._apart(*own), self._apart(*rest)
        figure, rows, others = np.argmax(inside / limits), own[1].sum(), rest[1].sum()
        if figure in (NULLS, STRANGE):  # No storm gives these, so the rest may be having one.
            noise[ONE_VALUE:] *= _STORM
        is_quiet = (outside <= noise) | (others * outside <= _LEAK * rows * inside)
        stands_out = inside[figure] >= max(limits[figure], outside[figure] / _LEAK)
        if rows > _MOST_OF_THE_ROWS * (rows + others):
            # A few other rows look unchanged all too easily, so they have to prove it.
            could_show = rest[0].sum() >= FEWEST_ROWS and _LEAK * inside[figure] > noise[figure]
            is_quiet = could_show & (outside <= noise)
        is_segment = stands_out and is_quiet.all() and others >= FEWEST_ROWS
        return float(rows * inside.max() ** 2) if is_segment else 0

    def _apart(self, before: Values, after: Values) -> tuple[Values, Values]:
        """Each figure, and how large it gets by chance and from one period to the next."""
        rows = 1 / (1 / max(before.sum(), 1) + 1 / max(after.sum(), 1))
        chance = np.array([3 / rows + 0.005, 3 / rows + 0.005, 1.2 / rows**0.5, 1.5 / rows**0.5])
        if not self.bins.is_ordered:
            chance[SPREAD] += 0.4 * (np.count_nonzero(before) / rows) ** 0.5
        return self._distances(before, after), chance + self._unrest

    def _distances(self, before: Values, after: Values) -> Values:
        if not (before.sum() and after.sum()):
            return np.zeros(4)
        is_ordered = self.bins.is_ordered
        gain = after / after.sum() - before / before.sum()
        strange = gain[1] + gain[-1] if is_ordered else gain[-PATTERNS:].clip(0).sum()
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
        bins, size = self.bins.numbers, self.bins.size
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
    def bins(self) -> Bins:
        return Bins.of(self.window.columns[self.name], self.window.is_after)
