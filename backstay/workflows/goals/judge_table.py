"""One look at a table: all that is read of its rows, and then the health of each of its goals."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.goal import MAX_FEATURES
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.kind import Kind
from backstay.domain.series import Series
from backstay.domain.shape import Shape
from backstay.tools.rows.reader import Reader
from backstay.workflows.damage.scorers import scorers_for
from backstay.workflows.goals import goal_cases
from backstay.workflows.goals.judge_profile import GoalCheck
from backstay.workflows.goals.profile_table import Profile, read_profile, strict_healths
from backstay.workflows.goals.stable_history import (
    NO_KEY,
    STABLE_HISTORY,
    FixedRows,
    read_fixed_rows,
)
from backstay.workflows.goals.watched_tables import WatchedTable
from backstay.workflows.workspace import Workspace


@dataclass
class TableCheck:
    workspace: Workspace
    watched: WatchedTable
    shape: Shape
    health: TableHealth
    now: datetime
    # False where only the fixed sample is wanted.
    judges: bool
    _series: Series = field(default_factory=Series)
    # The goals whose health is known as soon as the rows have been read.
    _settled: list[GoalHealth] = field(default_factory=list)
    _profile: Profile | None = None
    _fixed: FixedRows | None = None

    def read(self, reader: Reader) -> Self:
        watched, shape, health, now, notes = self.watched, self.shape, self.health, self.now, []
        series = self._series = goal_cases.with_verdicts(self.workspace, health)
        if self.judges:
            self._settled = strict_healths(reader, shape, watched, series, now)
            written_at, lag = (
                health.metadata.written_at if health.metadata else None,
                health.lag_days,
            )
            self._profile = read_profile(reader, shape, watched, series, now, written_at, lag)
        if watched.features[MAX_FEATURES:]:
            notes.append(f"Only the first {MAX_FEATURES:,} of its features are watched.")
        try:
            # The scores from before a drift are kept, to measure its damage and repair against.
            if cause := goal_cases.drift_behind(self.workspace, health):
                raise QueryError(f"case {cause.id} is about a change of its schema")
            if watched.models:
                self._fixed = read_fixed_rows(reader, shape, watched, series.fixed_sample, now)
                notes += [] if self._fixed else [NO_KEY]
        except UnreadableError:
            raise
        except QueryError as error:
            self._settled.append(GoalHealth.unchecked(STABLE_HISTORY, error))
        self.health = replace(health, notes=tuple(notes))
        return self

    def judged(self) -> tuple[TableHealth, Series]:
        """Models are run here, when the source's transaction is over."""
        workspace, found, series = self.workspace, list(self._settled), self._series
        with scorers_for(workspace, self.watched.models) as scorers:
            if self._profile:
                check = GoalCheck(workspace, self.watched, self.health, self._profile, scorers)
                learned, series = check.judged()
                found += learned
            if self._fixed:
                sensitivity = workspace.settings.goals.sensitivity
                has_case = goal_cases.has_finding(workspace, self.health, Kind.STABLE_HISTORY)
                health, series = self._fixed.judged(series, scorers, sensitivity, has_case)
                found.append(health)
        if not self.judges:
            return replace(self.health, profiled_at=None), series
        excused = {
            name: rows if each.score is None else min(rows, each.bad_rows)
            for each in self._settled
            if (rows := self._series.excused.get(name := each.goal.name, 0))
        }
        places = {goal: place for place, goal in enumerate(self.watched.goals(self.shape))}
        found.sort(key=lambda each: places.get(each.goal, len(places)))
        table = replace(self.health, goals=tuple(found), profiled_at=self.now)
        return table, replace(series, excused=excused)
