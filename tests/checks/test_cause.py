"""Segments, starts and kinds of change, on three weeks of real flights."""

import itertools
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pytest

from backstay.checks.cause.bins import pattern_of, regex_of
from backstay.checks.cause.comparison import Comparison
from backstay.checks.cause.kinds import kind_of
from backstay.checks.cause.ranking import ranked
from backstay.checks.cause.segments import Window
from backstay.domain.origin import Clue, ClueKind, Origin
from backstay.domain.schema import TableName
from backstay.workflows.evaluate.causes.flights import NUMBERS, WORDS, flights

DAY, LAST, FROM_HOUR = 86_400, 15, 12


@cache
def weeks():
    rows = flights().query("'2013-10-01' <= day <= '2013-10-16'")
    return rows.assign(number=(rows.day - rows.day.min()).dt.days)


def examined(name, change, only=lambda rows: True):
    """The change begins at noon on the last day but one."""
    rows = weeks().copy()
    times = rows.number * DAY + rows.hour // 6 * 6 * 3600
    is_hit = (times >= (LAST - 1) * DAY + FROM_HOUR * 3600) & only(rows)
    changed = change(rows)
    for column in (*NUMBERS, *WORDS):
        rows[column] = rows[column].where(~is_hit, changed[column])
    columns = {each: rows[each].to_numpy(float) for each in NUMBERS}
    columns |= {each: rows[each].to_numpy(object) for each in WORDS}
    number = rows.number.to_numpy()
    return Comparison(Window(times.to_numpy(float), number, number >= LAST - 1, columns), name)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("dep_delay", lambda d: d.assign(dep_delay=d.dep_delay * 60), "multiplied by 60"),
        ("distance", lambda d: d.assign(distance=d.distance * 100), "multiplied by 100"),
        ("distance", lambda d: d.assign(distance=d.distance * 1.609), "multiplied by 1.609"),
        ("air_time", lambda d: d.assign(air_time=d.air_time + 1000), "about 1,0"),
        ("dep_delay", lambda d: d.assign(dep_delay=-d.dep_delay), "opposite sign"),
        ("distance", lambda d: d.assign(distance=d.air_time, air_time=d.distance), "with air_time"),
        ("carrier", lambda d: d.assign(carrier=d.carrier.str.lower()), "letter case or padding"),
        ("dest", lambda d: d.assign(dest=d.dest + " "), "letter case or padding"),
        ("dep_delay", lambda d: d.assign(dep_delay=0.0), "as a new default would"),
        (
            "air_time",
            lambda d: d.assign(air_time=d.air_time.where(d.index % 9 > 0, -999)),
            "sentinel",
        ),
    ],
)
def test_a_change_to_all_rows_gets_its_kind_its_load_and_no_segment(name, change, words):
    found = examined(name, change).narrowed()
    assert words in kind_of(found)[0] and found.segment == ()
    assert found.since == (LAST - 1) * DAY + FROM_HOUR * 3600


@pytest.mark.parametrize(
    "segment", [{"origin": "LGA"}, {"carrier": "DL"}, {"origin": "JFK", "carrier": "DL"}], ids=str
)
def test_a_segment_of_one_or_two_columns_is_found(segment):
    def only(rows):
        return np.logical_and.reduce([rows[name] == value for name, value in segment.items()])

    found = examined("dep_delay", lambda d: d.assign(dep_delay=d.dep_delay + 120), only).narrowed()
    assert dict(found.segment) == segment and "too high" in kind_of(found)[0]


@pytest.mark.parametrize("name", ["distance", "air_time", "carrier", "dest"])
def test_a_column_that_nobody_touched_has_not_changed(name):
    found = examined(name, lambda rows: rows).narrowed()
    assert found.change.strength < 1


def test_the_regex_of_a_pattern_matches_the_texts_of_that_pattern_and_no_others():
    texts = [
        "",
        "O-12",
        "O-70",
        "o-12",
        "O12",
        "012",
        "120",
        "a b",
        "a\n",
        "a",
        "é]^\\",
        "-",
        "[&&",
    ]
    for text, other in itertools.product(texts, texts):
        is_matched = re.search(regex_of(pattern_of(text)), other) is not None
        assert is_matched == (pattern_of(text) == pattern_of(other)), (text, other)


def test_an_event_that_names_the_column_and_comes_first_leads():
    since = datetime(2026, 5, 4, 12, tzinfo=UTC)
    origin = Origin(TableName("raw", "legs"), "air_time", "", since)
    hours = {"air time to seconds": -20, "fix a typo": -1, "repair air_time": 6, "fair_timer": -30}
    clues = [Clue(ClueKind.COMMIT, text, since + timedelta(hours=h)) for text, h in hours.items()]
    assert [clue.text for clue in ranked(origin, clues)][::3] == [
        "air time to seconds",
        "fair_timer",
    ]


def in_cents(rows):
    return rows.assign(air_time=rows.air_time * 100)


def test_a_segment_with_nearly_all_the_rows_is_found():
    found = examined("air_time", in_cents, lambda rows: rows.index % 12 > 0)
    columns = {
        **found.window.columns,
        "feed": np.where(weeks().index % 12 > 0, "a", "b").astype(object),
    }
    found = Comparison(replace(found.window, columns=columns), "air_time").narrowed()
    assert dict(found.segment) == {"feed": "a"} and kind_of(found)[1].factor == 100
    everywhere = {**columns, "air_time": examined("air_time", in_cents).window.columns["air_time"]}
    assert (
        Comparison(replace(found.window, columns=everywhere), "air_time").narrowed().segment == ()
    )


def test_no_inverse_is_given_that_would_spoil_the_rows_that_never_changed():
    words, inverse = kind_of(examined("air_time", in_cents, lambda d: d.index % 12 > 0).narrowed())
    assert (words, inverse) == ("most values seem to have been multiplied by 100", None)


@pytest.mark.parametrize(
    ("codes", "label"),
    [(range(40), "0"), ([0.19, 0.07, 0], "0.19"), ([2**60 + 1, 2**61, 2**62], None)],
)
def test_a_number_names_a_segment_only_if_it_can_do_so_exactly(codes, label):
    places = weeks().index % len(codes)
    window = examined("air_time", in_cents, lambda _: places == 0).window
    columns = {**window.columns, "code": np.array(codes, float)[places]}
    found = Comparison(replace(window, columns=columns), "air_time").narrowed()
    assert dict(found.segment).get("code") == label
