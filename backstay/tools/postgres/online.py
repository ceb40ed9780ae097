"""Run the stages that come before an online repair's switch.

Each stage looks at the database to see whether it is done, so a run can start again after any kill.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import psycopg
from psycopg import sql

from backstay.checks.fingerprint import fingerprint_of
from backstay.checks.sql_names import identifier
from backstay.checks.sql_safety import validate
from backstay.domain.errors import RefusedError, UnavailableError
from backstay.domain.online import SPARE, SPARE_TRIGGER, Stages
from backstay.domain.plan import Plan
from backstay.domain.schema import Relation, TableName
from backstay.playbooks.online.facts import OnlineFacts
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.deadline import limit_statements
from backstay.tools.postgres.executor import STALE, Attempt, refusal, transact
from backstay.tools.postgres.source import Connection, Source, read_sql
from backstay.tools.system.documents import from_json

# A writer waits for a batch that has updated its row, so each is meant to take this long.
_BATCH_SECONDS, _LONGEST_BATCH_SECONDS = 0.05, 0.25
_MOST_PAGES = 5000
# After a batch it rests for this share of the batch's time, for each other session at work.
_REST, _MOST_SESSIONS = 0.25, 8
_REPORT_SECONDS, _LOOK_SECONDS = 10, 0.5
# An index or a validation stops no writer, so it may take this long.
_LONG_SECONDS = 86_400
_BUSY = (
    psycopg.errors.LockNotAvailable,
    psycopg.errors.DeadlockDetected,
    psycopg.errors.QueryCanceled,
)
# One process, whose writes reach the disk as it goes and not in bursts that others wait behind.
_GENTLY = "SET {0} max_parallel_maintenance_workers = 0; SET {0} backend_flush_after = '256kB'"
_PAGES = "SELECT pg_relation_size(%s::regclass) / current_setting('block_size')::int"
# Unlike pg_stat_activity, this shows any role what the others are doing.
_OTHERS_AT_WORK = """
SELECT count(DISTINCT pid) FROM pg_locks WHERE locktype = 'virtualxid' AND pid <> pg_backend_pid()
"""
_TRIGGERS_AND_RULES = """
SELECT ARRAY(SELECT xmin::text FROM pg_trigger WHERE tgrelid = to_regclass(%(table)s)
             UNION ALL SELECT xmin::text FROM pg_rewrite WHERE ev_class = to_regclass(%(table)s)
             ORDER BY 1)
"""
_MADE = """
SELECT conname::text, convalidated FROM pg_constraint WHERE conrelid = to_regclass(%(table)s)
UNION ALL
SELECT relname, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE indrelid = to_regclass(%(table)s)
UNION ALL
SELECT tgname, true FROM pg_trigger WHERE tgrelid = to_regclass(%(table)s)
"""


def read_facts(connection: Connection, table: int, columns: Mapping[str, str]) -> OnlineFacts:
    """`columns` has the pinned name of each live one that is to be replaced."""
    given = {"table": table, "columns": [*columns], "pinned": [*columns.values()], "spare": SPARE}
    ((document,),) = connection.execute(read_sql("online_facts"), given)
    return from_json(OnlineFacts, document)


def require_nothing_new(connection: Connection, table: Relation, stages: Stages) -> None:
    """A new trigger would fire for each row, and a new index would go with the old column."""
    assert table.oid
    columns = dict(zip(stages.live_columns, stages.columns, strict=True))
    facts = read_facts(connection, table.oid, columns)
    if facts.obstacles:
        raise RefusedError(
            f"The online repair cannot continue, because {'; '.join(facts.obstacles)}."
        )
    if facts.digest != stages.facts:
        raise RefusedError(STALE)


@dataclass(frozen=True)
class StageRunner:
    source: Source
    plan: Plan
    say: Callable[[str], None] = lambda _: None
    # Called between steps. It raises to pause the run.
    checkpoint: Callable[[], None] = lambda: None

    def run(self) -> None:
        stages = self._stages
        self._require_valid(self.plan.whole_script)
        if not self.has_begun():
            self._under_lock(stages.expand, checks_schema=True)
        self._backfill()
        for name, build in stages.indexes:
            self._index(name, build)
        for name, add, prove in stages.constraints:
            self._constraint(name, add, prove)
        self.checkpoint()
        self._slowly(stages.analyze)

    def abandon(self) -> None:
        self._require_valid(";".join(self._stages.abandon))
        with self.source.reading() as connection:
            is_there = read_relation(connection, self._table) is not None
        if is_there:
            self._under_lock(self._stages.abandon, checks_schema=False)
        else:  # All else went with the table.
            self._slowly(next(each for each in self._stages.abandon if "DROP FUNCTION" in each))

    def has_begun(self) -> bool:
        return any(name.startswith(SPARE_TRIGGER) for name in self._made())

    @property
    def _stages(self) -> Stages:
        assert self.plan.stages
        return self.plan.stages

    @property
    def _table(self) -> TableName:
        return self.plan.target.table

    def _require_valid(self, script: str) -> None:
        if violations := validate(script, self.plan.scope):
            raise RefusedError(f"The validator vetoes the plan. {violations[0].message}")

    def _made(self) -> dict[str, bool]:
        """The table's constraints, indexes and triggers, and whether each is valid."""
        with self.source.reading() as connection:
            given = {"table": identifier(self._table).as_string()}
            return dict(connection.execute(_MADE, given).fetchall())

    def _under_lock(self, statements: Sequence[str], *, checks_schema: bool) -> None:
        def work(run: Attempt) -> None:
            run.lock([replace(self.plan.target, views=())])
            live = read_relation(run.connection, self._table) if checks_schema else None
            if checks_schema and fingerprint_of(live) != self.plan.target.fingerprint:
                raise RefusedError(STALE)
            if live:
                require_nothing_new(run.connection, live, self._stages)
            for statement in statements:
                run.connection.execute(statement.encode(), binary=True)

        transact(self.source, self._table, work)

    def _backfill(self) -> None:
        """By the rows' places in the file, so it needs no key. The trigger fills rows that move."""
        with self.source.connect(read_only=False) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            ((end,),) = connection.execute(_PAGES, [identifier(self._table).as_string()])
            page, size, failures, triggers = 0, 8, 0, self._checked_triggers(connection)
            reported = looked = time.monotonic()
            while page < end:
                started = time.monotonic()
                if started - looked > _LOOK_SECONDS:
                    looked = started
                    self.checkpoint()
                if started - reported > _REPORT_SECONDS:
                    reported = started
                    self.say(f"Backfilled {page / end:.0%} of {self._table}")
                others = self._batch(connection, page, page + size, triggers)
                seconds = time.monotonic() - started
                if others is None:
                    failures, size = failures + (size == 1), max(size // 4, 1)
                    self._wait_after(failures)
                    continue
                page, failures = page + size, 0
                size = round(min(max(size * min(_BATCH_SECONDS / seconds, 2), 1), _MOST_PAGES))
                time.sleep(seconds * _REST * min(others, _MOST_SESSIONS))

    def _checked_triggers(self, connection: Connection) -> object:
        with self.source.transaction(connection):
            triggers, live = self._triggers(connection), read_relation(connection, self._table)
            if live is None:
                raise RefusedError(STALE)
            require_nothing_new(connection, live, self._stages)
        return triggers

    def _triggers(self, connection: Connection) -> object:
        given = {"table": identifier(self._table).as_string()}
        return connection.execute(_TRIGGERS_AND_RULES, given).fetchone()

    def _batch(self, connection: Connection, first: int, end: int, triggers: object) -> int | None:
        """The number of other sessions at work. None if it gave way to one of them."""
        try:
            with self.source.transaction(connection):
                # A crash of the server may lose the last batches, which the next run makes good.
                connection.execute("SET LOCAL synchronous_commit = off")
                connection.execute("SET LOCAL lock_timeout = '50ms'")
                connection.execute(_GENTLY.format("LOCAL").encode())
                limit_statements(connection, _LONGEST_BATCH_SECONDS * (1 if end > first + 1 else 8))
                places = [f"({first},0)", f"({end},0)"]
                psycopg.RawCursor(connection).execute(self._stages.backfill.encode(), places)
                if self._triggers(connection) != triggers:  # What one has just done is rolled back.
                    raise RefusedError(f"The triggers of {self._table} have changed meanwhile.")
                ((others,),) = connection.execute(_OTHERS_AT_WORK)
        except _BUSY:
            return None
        except (psycopg.ProgrammingError, psycopg.DataError, psycopg.IntegrityError) as error:
            raise RefusedError(f"The backfill has stopped: {refusal(error)}.") from error
        return int(others)

    def _wait_after(self, failures: int) -> None:
        if failures >= self.source.settings.lock_attempts:
            raise UnavailableError(
                f"Another transaction keeps rows of {self._table} locked, so the backfill has "
                "paused. Apply the plan again to continue."
            )
        time.sleep(0.5 if failures else 0)

    def _index(self, name: str, build: str) -> None:
        self.checkpoint()
        index = identifier(TableName(self._table.schema, name)).as_string()
        drop = f"DROP INDEX CONCURRENTLY IF EXISTS {index}"
        if self._made().get(name):
            return
        self.say(f"Building an index on {self._table}")
        self._slowly(drop)  # A build that was cut short leaves an invalid index.
        try:
            self._slowly(build)
        except RefusedError:
            self._slowly(drop)  # Even an invalid one refuses duplicates.
            raise

    def _constraint(self, name: str, add: str, prove: str) -> None:
        self.checkpoint()
        if name not in self._made():
            self._under_lock([add], checks_schema=True)
        try:
            self._slowly(prove)
        except RefusedError:
            # It would keep the rows that break it from being updated.
            drop = sql.SQL("ALTER TABLE {} DROP CONSTRAINT {}")
            statement = drop.format(identifier(self._table), sql.Identifier(name)).as_string()
            self._under_lock([statement], checks_schema=False)
            raise

    def _slowly(self, statement: str) -> None:
        """Outside a transaction, with locks that stop no reader or writer."""
        with self.source.connect(read_only=False) as connection:
            connection.execute("SET search_path = pg_catalog, pg_temp; SET lock_timeout = '10min'")
            connection.execute(_GENTLY.format("SESSION").encode())
            limit_statements(connection, _LONG_SECONDS, is_local=False)
            try:
                connection.execute(statement.encode(), binary=True)
            except (psycopg.DataError, psycopg.IntegrityError) as error:
                raise RefusedError(
                    "Rows that were written since the plan was made do not fit the old type, or "
                    "break a constraint that the plan restores. `backstay plan` lists them."
                ) from error
            except psycopg.ProgrammingError as error:
                raise RefusedError(f"A stage has failed: {refusal(error)}.") from error
