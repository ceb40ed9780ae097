"""The embedded store: files under `BACKSTAY_HOME`."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import URL, Connection, NullPool, Table, create_engine
from sqlalchemy.dialects.sqlite import Insert, insert

from backstay.domain.errors import BusyError, InputError, UnavailableError
from backstay.tools.store.database import Database

if TYPE_CHECKING:
    from langgraph.checkpoint.sqlite import SqliteSaver


class SqliteDatabase(Database):
    def __init__(self, home: Path) -> None:
        try:
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
            (home / "locks").mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot create {error.filename}: {error.strerror}. "
                "Set BACKSTAY_HOME to a writable folder."
            ) from None
        self._home, path = home, str(home / "state.db")
        engine = create_engine(
            URL.create("sqlite", database=path),
            poolclass=NullPool,
            connect_args={"timeout": 30, "isolation_level": None},
            hide_parameters=True,
        )
        super().__init__(path, engine)

    @contextmanager
    def checkpoints(self) -> Iterator["SqliteSaver"]:
        from langgraph.checkpoint.sqlite import SqliteSaver

        path = self._home / "checkpoints.db"
        try:
            with SqliteSaver.from_conn_string(str(path)) as saver:
                yield saver
        except sqlite3.Error as error:
            raise UnavailableError(
                f"{path} cannot be used: {error}. Check the disk, or delete the file: "
                "unfinished investigations then start again."
            ) from error

    @contextmanager
    def _try_lock(self, name: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            held = FileLock(self._home / "locks" / name).acquire(blocking=False)
        except Timeout:
            raise BusyError(f"Another process holds the lock {name}.") from None
        with held:
            yield

    def _begin(self, connection: Connection, *, writes: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    def _insert(self, table: Table) -> Insert:
        return insert(table)

    def _unavailable(self, error: BaseException) -> UnavailableError:
        return UnavailableError(
            f"The state store {self.name} cannot be used: {error}. "
            "Check the disk and the file's permissions."
        )
