"""One look at a table: all that is read of its rows, and then the health of each of its goals."""

from dataclasses import dataclass, replace
from datetime import datetime

from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.finding import Kind
from backstay.domain.goal import MAX_FEATURES
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.series import Series
from backstay.domain.shape import Shape
from backstay.tools.rows.reader import Reader
from backstay.workflows.damage.scorers import scorers_for
from backstay.workflows.goals import goal_cases, stable_history
from backstay.workflows.goals.judge_profile import GoalCheck
from backstay.workflows.goals.profile_table import Profile, read_profile, strict_healths
from backstay.workflows.goals.stable_history import STABLE_HISTORY, FixedRows
from backstay.workflows.goals.watched_tables import Watched
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class TableRows:
    workspace: Workspace
    watched: Watched
    shape: Shape
    health: TableHealth
    series: Series
    now: datetime
    # None where only the fixed sample is wanted.
    settled: list[GoalHealth] | None
    profile: Profile | None
    fixed: FixedRows | None

    def judged(self) -> tuple[TableHealth, Series]:
        """Models are run here, when the source's transaction is over."""
        watched, found, series = self.watched, list(self.settled or ()), self.series
        with scorers_for(self.workspace, watched.models) as scorers:
            if self.profile:
                check = GoalCheck(self.workspace, watched, self.health, self.profile, scorers)
                learned, series = check.judged()
                found += learned
            if self.fixed:
                has_time, sensitivity = (
                    bool(watched.handling.time_column),
                    self.workspace.settings.goals.sensitivity,
                )
                health, series = stable_history.judged(
                    self.fixed,
                    series,
                    scorers,
                    has_time,
                    sensitivity,
                    self.now,
                    has_case=goal_cases.has_finding(
                        self.workspace, self.health, Kind.STABLE_HISTORY
                    ),
                )
                found.append(health)
        if self.settled is None:
            return replace(self.health, profiled_at=None), series
        excused = {
            name: rows if each.score is None else min(rows, each.bad_rows)
            for each in self.settled
            if (rows := self.series.excused.get(name := each.goal.name, 0))
        }
        places = {goal: place for place, goal in enumerate(watched.goals(self.shape))}
        found.sort(key=lambda each: places.get(each.goal, len(places)))
        return replace(self.health, goals=tuple(found), profiled_at=self.now), replace(
            series, excused=excused
        )


def read_table(
    workspace: Workspace,
    reader: Reader,
    shape: Shape,
    watched: Watched,
    health: TableHealth,
    now: datetime,
    *,
    judges: bool,
) -> TableRows:
    series, settled, profile, fixed = goal_cases.with_verdicts(workspace, health), None, None, None
    notes = []
    if judges:
        settled = strict_healths(reader, shape, watched, series, now)
        written_at = health.sweep.written_at if health.sweep else None
        profile = read_profile(reader, shape, watched, series, now, written_at, health.lag_days)
    if watched.features[MAX_FEATURES:]:
        notes.append(f"Only the first {MAX_FEATURES:,} of its features are watched.")
    try:
        # Under drift, the scores from before are what its damage and repair are measured against.
        if cause := goal_cases.drift_behind(workspace, health):
            raise QueryError(f"case {cause.id} is about a change of its schema")
        if watched.models:
            fixed = stable_history.read_fixed_rows(reader, shape, watched, series.fixed_sample, now)
            notes += [] if fixed else [stable_history.NO_KEY]
    except UnreadableError:
        raise
    except QueryError as error:
        settled = (
            None if settled is None else [*settled, GoalHealth.unchecked(STABLE_HISTORY, error)]
        )
    health = replace(health, notes=tuple(notes))
    return TableRows(workspace, watched, shape, health, series, now, settled, profile, fixed)
