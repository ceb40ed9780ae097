"""Charts and graphs as HTML, so that their labels are text and their names are links.

Streamlit strips SVG elements, so lines and areas go into a background image. It holds only numbers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from math import inf
from statistics import median
from urllib.parse import quote

from backstay.checks.goals import LEVELS
from backstay.checks.goals.trends import Reading, Trend, name_of
from backstay.checks.lineage_graph import Graph, Node
from backstay.domain.damage import as_percent
from backstay.domain.numbers import as_number

# These suit the light and the dark theme.
_BLUE, _GREY, _RED = "#2f86a6", "#808895", "#d7382e"
# A level that is further than this many heights of the band is drawn at the edge.
_REACH = 4
# The share of a node's column that is left for the edges.
GAP = 0.2


@dataclass(frozen=True)
class Dot:
    # In percent of the plot, from the left and from below.
    x: float
    y: float
    label: str
    is_missed: bool = False


@dataclass(frozen=True)
class Chart:
    low: str
    high: str
    first: str
    last: str
    # What it shows, for someone who cannot see it.
    description: str
    image: str = ""
    dots: Sequence[Dot] = ()
    bars: Sequence[Dot] = ()


@dataclass(frozen=True)
class Axis:
    first: datetime
    last: datetime

    def x(self, moment: datetime) -> float:
        return round(100 * ((moment - self.first) / ((self.last - self.first) or timedelta(1))), 2)


def figure_text(figure: str, value: float | None) -> str:
    if value is None:
        return "no value"
    return as_number(value) if figure in LEVELS else as_percent(min(value, 1))


def feature_chart(trend: Trend) -> Chart:
    readings, figure = trend.readings, trend.figure
    axis = Axis(readings[0].start, readings[-1].start)
    low, high = _scale(readings, _REACH if figure in LEVELS else inf)

    def y(value: float) -> float:
        return round(100 * min(max((value - low) / ((high - low) or 1), 0), 1), 2)

    def label(each: Reading) -> str:
        return f"{trend.clock.name_of(each.start)}: {figure_text(figure, each.value)}"

    banded = [(axis.x(each.start), each.band) for each in readings if each.band]
    outline = [(x, y(band[1])) for x, band in banded] + [
        (x, y(band[0])) for x, band in banded[::-1]
    ]
    shapes = [f'<polygon points="{_points(outline)}" fill="{_BLUE}" fill-opacity=".18"/>']
    for has_value, run in groupby(readings, lambda each: each.value is not None):
        if has_value:
            line = [(axis.x(each.start), y(each.value or 0)) for each in run]
            shapes.append(_stroke(f"M{_points([line[0], *line])}", _BLUE, 2))
    latest = next((r for r in readings[::-1] if r.value is not None or r.is_missed), readings[-1])
    dots = [
        Dot(axis.x(r.start), y(low if r.value is None else r.value), label(r), r.is_missed)
        for r in readings
        if r.is_missed or r is latest
    ]
    edges = latest.band and " to ".join(figure_text(figure, each) for each in latest.band)
    description = (
        f"The {name_of(figure)} was {figure_text(figure, latest.value)} on "
        f"{trend.clock.name_of(latest.start)}. "
    ) + (f"Its normal band is {edges}." if edges else "There is too little history for a band.")
    ends = (trend.clock.name_of(each) for each in (axis.first, axis.last))
    values = [each.value for each in readings if each.value is not None]
    least = figure_text(figure, low) + " or less" * (min(values, default=low) < low)
    most = figure_text(figure, high) + " or more" * (max(values, default=high) > high)
    return Chart(least, most, next(ends), next(ends), description, _image(shapes), dots)


def damage_chart(shares: Mapping[datetime, float], axis: Axis) -> Chart:
    worst = max(shares.values(), default=0)
    high = next(each for each in (0.02, 0.05, 0.1, 0.2, 0.5, 1) if each >= min(worst, 1))
    bars = [
        Dot(
            axis.x(at),
            round(100 * share / high, 2),
            f"{at:%Y-%m-%d %H:%M} UTC: {as_percent(share)}",
        )
        for at, share in shares.items()
    ]
    description = "No change of its predictions was measured in this time."
    if worst:
        at = max(shares, key=shares.__getitem__)
        description = f"At worst, {as_percent(worst)} of its predictions changed, on {at:%Y-%m-%d}."
    ends = f"{axis.first:%Y-%m-%d}", f"{axis.last:%Y-%m-%d}"
    return Chart("0%", as_percent(high), *ends, description, bars=bars)


def edges_image(graph: Graph) -> str:
    """The broken path is also thicker, and is drawn last."""

    def at(node: Node, inset: float) -> tuple[float, float]:
        return 100 * (node.column + inset) / graph.columns, 100 * (node.row + 0.5) / graph.rows

    shapes = []
    for table, reader in sorted(graph.edges, key=lambda edge: edge[0].is_broken):
        (x0, y0), (x1, y1) = at(table, 1 - GAP), at(reader, 0)
        bend = x1 - 100 * GAP / graph.columns
        middle = (bend + x1) / 2
        path = f"M{x0:.2f},{y0:.3f}H{bend:.2f}C{middle:.2f},{y0:.3f} {middle:.2f},{y1:.3f} "
        colour, width = (_RED, 4) if table.is_broken else (_GREY, 1.25)
        shapes.append(_stroke(f"{path}{x1:.2f},{y1:.3f}", colour, width))
    return _image(shapes)


def _scale(readings: Sequence[Reading], heights: float) -> tuple[float, float]:
    """Neither a gross fault nor one week's wide band may flatten the ordinary periods."""
    values = [each.value for each in readings if each.value is not None]
    usual = [each.value for each in readings if each.value is not None and not each.is_missed]
    if bands := [each.band for each in readings if each.band]:
        usual += map(median, zip(*bands, strict=True))
    low, high = min(usual or values or [0]), max(usual or values or [0])
    reach = heights * (high - low) if high > low else inf
    low, high = max(min([low, *values]), low - reach), min(max([high, *values]), high + reach)
    return (low, high) if high > low else (min(low, 0), max(2 * high, 0) or float(low == 0))


def _points(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x},{100 - y:.2f}" for x, y in points)


def _stroke(path: str, colour: str, width: float) -> str:
    return (
        f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}" '
        'stroke-linecap="round" stroke-linejoin="round" vector-effect="non-scaling-stroke"/>'
    )


def _image(shapes: Iterable[str]) -> str:
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100" preserveAspectRatio="none">'
    )
    return f"background-image: url(data:image/svg+xml,{quote(svg + ''.join(shapes) + '</svg>')})"
