"""Read the metadata of tables with goals, profile those that need it, and keep their cases."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from backstay.checks.goals.hints import hints_from
from backstay.checks.reach import with_reach
from backstay.domain.errors import InputError, QueryError, UnavailableError
from backstay.domain.finding import Finding
from backstay.domain.health import GoalHealth, TableHealth, TableMetadata
from backstay.domain.kind import Kind
from backstay.domain.protection import ProtectionMap
from backstay.domain.quarantine import QuarantinedRows
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.rows.reader import Reader
from backstay.workflows.actions import row_moves
from backstay.workflows.actions.plans import settle_plans
from backstay.workflows.cause.find_origins import with_origins
from backstay.workflows.goals import goal_cases
from backstay.workflows.goals.watched_tables import WatchedTable, watched_tables, with_time
from backstay.workflows.lineage.current_map import discover_if_needed
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.quarantine.review_rows import alert_overdue
from backstay.workflows.workspace import Workspace

_HINTS_LAST = timedelta(hours=24)
_MAX_HINTS = 20


@dataclass(frozen=True)
class GoalReport:
    tables: tuple[TableHealth, ...]
    overdue: tuple[QuarantinedRows, ...] = ()
    # What could not be done at all.
    problems: tuple[str, ...] = ()
    protection: ProtectionMap | None = None
    written: WriteBack = field(default_factory=WriteBack)

    @property
    def findings(self) -> list[Finding]:
        missed = ((t, goal) for t in self.tables for goal in t.goals if goal.is_missed)
        found = (g.finding(t.source, t.table) for t, g in missed if not g.is_suppressed)
        return [replace(f, models=with_reach(f, self.protection).models) for f in found]

    @property
    def exit_code(self) -> int:
        goals = [goal for table in self.tables for goal in table.goals]
        if self.overdue or any(goal.standing == "missed" for goal in goals):
            return 1
        is_known = all(goal.score is not None for goal in goals)
        return 0 if is_known and not (self.problems or self.written.problems) else 3


def sense(
    workspace: Workspace,
    source: str | None = None,
    table: str | None = None,
    *,
    if_due: bool = False,
    writes: bool = True,
) -> GoalReport:
    """With `if_due`, a table is profiled only on its schedule, or when its metadata hints at it."""
    sources = workspace.data_sources(source)
    problems = row_moves.settle_transfers(workspace, sources)
    if source is None and not if_due:
        problems += discover_if_needed(workspace)
    for data_source in sources:
        settle_plans(workspace, data_source)
    watched = watched_tables(workspace, sources, table, problems)
    if table is None and not problems:
        kept = [(each.source.name, each.table) for each in watched]
        goal_cases.retire(workspace, sources if source else None, kept)
    found = []
    for each in watched:
        with row_moves.rows_lock(workspace, each.source.name, each.table):
            found.append(_sense(workspace, each, if_due))
    overdue, protection = tuple(alert_overdue(workspace)), workspace.store.protection_map()
    goal_report = GoalReport(tuple(found), overdue, tuple(problems), protection)
    return replace(goal_report, written=write_back(workspace)) if writes else goal_report


def start_watching(workspace: Workspace, source: DataSource, table: TableName) -> TableHealth:
    """Choose the table's time and score its fixed sample, so that the next change is measured."""
    for each in watched_tables(workspace, [source], None, []):
        if each.table.is_called(str(table)):
            with row_moves.rows_lock(workspace, source.name, table):
                return _sense(workspace, each, if_due=False, judges=False)
    raise InputError("No features are watched, since goals.features is off in the settings.")


def _sense(
    workspace: Workspace, watched: WatchedTable, if_due: bool, judges: bool = True
) -> TableHealth:
    store, settings, now = workspace.store, workspace.settings.contracts, datetime.now(UTC)
    before = store.goals.health(watched.source.name, watched.table)
    names = tuple(dict.fromkeys(model.name for model in watched.models))
    health = before or TableHealth(watched.source.name, watched.table, "")
    health, read = replace(health, contract=watched.contract, models=names), None
    try:
        with open_reader(watched.source, settings.timeout_seconds) as reader:
            shape = reader.readable(watched.table.name, watched.table.schema)
            health = replace(health, table=shape.name)
            health = _with_metadata(
                workspace, health, reader.read_metadata(shape, health.metadata), now
            )
            if not if_due or _is_due(workspace, watched, shape, health, now):
                from backstay.workflows.goals.judge_table import TableCheck

                workspace.say(f"Profiling {shape.name}")
                watched, health = with_time(watched, reader, shape, health, now)
                health = _dated_by_rows(reader, shape, watched, health, now)
                read = TableCheck(workspace, watched, shape, health, now, judges).read(reader)
    except (QueryError, UnavailableError) as error:
        goals = [each.goal for each in health.goals] if watched.models else ()
        unchecked = (GoalHealth.unchecked(goal, error) for goal in goals or watched.goals())
        health = replace(health, goals=tuple(unchecked), profiled_at=None)
    if read and judges:
        health, judged = read.judged()
        health = with_origins(workspace, watched.source, health, watched.handling.period)
        return goal_cases.record(workspace, health, judged)
    health, series = read.judged() if read else (health, None)
    if health != before or series:
        store.goals.save(health, series)
    return health


def _is_due(
    workspace: Workspace, watched: WatchedTable, shape: Shape, health: TableHealth, now: datetime
) -> bool:
    if not watched.is_time_given:
        watched = watched.with_time_column(health.time_column)
    judged = tuple(each.goal for each in health.goals if each.goal.kind is not Kind.STABLE_HISTORY)
    seconds = workspace.settings.contracts.profile_seconds
    return (
        not health.profiled_at
        or (now - health.profiled_at).total_seconds() >= seconds
        or any(hint.at == now for hint in health.hints)
        or watched.goals(shape) != judged
        or goal_cases.has_news(workspace, health)
    )


def _with_metadata(
    workspace: Workspace, health: TableHealth, metadata: TableMetadata, now: datetime
) -> TableHealth:
    earlier, hints = health.metadata, [h for h in health.hints if h.at > now - _HINTS_LAST]
    if not metadata.written_at:  # PostgreSQL only counts writes, and does not date them.
        is_still = earlier and metadata.position in (earlier.position, None)
        metadata = replace(metadata, written_at=earlier.written_at if earlier and is_still else now)
    if earlier and metadata.position is None:
        metadata = replace(metadata, row_versions=earlier.row_versions)
    if earlier and earlier != metadata:
        points = workspace.store.goals.series(health.source, health.table).points
        hints += hints_from(earlier, metadata, max((p.rows for p in points), default=None), now)
    return replace(health, metadata=metadata, hints=tuple(hints[-_MAX_HINTS:]))


def _dated_by_rows(
    reader: Reader, shape: Shape, watched: WatchedTable, health: TableHealth, now: datetime
) -> TableHealth:
    """Freshness with no time column needs the last write, also where the metadata shows none."""
    is_needed = any(goal.kind is Kind.FRESHNESS for goal in watched.goals(shape))
    metadata = health.metadata
    if not (metadata and metadata.position is None and is_needed) or watched.handling.time_column:
        return health
    versions = reader.row_versions(shape)
    is_still = metadata.written_at and metadata.row_versions in (versions, None)
    written_at = None if versions is None else metadata.written_at if is_still else now
    return replace(health, metadata=replace(metadata, row_versions=versions, written_at=written_at))
