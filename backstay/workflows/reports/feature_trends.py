"""A table's features over time. Read from the store alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from backstay.checks.goals.trends import Trend, trends
from backstay.domain.goal import Clock
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.period import Period
from backstay.domain.schema import TableName
from backstay.domain.series import Series
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class TableHistory:
    """What has been learned of one table."""

    health: TableHealth
    series: Series
    clock: Clock

    def goals_of(self, column: str) -> list[GoalHealth]:
        return [each for each in self.health.goals if each.goal.columns == (column,)]


def learned_of(workspace: Workspace, source: str, table: TableName) -> TableHistory | None:
    if not (health := workspace.store.goals.health(source, table)):
        return None
    series = workspace.store.goals.series(source, table)
    steps = (later.start - each.start for each, later in pairwise(series.points))
    period = Period.HOUR if any(step < timedelta(hours=12) for step in steps) else Period.DAY
    zones = (each.settings.time_zone for each in workspace.configured if each.name == source)
    return TableHistory(health, series, Clock(period, ZoneInfo(next(zones, "UTC"))))


def trends_of(workspace: Workspace, learned: TableHistory, columns: Sequence[str]) -> list[Trend]:
    if not (points := learned.series.points):
        return []
    tuning = workspace.settings.goals.tuning(points[0].start.date(), points[-1].start.date())
    return trends(learned.series, learned.health.goals, columns, learned.clock, tuning)
