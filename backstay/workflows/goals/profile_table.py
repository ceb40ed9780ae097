"""Read what a table's goals need of its rows. The judging comes after, with no lock held."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from backstay.checks.goals import AGE
from backstay.checks.goals.health import LEAST_HISTORY, strict_health
from backstay.checks.goals.sketches import RowSample
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.finding import Kind, stable_id
from backstay.domain.goal import MAX_FEATURES, Clock, Goal, Period
from backstay.domain.health import GoalHealth
from backstay.domain.series import Mark, Point, Series
from backstay.domain.shape import Shape
from backstay.tools.rows.goal_sql import GoalFigures
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Reader
from backstay.tools.rows.samples import read_samples, sample_size
from backstay.workflows.goals.watched_tables import Watched

# So many finished periods are measured and judged again each time, for rows that come late.
_RECENT = {Period.DAY: 2, Period.HOUR: 24}
_UNDATED = "neither its statistics nor its rows show when it was written; give it a timeColumn"


@dataclass(frozen=True)
class Profile:
    # Those that are judged against history, and the series that these points continue.
    goals: Sequence[Goal]
    series: Series
    points: Sequence[Point]
    samples: dict[datetime, RowSample]
    # The oldest period that is kept, the first that is judged, and the one that is filling.
    horizon: datetime
    judged_from: datetime
    current: datetime
    # All of the table's past was read, and not only what is new.
    has_past: bool
    # By the goal's name: why it could not be measured.
    problems: dict[str, str] = field(default_factory=dict)
    undated: int = 0


def strict_healths(
    reader: Reader, shape: Shape, watched: Watched, series: Series, now: datetime
) -> list[GoalHealth]:
    """Of the goals that allow no row, which need no history."""
    if not (goals := [goal for goal in watched.declared if goal.allows_no_row]):
        return []
    figures = GoalFigures(reader, shape, watched.clock, None, now, now, now)
    points = figures.points(goals, None)
    rows = sum(point.rows for point in points)
    return [
        GoalHealth.unchecked(goal, figures.problems[goal.name])
        if goal.name in figures.problems
        else strict_health(goal, points[0].bad_rows(goal), rows, series.excused.get(goal.name, 0))
        for goal in goals
    ]


def read_profile(
    reader: Reader,
    shape: Shape,
    watched: Watched,
    series: Series,
    now: datetime,
    written_at: datetime | None = None,
    late_days: int = 0,
) -> Profile | None:
    """None if no goal is judged against history."""
    clock, handling = watched.clock, watched.handling
    if not (goals := [goal for goal in watched.goals(shape) if not goal.allows_no_row]):
        return None
    timeline = Timeline.of(shape, handling, clock)
    now -= timedelta(days=handling.lag_days if timeline else 0)
    current = judged_from = since = clock.start_of(now)
    horizon, newest, has_past = clock.shifted(current, -clock.history), written_at, False
    definition = stable_id(timeline and timeline.field.name, clock.period, clock.zone.key)
    if series.definition != definition:
        series = replace(series, definition=definition, points=(), sketches={}, undated=None)
    suspect = {point.start for point in series.points if Mark.SUSPECT in point.marks.values()}
    if timeline:
        # Whatever has come since the last profile is judged before it is learned from.
        last = [point.start for point in series.points[-1:]]
        judged_from = max(
            min([clock.shifted(current, -_RECENT[clock.period] - late_days), *last]), horizon
        )
        since = max(min([judged_from, *suspect]), horizon)
        if has_past := not _is_whole(series, goals, shape, clock, since):
            since = horizon
        newest = _newest_before(series, goals, clock, since)
        # A related table may be this one, and then all its rows are needed.
        if not (watched.models or any(goal.related_table for goal in goals)):
            is_keyed = any(goal.kind is Kind.UNIQUENESS for goal in goals)
            reader.only_since(shape, timeline.field.name, horizon if is_keyed else since)
    figures = GoalFigures(reader, shape, clock, timeline, horizon, since, now)
    if not (timeline or newest):
        figures.problems |= {g.name: _UNDATED for g in goals if g.kind is Kind.FRESHNESS}
    points, samples = figures.points(goals, newest), {}
    wanted = [p for p in points if has_past or p.start >= judged_from or p.start in suspect]
    try:
        samples = samples_of(reader, shape, watched, wanted)
    except UnreadableError:
        raise
    except QueryError as error:
        figures.problems |= {
            g.name: str(error) for g in goals if g.kind is Kind.STABLE_DISTRIBUTION
        }
    bounds = horizon, judged_from, current
    return Profile(
        goals, series, points, samples, *bounds, has_past, figures.problems, figures.undated()
    )


def samples_of(
    reader: Reader, shape: Shape, watched: Watched, points: Sequence[Point], most: int | None = None
) -> dict[datetime, RowSample]:
    """The columns have the names that the goals and the models know them by."""
    goals = [goal for goal in watched.declared if goal.kind is Kind.STABLE_DISTRIBUTION]
    names = [*(goal.columns[0] for goal in goals), *watched.features[:MAX_FEATURES]]
    fields = {name: own for name in names if (own := shape.field(name))}
    if not (fields and points):
        return {}
    timeline, size = (
        Timeline.of(shape, watched.handling, watched.clock),
        sample_size(watched.clock, len(fields)),
    )
    found = read_samples(
        reader,
        shape,
        timeline,
        list(dict.fromkeys(fields.values())),
        points,
        min(size, most or size),
    )
    return {
        start: replace(
            sample,
            columns={name: sample.columns[own.name] for name, own in fields.items()},
            nans={name: sample.nans.get(own.name, 0) for name, own in fields.items()},
        )
        for start, sample in found.items()
    }


def _is_whole(
    series: Series, goals: Sequence[Goal], shape: Shape, clock: Clock, since: datetime
) -> bool:
    """Otherwise the table's own past is read again: it may have been filled in since."""
    before = [point for point in series.points if point.start < since]
    needed = LEAST_HISTORY[clock.period] // clock.period.length
    return all(
        sum(goal.name in point.figures for point in before) >= needed
        and (goal.kind is not Kind.STABLE_DISTRIBUTION or goal.columns[0] in series.sketches)
        for goal in goals
        if all(map(shape.field, goal.columns))
    )


def _newest_before(
    series: Series, goals: Sequence[Goal], clock: Clock, since: datetime
) -> datetime | None:
    """Only freshness needs more than to know that there was a row."""
    before = [point for point in series.points if point.start == clock.shifted(since, -1)]
    names = [goal.name for goal in goals if goal.kind is Kind.FRESHNESS]
    ages = [point.figures.get(name, {}).get(AGE, 0) for point in before for name in names]
    return since - max(ages, default=0) * clock.period.length if before else None
