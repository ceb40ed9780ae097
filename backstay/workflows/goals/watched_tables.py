"""The tables that have goals: those that a contract declares, and those of models' features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from backstay.checks.type_names import is_moment
from backstay.domain.errors import InputError
from backstay.domain.goal import MAX_FEATURES, Clock, Goal
from backstay.domain.health import TableHealth
from backstay.domain.kind import Kind
from backstay.domain.protection import Level, Model
from backstay.domain.quarantine import QuarantinePolicy
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.data_source import DataSource
from backstay.tools.rows.periods import Timeline, clock_of
from backstay.tools.rows.reader import Reader
from backstay.tools.rows.time_column import inferred_time_column, newest_row
from backstay.workflows.contracts.folder import ContractFolder
from backstay.workflows.workspace import Workspace

NOTHING_WATCHED = (
    "No protected model reads a table here, and no active contract has goals. Run `backstay "
    "protect MODEL --reads TABLE` or `backstay discover`, or see docs/goals.md."
)

# A table whose newest row is older than this has stalled, and is not merely loaded late.
_LONGEST_LAG = 3


@dataclass(frozen=True)
class WatchedTable:
    source: DataSource
    # As the contract spells it.
    table: TableName
    contract: str = ""
    declared: tuple[Goal, ...] = ()
    handling: QuarantinePolicy = field(default_factory=QuarantinePolicy)
    # The columns that each model takes from it.
    models: dict[Model, tuple[str, ...]] = field(default_factory=dict)
    # A contract or a person has said which column is its time, or that none is.
    is_time_given: bool = True

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.models.values() for name in own))

    @property
    def clock(self) -> Clock:
        return clock_of(self.source, self.handling)

    def with_time_column(self, name: str | None) -> "WatchedTable":
        return replace(self, handling=replace(self.handling, time_column=name))

    def goals(self, shape: Shape | None = None) -> tuple[Goal, ...]:
        """A contract's goal takes the place of an inferred one of the same name."""
        named = {goal.name.lower() for goal in self.declared}
        inferred = (g for g in self._inferred(shape) if g.name.lower() not in named)
        return (*self.declared, *inferred)

    def _inferred(self, shape: Shape | None) -> Iterator[Goal]:
        time = (self.handling.time_column or "").lower()
        for name in self.features[:MAX_FEATURES]:
            own = shape and shape.field(name)
            if name.lower() != time:
                yield Goal(Kind.COMPLETENESS, (name,), is_inferred=True)
            if not (own and is_moment(own.type)):
                yield Goal(Kind.STABLE_DISTRIBUTION, (name,), is_inferred=True)
        if self.models:
            yield Goal(Kind.STABLE_VOLUME, is_inferred=True)
        # Nothing dates the writes to a view, and other engines do not date them all.
        is_dated = self.source.level is Level.REPAIR and (not shape or shape.is_table)
        if self.models and (time or is_dated):
            yield Goal(Kind.FRESHNESS, is_inferred=True)


def watched_tables(
    workspace: Workspace, sources: Sequence[DataSource], table: str | None, problems: list[str]
) -> list[WatchedTable]:
    """Adds what keeps a contract's goals from being checked to `problems`."""
    library, chosen = ContractFolder(workspace.settings.contracts), {o.name: o for o in sources}
    library.require_named_folder()
    found: dict[tuple[str, str], WatchedTable] = {}
    for placed in library.placed(workspace.configured or list(sources)):
        has_goals = any(governed.goals for governed in placed.contract.tables)
        if has_goals and placed.contract.is_in_force and not placed.source:
            why = placed.skipped and f"{placed.contract.file} is skipped: {placed.skipped}."
            problems.append(why or placed.homeless)
        if not (placed.source and (source := chosen.get(placed.source.name))):
            continue
        for governed in placed.contract.tables:
            name = TableName.parse(governed.table, placed.schema)
            own = WatchedTable(source, name, placed.key, governed.goals, governed.handling)
            other = found.get(place := (source.name, str(name).lower()))
            if other and other.declared and own.declared:
                raise InputError(
                    f"{other.contract} and {own.contract} give {name} goals. Move them all into "
                    "one of these contracts."
                )
            if own.declared or (own.handling.time_column and not other):
                found[place] = own
    _add_features(workspace, chosen, found)
    watched = [each for each in found.values() if each.declared or each.models]
    if table is not None and not (watched := [w for w in watched if w.table.is_called(table)]):
        raise InputError(
            f"No contract gives {table} a goal, and no protected model reads it. See docs/goals.md."
        )
    return watched


def _add_features(
    workspace: Workspace, sources: dict[str, DataSource], found: dict[tuple[str, str], WatchedTable]
) -> None:
    protection = workspace.store.protection_map() if workspace.settings.goals.features else None
    if protection is None:
        return
    allowed = workspace.store.allowed_models.all()
    for table in protection.tables:
        if table.source not in sources or not (models := protection.features_in(table)):
            continue
        place = table.source, str(table.name).lower()
        own = found.get(place) or WatchedTable(
            sources[table.source], table.name, is_time_given=False
        )
        choices = sorted((allowed[m.name] for m in models if m.name in allowed), key=lambda c: c.at)
        times = [each.time_column for each in choices if each.time_column is not None]
        if times and not own.handling.time_column:
            own = replace(own.with_time_column(times[-1] or None), is_time_given=True)
        found[place] = replace(own, models=models)


def with_time(
    watched: WatchedTable, reader: Reader, shape: Shape, health: TableHealth, now: datetime
) -> tuple[WatchedTable, TableHealth]:
    """An inferred time column stays the choice for as long as it exists."""
    name = watched.handling.time_column
    if not watched.is_time_given:
        is_kept = health.is_time_inferred and health.time_column and shape.field(health.time_column)
        name = health.time_column if is_kept else inferred_time_column(reader, shape, now)
        watched = watched.with_time_column(name)
    lag, clock = health.lag_days, watched.clock
    if name != health.time_column:
        timeline = None if watched.contract else Timeline.of(shape, watched.handling, clock)
        newest = timeline and newest_row(reader, shape, timeline, now)
        behind = clock.start_of(now) - clock.start_of(newest or now)
        days = round(behind / timedelta(days=1))
        lag = days if days <= _LONGEST_LAG else 0
    is_inferred = not watched.is_time_given
    return watched, replace(health, time_column=name, is_time_inferred=is_inferred, lag_days=lag)
