"""Give missed goals and drift their origins. No language model takes part."""

from dataclasses import replace
from datetime import datetime

from backstay.checks.cause.ranking import names, ranked
from backstay.domain.case import Case
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.kind import Kind
from backstay.domain.origin import ClueKind, MissedPeriods, Origin
from backstay.domain.period import Period
from backstay.tools.data_source import DataSource
from backstay.workflows.cause.clues import with_clues
from backstay.workflows.workspace import Workspace

# For one table. When a whole load breaks, hundreds of features miss their goals for one reason.
_MOST_TRACED = 5
_OF_VALUES = (Kind.COMPLETENESS, Kind.STABLE_DISTRIBUTION)
_OF_ROWS = (Kind.STABLE_VOLUME, Kind.FRESHNESS, Kind.UNIQUENESS)


def with_origins(
    workspace: Workspace, source: DataSource, health: TableHealth, period: Period
) -> TableHealth:
    """For the goals that are worth an alert. Each is traced again only when its periods change."""
    before = workspace.store.goals.health(health.source, health.table)
    known = {each.goal: each.origin for each in before.goals} if before else {}
    missed = [each for each in health.goals if each.is_missed and not each.is_minor]
    missed = [each for each in missed if each.goal.kind in (*_OF_VALUES, *_OF_ROWS)]
    origins = {}
    missed.sort(key=lambda each: each.finding(health.source, health.table).harm, reverse=True)
    for each in missed[:_MOST_TRACED]:
        missed_periods = MissedPeriods(health.table, health.time_column, period, each.periods)
        origin = known.get(each.goal)
        if not (origin and origin.missed_periods == missed_periods and not origin.gaps):
            origin = _traced(workspace, source, missed_periods, each)
        origins[each.goal] = with_clues(workspace, source, origin)
    goals = (replace(each, origin=origins.get(each.goal)) for each in health.goals)
    return replace(health, goals=tuple(goals))


def with_drift_origin(workspace: Workspace, source: DataSource, case: Case) -> Case:
    """Found once for each state of the drift, and kept with the case."""
    if (found := drift_origin_of(workspace, source, case)) is case:
        return case

    def change(now: Case) -> Case:
        is_same = now.signature == case.signature
        return replace(now, drift_origin=found.drift_origin).republished() if is_same else now

    workspace.store.cases.update(case.id, change)
    return found


def drift_origin_of(workspace: Workspace, source: DataSource, case: Case) -> Case:
    """A scan has already traced drift to its first table. This dates it, and adds the clues."""
    if not case.is_drift or case.drift_origin:
        return case
    worst, routes = case.worst, case.dataset.routes if case.dataset else ()
    change = worst.summary.removeprefix(f"{worst.place}: ")
    origin = Origin(worst.table, worst.column, change, case.drifted_at, is_dated=False)
    path = (worst.place, *routes[0].path[1:-1]) if routes else ()
    origin = with_clues(workspace, source, replace(origin, path=path, diff=worst.diff))
    marker = workspace.store.baselines.markers(case.source).get(case.table)
    clean_at = datetime.fromisoformat(marker.clean_at) if marker and marker.clean_at else None
    times = [
        clue.at
        for clue in origin.clues
        if clue.kind is ClueKind.DDL and names(clue.text, worst.column or worst.table.name)
        if clue.at and not (clean_at and clue.at < clean_at)
    ]
    if times:
        origin = replace(origin, since=max(times), is_dated=True)
        origin = replace(origin, clues=ranked(origin, origin.clues))
    return replace(case, drift_origin=origin)


def _traced(
    workspace: Workspace, source: DataSource, missed_periods: MissedPeriods, health: GoalHealth
) -> Origin:
    from backstay.tools.cause.tracer import tracer_for

    column = health.goal.columns[0] if health.goal.kind in _OF_VALUES else None
    protection = workspace.store.protection_map()
    seconds = workspace.settings.contracts.timeout_seconds
    try:
        with tracer_for(source, missed_periods, protection, seconds) as tracer:
            return tracer.origin_of(column)
    except (QueryError, UnavailableError) as error:
        gap = f"It could not be traced upstream: {str(error).rstrip('.')}."
        since, change = (
            min(missed_periods.starts, default=None),
            "that is as far upstream as it could be followed",
        )
        found = Origin(missed_periods.table, column, change, since, is_dated=False)
        return replace(found, missed_periods=missed_periods, gaps=(gap,))
