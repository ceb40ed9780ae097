"""Figures and their bands, in words."""

from datetime import timedelta

from backstay.checks.goals import AGE, BAD_SHARE, LEVELS, MEDIAN, OUTSIDE, PEAK, ROWS, TOP, UNSEEN
from backstay.domain.goal import Clock, Goal
from backstay.domain.health import MissedFigure
from backstay.domain.kind import Kind
from backstay.domain.numbers import as_number, percent

BAD_ROWS = {
    Kind.COMPLETENESS: "are null",
    Kind.UNIQUENESS: "repeat an earlier row's key",
    Kind.CONSISTENCY: "have no match",
}
_SHARES = {
    OUTSIDE: "are far outside the usual range or precision",
    UNSEEN: "are unlike any seen before",
    TOP: "are one and the same value",
    PEAK: "form a second peak, away from the others",
}


def described(goal: Goal, clock: Clock, miss: MissedFigure, rows: int, rank: int) -> str:
    """`rank` is that of a common value, which is never named."""
    name, value, expected = miss.figure, miss.value, miss.expected
    usually = ", and in the long run " if miss.is_creep else ", and usually "
    if name == ROWS:
        text = f"{value:,.0f} rows{usually}{expected:,.0f}"
    elif name == AGE:
        text = f"the newest row was {_hours(clock, value)} old{usually}{_hours(clock, expected)}"
    elif name in LEVELS:
        text = f"the {name} is {as_number(value)}{usually}{as_number(expected)}"
    elif name == BAD_SHARE:
        text = f"{round(value * rows):,} of {rows:,} rows ({percent(value, 1)}) "
        text += f"{BAD_ROWS[goal.kind]}{usually}{percent(round(expected, 4), 1)}"
    else:
        what = f"values {_SHARES[name]}" if name in _SHARES else f"rows hold common value #{rank}"
        text = f"{_share(value)} of the {what}{usually}{_share(expected)}"
    return f"{clock.name_of(miss.start)}: {text}"


def band_of(
    goal: Goal, clock: Clock, edges: dict[str, tuple[float, float, float]]
) -> tuple[str, bool]:
    """What a goal accepts, and whether a gross fault would pass. Edges: low, expected, high."""
    if ROWS in edges:
        low, expected, high = edges[ROWS]
        return f"{low:,.0f} to {high:,.0f} rows", low < expected / 2 or high > 2 * expected
    if AGE in edges:
        high = edges[AGE][2]
        return f"a newest row up to {_hours(clock, high)} old", high > edges[AGE][1] + 3
    if BAD_SHARE in edges:
        high = edges[BAD_SHARE][2]
        return f"up to {_share(high)} of rows that {BAD_ROWS[goal.kind]}", high > 0.5
    if MEDIAN in edges:
        low, _, high = edges[MEDIAN]
        levels = [edges[name] for name in LEVELS if name in edges]
        lets_treble = all(low < 3 * expected < high for low, expected, high in levels if expected)
        is_too_wide = lets_treble and any(expected for _, expected, _ in levels)
        return f"a median from {as_number(low)} to {as_number(high)}", is_too_wide
    if UNSEEN in edges:
        high = edges[UNSEEN][2]
        return f"up to {_share(high)} of values that are new", high > 0.9
    return "", False


def _hours(clock: Clock, periods: float) -> str:
    return f"{periods * (clock.period.length / timedelta(hours=1)):,.1f} h"


def _share(share: float) -> str:
    return percent(round(share, 3), 1)
