"""Replay each table's history, and list what would have alerted. It opens no case."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from backstay.checks.damage.replay import replay
from backstay.checks.goals.history import History
from backstay.domain.backtest import BacktestRecord, PastPeriod
from backstay.domain.damage import Damage, worst_of
from backstay.domain.errors import InputError, QueryError, UnavailableError
from backstay.domain.goal import Clock
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.schema import TableName
from backstay.domain.series import Point, Series
from backstay.tools.engines import open_reader
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.time_column import newest_row
from backstay.workflows.damage.scorers import scorers_for
from backstay.workflows.goals.profile_table import Profile, read_profile
from backstay.workflows.goals.watched_tables import (
    NOTHING_WATCHED,
    WatchedTable,
    watched_tables,
    with_time,
)
from backstay.workflows.lineage.current_map import discover_if_needed
from backstay.workflows.workspace import Workspace

_PROGRESS_SECONDS = 2


@dataclass(frozen=True)
class ReplayedPeriod:
    point: Point
    # The goals that are missed in it, the minor ones too.
    missed: tuple[GoalHealth, ...]
    is_learning: bool

    @property
    def alerts(self) -> tuple[GoalHealth, ...]:
        return tuple(each for each in self.missed if not each.is_minor)

    @property
    def shown(self) -> tuple[GoalHealth, ...]:
        """What an alert would be about, or else what would go into the digest."""
        return self.alerts or self.missed

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.shown for name in each.goal.columns))

    @property
    def damage(self) -> Damage | None:
        return worst_of(tuple(damage for each in self.shown for damage in each.damage))

    @property
    def what_happened(self) -> list[str]:
        def line(health: GoalHealth) -> str:
            signal = health.signals[0].text.partition(": ")[2]
            change = health.verdict and health.verdict.change
            place = ", ".join(health.goal.columns) or health.goal.name
            return f"{place}: {change if change and not health.is_minor else signal}"

        return list(dict.fromkeys(map(line, self.shown)))


@dataclass(frozen=True)
class Replayed:
    source: str
    table: TableName
    time_column: str
    clock: Clock
    models: tuple[str, ...]
    periods: tuple[ReplayedPeriod, ...]
    # The goals that could not be measured, each with why.
    unchecked: dict[str, str]

    @property
    def summary(self) -> str:
        def counted(number: int) -> str:
            return f"{number:,} {self.clock.period}{'s' * (number != 1)}"

        alerts = sum(bool(each.alerts) for each in self.periods)
        minor = sum(bool(each.missed) for each in self.periods) - alerts
        text = f"{alerts:,} of {counted(len(self.periods))} would have alerted"
        text += f", and {minor:,} more would have gone into the digest." if minor else "."
        if learning := sum(each.is_learning for each in self.periods):
            text += f" In {counted(learning)} it was still learning, and caught only gross faults."
        return text

    @property
    def caveats(self) -> list[str]:
        damages = (d for period in self.periods for each in period.missed for d in each.damage)
        unmeasured = [str(damage) for damage in damages if damage.changed is None]
        unchecked = [f"The goal {n} was not checked: {why}." for n, why in self.unchecked.items()]
        return list(dict.fromkeys([*unmeasured, *unchecked]))[:10]

    def record(self) -> BacktestRecord:
        missed = tuple(
            PastPeriod(
                each.point.start,
                self.clock.name_of(each.point.start),
                bool(each.alerts),
                tuple(each.what_happened[:5]),
                each.point.damage,
            )
            for each in self.periods
            if each.missed
        )
        span, now = (self.periods[0].point.start, self.periods[-1].point.start), datetime.now(UTC)
        words = self.summary, tuple(self.caveats)
        return BacktestRecord(self.source, self.table, now, *words, *span, missed)


@dataclass(frozen=True)
class Backtest:
    tables: tuple[Replayed, ...]
    problems: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        """Alerts in the past do not change it, since they are not findings."""
        return 3 if self.problems or any(table.unchecked for table in self.tables) else 0


def backtest(workspace: Workspace, source: str | None = None, table: str | None = None) -> Backtest:
    problems = discover_if_needed(workspace) if source is None else []
    watched, tables = watched_tables(workspace, workspace.data_sources(source), table, problems), []
    if not (watched or problems):
        raise InputError(NOTHING_WATCHED)
    for each in watched:
        workspace.say(f"Reading the history of {each.table}")
        try:
            tables.append(_replayed(workspace, *_read(workspace, each)))
        except (QueryError, UnavailableError) as error:
            problems.append(f"{each.table} cannot be replayed: {str(error).rstrip('.')}.")
    for replayed in (each for each in tables if each.periods):
        workspace.store.goals.save_backtest(replayed.record())
    return Backtest(tuple(tables), tuple(problems))


def _read(workspace: Workspace, watched: WatchedTable) -> tuple[WatchedTable, Profile]:
    source, table, clock, now = watched.source, watched.table, watched.clock, datetime.now(UTC)
    health = workspace.store.goals.health(source.name, table) or TableHealth(source.name, table, "")
    with open_reader(source, workspace.settings.contracts.timeout_seconds) as reader:
        shape = reader.readable(table.name, table.schema)
        watched, _ = with_time(watched, reader, shape, health, now)
        if not (timeline := Timeline.of(shape, watched.handling, clock)):
            raise QueryError(
                "it has no time column to replay it by; name one with `backstay protect --time`"
            )
        if not (newest := newest_row(reader, shape, timeline, now)):
            raise QueryError("it has no rows")
        # It ends with the last finished period that has rows, however long ago that is.
        end = min(clock.shifted(clock.start_of(newest), 1), clock.start_of(now))
        if not (profile := read_profile(reader, shape, watched, Series(), end)):
            raise QueryError("all its goals are invariants, which need no history")
        return watched, profile


def _replayed(workspace: Workspace, watched: WatchedTable, profile: Profile) -> Replayed:
    tuning = workspace.settings.goals.tuning(profile.horizon.date(), profile.current.date())
    past = profile.periods_before(profile.current)
    periods, said_at, clock = list[ReplayedPeriod](), time.monotonic(), watched.clock
    history = History(profile.measured_goals, clock, tuning)
    with scorers_for(workspace, watched.models) as scorers:
        for point, healths in replay(history, past, 1, scorers):
            missed = tuple(each for each in healths if each.is_missed)
            is_learning = 2 * sum(each.is_learning for each in healths) > len(healths)
            periods.append(ReplayedPeriod(history.points[point.start], missed, is_learning))
            if time.monotonic() > said_at + _PROGRESS_SECONDS:
                workspace.say(f"Replayed {len(periods):,} of {len(past):,} {clock.period}s")
                said_at = time.monotonic()
    names = tuple(model.name for model in watched.models)
    place = watched.source.name, watched.table, watched.handling.time_column or ""
    return Replayed(*place, clock, names, tuple(periods), profile.problems)
