"""What is said of one day of real rows, after a month of others."""

from datetime import UTC, date
from functools import cache

import numpy as np
import pandas as pd
import pytest

from backstay.checks.damage.conversions import conversion_of
from backstay.checks.damage.counterfactual import compared
from backstay.checks.damage.replay import replay
from backstay.checks.damage.severity import severity_of
from backstay.checks.goals.history import History
from backstay.checks.goals.sketches import RowSample, learned, sketch_of
from backstay.domain.damage import Damage, as_percent
from backstay.domain.finding import Severity
from backstay.domain.goal import Goal, Sensitivity, Tuning
from backstay.domain.kind import Kind
from backstay.domain.series import Point
from tests.support.series import CLOCK
from tests.support.studies import BOOKINGS, FLIGHTS, WEATHER

STUDIES = {study.name: study for study in (BOOKINGS, FLIGHTS, WEATHER)}


@cache
def days_of(name, count=36, skipped=0):
    return STUDIES[name].days(count, skipped)


def healths(days, goals, tuning=None, repeats=None):
    """For each day, by the goal's name."""

    def period(number, rows):
        rows = rows.sample(frac=1, random_state=0)
        columns = {name: rows[name].to_numpy() for goal in goals for name in goal.columns}
        columns = {
            n: v if v.dtype == float else np.where(pd.isna(v), None, v) for n, v in columns.items()
        }
        figures = {"stable volume": {"rows": len(rows)}}
        figures |= {"uniqueness": {"share": (repeats or {}).get(number, 0) / len(rows)}}
        start = rows.day.iloc[0].to_pydatetime().replace(tzinfo=UTC)
        return Point(start, len(rows), figures), RowSample(columns)

    replayed = replay(
        History(goals, CLOCK, tuning or Tuning()), map(period, range(len(days)), days)
    )
    return [{each.goal.name: each for each in found} for _, found in replayed]


def distributions(*names):
    return [Goal(Kind.STABLE_DISTRIBUTION, (name,)) for name in names]


@pytest.mark.parametrize(
    ("study", "change", "said"),
    [
        (
            "flights",
            lambda d: {"dep_delay": d.dep_delay + 60 * (d.index % 5 == 0)},
            "off by one and the same amount",
        ),
        ("flights", lambda d: {"dep_delay": d.dep_delay.where(d.index % 8 > 0, 500)}, "sentinel"),
        (
            "flights",
            lambda d: {"dep_delay": d.dep_delay * 60},
            "the values seem to have been multiplied by 60",
        ),
        ("flights", lambda d: {"distance": d.distance * 1.609}, "multiplied by 1.609"),
        ("flights", lambda d: {"air_time": d.air_time / 60}, "divided by 60"),
        ("flights", lambda d: {"dep_delay": -d.dep_delay}, "the opposite sign"),
        ("flights", lambda d: {"hour": (d.hour + 5) % 24}, "another time zone, +5"),
        ("flights", lambda d: {"distance": d.distance + 5000}, "too high"),
        (
            "flights",
            lambda d: {"air_time": d.air_time.where(d.origin != "LGA", d.air_time * 60)},
            "some values seem to have been multiplied by 60",
        ),
        ("flights", lambda d: {"distance": d.air_time, "air_time": d.distance}, "swapped with"),
        ("flights", lambda d: {"carrier": " " + d.carrier.str.lower()}, "spelled differently"),
        ("flights", lambda d: {"origin": d.origin.replace("JFK", "KJFK")}, "renamed"),
        ("flights", lambda d: {"dep_delay": 0.0}, "taken over"),
        ("flights", lambda d: {"wind_speed": d.wind_speed.round()}, "another precision"),
        ("flights", lambda d: {"distance": d.distance / 5}, "divided by 5"),
        (
            "flights",
            lambda d: {
                "distance": d.distance.sample(
                    frac=1, weights=d.distance**-2, replace=True, random_state=0
                ).to_numpy()
            },
            "usually steady",
        ),
        ("bookings", lambda d: {"children": d.children + 1}, "off by +1"),
        ("weather", lambda d: {"wind_speed": d.wind_speed * 1.609}, "multiplied by 1.609"),
        ("weather", lambda d: {"temp": (d.temp - 32) / 1.8}, "from °F to °C"),
        ("weather", lambda d: {"temp": d.temp.where(d.origin != "JFK", -9999)}, "never had"),
        ("weather", lambda d: {"temp": d.temp.where(d.origin != "JFK", np.inf)}, "never had"),
        ("bookings", lambda d: {"lead_time": d.lead_time * 1440}, "multiplied by 1,440"),
        ("bookings", lambda d: {"adults": 0.0}, "taken over"),
    ],
)
def test_a_broken_feed_is_recognised(study, change, said):
    *earlier, last = days_of(study)
    changes = change(last)
    found = healths([*earlier, last.assign(**changes)], distributions(*changes))[-1]
    for health in found.values():
        assert health.is_missed and not health.verdict.is_natural
        assert said in health.verdict.change


def test_a_real_snowstorm_looks_like_a_real_event():
    days = days_of("flights", 67)  # It ends on 8 March 2013.
    storm = healths(days, distributions("dep_delay", "visib"))[-1][
        "stable distribution of dep_delay"
    ]
    assert storm.is_missed and storm.verdict.is_natural and storm.verdict.is_minor


def test_a_month_that_turns_is_no_fault():
    days = [rows.assign(month=rows.month.astype(float)) for rows in days_of("weather", 130)]
    found = (each for day in healths(days, distributions("month"))[40:] for each in day.values())
    assert {each.verdict.is_natural for each in found if each.is_missed} == {True}


def test_a_seasonal_series_of_few_rows_is_seldom_missed():
    goals = [*distributions("lead_time", "historical_adr", "meal"), Goal(Kind.STABLE_VOLUME)]
    judged = healths(days_of("bookings", 250), goals)[30:]
    assert sum(any(each.is_missed for each in day.values()) for day in judged) <= 0.06 * len(judged)


@pytest.mark.parametrize("weekdays", [7, 5])
def test_a_change_that_lasts_a_week_of_the_past_becomes_normal(weekdays):
    days = days_of("flights", 55)
    days = [*days[:35], *(rows.assign(distance=rows.distance * 1.609) for rows in days[35:])]
    days = [rows for number, rows in enumerate(days) if number % 7 < weekdays]
    found = [each for day in healths(days, distributions("distance")) for each in day.values()]
    faults = [each for each in found if each.is_missed and not each.verdict.is_natural]
    assert len(faults) == {7: 7, 5: 6}[weekdays]


@pytest.mark.parametrize("factor", [0.5, 2])
def test_half_or_double_of_a_few_dozen_rows_is_missed_or_the_band_is_called_too_wide(factor):
    def last_day(days):
        changed = days[-1].sample(frac=factor, replace=True, random_state=0)
        return healths([*days[:-1], changed], [Goal(Kind.STABLE_VOLUME)])[-1]["stable volume"]

    scheduled = last_day([rows[rows.carrier == "WN"] for rows in days_of("flights")])
    assert scheduled.is_missed and not scheduled.is_too_wide and scheduled.band == "28 to 38 rows"
    erratic = [last_day(days_of("bookings", 120)[:count]) for count in range(110, 120)]
    assert sum(each.is_missed or each.is_too_wide for each in erratic) >= 9


@pytest.mark.parametrize(("repeated", "is_missed"), [(1, False), (5, True)])
def test_a_few_duplicates_count_in_a_small_table_that_never_had_one(repeated, is_missed):
    days = [*days_of("bookings")[:-1], days_of("bookings")[-1].sample(39, replace=True)]
    found = healths(days, [Goal(Kind.UNIQUENESS)], repeats={len(days) - 1: repeated})
    assert found[-1]["uniqueness"].is_missed == is_missed


def test_a_holiday_excuses_the_volume_but_not_a_broken_feed():
    *earlier, last = days_of("flights", 36, 296)  # It ends on Thanksgiving.
    goals, tuning = (
        [Goal(Kind.STABLE_VOLUME), *distributions("distance")],
        Tuning(holidays=frozenset([last.day.iloc[0].date()])),
    )
    days = [*earlier, last.assign(distance=last.distance * 1000)]
    assert [each.is_missed for each in healths(days, goals)[-1].values()] == [True, True]
    assert [each.is_missed for each in healths(days, goals, tuning)[-1].values()] == [False, True]


def test_holidays_are_named_by_country_or_by_day():
    from backstay.settings import GoalSettings

    settings = GoalSettings(holidays="us, 2013-11-29")
    days = settings.tuning(date(2013, 1, 1), date(2013, 12, 31)).holidays
    assert {date(2013, 11, 28), date(2013, 11, 29)} <= days
    for wrong in ("Narnia", "XX", "US-XYZ", "29/11/2013"):
        with pytest.raises(ValueError, match="write each as a country"):
            GoalSettings(holidays=[wrong])


def test_sensitivity_narrows_the_band_and_lowers_the_damage_that_alerts():
    def lowest(sensitivity):
        found = healths(days_of("flights"), [Goal(Kind.STABLE_VOLUME)], Tuning(sensitivity))
        return int(found[-1]["stable volume"].band.split()[0])

    assert lowest(Sensitivity.LOW) < lowest(Sensitivity.NORMAL) < lowest(Sensitivity.HIGH)
    assert [severity_of([Damage("m", 0.03)], each) for each in Sensitivity] == [
        "low",
        "medium",
        "medium",
    ]


@pytest.mark.parametrize(
    ("changed", "severity"),
    [
        ([0.0], "low"),
        ([0.0, None], "medium"),
        ([], "medium"),
        ([0.1, None], "high"),
        ([0.3], "critical"),
    ],
)
def test_severity_follows_damage_and_unmeasured_is_not_harmless(changed, severity):
    assert severity_of([Damage("m", each) for each in changed], Sensitivity.NORMAL) is Severity(
        severity
    )


def test_damage_counts_decisions_errors_and_noticeable_moves():
    found = compared("m", ["a"] * 99 + [None] + ["b"], ["a"] * 80 + ["b"] * 15 + [None] * 6)
    assert (found.changed, found.errors, found.rows) == (0.2, 0.05, 100)
    assert (round(found.low, 3), round(found.high, 3)) == (0.133, 0.289)
    moved = compared("m", [0.0, 10.0, 0.0, 10.0], [0.4, 10.0, 5.0, 10.0])
    assert (moved.changed, moved.shift) == (0.25, pytest.approx(5.4 / 4 / 5))
    assert compared("m", [None], [None]).changed is None


def test_a_share_is_never_rounded_to_all_or_nothing():
    shares = [0, 0.0001, 0.024, 0.265, 0.996, 0.9999, 1]
    assert list(map(as_percent, shares)) == [
        "0%",
        "under 0.1%",
        "2.4%",
        "26%",
        "99.6%",
        "over 99.9%",
        "100%",
    ]


@pytest.mark.parametrize(("flipped", "is_missed"), [(1, False), (2, True)])
def test_two_impossible_values_count_among_a_few_dozen(flipped, is_missed):
    *earlier, last = days_of("bookings")
    values = last.lead_time.mask(np.arange(len(last)) < flipped, -1 - last.lead_time)
    found = healths([*earlier, last.assign(lead_time=values)], distributions("lead_time"))[-1]
    assert found["stable distribution of lead_time"].is_missed == is_missed


def test_amounts_that_stay_negative_have_not_been_explained_by_a_factor():
    draw = np.random.default_rng(0)
    usual = np.exp(3 + draw.random(2000) + draw.random(2000)).round(2)
    found = conversion_of(usual * (1 - 30 * draw.random(2000)), learned(None, sketch_of(usual), 1))
    assert found is None or np.median(found.restored) > 0
