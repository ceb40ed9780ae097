"""The values that could pick out a segment, and the rows that have each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from backstay.checks.cause.bins import Bins
from backstay.checks.goals.sketches import Values, is_null, is_numeric
from backstay.domain.origin import NULL

FEWEST_ROWS, MOST_VALUES, MOST_CHARACTERS = 20, 300, 200

_MOST_IDS, _MOST_FRACTIONS = 100, 10
# A larger number has lost digits on its way into the sample.
_EXACT_BELOW = 2**53

Value = str | float | None
# A column's name, and one of its values.
Pick = tuple[str, Value]
# The rows in each bin, before a change and after it.
Sides = tuple[Values, Values]
Candidates = Mapping[str, Sequence[Value]]


@dataclass(frozen=True)
class Window:
    """A sample of one table's rows, from before a change and from after it."""

    # In seconds since 1970.
    times: Values
    # Any number that is the same for the rows of one period.
    periods: Values
    is_after: Values
    columns: Mapping[str, Values]
    # How many of the table's rows each one stands for, if that differs.
    weights: Values | None = None

    @property
    def has_every_row(self) -> bool:
        return self.has_every_row_of(self.having(()))

    def has_every_row_of(self, rows: Values) -> bool:
        """None of the rows that are like these was left out."""
        return self.weights is None or bool(self.weights[rows].max() <= 1)

    def having(self, picks: Sequence[Pick]) -> Values:
        rows = np.ones(len(self.times), bool)
        for name, value in picks:
            rows &= is_null(self.columns[name]) if value is None else self.columns[name] == value
        return rows


@dataclass(frozen=True)
class Counts:
    whole: Sides
    by_value: Mapping[Pick, Sides]


def candidates_in(column: Values, fewest: int, *, with_null: bool) -> list[Value]:
    nulls = is_null(column)
    counts = Counter(column[~nulls].tolist())
    if is_numeric(column) and not _are_codes(list(counts)):
        counts.clear()
    values = [value for value, rows in counts.most_common(MOST_VALUES) if rows >= fewest]
    return values + [None] * (with_null and int(nulls.sum()) >= fewest)


def counted_in_sample(window: Window, rows: Values, bins: Bins, candidates: Candidates) -> Counts:
    sides, size = (rows & ~window.is_after, rows & window.is_after), bins.size
    by_value: dict[Pick, Sides] = {}
    for name, values in candidates.items():
        column, places = window.columns[name], {value: at for at, value in enumerate(values)}
        codes = np.array([places.get(value, len(values)) for value in column], int)
        codes[is_null(column)] = places.get(None, len(values))
        cells, length = codes * size + bins.numbers, (len(values) + 1) * size
        before, after = (np.bincount(cells[side], None, length).reshape(-1, size) for side in sides)
        by_value |= {(name, value): (before[at], after[at]) for value, at in places.items()}
    before, after = (np.bincount(bins.numbers[side], minlength=size) for side in sides)
    return Counts((before, after), by_value)


def label_of(value: Value) -> str:
    if value is None:
        return NULL
    return value if isinstance(value, str) else np.format_float_positional(value, trim="-")


def is_exact(value: Value) -> bool:
    """Its label picks out the same rows in SQL. A text may have been cut, or read as null."""
    if not isinstance(value, str):
        return True
    return len(value) < MOST_CHARACTERS and value != NULL and "\0" not in value


def _are_codes(numbers: list[float]) -> bool:
    """They name something, as a shop's id or a tax rate does, and do not measure it."""
    most = _MOST_IDS if all(each.is_integer() for each in numbers) else _MOST_FRACTIONS
    return len(numbers) <= most and all(abs(each) < _EXACT_BELOW for each in numbers)
