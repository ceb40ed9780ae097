"""Sweep the tables that have goals, profile those that need it, and keep their cases."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from backstay.checks.goals.hints import hints_from
from backstay.domain.contract import ContractTable
from backstay.domain.errors import InputError, QueryError, UnavailableError
from backstay.domain.finding import Kind
from backstay.domain.goal import GoalHealth, Sweep, TableHealth
from backstay.domain.quarantine import QuarantinedRows
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.engines import open_reader
from backstay.tools.origin import Origin
from backstay.tools.rows.periods import clock_of
from backstay.tools.rows.reader import Reader
from backstay.workflows import crash_recovery
from backstay.workflows.contracts.folder import ContractFolder
from backstay.workflows.goals import goal_cases
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.quarantine import transfers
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
    written: WriteBack = field(default_factory=WriteBack)

    @property
    def exit_code(self) -> int:
        goals = [goal for table in self.tables for goal in table.goals]
        if self.overdue or any(goal.is_missed and not goal.is_suppressed for goal in goals):
            return 1
        is_known = all(goal.score is not None for goal in goals)
        return 0 if is_known and not (self.problems or self.written.problems) else 3


@dataclass(frozen=True)
class _Watched:
    origin: Origin
    # As the contract spells it.
    table: TableName
    contract: str
    governed: ContractTable


def sense(
    workspace: Workspace,
    source: str | None = None,
    table: str | None = None,
    *,
    if_due: bool = False,
    writes: bool = True,
) -> GoalReport:
    """With `if_due`, a table is profiled only on its schedule, or when its metadata hints at it."""
    origins = workspace.origins(source)
    problems = transfers.settle_transfers(workspace, origins)
    for origin in origins:
        crash_recovery.settle_plans(workspace, origin)
    watched = _watched(workspace, origins, problems)
    if table is not None:
        watched = [each for each in watched if each.table.is_called(table)]
        if not watched:
            raise InputError(f"No contract gives {table} a goal. See docs/goals.md.")
    elif source is None and not problems:
        goal_cases.retire(workspace, [(each.origin.name, each.table) for each in watched])
    found = []
    for each in watched:
        with transfers.rows_lock(workspace, each.origin.name, each.table):
            found.append(_sense(workspace, each, if_due))
    goal_report = GoalReport(tuple(found), tuple(alert_overdue(workspace)), tuple(problems))
    return replace(goal_report, written=write_back(workspace)) if writes else goal_report


def _watched(workspace: Workspace, origins: list[Origin], problems: list[str]) -> list[_Watched]:
    library, chosen = ContractFolder(workspace.settings.contracts), {o.name: o for o in origins}
    library.require_named_folder()
    found: dict[tuple[str, str], _Watched] = {}
    for placed in library.placed(workspace.configured or origins):
        tables = [governed for governed in placed.contract.tables if governed.goals]
        if tables and placed.contract.is_in_force and not placed.source:
            why = placed.skipped and f"{placed.contract.file} is skipped: {placed.skipped}."
            problems.append(why or placed.homeless)
        for governed in tables if placed.source and placed.source.name in chosen else ():
            assert placed.source
            table = TableName.parse(governed.table, placed.schema)
            own = _Watched(chosen[placed.source.name], table, placed.key, governed)
            if (other := found.setdefault((own.origin.name, str(table).lower()), own)) is not own:
                raise InputError(
                    f"{other.contract} and {own.contract} give {table} goals. Move them all into "
                    "one of these contracts."
                )
    return list(found.values())


def _sense(workspace: Workspace, watched: _Watched, if_due: bool) -> TableHealth:
    store, settings, now = workspace.store, workspace.settings.contracts, datetime.now(UTC)
    origin, goals = watched.origin, watched.governed.goals
    before = store.goals.health(origin.name, watched.table)
    health = replace(
        before or TableHealth(origin.name, watched.table, ""), contract=watched.contract
    )
    series = None
    try:
        with open_reader(origin, settings.timeout_seconds) as reader:
            shape = reader.readable(watched.table.name, watched.table.schema)
            health = replace(health, table=shape.name)
            health = _swept(workspace, health, reader.sweep(shape, health.sweep), now)
            is_due = (
                not health.profiled_at
                or (now - health.profiled_at).total_seconds() >= settings.profile_seconds
                or any(hint.at == now for hint in health.hints)
                or goals != tuple(each.goal for each in health.goals)
                or goal_cases.has_news(workspace, health)
            )
            if is_due or not if_due:
                from backstay.workflows.goals.profile_table import GoalCheck

                workspace.say(f"Profiling {shape.name}")
                health = _dated_by_rows(reader, shape, watched.governed, health, now)
                cases = store.cases.on_table(origin.name, shape.name)
                covered = min((c.opened_at for c in cases if c.status.is_open), default=None)
                clock = clock_of(origin, watched.governed.handling)
                goal_check = GoalCheck(reader, shape, watched.governed, clock, health, now, covered)
                found, series = goal_check.of(goal_cases.with_verdicts(workspace, health))
                health = replace(health, goals=found, profiled_at=now)
    except (QueryError, UnavailableError) as error:
        unchecked = tuple(GoalHealth(goal, None, f"not checked: {error}") for goal in goals)
        health = replace(health, goals=unchecked, profiled_at=None)
    if series is not None:
        return goal_cases.record(workspace, health, series)
    if health != before:
        store.goals.save(health)
    return health


def _swept(workspace: Workspace, health: TableHealth, sweep: Sweep, now: datetime) -> TableHealth:
    earlier, hints = health.sweep, [h for h in health.hints if h.at > now - _HINTS_LAST]
    if not sweep.written_at:  # PostgreSQL only counts writes, and does not date them.
        is_still = earlier and sweep.position in (earlier.position, None)
        sweep = replace(sweep, written_at=earlier.written_at if earlier and is_still else now)
    if earlier and sweep.position is None:
        sweep = replace(sweep, row_versions=earlier.row_versions)
    if earlier and earlier != sweep:
        points = workspace.store.goals.series(health.source, health.table).points
        hints += hints_from(earlier, sweep, max((p.rows for p in points), default=None), now)
    return replace(health, sweep=sweep, hints=tuple(hints[-_MAX_HINTS:]))


def _dated_by_rows(
    reader: Reader, shape: Shape, governed: ContractTable, health: TableHealth, now: datetime
) -> TableHealth:
    """Freshness with no time column needs the last write, also where the metadata shows none."""
    is_needed = any(goal.kind is Kind.FRESHNESS for goal in governed.goals)
    sweep = health.sweep
    if not (sweep and sweep.position is None and is_needed) or governed.handling.time_column:
        return health
    versions = reader.row_versions(shape)
    is_still = sweep.written_at and sweep.row_versions in (versions, None)
    written_at = None if versions is None else sweep.written_at if is_still else now
    return replace(health, sweep=replace(sweep, row_versions=versions, written_at=written_at))
