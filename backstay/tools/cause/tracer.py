"""Walk upstream from a missed goal, to the first place at which its change appears."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from backstay.checks.cause.comparison import NULLS, STRANGE, Change, Comparison
from backstay.checks.cause.kinds import kind_of
from backstay.checks.cause.volume import segment_of_volume
from backstay.checks.goals.sketches import is_null, is_numeric
from backstay.domain.damage import as_percent
from backstay.domain.errors import OutOfTimeError, QueryError
from backstay.domain.goal import Clock
from backstay.domain.origin import Origin, Sighting
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName, Use
from backstay.tools.cause.upstream import MOST_HOPS, Join, Upstream
from backstay.tools.cause.windows import MATCHED, Windows
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader

# An input, or a join, explains a change if it shows at least this share of it.
_EXPLAINS = 0.5
_LEAST_DROP = 0.02


@contextmanager
def tracer_for(
    source: DataSource, sighting: Sighting, protection: ProtectionMap | None, seconds: float
) -> Iterator["Tracer"]:
    """All its queries read one snapshot, and share one time limit."""
    with open_reader(source, seconds) as reader:
        upstream = Upstream(source, reader, protection)
        clock = Clock(sighting.period, ZoneInfo(source.settings.time_zone))
        yield Tracer(upstream, Windows(reader, upstream, sighting, clock))


@dataclass(frozen=True)
class Tracer:
    upstream: Upstream
    windows: Windows

    def origin_of(self, column: str | None) -> Origin:
        """With no column, that of a change in the number of rows."""
        sighting, gaps = self.windows.sighting, self.upstream.gaps
        start = Use(sighting.table, column)
        if not (sighting.time_column and sighting.starts):
            found = self._undated(self._only_inputs([start]))
        elif column:
            found = self._of_values([start], self._comparison(start).change)
        else:
            found = self._of_volume([start], self.volume_ratio(start.table))
        return replace(found, sighting=sighting, gaps=tuple(dict.fromkeys(gaps)))

    def examined(self, use: Use) -> tuple[Origin, Change]:
        """What has happened to one column, in which rows and since when."""
        assert use.column
        window = self.windows.read(use.table, [use.column], whole=True)
        name = self.windows.shape(use.table).needed(use.column).name
        found = Comparison(window, name).narrowed()
        return _described(use, found, kind_of(found)), found.change

    def unmatched(self, join: Join) -> tuple[Join, Comparison] | None:
        """Whether each row of the left side finds a partner, at the first table with a time."""
        for own in self.upstream.with_left_copied(join):
            if self._is_dated(own.left):
                window = self.windows.read(own.left, own.left_keys, whole=True, join=own)
                return own, Comparison(window, MATCHED)
        return None

    def volume_ratio(self, table: TableName) -> float:
        """Its rows a period, now against before."""
        before, after = self.windows.counts(table)
        return after / len(self.windows.missed) / (max(before, 1) / len(self.windows.normal))

    def _of_values(self, way: list[Use], seen: Change) -> Origin:
        here, inputs = way[-1], self.upstream.inputs(way[-1])
        if failed := self._failed_join(way, seen.distance, {each.table for each in inputs}):
            return failed
        moved, undated = [], []
        for onward, is_dated in self._ways_up(way, self.upstream.inputs):
            if not is_dated:
                undated.append(onward)
                continue
            with self._noting_gaps(onward[-1].table):
                own = self._comparison(onward[-1])
                if (
                    own.distance(seen.figure) >= _EXPLAINS * seen.distance
                    or own.change.strength > 1
                ):
                    moved.append((onward, own.change))
        if moved:
            return self._of_values(*max(moved, key=lambda each: each[1].strength))
        # One join that fails leaves the keys of the next ones null.
        if seen.figure == NULLS and (failed := self._failed_join(way, seen.distance, None)):
            return failed
        found, _ = self.examined(here)
        if undated:  # Only the rows of this table can say which were hit, and when.
            way = undated[0]
            found = replace(found, table=way[-1].table, column=way[-1].column)
        elif inputs and not self.upstream.gaps:
            unmoved = ", ".join(map(_place, inputs))
            why = f"{unmoved} did not change, so the fault is in the SQL that builds {here.table}"
            found = replace(found, change=f"{found.change}, but {why}")
        return replace(found, path=_path(way))

    def _of_volume(self, way: list[Use], ratio: float) -> Origin:
        size = math.log(max(ratio, 0.01))
        for onward, is_dated in self._ways_up(
            way, lambda use: map(Use, self.upstream.tables(use.table))
        ):
            with self._noting_gaps(onward[-1].table):
                own = self.volume_ratio(onward[-1].table) if is_dated else 1
                if size and math.log(max(own, 0.01)) / size >= _EXPLAINS:
                    return self._of_volume(onward, own)
        if ratio < 1 and (failed := self._failed_join(way, 1 - ratio, None)):
            return failed
        return replace(self._with_other_volume(way[-1].table, ratio), path=_path(way))

    def _ways_up(
        self, way: list[Use], inputs_of: Callable[[Use], Iterable[Use]]
    ) -> Iterator[tuple[list[Use], bool]]:
        """To each nearest input whose rows have a time, or else to where the lineage ends."""
        for use in (
            each for each in inputs_of(way[-1]) if each not in way and len(way) < MOST_HOPS
        ):
            onward = [*way, use]
            further = [] if self._is_dated(use.table) else list(self._ways_up(onward, inputs_of))
            yield from further or [(onward, self._is_dated(use.table))]

    def _is_dated(self, table: TableName) -> bool:
        with self._noting_gaps(table):
            return self.windows.timeline(table) is not None
        return False

    def _with_other_volume(self, table: TableName, ratio: float) -> Origin:
        change = f"it has {ratio:.2f} times its usual rows" if ratio else "no rows have arrived"
        before, after = self.windows.repeats(table)
        if after - before > _LEAST_DROP:
            change = f"rows were loaded more than once: {as_percent(after)} of them are repeats"
        found = Origin(table, None, change, self.windows.missed[0], is_dated=False)
        if ratio in (0, 1):
            return found
        segment, share = segment_of_volume(self.windows.read(table, whole=True), ratio)
        return replace(found, segment=segment, share=share)

    def _failed_join(
        self, way: list[Use], distance: float, suppliers: set[TableName] | None
    ) -> Origin | None:
        for join in self.upstream.joins(way[-1].table):
            for side in (join, join.reversed):
                if suppliers is None or side.right in suppliers:
                    with self._noting_gaps(side.left):
                        if found := self._if_unmatched(way, side, distance):
                            return found
        return None

    def _if_unmatched(self, way: list[Use], join: Join, distance: float) -> Origin | None:
        if not (left := self.unmatched(join)):
            return None
        before, after = unmatched_shares(left[1])
        if not after - before >= max(_EXPLAINS * distance, _LEAST_DROP):
            return None
        lost = (
            f"the join on {join} in {way[-1].table} finds no partner for {as_percent(after)} of "
            f"the rows, against {as_percent(before)} before"
        )
        right = self.unmatched(join.reversed)
        # The side that was to supply the partner is blamed, unless the other's keys have changed.
        suspects = [(Use(join.right, join.reversed.left_keys[0]), 0.0, left[1])]
        suspects += [
            (Use(side.left, key), _key_change(rows, key), rows)
            for side, rows in filter(None, [right, left])
            for key in side.left_keys
        ]
        key, unlike, rows = max(suspects, key=lambda each: each[1])
        if right and not unlike:
            ratio = self.volume_ratio(right[0].left)
            if ratio < 1 - _EXPLAINS * (after - before):
                found = self._of_volume([*way, Use(right[0].left)], ratio)
                return replace(found, change=f"{found.change}, so {lost}")
        way = self._only_inputs([*way, key])
        change = f"its values are of another form, so {lost}" if unlike else lost
        return replace(_described(way[-1], rows.narrowed(), change), path=_path(way))

    def _comparison(self, use: Use) -> Comparison:
        name = self.windows.shape(use.table).needed(use.column or "").name
        return Comparison(self.windows.read(use.table, [name], whole=False), name)

    def _only_inputs(self, way: list[Use]) -> list[Use]:
        """Upstream by lineage alone, until it forks."""
        while len(way) < MOST_HOPS and len(inputs := self.upstream.inputs(way[-1])) == 1:
            way = [*way, *inputs]
        return way

    def _undated(self, way: list[Use]) -> Origin:
        change = "its values have changed, and no time column tells old rows from new ones"
        return Origin(way[-1].table, way[-1].column, change, path=_path(way))

    @contextmanager
    def _noting_gaps(self, table: TableName) -> Iterator[None]:
        """A table that cannot be read ends one branch of the walk, and not all of it."""
        try:
            yield
        except OutOfTimeError:
            raise
        except QueryError as error:
            self.upstream.gaps.append(f"{table} was not compared: {error}.")


def unmatched_shares(unmatched: Comparison) -> tuple[float, float]:
    """Before, and now."""
    before, after = (is_null(unmatched.values(after=side)) for side in (False, True))
    return before.sum() / max(len(before), 1), after.sum() / max(len(after), 1)


def _key_change(unmatched: Comparison, name: str) -> float:
    """From 0 to 1: how many of the keys that find no partner are unlike the earlier ones."""
    window, keys = unmatched.window, unmatched.window.columns[name]
    lost = keys[window.is_after & is_null(window.columns[MATCHED])]
    known = keys[~window.is_after & ~is_null(keys)]
    if not (len(lost) and len(known)):
        return 0
    if is_numeric(keys):  # A serial number goes on rising, but at about its earlier pace.
        reach = np.ptp(known) * max(1, 3 * window.is_after.sum() / len(known))
        unlike = is_null(lost) | (lost > known.max() + reach) | (lost < known.min() - reach)
        return float(unlike.mean()) if unlike.mean() > _EXPLAINS else 0
    own = Comparison(window, name, ~window.is_after | is_null(window.columns[MATCHED]))
    unlike_share = own.distance(STRANGE) + own.distance(NULLS)
    return unlike_share if unlike_share > _EXPLAINS else 0


def _described(use: Use, found: Comparison, change: str) -> Origin:
    since, segment = datetime.fromtimestamp(found.since, UTC), dict(found.segment)
    return Origin(use.table, use.column, change, since, segment=segment, share=found.share)


def _place(use: Use) -> str:
    return f"{use.table}.{use.column}" if use.column else str(use.table)


def _path(way: list[Use]) -> tuple[str, ...]:
    return tuple(map(_place, reversed(way)))
