"""Read what a table's goals need of its rows. The judging comes after, with no lock held."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from backstay.checks.goals import AGE
from backstay.checks.goals.health import strict_health
from backstay.checks.goals.sketches import RowSample
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.finding import stable_id
from backstay.domain.goal import MAX_FEATURES, Clock, Goal
from backstay.domain.health import GoalHealth
from backstay.domain.kind import Kind
from backstay.domain.series import Point, Series
from backstay.domain.shape import Shape
from backstay.tools.rows.goal_sql import GoalFigures
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Reader
from backstay.tools.rows.samples import read_samples, sample_size
from backstay.workflows.goals.watched_tables import WatchedTable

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
    problems: dict[str, str]
    undated: int

    @property
    def measured_goals(self) -> list[Goal]:
        return [goal for goal in self.goals if goal.name not in self.problems]

    def periods_before(self, end: datetime) -> list[tuple[Point, RowSample | None]]:
        return [(p, self.samples.get(p.start)) for p in self.points if p.start < end]


def strict_healths(
    reader: Reader, shape: Shape, watched: WatchedTable, series: Series, now: datetime
) -> list[GoalHealth]:
    """The health of the goals that allow no bad row. They need no history."""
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
    watched: WatchedTable,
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
    suspect = {point.start for point in series.points if point.is_suspect}
    if timeline:
        # Whatever has come since the last profile is judged before it is learned from.
        last = [point.start for point in series.points[-1:]]
        recent = clock.shifted(current, -clock.recent - late_days)
        judged_from = max(min([recent, *last]), horizon)
        since = max(min([judged_from, *suspect]), horizon)
        if has_past := not _is_whole(series, goals, shape, clock, since):
            since = horizon
        newest = _newest_before(series, goals, clock, since)
        # A related table may be this one, and then all its rows are needed.
        if not (watched.models or any(goal.related_table for goal in goals)):
            is_keyed = any(goal.kind is Kind.UNIQUENESS for goal in goals)
            reader.only_since(shape, timeline.field.name, horizon if is_keyed else since)
    is_undated = not (timeline or newest)
    problems = {g.name: _UNDATED for g in goals if g.kind is Kind.FRESHNESS and is_undated}
    figures = GoalFigures(reader, shape, clock, timeline, horizon, since, now, problems)
    points, samples = figures.points(goals, newest), {}
    wanted = [p for p in points if has_past or p.start >= judged_from or p.start in suspect]
    try:
        samples = samples_of(reader, shape, watched, wanted)
    except UnreadableError:
        raise
    except QueryError as error:
        sampled = (goal for goal in goals if goal.kind is Kind.STABLE_DISTRIBUTION)
        problems |= {goal.name: str(error) for goal in sampled}
    bounds = horizon, judged_from, current
    return Profile(goals, series, points, samples, *bounds, has_past, problems, figures.undated())


def samples_of(
    reader: Reader,
    shape: Shape,
    watched: WatchedTable,
    points: Sequence[Point],
    most: int | None = None,
) -> dict[datetime, RowSample]:
    """The columns have the names that the goals and the models know them by."""
    goals = [goal for goal in watched.declared if goal.kind is Kind.STABLE_DISTRIBUTION]
    names = [*(goal.columns[0] for goal in goals), *watched.features[:MAX_FEATURES]]
    fields = {name: own for name in names if (own := shape.field(name))}
    if not (fields and points):
        return {}
    timeline = Timeline.of(shape, watched.handling, watched.clock)
    size = sample_size(watched.clock, len(fields))
    return read_samples(reader, shape, timeline, fields, points, min(size, most or size))


def _is_whole(
    series: Series, goals: Sequence[Goal], shape: Shape, clock: Clock, since: datetime
) -> bool:
    """Each goal has enough history. If not, the past is read again, in case it was backfilled."""
    before = [point for point in series.points if point.start < since]
    return all(
        sum(goal.name in point.figures for point in before) >= clock.least_history
        and (goal.kind is not Kind.STABLE_DISTRIBUTION or goal.columns[0] in series.sketches)
        for goal in goals
        if all(map(shape.field, goal.columns))
    )


def _newest_before(
    series: Series, goals: Sequence[Goal], clock: Clock, since: datetime
) -> datetime | None:
    """The time of the last row before `since`. It is exact only if a freshness goal needs it."""
    before = [point for point in series.points if point.start == clock.shifted(since, -1)]
    names = [goal.name for goal in goals if goal.kind is Kind.FRESHNESS]
    ages = [point.figures.get(name, {}).get(AGE, 0) for point in before for name in names]
    return since - max(ages, default=0) * clock.period.length if before else None
