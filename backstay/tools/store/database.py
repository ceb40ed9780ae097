"""The SQLite file behind the store, migrated on first use."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, NullPool, create_engine, exc, inspect, text

from backstay.domain.errors import InputError, UnavailableError
from backstay.tools.store.tables import REVISION


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            poolclass=NullPool,
            connect_args={"timeout": 30, "isolation_level": None},
            hide_parameters=True,
        )
        self._open = threading.local()
        with self.reading() as connection:
            is_current = self._revision(connection) == REVISION
        if not is_current:
            self._migrate()
        # SQLite counts other connections' commits for each connection, so this one stays open.
        self._observer = sqlite3.connect(path, timeout=30, check_same_thread=False)
        weakref.finalize(self, self._observer.close)

    def generation(self) -> int:
        """Differs after any write, by this process or another."""
        ((version,),) = self._observer.execute("PRAGMA data_version")
        return int(version)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Takes the write lock at once, so that what is read inside cannot go stale."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        if outer := getattr(self._open, "connection", None):
            yield outer
            return
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                self._open.connection = connection
                yield connection
        except exc.DatabaseError as error:
            raise UnavailableError(
                f"The state store {self._path} cannot be used: {error.orig}. "
                "Check the disk and the file's permissions."
            ) from error
        finally:
            self._open.connection = None

    @staticmethod
    def _revision(connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return revision

    def _migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config()
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, REVISION)
            except util.CommandError:
                raise InputError(
                    f"{self._path} was written by a newer Backstay. Upgrade Backstay, or set "
                    "BACKSTAY_HOME to another folder."
                ) from None
