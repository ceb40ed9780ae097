from collections import namedtuple
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from backstay.checks.contracts.reading import read_contract
from backstay.checks.goals import MEDIAN
from backstay.checks.goals.detector import Readings, Scale, bands
from backstay.checks.goals.health import Assessor
from backstay.checks.goals.trends import trends
from backstay.domain.finding import Severity
from backstay.domain.goal import Clock, Goal, Tuning
from backstay.domain.health import GoalHealth, Hint, Signal
from backstay.domain.kind import Kind
from backstay.domain.numbers import as_number
from backstay.domain.period import Period
from backstay.domain.quarantine import Partition, SortKey
from backstay.domain.series import PeriodMark, Point, Series
from tests.support import series
from tests.support.contracts import custom, text_of
from tests.support.series import AMOUNTS, CLOCK, HISTORY_DAYS, UNIQUE, VOLUME, SeededTable

Reading = namedtuple("Reading", "at value")
MONDAY = datetime(2026, 1, 5, tzinfo=UTC)


def readings(count, value, step=timedelta(days=1), noise=0.02):
    chance = np.random.default_rng(1)
    moments = (MONDAY + n * step for n in range(count))
    return [Reading(at, value(n, at) * chance.normal(1, noise)) for n, at in enumerate(moments)]


def judged(history, later, scale=Scale.COUNT, **options):
    return bands(Readings.of(history, 1000), Readings.of(later, 1000), scale, **options)


def strength(history, reading, scale=Scale.COUNT, **options):
    return judged(history, [reading], scale, **options).strength.item()


@pytest.mark.parametrize("fault", series.FAULTS)
def test_planted_faults_are_caught(fault):
    assert all(series.catches(series.learned_alarms, seed, fault) for seed in range(3))


def test_clean_days_raise_no_alarm():
    assert not any(series.learned_alarms(SeededTable(0).days(HISTORY_DAYS + 7)))


def test_a_weekends_volume_is_normal_on_a_saturday_only_and_growth_is_expected():
    days = readings(84, lambda n, at: (2000 if at.weekday() > 4 else 9000) * 1.02**n)
    *history, friday, saturday, _ = days
    assert abs(strength(history, friday)) < 1 > abs(strength(history, saturday))
    assert strength(history, friday._replace(value=saturday.value)) < -1


def test_hours_have_their_own_season_and_a_weekly_job_is_learned():
    def volume(n, at):
        return 50_000 if (at.weekday(), at.hour) == (0, 3) else 5000 if 8 <= at.hour < 20 else 500

    hours = readings(24 * 29, volume, timedelta(hours=1))
    history, monday = hours[:-24], hours[-24:]
    assert abs(judged(history, monday).strength).max() < 1
    assert strength(history, monday[12]._replace(value=500)) < -1


def test_a_creep_that_the_short_window_follows_shows_against_the_long_one():
    *history, last = readings(140, lambda n, at: 100 * 1.01 ** max(n - 110, 0))
    assert abs(strength(history[-28:], last, Scale.LEVEL)) < 1
    found = judged(history, [last], Scale.LEVEL)
    assert (found.strength.item() > 1, found.is_creep.item()) == (True, True)
    assert found.expected.item() == pytest.approx(100, rel=0.05)


def test_a_season_is_followed_and_not_carried_on_as_a_line():
    days = readings(300, lambda n, at: 50 + 35 * np.sin(n / 58), noise=0.08)
    found = [judged(days[max(n - 182, 0) : n], [days[n]], Scale.LEVEL) for n in range(30, 300)]
    assert max(abs(each.strength.item()) for each in found) < 1


def test_an_invariant_never_adapts():
    *history, last = readings(140, lambda n, at: 1000 * 1.005**n)
    assert abs(strength(history, last)) < 1 < strength(history, last, is_invariant=True)


def test_after_an_accepted_change_both_its_level_and_the_old_one_are_normal():
    *history, last = readings(62, lambda n, at: 1000 if n < 60 else 3000)
    shifts = [history[-1].at]
    assert strength(history, last) > 1
    for value, is_normal in ((3000, True), (1000, True), (9000, False)):
        assert (abs(strength(history, last._replace(value=value), shifts=shifts)) < 1) == is_normal


@pytest.mark.parametrize("scale", Scale)
@pytest.mark.parametrize("level", [0, 0.5])
def test_a_figure_that_never_varies_is_normal_until_it_does(scale, level):
    *history, last = readings(40, lambda n, at: level, noise=0)
    changed = last._replace(value=1 if scale is Scale.SHARE else 500)
    assert abs(strength(history, last, scale)) < 0.1 and strength(history, changed, scale) > 1


def test_too_little_history_says_so_and_covered_periods_are_no_history():
    points = SeededTable(0).days(40)
    assert Assessor(CLOCK, points, points[-1].start).health_of(VOLUME).standing == "met"
    covered = Assessor(CLOCK, points, points[-1].start, covered_from=points[9].start)
    assert covered.health_of(VOLUME).note == "too little history: 9 of the 21 days that it needs"
    marked = [replace(point, marks={UNIQUE.name: PeriodMark.SET_ASIDE}) for point in points[:30]]
    found = Assessor(CLOCK, [*marked, *points[30:]], points[-1].start).health_of(VOLUME)
    assert (found.standing, found.score) == ("learning", None)


def test_signals_add_up_but_hints_alone_miss_no_goal():
    *history, last = SeededTable(0).days(60)
    hints = [Hint(last.start, Signal("a hint", 0.3))] * 5

    def health(factor, hints=()):
        figures = {name: value * factor for name, value in last.figures[AMOUNTS.name].items()}
        points = [*history, replace(last, figures={AMOUNTS.name: figures})]
        return Assessor(CLOCK, points, last.start, hints=hints).health_of(AMOUNTS)

    assert not health(1, hints).is_missed
    doubtful = next(f for f in np.arange(1, 2, 0.005) if health(f).score < 70)
    assert (health(doubtful).is_missed, health(doubtful, hints).is_missed) == (False, True)


def test_a_day_on_which_the_clocks_change_is_one_period():
    clock = Clock(Period.DAY, ZoneInfo("Europe/Oslo"))
    start = clock.start_of(datetime(2026, 10, 25, 12, tzinfo=UTC))
    assert clock.shifted(start, 1) - start == timedelta(hours=25)
    assert clock.shifted(clock.shifted(start, 1), -1) == start


def governed(**properties):
    columns = ["{name: id, primaryKey: true}", "{name: Total, physicalName: amount}"]
    return read_contract("c.yaml", text_of(columns, on_table=custom(**properties)))


def test_goals_are_read_as_people_write_them():
    goals = (
        "[Stable Volume, uniqueness, {Goal: completeness, columns: 'Total, id', priority: HIGH, "
        "invariant: yes}, {goal: consistency, column: id, with: other.customers.id}]"
    )
    (table,) = governed(
        goals=goals,
        keep="'Total DESC, id'",
        max_share="2.5 %",
        protectedPartitions="{column: day, before: 2026-01-01}",
    ).tables
    assert [goal.name for goal in table.goals] == [
        "stable volume",
        "uniqueness of id",
        "completeness of amount",
        "completeness of id",
        "consistency of id with other.customers",
    ]
    assert (table.goals[2].priority, table.goals[2].is_invariant) == (Severity.HIGH, True)
    assert table.handling.keep == (SortKey("amount", is_descending=True), SortKey("id"))
    assert table.handling.max_share == 0.025
    assert table.handling.protected == (Partition("day", "2026-01-01", is_before=True),)


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"goals": "[speed]"}, "goal takes one of"),
        ({"goals": "[completeness]"}, "needs its columns"),
        ({"goals": "[{goal: volume, threshold: 5}]"}, "threshold is unknown"),
        ({"goals": "[{goal: consistency, column: id}]"}, "needs `with"),
        ({"goals": "[{goal: consistency, column: id, with: customers}]"}, "TABLE.COLUMN"),
        ({"goals": "[volume, stable_volume]"}, "given twice"),
        ({"period": "fortnight"}, "takes one of"),
        ({"maxShare": "5"}, "percent sign"),
        ({"maxShare": "1"}, "percent sign"),
        ({"reviewDays": "0"}, "whole number"),
        ({"protectedPartitions": "[EU]"}, "needs `column`"),
    ],
)
def test_a_mistake_names_its_cause(properties, cause):
    (mistake,) = governed(**properties).mistakes
    assert cause in mistake.message


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (75_740.2, "75,740"),
        (999.97, "1,000"),
        (0.000_075_74, "0.00007574"),
        (-0.0, "0"),
        (2.5, "2.5"),
    ],
)
def test_a_figure_is_written_without_an_exponent(value, text):
    assert as_number(value) == text


def test_a_charts_band_comes_from_the_normal_periods_and_leaves_a_fault_outside():
    goal = Goal(Kind.STABLE_DISTRIBUTION, ("amount",), is_inferred=True)
    points = [
        Point(
            at,
            900,
            {goal.name: {MEDIAN: value}},
            {goal.name: PeriodMark.SUSPECT} if value > 99 else {},
        )
        for at, value in readings(60, lambda n, at: 5000 if n > 49 else 50)
    ]
    healths = [GoalHealth(goal, 0)]
    (trend,) = trends(Series("", tuple(points)), healths, ["amount", "other"], CLOCK, Tuning())
    young, normal, faulty = trend.readings[:21], trend.readings[28:50], trend.readings[50:]
    assert not any(each.band for each in young)
    assert all(each.band[0] < each.value < each.band[1] < 70 for each in normal)
    assert all(each.is_missed and each.band[1] < 70 for each in faulty)
    assert (trend.before.start, trend.after.start) == (points[49].start, points[59].start)
