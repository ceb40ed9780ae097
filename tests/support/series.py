"""Seeded tables, as each day's figures: seasons, a trend, a wander, heavy tails, and faults."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from backstay.checks.damage.severity import verdicts_on
from backstay.checks.goals import AGE, BAD_SHARE, MEAN, MEDIAN, ROWS
from backstay.checks.goals.history import History
from backstay.domain.goal import Clock, Goal
from backstay.domain.kind import Kind
from backstay.domain.period import Period
from backstay.domain.series import Point

VOLUME, FRESHNESS = Goal(Kind.STABLE_VOLUME), Goal(Kind.FRESHNESS)
UNIQUE, FILLED = Goal(Kind.UNIQUENESS, ("id",)), Goal(Kind.COMPLETENESS, ("amount",))
AMOUNTS, REGIONS = (Goal(Kind.STABLE_DISTRIBUTION, (name,)) for name in ("amount", "region"))
GOALS = (VOLUME, FRESHNESS, UNIQUE, FILLED, AMOUNTS, REGIONS)
# Each fault, the goals that may catch it, and the days that they have for that.
FAULTS = {
    "cents for dollars": ((AMOUNTS,), 1),
    "a duplicate surge": ((UNIQUE,), 1),
    "a lost segment": ((REGIONS, VOLUME), 1),
    "a stalled writer": ((FRESHNESS, VOLUME), 1),
    "a slow creep": ((AMOUNTS,), 28),
}
HISTORY_DAYS = 112
CLOCK = Clock(Period.DAY, ZoneInfo("UTC"))
_START = datetime(2026, 1, 5, tzinfo=UTC)


@dataclass(frozen=True)
class SeededTable:
    seed: int

    def days(self, count, fault=None):
        """The fault begins when the history ends."""
        chance = np.random.default_rng(self.seed)
        size, price = 10 ** chance.uniform(3, 4.7), chance.uniform(2, 5)
        week = np.where(np.arange(7) < 5, 1, chance.uniform(0.3, 1.2)) * chance.normal(1, 0.05, 7)
        growth, inflation = chance.uniform(-0.002, 0.005), chance.uniform(-0.0005, 0.001)
        noise, repeats, nulls = chance.uniform(0.02, 0.08), *chance.uniform(0, 0.005, 2)
        mix, wander, points = chance.dirichlet([8, 6, 4, 3]), np.zeros(2), []
        for day in range(count):
            is_faulty = day >= HISTORY_DAYS
            now = fault if is_faulty else None
            wander = 0.8 * wander + chance.normal(0, [noise / 3, 0.005])
            level = growth * day + wander[0] + noise * chance.standard_t(8)
            shares = mix * np.exp(chance.normal([0.15 * (day % 7 > 4), 0, 0, 0], 0.03))
            regions = chance.poisson(size * week[day % 7] * np.exp(level) * shares / shares.sum())
            idle = chance.exponential(1 / size)
            if now == "a lost segment":
                regions[chance.integers(4)] = 0
            elif now == "a stalled writer":
                idle = chance.uniform(0.3, 0.9)
                regions = (regions * (1 - idle)).astype(int)
            rows = int(regions.sum())
            centre = price + inflation * day + wander[1] + 0.08 * (day % 7 > 4)
            amounts = chance.lognormal(centre + chance.normal(0, 0.01), 0.8, rows)
            if now == "cents for dollars":
                amounts[chance.random(rows) < chance.uniform(0.05, 1)] *= 100
            elif now == "a slow creep":
                amounts *= 1.01 ** (day - HISTORY_DAYS + 1)
            surge = chance.uniform(0.02, 0.15) if now == "a duplicate surge" else 0
            rates = np.array([repeats, nulls]) * chance.lognormal(0, 0.25, 2)
            rates[0] += surge
            repeated, empty = chance.binomial(rows, rates) / rows
            figures = {
                VOLUME: {ROWS: rows},
                FRESHNESS: {AGE: idle},
                UNIQUE: {BAD_SHARE: repeated},
                FILLED: {BAD_SHARE: empty},
                AMOUNTS: {
                    MEAN: np.sinh(np.arcsinh(amounts).mean()),
                    MEDIAN: np.median(amounts),
                },
                REGIONS: {f"={n}": own / rows for n, own in enumerate(regions)},
            }
            named = {goal.name: own for goal, own in figures.items()}
            points.append(Point(_START + timedelta(days=day), rows, named))
        return points


def learned_alarms(points, goals=GOALS):
    """For each day after the history, judged as it ends: whether a goal is missed in it."""
    history = History(goals, CLOCK, points={p.start: p for p in points[:HISTORY_DAYS]})

    def judge(start, missed):
        return verdicts_on(missed, None, {}, history.tuning.sensitivity)

    for point in points[HISTORY_DAYS:]:
        history.points[point.start] = point
        found = history.judged(history.assessor(point.start, CLOCK.shifted(point.start, 1)), judge)
        yield any(point.start in each.periods for each in found)


def fixed_alarms(points, goals=GOALS):
    """The peer: each figure's mean in the history, give or take three standard deviations."""
    values = np.array([[v for g in goals for v in p.figures[g.name].values()] for p in points])
    past = values[:HISTORY_DAYS]
    return (abs(values[HISTORY_DAYS:] - past.mean(axis=0)) > 3 * past.std(axis=0)).any(axis=1)


def catches(alarms, seed, fault):
    goals, days = FAULTS[fault]
    return any(alarms(SeededTable(seed).days(HISTORY_DAYS + days, fault), goals))
