"""The search for a segment: among all the rows in a Trino cluster, and elsewhere in the sample.

The sample gives the bins and the values that are worth counting. The cluster counts the rows of
each value in each bin, and only those counts come back.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from psycopg import sql

from backstay.checks.cause.bins import PATTERNS, Bins, pattern_of, regex_of
from backstay.checks.cause.comparison import Comparison
from backstay.checks.cause.joins import MATCHED
from backstay.checks.cause.segments import (
    MOST_VALUES,
    Candidates,
    Counts,
    Pick,
    Value,
    Window,
    counted_in_sample,
)
from backstay.checks.cause.volume import candidates_for_volume, segment_of_volume
from backstay.checks.goals.sketches import Values
from backstay.checks.sql_names import composed
from backstay.domain.errors import OutOfTimeError, QueryError
from backstay.domain.schema import TableName
from backstay.domain.shape import Engine
from backstay.tools.cause.upstream import Join
from backstay.tools.cause.windows import FocusSegment, Windows

# The cluster counts any value that the sample has this often. That leaves out ids.
_FEWEST_SAMPLED = 2
# Trino refuses to compile a query with many thousands, and takes a million characters at most.
_VALUES_A_PASS = 3000
_MOST_CLOSE_UPS = 3
# Trino's seconds since 1970 are rounded to microseconds.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class SegmentSearch:
    windows: Windows
    table: TableName
    join: Join | None = None

    def narrowed(self, found: Comparison) -> Comparison:
        if self._is_in_cluster:
            with self._or_in_sample():
                return found.narrowed(self._narrower)
        return found.narrowed()

    def start_of(self, found: Comparison) -> float:
        """From all the rows around the sample's start, since a correction must miss none."""
        for _ in range(_MOST_CLOSE_UPS):
            if not (around := found.around_start()):
                break
            first, last = around
            is_near = self._having(found.picks), self._since(first), self._since(last)
            # Changed rows must not pass for normal ones, so all that are in doubt count as later.
            too_early = self._since(max(first, self._bounds_of_start(found.window)[0]))
            focus = FocusSegment(composed("{} AND {} AND NOT {}", *is_near), too_early)
            closer = self._resampled(found, focus).from_first_load(like_from=found.since)
            if not first <= closer.since <= last:
                break
            found = closer
        return found.since

    def of_volume(self, ratio: float) -> tuple[dict[str, str], float]:
        window = self.windows.read(self.table, whole=True)
        candidates, rows = candidates_for_volume(window), window.having(())
        if self._is_in_cluster and candidates:
            is_missed = self.windows.is_missed(self.table)
            with self._or_in_sample():
                counts = self._counts(self._having(()), is_missed, sql.SQL("0"), 1, candidates)
                return segment_of_volume(counts, ratio)
        one_bin = Bins(np.zeros(len(rows), int), 1)
        return segment_of_volume(counted_in_sample(window, rows, one_bin, candidates), ratio)

    def counts_for(self, found: Comparison, candidates: Candidates) -> Counts:
        """Without the rows that may be on either side of the change."""
        may_be_after, is_after = map(self._since, self._bounds_of_start(found.window))
        rows = composed("{} AND ({} OR NOT {})", self._having(found.picks), is_after, may_be_after)
        number = _bin(self._value(found.name), found.window.columns[found.name], found.bins)
        return self._counts(rows, is_after, number, found.bins.size, candidates)

    def _counts(
        self,
        where: sql.Composable,
        is_after: sql.Composable,
        bin_number: sql.Composable,
        size: int,
        candidates: Candidates,
    ) -> Counts:
        cell = composed("{} AS side, {} AS bin", is_after, bin_number)
        rows = composed("{} AND {}", self.windows.rows_of(self.table, self.join), where)
        passes = [self._pass(cell, rows, size, some) for some in _in_passes(candidates)]
        by_value = {pick: own for each in passes for pick, own in each.by_value.items()}
        return Counts(passes[0].whole, by_value)

    def _pass(
        self, cell: sql.Composable, source: sql.Composable, size: int, candidates: Candidates
    ) -> Counts:
        keys = [sql.Identifier(f"key_{at}") for at in range(len(candidates))]
        codes = [
            composed("{} AS {}", _case(self._value(name), enumerate(values)), key)
            for (name, values), key in zip(candidates.items(), keys, strict=True)
        ]
        query = composed(
            "SELECT side, bin, count(*), {} FROM (SELECT {}, {} {}) "
            "AS coded GROUP BY GROUPING SETS ({})",
            sql.SQL(", ").join(keys),
            cell,
            sql.SQL(", ").join(codes),
            source,
            sql.SQL(", ").join(composed("(side, bin, {})", key) for key in keys),
        )
        whole = np.zeros((2, size), int)
        by_value = {(n, v): whole.copy() for n, values in candidates.items() for v in values}
        for side, number, rows, *places in self.windows.reader.fetch(query):
            whole[int(side), number] += rows
            for (name, values), place in zip(candidates.items(), places, strict=True):
                if place is not None:
                    by_value[name, values[place]][int(side), number] = rows
        before, after = whole // len(keys)  # Each column's groups hold every row.
        return Counts((before, after), {pick: (own[0], own[1]) for pick, own in by_value.items()})

    def _narrower(self, found: Comparison) -> Comparison | None:
        candidates = found.candidates(_FEWEST_SAMPLED) if found.window.is_after.any() else {}
        pick = found.likeliest(self.counts_for(found, candidates)) if candidates else None
        if not pick:
            return None
        found = found.only(pick)
        if found.window.has_every_row:
            return found
        # The sample may have only a few of its rows, which cannot tell what has happened to them.
        earliest, latest = self._bounds_of_start(found.window)
        focus = FocusSegment(self._having(found.picks), self._since(earliest))
        return self._resampled(found, focus).from_first_load(like_from=latest)

    def _resampled(self, found: Comparison, focus: FocusSegment) -> Comparison:
        names = [name for name in found.window.columns if name != MATCHED]
        window = self.windows.read(self.table, names, whole=False, join=self.join, focus=focus)
        return replace(found, window=window, rows=window.having(found.picks))

    def _bounds_of_start(self, window: Window) -> tuple[float, float]:
        """A sample may lack the first rows of a change, and a new value would then have a past."""
        latest = window.times[window.is_after].min()
        doubt = min(
            self.windows.clock.period.length.total_seconds(), (latest - window.times.min()) / 2
        )
        return (latest if window.has_every_row else latest - doubt), latest

    @contextmanager
    def _or_in_sample(self) -> Iterator[None]:
        try:
            yield
        except OutOfTimeError:
            raise
        except QueryError as error:
            gap = f"Only a sample of {self.table} was searched for a segment: {error}."
            self.windows.upstream.gaps.append(gap)

    @property
    def _is_in_cluster(self) -> bool:
        return self.windows.shape(self.table).engine is Engine.TRINO

    def _value(self, name: str) -> sql.Composable:
        return self.windows.value(self.table, name)

    def _since(self, seconds: float) -> sql.Composable:
        return composed(
            "({} >= {})", self.windows.seconds(self.table), _literal(seconds - _ROUNDING)
        )

    def _having(self, picks: Sequence[Pick]) -> sql.Composable:
        conditions = [_is(self._value(name), value) for name, value in picks]
        return sql.SQL(" AND ").join(conditions or [sql.SQL("true")])


def _in_passes(candidates: Candidates) -> Iterator[Candidates]:
    some: dict[str, Sequence[Value]] = {}
    for name, values in candidates.items():
        if some and sum(map(len, [values, *some.values()])) > _VALUES_A_PASS:
            yield some
            some = {}
        some[name] = values
    yield some


def _bin(value: sql.Composable, sampled: Values, bins: Bins) -> sql.Composable:
    """The bin that the sample would give it."""
    if bins.edges is not None:
        steps = [
            composed(
                "WHEN {0} < {1} THEN {2} WHEN {0} = {1} THEN {3}", value, _literal(edge), at, at + 1
            )
            for at, edge in zip(range(1, bins.size, 2), bins.edges, strict=False)
        ]
        template = "CASE WHEN {0} IS NULL OR {0} <> {0} THEN 0 {1} ELSE {2} END"  # NaN is null.
        return composed(template, value, sql.SQL(" ").join(steps), 2 * len(bins.edges) + 1)
    seen = Counter(zip(bins.numbers.tolist(), sampled, strict=True)).most_common()
    listed = [pair for pair, rows in seen[:MOST_VALUES] if rows >= _FEWEST_SAMPLED]
    patterns: Counter[tuple[int, str]] = Counter()
    for (number, text), rows in seen[len(listed) :]:
        patterns[number, pattern_of(text or "")] += rows * (text is not None)
    steps = [
        composed("WHEN {} ~ {} THEN {}", value, regex_of(pattern), number)
        for (number, pattern), _ in (+patterns).most_common(PATTERNS)
        if "\0" not in pattern
    ]
    by_pattern = composed(
        "CASE WHEN {} IS NULL THEN 0 {} ELSE {} END", value, sql.SQL(" ").join(steps), bins.size - 1
    )
    return composed("coalesce({}, {})", _case(value, listed), by_pattern)


def _case(value: sql.Composable, numbered: Iterable[tuple[int, Value]]) -> sql.Composable:
    """The number of its value, or null. No SQL can spell a text with a NUL."""
    numbers = {each: number for number, each in numbered if "\0" not in str(each)}
    if_null = numbers.pop(None, None)
    steps = [composed("WHEN {} THEN {}", _literal(each), at) for each, at in numbers.items()]
    known = composed("CASE {} {} END", value, sql.SQL(" ").join(steps)) if steps else None
    return composed(
        "CASE WHEN {} THEN CAST({} AS int) ELSE {} END", _is(value, None), if_null, known
    )


def _is(value: sql.Composable, wanted: Value) -> sql.Composable:
    if wanted is None:
        return composed("({0} IS NULL OR {0} <> {0})", value)
    return composed("{} = {}", value, _literal(wanted))


def _literal(value: Value) -> sql.Composable:
    if isinstance(value, float):  # With an exponent, Trino reads a double and not a decimal.
        return sql.SQL(f"({value:.17e})")
    return sql.Literal(value)
