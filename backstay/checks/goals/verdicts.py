"""What a decision about a case or its rows does to a table's series.

A decision covers only the rows that were there. Bad rows that come after it count again.
"""

from collections.abc import Sequence
from dataclasses import replace

from backstay.domain.damage import most_changed
from backstay.domain.goal import Goal
from backstay.domain.health import GoalHealth
from backstay.domain.kind import Kind
from backstay.domain.quarantine import QuarantinedRows, RowAction, Transfer
from backstay.domain.series import PeriodMark, Point, Series, Sketch

_OF_ABSENT_ROWS = (Kind.STABLE_VOLUME, Kind.FRESHNESS)


def after_closing(series: Series, healths: Sequence[GoalHealth], verdict: PeriodMark) -> Series:
    def closed(point: Point) -> Point:
        goals = [each.goal for each in healths if _is_open(point, each)]
        counts = {goal.name: point.bad_rows(goal) for goal in goals if goal.counts_bad_rows}
        marks = point.marks | {goal.name: verdict for goal in goals}
        return replace(point, marks=marks, excused=point.excused | counts)

    strict = {each.goal.name: each.bad_rows for each in healths if each.bad_rows}
    if verdict is PeriodMark.ACCEPTED:
        series = replace(series, sketches=_with_accepted_values(series, healths))
    for each in healths:
        if each.goal.kind is Kind.STABLE_HISTORY and (each.is_missed or each.score is None):
            series = replace(series, fixed_sample=None)
            if verdict is PeriodMark.ACCEPTED and each.verdict:
                usual = series.rewritten | {miss.figure: miss.value for miss in each.misses}
                damage = most_changed(each.verdict.damage)
                series = replace(series, rewritten=usual, usual_damage=damage)
    points = tuple(map(closed, series.points))
    return replace(series, points=points, excused=series.excused | strict)


def _is_open(point: Point, health: GoalHealth) -> bool:
    is_minor = health.is_minor and point.start in health.periods
    return is_minor or point.marks.get(health.goal.name) is PeriodMark.SUSPECT


def _with_accepted_values(series: Series, healths: Sequence[GoalHealth]) -> dict[str, Sketch]:
    """Learned at once, so that similar rows in the next period raise no alert."""
    from backstay.checks.goals.sketches import learned

    sketches = dict(series.sketches)
    for health in (each for each in healths if each.goal.kind is Kind.STABLE_DISTRIBUTION):
        name = health.goal.columns[0]
        for point in series.points:
            if _is_open(point, health) and name in point.sketches:
                sketches[name] = learned(sketches.get(name), point.sketches[name], 0.5)
    return sketches


def after_transfer(
    series: Series, goals: Sequence[Goal], quarantined: QuarantinedRows, transfer: Transfer
) -> Series:
    own = [goal for goal in goals if goal.kind in quarantined.detector.split(", ")]
    counted = [goal for goal in own if goal.counts_bad_rows]
    whole = [goal for goal in own if not goal.counts_bad_rows]
    marks, is_reinstated = {}, transfer.action is RowAction.REINSTATED and not transfer.is_undo
    if transfer.is_undo:
        marks = {goal.name: PeriodMark.SUSPECT for goal in own if not goal.allows_no_row}
    elif is_reinstated:
        marks = {goal.name: PeriodMark.SET_ASIDE for goal in whole}
    elif transfer.action is RowAction.QUARANTINED:  # It has thinned or emptied its periods.
        kinds = _OF_ABSENT_ROWS if whole else (Kind.STABLE_VOLUME,)
        marks = {goal.name: PeriodMark.SET_ASIDE for goal in goals if goal.kind in kinds}

    def more(excused: dict[str, int], *, is_strict: bool) -> dict[str, int]:
        names = (goal.name for goal in counted if is_reinstated and goal.allows_no_row == is_strict)
        return excused | {name: excused.get(name, 0) + transfer.rows for name in names}

    points = (
        replace(p, marks=p.marks | marks, excused=more(p.excused, is_strict=False))
        if p.start in quarantined.periods
        else p
        for p in series.points
    )
    return replace(series, points=tuple(points), excused=more(series.excused, is_strict=True))
