"""The shared store: the schema `backstay` in a PostgreSQL database."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row
from pydantic import SecretStr
from sqlalchemy import Connection, create_engine, inspect
from sqlalchemy.dialects.postgresql import insert

from backstay.domain.errors import UnavailableError
from backstay.tools.postgres.source import connection_parameters, explain
from backstay.tools.store.database import Database
from backstay.tools.store.tables import metadata
from backstay.tools.system.extras import require_extra

if TYPE_CHECKING:
    from langgraph.checkpoint.postgres import PostgresSaver

SCHEMA = "backstay"

_OPTIONS = {
    "search_path": SCHEMA,
    "default_transaction_isolation": "read committed",
    "lock_timeout": "30s",
    # So that a process which hangs, or whose machine vanishes, loses its locks.
    "idle_in_transaction_session_timeout": "120s",
    "tcp_keepalives_idle": "15",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
# A statement, since a pooler refuses or drops the options that a connection starts with.
SET_UP_SESSION = "; ".join(f"SET {name} = '{value}'" for name, value in _OPTIONS.items()).encode()
_WRITE_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('backstay', 0))"
_NAMED_LOCK = "SELECT pg_try_advisory_lock(hashtextextended('backstay ' || %s, 0))"
_UNLOCK = "SELECT pg_advisory_unlock_all()"
_NOT_WRITABLE = f"""
SELECT relname FROM pg_class
WHERE relnamespace = '{SCHEMA}'::regnamespace AND NOT CASE relkind
  WHEN 'r' THEN has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT')
    AND has_table_privilege(oid, 'UPDATE') AND has_table_privilege(oid, 'DELETE')
  WHEN 'S' THEN has_sequence_privilege(oid, 'USAGE, UPDATE')
  ELSE true END
ORDER BY relname
"""


def set_up(connection: psycopg.Connection[Any]) -> None:
    connection.execute(SET_UP_SESSION)
    connection.commit()


def _connect(conninfo: str, **options: Any) -> psycopg.Connection[Any]:
    connection = psycopg.connect(conninfo, **options)
    set_up(connection)
    return connection


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[psycopg.Connection[Any]] = []


class PostgresDatabase(Database):
    def __init__(self, url: SecretStr) -> None:
        require_extra("team", "procrastinate", "A PostgreSQL store")
        given = connection_parameters(url, "url under [store]")
        conninfo = make_conninfo(**given | {"client_encoding": "utf8"})
        self.conninfo, self._held = conninfo, _Held()
        engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: _connect(conninfo),
            pool_size=2,
            max_overflow=-1,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        weakref.finalize(self, engine.dispose)
        name = f"{given.get('host', 'localhost')}/{given.get('dbname', '')}"
        super().__init__(name, engine, insert, f"drop the schema {SCHEMA} there")
        self._bring_up_to_date(may_be_new=True)

    @contextmanager
    def connect(self, **options: Any) -> Iterator[psycopg.Connection[Any]]:
        try:
            with closing(_connect(self.conninfo, autocommit=True, **options)) as connection:
                yield connection
        except psycopg.Error as error:
            raise self._unavailable(error) from error

    @contextmanager
    def checkpoints(self) -> Iterator["PostgresSaver"]:
        from langgraph.checkpoint.postgres import PostgresSaver

        with self.connect(row_factory=dict_row) as connection:
            saver = PostgresSaver(connection)
            with self.lock("setup", wait=True):
                saver.setup()
            yield saver

    def threads(self) -> set[str]:
        with self.reading() as connection:
            if not connection.exec_driver_sql("SELECT to_regclass('checkpoints')").scalar():
                return set()
            rows = connection.exec_driver_sql("SELECT DISTINCT thread_id FROM checkpoints")
            return set(rows.scalars())

    def check(self) -> None:
        super().check()
        with self.reading() as connection:
            denied = connection.exec_driver_sql(_NOT_WRITABLE).scalars().all()
        if denied:
            raise UnavailableError(
                f"The role in url under [store] may not read and write {', '.join(denied)}. "
                f"Make it the owner of the schema {SCHEMA} and of all that is in it."
            )

    def remove_stale_locks(self) -> None:
        """Advisory locks leave nothing behind."""

    def _try_lock(self, name: str, held: ExitStack) -> bool:
        with ExitStack() as attempt:
            connection = attempt.enter_context(self.connect())
            ((is_taken,),) = connection.execute(_NAMED_LOCK, [name])
            if is_taken:
                self._held.locks.append(connection)
                attempt.callback(self._unlock, connection)
                held.enter_context(attempt.pop_all())
            return bool(is_taken)

    def _unlock(self, connection: psycopg.Connection[Any]) -> None:
        self._held.locks.remove(connection)
        # Closing frees it too, but only a moment after the call has returned.
        with suppress(psycopg.Error):
            connection.execute(_UNLOCK)

    def _begin(self, connection: Connection, *, writes: bool) -> None:
        if not writes:
            return
        connection.exec_driver_sql(_WRITE_LOCK)
        # A lock goes with its connection, and then another process may have taken the work over.
        try:
            for lock in self._held.locks:
                lock.execute("SELECT")
        except psycopg.Error as error:
            raise self._unavailable(error) from error

    def _migrate(self) -> None:
        with self.writing() as connection:
            # IF NOT EXISTS would need the right to create a schema even where it does exist.
            if not inspect(connection).has_schema(SCHEMA):
                connection.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")
            if self._revision(connection) is None:
                present = inspect(connection).get_table_names(SCHEMA)
                if {*metadata.tables, "alembic_version", "checkpoints"}.intersection(present):
                    raise self._lost("has been emptied")
                self.is_new = True
            super()._migrate()

    def _unavailable(self, error: BaseException) -> UnavailableError:
        cause = explain(error) if isinstance(error, psycopg.Error) else error
        return UnavailableError(
            f"The state store {self.name} cannot be used: {cause}. Check url under [store]."
        )
