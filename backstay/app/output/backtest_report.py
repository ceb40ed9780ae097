"""A backtest as JSON, as a table in a terminal, and as one HTML file with charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import jinja2

from backstay.app.output import as_json
from backstay.app.output.as_json import Document
from backstay.app.output.terminal import show, warn
from backstay.checks.goals import MEDIAN, TOP
from backstay.domain.damage import as_percent
from backstay.domain.goal import Goal
from backstay.domain.kind import Kind
from backstay.domain.numbers import as_number
from backstay.workflows.goals.backtest import Backtest, Replayed, ReplayedPeriod

_FINDING_KEYS = ("kind", "column", "severity", "note", "looks_natural", "damage")
_MAX_CHARTS = 24
_CHARTED = {MEDIAN: "median", TOP: "share of its commonest value"}


@dataclass(frozen=True)
class _Chart:
    title: str
    # For each period that has a value: its place from 0 to 1, its height from 0 to 1, a label,
    # and whether it alerted.
    marks: list[tuple[float, float, str, bool]]
    low: str
    high: str
    # The most extreme values that are off its scale.
    beyond: list[str]


def document(found: Backtest) -> Document:
    return {
        "tables": [
            as_json.place(table.source, table.table)
            | {"time": table.time_column, "models": table.models, "unchecked": table.unchecked}
            for table in found.tables
        ],
        "periods": [_period(table, each) for table in found.tables for each in table.periods],
        "errors": found.problems,
    }


def as_text(found: Backtest) -> None:
    for table in found.tables:
        show(f"{table.table} in {table.source}, by {table.time_column}", bold=True)
        if alerts := [each for each in table.periods if each.alerts]:
            show(f"  {'Period':<17}{'Severity':<10}{'Changed':>8}  What happened")
        for period in alerts:
            name, severity = table.clock.name_of(period.point.start), _severity(period)
            lines = period.what_happened
            show(f"  {name:<17}{severity:<10}{_changed(period):>8}  {lines[0]}")
            for line in lines[1:4]:
                show(f"{'':<39}{line}")
        show(f"  {table.summary}")
        for line in table.caveats:
            warn(f"  {line}")
    for problem in found.problems:
        warn(problem)


def as_html(found: Backtest) -> str:
    loader = jinja2.PackageLoader(__package__, ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    words = _severity, _changed, _charts
    functions = {each.__name__.removeprefix("_"): each for each in words}
    return pages.get_template("backtest.html").render(backtest=found, **functions)


def _period(table: Replayed, period: ReplayedPeriod) -> Document:
    damage = period.damage
    return as_json.place(table.source, table.table) | {
        "start": period.point.start.astimezone(table.clock.zone).isoformat(),
        "rows": period.point.rows,
        "learning": period.is_learning,
        "alert": bool(period.alerts),
        "columns": period.columns,
        "changed": damage and damage.changed,
        "findings": [
            {key: finding[key] for key in _FINDING_KEYS}
            for each in period.missed
            for finding in [as_json.finding(each.finding(table.source, table.table))]
        ],
    }


def _severity(period: ReplayedPeriod) -> str:
    return max((each.severity for each in period.missed), key=lambda each: each.rank)


def _changed(period: ReplayedPeriod) -> str:
    damage = period.damage
    return "-" if not damage or damage.changed is None else as_percent(damage.changed)


def _charts(table: Replayed) -> list[_Chart]:
    periods = table.periods
    changed = [(each.damage and each.damage.changed) or 0 for each in periods]
    charts = [
        _chart(table, "Predictions that changed, in percent", [100 * each for each in changed]),
        _chart(table, "Rows", [each.point.rows for each in periods], ""),
    ]
    prefix = Goal(Kind.STABLE_DISTRIBUTION, ("",)).name
    named = (name for each in periods for name in each.point.figures if name.startswith(prefix))
    alerted = (prefix + column for each in periods if each.alerts for column in each.columns)
    for name in islice(dict.fromkeys([*alerted, *named]), _MAX_CHARTS):
        column = name.removeprefix(prefix)
        figures = [each.point.figures.get(name, {}) for each in periods]
        if figure := next((f for f in _CHARTED if any(f in each for each in figures)), None):
            values = [each.get(figure) for each in figures]
            charts.append(_chart(table, f"{column}: {_CHARTED[figure]}", values, column))
    return charts


def _chart(
    table: Replayed, title: str, values: Sequence[float | None], column: str | None = None
) -> _Chart:
    """A column's chart is scaled to its ordinary periods, so that a fault does not flatten them."""
    periods = enumerate(zip(table.periods, values, strict=True))
    known = [(place, period, value) for place, (period, value) in periods if value is not None]
    scaled = [v for _, p, v in known if not (column and p.missed)] or [v for *_, v in known] or [0]
    low, high = min(scaled) if column else 0, max(scaled)
    marks = []
    for place, period, value in known:
        if high > low:
            height = min(max((value - low) / (high - low), -0.1), 1.1)
        else:
            height = 0.1 * (value > high) - 0.1 * (value < low)
        label = f"{table.clock.name_of(period.point.start)}: {as_number(value)}"
        is_alert = any(column in (None, ", ".join(each.goal.columns)) for each in period.alerts)
        marks.append(((place + 0.5) / len(values), height, label, is_alert))
    least, most = (each((v for *_, v in known), default=low) for each in (min, max))
    beyond = [f"down to {as_number(least)}"] * (least < low) + [f"up to {as_number(most)}"] * (
        most > high
    )
    return _Chart(title, marks, as_number(low), as_number(high), beyond)
