"""The search for a segment in a real Trino, on three weeks of real flights."""

from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from psycopg import sql

from backstay.checks.cause.comparison import Comparison
from backstay.checks.cause.segments import counted_in_sample
from backstay.domain.origin import MissedPeriods
from backstay.domain.period import Period
from backstay.domain.schema import TableName
from backstay.settings import Settings
from backstay.tools.cause import segment_search, windows
from backstay.tools.cause.segment_search import SegmentSearch
from backstay.tools.cause.tracer import tracer_for
from backstay.tools.cause.upstream import Join
from backstay.tools.live.reader import LiveReader
from backstay.workflows.evaluate.causes.flights import NUMBERS, WORDS, flights
from backstay.workflows.workspace import Workspace
from tests.support.engines import OnTrino, new_schema
from tests.support.pipeline import today

ODD_TEXTS = ["it's", "a\\b", "two\nlines", "", "NULL", "{}", "é]^", "nul\0", None]


@pytest.fixture
def rows():
    found = flights().query("'2013-10-01' <= day <= '2013-10-15'").reset_index(drop=True)
    at = today() + (found.day - found.day.max() - timedelta(days=1))
    at += pd.to_timedelta(found.hour // 6 * 6, "h")
    return found[[*NUMBERS, *WORDS]].assign(at=at, ref="F-" + found.index.astype(str))


def is_recent(rows):
    return rows["at"] >= today() - timedelta(hours=12)


@pytest.fixture
def traced(trino):
    lake = OnTrino(trino, new_schema())

    @contextmanager
    def with_tables(rows, **others):
        for name, frame in {"t": rows, **others}.items():
            stored = pa.Table.from_pandas(
                frame.astype({"at": "datetime64[us, UTC]"}), preserve_index=False
            )
            lake.catalog.create_table((lake.schema, name), stored.schema).append(stored)
        (source,) = Workspace(Settings(sources={"lake": lake.settings})).data_sources()
        table = TableName(lake.schema, "t")
        missed_periods = MissedPeriods(
            table, time_column="at", period=Period.DAY, starts=(today() - timedelta(days=1),)
        )
        with tracer_for(source, missed_periods, None, 300) as tracer:
            yield tracer

    with closing(lake.catalog):
        yield with_tables


def test_the_cluster_counts_what_a_sample_of_every_row_would(rows, traced):
    rows["note"] = [ODD_TEXTS[n % 8 + (n % 8 == 7)] for n in rows.index]
    rows["gate"] = [f"gate {n % 300:075}" for n in rows.index]
    rows["stops"] = np.where(rows.index % 7, rows.index % 3, np.nan)
    rows.loc[is_recent(rows), "ref"] = rows.ref.str.replace("-", "_")
    with traced(rows) as tracer:
        table = tracer.windows.missed_periods.table
        window, search = (
            tracer.windows.read(table, whole=True),
            SegmentSearch(tracer.windows, table),
        )
        assert len(window.times) == len(rows)
        for name in ("dep_delay", "distance", "dest", "ref", "note"):
            found = Comparison(window, name).only(("origin", "JFK"))
            candidates = found.candidates(2)
            ours = search.counts_for(found, candidates)
            expected = counted_in_sample(window, found.rows, found.bins, candidates)
            np.testing.assert_equal(ours.whole, expected.whole)
            np.testing.assert_equal(ours.by_value, expected.by_value)
            assert ("stops", 2) in ours.by_value


def test_a_segment_that_the_sample_hardly_has_is_found_and_explained(rows, traced, monkeypatch):
    """About eight of its changed rows are sampled, and a search of the sample needs twenty."""
    monkeypatch.setattr(windows, "_ROWS_A_SIDE", 1000)
    rows = pd.concat([rows] * 20, ignore_index=True)
    rows["note"] = [ODD_TEXTS[n % 9] for n in rows.index]
    rows["client"] = np.where(np.random.default_rng(0).random(len(rows)) < 0.012, "v6", "v5")
    rows.loc[is_recent(rows) & (rows.client == "v6"), "distance"] *= 100
    fetched, fetch = [], LiveReader.fetch

    def counted(reader, query):
        fetched.append(len(found := fetch(reader, query)))
        return found

    monkeypatch.setattr(LiveReader, "fetch", counted)
    with traced(rows) as tracer:
        origin = tracer.origin_of("distance")
    assert origin.segment == {"client": "v6"} and "multiplied by 100" in origin.change
    assert origin.since == today() - timedelta(hours=12) and 0.008 < origin.share < 0.016
    assert max(fetched) < len(rows) / 20


def test_a_new_value_in_a_steady_stream_is_found_with_its_first_row(rows, traced, monkeypatch):
    monkeypatch.setattr(windows, "_ROWS_A_SIDE", 2000)
    rows, chance = pd.concat([rows] * 60, ignore_index=True), np.random.default_rng(0)
    rows["at"] = rows["at"].dt.floor("D") + pd.to_timedelta(
        chance.integers(86_400, size=len(rows)), "s"
    )
    is_new = is_recent(rows) & (chance.random(len(rows)) < 0.3)
    rows["client"] = np.where(is_new, "v6", "v5")
    rows.loc[is_new, "distance"] *= 100
    with traced(rows) as tracer:
        origin = tracer.origin_of("distance")
        found = Comparison(tracer.windows.read(origin.table, whole=True), "distance")
        is_late = found.window.times >= (origin.since + timedelta(minutes=10)).timestamp()
        found = replace(found, window=replace(found.window, is_after=is_late))
        counts = SegmentSearch(tracer.windows, origin.table).counts_for(found, {"client": ["v6"]})
    assert origin.segment == {"client": "v6"} and "multiplied by 100" in origin.change
    assert origin.since == rows["at"][is_new].min()
    assert counts.by_value["client", "v6"][0].sum() == 0


def test_a_change_to_every_row_has_no_segment(rows, traced, monkeypatch):
    monkeypatch.setattr(windows, "_ROWS_A_SIDE", 1000)
    rows = pd.concat([rows] * 20, ignore_index=True)
    rows.loc[is_recent(rows), "dep_delay"] *= 60
    with traced(rows) as tracer:
        assert tracer.origin_of("dep_delay").segment == {}


def test_two_columns_pick_out_a_segment(rows, traced):
    rows.loc[is_recent(rows) & (rows.origin == "JFK") & (rows.carrier == "DL"), "dep_delay"] += 120
    with traced(rows) as tracer:
        assert tracer.origin_of("dep_delay").segment == {"origin": "JFK", "carrier": "DL"}


def test_a_table_with_thousands_of_values_is_searched_in_several_passes(rows, traced):
    rows, chance = pd.concat([rows] * 3, ignore_index=True), np.random.default_rng(0)
    many = {f"c{n}": chance.integers(400, size=len(rows)).astype(str) for n in range(32)}
    rows = pd.concat([pd.DataFrame(many), rows], axis=1)
    rows.loc[is_recent(rows) & (rows.origin == "LGA"), "distance"] *= 100
    with traced(rows) as tracer:
        origin = tracer.origin_of("distance")
    assert (origin.segment, origin.gaps) == ({"origin": "LGA"}, ())


def test_the_sample_is_searched_if_the_cluster_refuses(rows, traced, monkeypatch):
    monkeypatch.setattr(segment_search, "_bin", lambda *_: sql.SQL("no_such_function()"))
    rows.loc[is_recent(rows) & (rows.origin == "LGA"), "distance"] *= 100
    with traced(rows) as tracer:
        origin = tracer.origin_of("distance")
    assert origin.segment == {"origin": "LGA"} and "Only a sample" in origin.gaps[0]


def test_missing_rows_are_put_down_to_their_segment(rows, traced):
    is_lost = (rows["at"] >= today() - timedelta(days=1)) & (rows.origin == "LGA")
    with traced(rows[~is_lost]) as tracer:
        assert tracer.origin_of(None).segment == {"origin": "LGA"}


def test_rows_that_lose_their_partner_are_put_down_to_their_segment(rows, traced):
    fares = rows[["ref", "at"]].assign(fare=rows.distance / 10)
    rows.loc[is_recent(rows) & (rows.origin == "LGA"), "ref"] = rows.ref.str.lower()
    with traced(rows, fares=fares) as tracer:
        table = tracer.windows.missed_periods.table
        join = Join(table, TableName(table.schema, "fares"), (("ref", "ref"),))
        found = SegmentSearch(tracer.windows, table, join).narrowed(tracer.unmatched(join)[1])
    assert dict(found.segment) == {"origin": "LGA"}
