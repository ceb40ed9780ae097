"""The only code that writes to a user's PostgreSQL tables: one piece of work, one transaction."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg import sql

from backstay.checks.fingerprint import fingerprint_of
from backstay.checks.sql_names import identifier, joined
from backstay.checks.sql_safety import validate
from backstay.domain.errors import RefusedError, UnavailableError
from backstay.domain.plan import Hazard, Plan, Target, require_covered
from backstay.domain.repair import Commit
from backstay.domain.schema import Relation, TableName
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.deadline import limit_statements
from backstay.tools.postgres.plan_hazards import hazards_of
from backstay.tools.postgres.source import Connection, Source, explain

STALE = "The schema has changed since the plan was made. Run `backstay plan` again."

_LOCK_TIMEOUT = "200ms"
# Autovacuum gives way only after deadlock_timeout, which is a second by default.
_MAINTENANCE_TIMEOUT = "2s"
_PAUSE_SECONDS = (0.3, 1.0)
_SEEN_BY_QUERIES = ["row_security", "search_path", "TimeZone", "DateStyle", "IntervalStyle"]
_VIOLATIONS = {
    "23502": "because the column may not be null",
    "23503": "because a row would refer to one that is not there",
    "23505": "because another row has the same key",
}
_BUSY = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)


def execute(
    source: Source,
    plan: Plan,
    accepted: Sequence[Hazard],
    ends_as: Sequence[TableName],
    before_commit: Callable[[Commit], None],
    under_lock: Callable[[Connection, Relation], None] = lambda *_: None,
) -> None:
    """Raises unless it has committed. After `before_commit`, ask `has_committed` to be sure.

    `under_lock` is given the first table, and may refuse.
    """
    if violations := validate(plan.script, plan.scope):
        raise RefusedError(f"The validator vetoes the plan. {violations[0].message}")

    def repair(run: Attempt) -> None:
        _carry_out(run, plan, accepted, under_lock)
        source.pin_settings(run.connection)
        ((transaction,),) = run.connection.execute("SELECT pg_current_xact_id()::text")
        tables = (read_relation(run.connection, name) for name in ends_as)
        before_commit(Commit(transaction, " ".join(map(fingerprint_of, tables))))

    transact(source, plan.target.table, repair)


def transact(source: Source, table: TableName, work: Callable[["Attempt"], None]) -> None:
    """Commits the work, which is begun again while others hold the locks that it needs."""
    attempts = source.settings.lock_attempts
    with source.connect(read_only=False) as connection:
        # A snapshot from before the lock would miss the rows that were written while we waited.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        for _ in range(attempts):
            try:
                with source.transaction(connection):
                    work(Attempt(source, connection))
                return
            except _BUSY:
                time.sleep(random.uniform(*_PAUSE_SECONDS))
            except psycopg.Error as error:
                if connection.broken:
                    raise
                raise RefusedError(f"It was rolled back: {_why(source, error)}.") from error
    raise UnavailableError(
        f"Other transactions kept {table} or its views busy through {attempts} "
        "attempts. Nothing was changed. Try again, or raise lock_attempts."
    )


def has_committed(source: Source, commit: Commit, table: TableName) -> bool | None:
    """None while the transaction is still running, or a replica has not seen its end."""
    with source.reading() as connection:
        ((status,),) = connection.execute(
            """
            SELECT CASE WHEN id < pg_snapshot_xmax(pg_current_snapshot()) THEN pg_xact_status(id)
                        ELSE 'in progress' END
            FROM CAST(%s AS xid8) AS id
            """,
            [commit.transaction],
        )
        if status is None:  # So long ago that PostgreSQL has forgotten.
            return fingerprint_of(read_relation(connection, table)) in commit.fingerprint
    return None if status == "in progress" else bool(status == "committed")


class Attempt:
    """One attempt, which holds its locks for at most `max_lock_seconds`."""

    def __init__(self, source: Source, connection: Connection) -> None:
        self.source, self.connection = source, connection
        self._deadline = time.monotonic() + source.settings.max_lock_seconds

    def lock(self, targets: Sequence[Target], mode: str = "ACCESS EXCLUSIVE") -> None:
        lock = sql.SQL("LOCK TABLE {} IN {} MODE")
        tables = joined(identifier(each.table) for each in targets if each.is_table)
        has_tables = any(each.is_table for each in targets)
        # If this process hangs, the server frees the locks by itself.
        self._set("idle_in_transaction_session_timeout", "10s")
        try:
            if has_tables:
                # This mode stops autovacuum, but no reader or writer, so it may wait longer.
                self._set("lock_timeout", _MAINTENANCE_TIMEOUT)
                self.connection.execute(lock.format(tables, sql.SQL("SHARE UPDATE EXCLUSIVE")))
            self._set("lock_timeout", _LOCK_TIMEOUT)
            for view in (view for each in targets for view in each.views):
                # LOCK on a view would lock every table that it reads. This changes nothing.
                name, schema = identifier(view), sql.Identifier(view.schema)
                self.connection.execute(
                    sql.SQL("ALTER TABLE {} SET SCHEMA {}").format(name, schema)
                )
            if has_tables:
                self.connection.execute(lock.format(tables, sql.SQL(mode)))
        except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
            raise RefusedError(STALE) from None
        self._deadline = time.monotonic() + self.source.settings.max_lock_seconds
        self.limit_time()

    def limit_time(self) -> None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise psycopg.errors.QueryCanceled
        limit_statements(self.connection, left)

    def fetch(self, query: sql.Composed) -> list[tuple[Any, ...]]:
        self.limit_time()
        cursor = self.connection.execute(query, binary=True)
        return cursor.fetchall() if cursor.description is not None else []

    def _set(self, name: str, value: str) -> None:
        self.connection.execute("SELECT set_config(%s, %s, true)", [name, value])


def _carry_out(
    run: Attempt,
    plan: Plan,
    accepted: Sequence[Hazard],
    under_lock: Callable[[Connection, Relation], None],
) -> None:
    connection = run.connection
    run.lock(plan.targets)
    tables = [read_relation(connection, target.table) for target in plan.targets]
    if list(map(fingerprint_of, tables)) != [target.fingerprint for target in plan.targets]:
        raise RefusedError(STALE)
    if tables[0]:
        under_lock(connection, tables[0])
    # An online repair's constraints have proved its rows, and a count would hold the lock for long.
    if not plan.stages:
        sides = [(live, None) for live in tables]
        require_covered(hazards_of(run.source, connection, plan, sides, run.limit_time), accepted)
    run.limit_time()
    for statement in plan.statements:
        if statement.startswith("REFRESH "):
            _refresh(connection, statement)
        else:
            # In binary mode the server refuses a text that holds a second statement.
            connection.execute(statement.encode(), binary=True)
        run.limit_time()


def _refresh(connection: Connection, statement: str) -> None:
    """With the session's own settings, so that the view gets the rows of an ordinary refresh."""
    query = "SELECT name, setting, reset_val FROM pg_settings WHERE name = ANY (%s)"
    settings = connection.execute(query, [_SEEN_BY_QUERIES]).fetchall()
    change = "SELECT pg_catalog.set_config(%s, %s, true)"
    for name, _, usual in settings:
        connection.execute(change, [name, usual])
    try:
        connection.execute(statement.encode(), binary=True)
    except psycopg.errors.InsufficientPrivilege as error:
        raise RefusedError(
            f"It was rolled back, because {statement} failed: {explain(error)}. A refresh runs as "
            "the view's owner. Give that role what the view reads, and try again."
        ) from error
    for name, pinned, _ in settings:
        connection.execute(change, [name, pinned])


def _why(source: Source, error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.QueryCanceled):
        return f"it held its locks past max_lock_seconds ({source.settings.max_lock_seconds:g} s)"
    if isinstance(
        error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction
    ):
        return (
            f"{explain(error)}. Set repair_url to the primary, as a role that owns the table "
            "and its dependents"
        )
    if isinstance(error, psycopg.errors.DependentObjectsStillExist):
        return f"{explain(error)} ({' '.join((error.diag.message_detail or '').split())})"
    return refusal(error)


def refusal(error: psycopg.Error) -> str:
    """Which constraint refused a row, and why, without the row's values."""
    refusing = error.diag.constraint_name or error.diag.column_name
    why = _VIOLATIONS.get(error.sqlstate or "")
    return explain(error) + (f" by {refusing}" if refusing else "") + (f", {why}" if why else "")
