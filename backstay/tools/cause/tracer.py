"""Walk upstream from a missed goal, to the first place at which its change appears."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from backstay.checks.cause.comparison import NULLS, Comparison, FigureChange
from backstay.checks.cause.joins import MATCHED, key_change, unmatched_shares
from backstay.checks.cause.kinds import kind_of
from backstay.checks.cause.segments import FEWEST_ROWS, is_exact
from backstay.checks.type_names import is_moment
from backstay.domain.damage import as_percent
from backstay.domain.errors import OutOfTimeError, QueryError
from backstay.domain.goal import Clock
from backstay.domain.origin import MissedPeriods, Origin
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import ColumnUse, TableName
from backstay.tools.cause.segment_search import SegmentSearch
from backstay.tools.cause.upstream import MOST_HOPS, Join, Upstream
from backstay.tools.cause.windows import Windows
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader

# An input, or a join, explains a change if it shows at least this share of it.
_EXPLAINS = 0.5
_LEAST_DROP = 0.02
# By this factor an input's rows must outgrow its table's, or fall short, to explain a change.
_OTHER_VOLUME = 1.2
_MOST_INPUTS = 3


@contextmanager
def tracer_for(
    source: DataSource,
    missed_periods: MissedPeriods,
    protection: ProtectionMap | None,
    seconds: float,
) -> Iterator["Tracer"]:
    """All its queries read one snapshot, and share one time limit."""
    with open_reader(source, seconds) as reader:
        upstream = Upstream(source, reader, protection)
        clock = Clock(missed_periods.period, ZoneInfo(source.settings.time_zone))
        yield Tracer(upstream, Windows(reader, upstream, missed_periods, clock))


@dataclass(frozen=True)
class Tracer:
    upstream: Upstream
    windows: Windows

    def origin_of(self, column: str | None) -> Origin:
        """With no column, that of a change in the number of rows."""
        missed_periods, gaps = self.windows.missed_periods, self.upstream.gaps
        start = ColumnUse(missed_periods.table, column)
        if not (missed_periods.time_column and missed_periods.starts):
            found = self._undated(self._only_inputs([start]))
        elif column:
            found = self._of_values([start], self._comparison(start).change)
        else:
            found = self._of_volume([start], self.windows.volume_ratio(start.table))
        return replace(found, missed_periods=missed_periods, gaps=tuple(dict.fromkeys(gaps)))

    def examined(self, use: ColumnUse) -> tuple[Origin, FigureChange]:
        """What has happened to one column, in which rows and since when."""
        found, was_searched = self._narrowed(use)
        (change, inverse), timeline = kind_of(found), self.windows.timeline(use.table)
        origin = _described(use, found, change)
        if not was_searched:
            origin = replace(origin, segment=None, share=None)
        elif inverse and all(is_exact(value) for _, value in found.picks):
            since = SegmentSearch(self.windows, use.table).start_of(found)
            origin = replace(origin, inverse=inverse, since=datetime.fromtimestamp(since, UTC))
        return replace(origin, time_column=timeline.field.name if timeline else None), found.change

    def unmatched(self, join: Join) -> tuple[Join, Comparison] | None:
        """Whether each row of the left side finds a partner, at the first table with a time."""
        return next(self._unmatched_upstream(join), None)

    def _narrowed(self, use: ColumnUse) -> tuple[Comparison, bool]:
        """Also whether the other columns could be read, to search them for a segment."""
        with self._noting_gaps(use.table, "was not searched for a segment"):
            found = self._comparison(use, whole=True)
            return SegmentSearch(self.windows, use.table).narrowed(found), True
        return self._comparison(use).narrowed(), False

    def _unmatched_upstream(self, join: Join) -> Iterator[tuple[Join, Comparison]]:
        for own in self.upstream.with_left_copied(join):
            if self._is_dated(own.left):
                window = self.windows.read(own.left, own.left_keys, whole=True, join=own)
                yield own, Comparison(window, MATCHED)

    def _of_values(self, way: list[ColumnUse], seen: FigureChange) -> Origin:
        here, inputs = way[-1], self.upstream.inputs(way[-1])
        if failed := self._failed_join(way, seen.distance, {each.table for each in inputs}):
            return failed
        ways = list(self._ways_up(way, self.upstream.inputs))
        compared = self._compared(onward for onward, is_dated in ways if is_dated)
        moved = [
            (onward, own)
            for onward, own in compared
            if own.distance(seen.figure) >= _EXPLAINS * seen.distance or own.change.strength > 1
        ]
        if moved:
            return self._of_likeliest(here, seen, moved)
        # One join that fails leaves the keys of the next ones null.
        if seen.figure == NULLS and (failed := self._failed_join(way, seen.distance, None)):
            return failed
        for onward, _ in compared:  # A sum or a count moves with the number of rows under it.
            with self._noting_gaps(onward[-1].table):
                own, usual = (self.windows.volume_ratio(u.table) for u in (onward[-1], here))
                if not usual / _OTHER_VOLUME < own < usual * _OTHER_VOLUME:
                    return self._of_volume([*onward[:-1], ColumnUse(onward[-1].table)], own)
        found, _ = self.examined(here)
        unmoved = [onward[-1] for onward, _ in compared]
        unknown = [onward for onward, _ in ways if onward[-1] not in unmoved]
        change = found.change
        if unknown and len(ways) == 1 and (seen.figure != NULLS or self.upstream.gaps):
            way = unknown[0]  # Only the rows of this table can say which were hit, and when.
            change += f" (seen in {here.table}, and followed from there by lineage alone)"
        elif unknown:
            places = " or ".join(dict.fromkeys(_place(onward[-1]) for onward in unknown))
            change += f". It may come from {places}, which could not be compared, or from a join"
        elif inputs and not self.upstream.gaps:
            change += (
                f", but {', '.join(map(_place, inputs))} did not change, so the fault is likely "
                f"to be in the SQL that builds {here.table}"
            )
        # Only where the change enters is it sure that the inverse fits, and that nothing is missed.
        found = replace(found, inverse=None) if inputs else found
        return replace(
            found, table=way[-1].table, column=way[-1].column, change=change, path=_path(way)
        )

    def _compared(
        self, ways: Iterable[list[ColumnUse]]
    ) -> list[tuple[list[ColumnUse], Comparison]]:
        """Those whose last column has values both from before the change and from after it."""
        found = []
        for way in ways:
            with self._noting_gaps(way[-1].table):
                if self.is_time(way[-1]):
                    continue
                own = self._comparison(way[-1])
                if len(own.values(after=False)) >= FEWEST_ROWS and len(own.values(after=True)):
                    found.append((way, own))
        return found

    def _of_likeliest(
        self, here: ColumnUse, seen: FigureChange, moved: list[tuple[list[ColumnUse], Comparison]]
    ) -> Origin:
        """Of several inputs that have changed, the one whose change is most like that seen here."""
        moved = sorted(moved, key=lambda each: abs(each[1].distance(seen.figure) - seen.distance))
        found = [self._of_values(way, own.change) for way, own in moved[:_MOST_INPUTS]]
        if len({each.place for each in found}) == 1:
            return found[0]
        kind = self.examined(here)[0].change
        best = next((each for each in found if each.change == kind), found[0])
        places = dict.fromkeys(each.place for each in found if each.place != best.place)
        return replace(best, change=f"{best.change}. There is also a change in {', '.join(places)}")

    def _of_volume(self, way: list[ColumnUse], ratio: float) -> Origin:
        size, table = math.log(max(ratio, 0.01)), way[-1].table
        for onward, is_dated in self._ways_up(
            way, lambda use: map(ColumnUse, self.upstream.tables(use.table))
        ):
            with self._noting_gaps(onward[-1].table):
                own = self.windows.volume_ratio(onward[-1].table) if is_dated else 1
                if size and math.log(max(own, 0.01)) / size >= _EXPLAINS:
                    return self._of_volume(onward, own)
        if ratio < 1 and (failed := self._failed_join(way, 1 - ratio, None)):
            return failed
        found = replace(self._with_other_volume(table, ratio), path=_path(way))
        choosing = ([*way, use] for use in self.upstream.choosing_rows(table))
        for onward, rows in self._compared(w for w in choosing if self._is_dated(w[-1].table)):
            if rows.change.strength > 1 and rows.change.distance >= _EXPLAINS * abs(1 - ratio):
                own_origin = self._of_values(onward, rows.change)
                effect = f"That column decides which rows {table} has, and there {found.change}"
                return replace(own_origin, change=f"{own_origin.change}. {effect}")
        if self.upstream.tables(table) and not self.upstream.gaps:
            hint = "No input with a time column shows that, so look at its joins and filters"
            return replace(found, change=f"{found.change}. {hint}")
        return found

    def _ways_up(
        self, way: list[ColumnUse], inputs_of: Callable[[ColumnUse], Iterable[ColumnUse]]
    ) -> Iterator[tuple[list[ColumnUse], bool]]:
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

    def is_time(self, use: ColumnUse) -> bool:
        """A time always differs from the earlier ones, so that says nothing about it."""
        return is_moment(self.windows.shape(use.table).needed(use.column or "").type)

    def _with_other_volume(self, table: TableName, ratio: float) -> Origin:
        change = f"it has {ratio:.2f} times its usual rows" if ratio else "no rows have arrived"
        before, after = max(self.windows.repeats(table), key=lambda each: each[1] - each[0])
        if after - before > _LEAST_DROP:
            change = f"rows were loaded more than once: {as_percent(after)} of them are repeats"
        found = Origin(table, None, change, self.windows.missed[0], is_dated=False)
        if ratio in (0, 1):
            return found
        segment, share = SegmentSearch(self.windows, table).of_volume(ratio)
        return replace(found, segment=segment, share=share)

    def _failed_join(
        self, way: list[ColumnUse], distance: float, suppliers: set[TableName] | None
    ) -> Origin | None:
        for join in self.upstream.joins(way[-1].table):
            for side in (join, join.reversed):
                if suppliers is None or side.right in suppliers:
                    with self._noting_gaps(side.left):
                        if found := self._if_unmatched(way, side, distance):
                            return found
        return None

    def _if_unmatched(self, way: list[ColumnUse], join: Join, distance: float) -> Origin | None:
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
        suspects = [(ColumnUse(join.right, join.reversed.left_keys[0]), (0.0, ""), left[0])]
        suspects += [
            (ColumnUse(side.left, key), key_change(rows, key), side)
            for side, rows in filter(None, [right, left])
            for key in side.left_keys
            if not self.is_time(ColumnUse(side.left, key))
        ]
        key, (unlike, how), side = max(suspects, key=lambda each: each[1][0])
        if right and not unlike:
            ratio = self.windows.volume_ratio(right[0].left)
            if ratio < 1 - _EXPLAINS * (after - before):
                found = self._of_volume([*way, ColumnUse(right[0].left)], ratio)
                return replace(found, change=f"{found.change}, so {lost}")
        way = self._only_inputs([*way, key])
        # A table further upstream may have columns that the views leave out, such as a client.
        narrowed = [
            SegmentSearch(self.windows, own.left, own).narrowed(rows)
            for own, rows in self._unmatched_upstream(side)
        ]
        rows = next((each for each in reversed(narrowed) if each.segment), narrowed[0])
        change = f"{how}, so {lost}" if unlike else lost
        return replace(_described(way[-1], rows, change), path=_path(way))

    def _comparison(self, use: ColumnUse, *, whole: bool = False) -> Comparison:
        name = self.windows.shape(use.table).needed(use.column or "").name
        return Comparison(self.windows.read(use.table, [name], whole=whole), name)

    def _only_inputs(self, way: list[ColumnUse]) -> list[ColumnUse]:
        """Upstream by lineage alone, until it forks."""
        while len(way) < MOST_HOPS and len(inputs := self.upstream.inputs(way[-1])) == 1:
            way = [*way, *inputs]
        return way

    def _undated(self, way: list[ColumnUse]) -> Origin:
        change = (
            "its values have changed, but the changed rows cannot be told from the others by "
            "their time"
        )
        return Origin(way[-1].table, way[-1].column, change, path=_path(way))

    @contextmanager
    def _noting_gaps(self, table: TableName, what: str = "was not compared") -> Iterator[None]:
        """A table that cannot be read ends one branch of the walk, and not all of it."""
        try:
            yield
        except OutOfTimeError:
            raise
        except QueryError as error:
            self.upstream.gaps.append(f"{table} {what}: {error}.")


def _described(use: ColumnUse, found: Comparison, change: str) -> Origin:
    since, segment = datetime.fromtimestamp(found.since, UTC), dict(found.segment)
    return Origin(use.table, use.column, change, since, segment=segment, share=found.share)


def _place(use: ColumnUse) -> str:
    return f"{use.table}.{use.column}" if use.column else str(use.table)


def _path(way: list[ColumnUse]) -> tuple[str, ...]:
    return tuple(map(_place, reversed(way)))
