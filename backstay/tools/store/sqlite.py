"""The embedded store: files under `BACKSTAY_HOME`."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.dialects.sqlite import insert

from backstay.domain.errors import BusyError, InputError, UnavailableError
from backstay.tools.store.database import Database
from backstay.tools.store.file_locks import lock_file, use_folder

if TYPE_CHECKING:
    from langgraph.checkpoint.sqlite import SqliteSaver

STATE, _CHECKPOINTS, _LOCKS = "state.db", "checkpoints.db", "locks"


def _connect(path: Path) -> sqlite3.Connection:
    """Never creates the file, so that one which was deleted does not come back empty."""
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None)


def _engine(path: Path) -> Engine:
    return create_engine(
        "sqlite://", creator=lambda: _connect(path), poolclass=NullPool, hide_parameters=True
    )


class SqliteDatabase(Database):
    def __init__(self, home: Path) -> None:
        self._home = home.absolute()
        how_to_remove = f"delete {STATE}, {_CHECKPOINTS} and {_LOCKS} in {home}"
        super().__init__(str(home / STATE), _engine(self._home / STATE), insert, how_to_remove)
        try:
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._use = use_folder(home)
            if not (home / STATE).exists():
                self._create()
            self._bring_up_to_date(may_be_new=False)
            # Made last, so that it proves that there has been a store here.
            (home / _LOCKS).mkdir(exist_ok=True)
        except BlockingIOError:
            raise BusyError(
                f"The state store {self.name} is being copied. Try again afterwards."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot create {error.filename or home}: {error.strerror}. "
                "Set BACKSTAY_HOME to a writable folder."
            ) from None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """No other process has the store open while the block lasts."""
        with ExitStack() as held:
            try:
                held.enter_context(self._use.alone())
            except BlockingIOError:
                raise BusyError(
                    f"Another process is using {self.name}. Stop `backstay watch`, `ui`, `mcp` "
                    "and any scheduled commands, and try again."
                ) from None
            yield

    @contextmanager
    def checkpoints(self) -> Iterator["SqliteSaver"]:
        from langgraph.checkpoint.sqlite import SqliteSaver

        with self._checkpoints_file() as path, SqliteSaver.from_conn_string(str(path)) as saver:
            yield saver

    def threads(self) -> set[str]:
        with self._checkpoints_file() as path:
            if not path.exists():
                return set()
            with closing(_connect(path)) as connection:
                tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
                if ("checkpoints",) not in tables:
                    return set()
                rows = connection.execute("SELECT DISTINCT thread_id FROM checkpoints")
                return {thread for (thread,) in rows}

    def check(self) -> None:
        with self.reading() as connection:
            if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
                raise self._lost("is damaged")
        super().check()
        with self._checkpoints_file() as path:
            if path.exists():
                with closing(_connect(path)) as connection:
                    # Closing takes it back.
                    connection.executescript("BEGIN IMMEDIATE; CREATE TABLE is_writable (a)")

    def remove_stale_locks(self) -> None:
        for path in (self._home / _LOCKS).iterdir():
            with suppress(OSError):
                # A new one is about to be locked, and its maker must not find it taken.
                if path.stat().st_mtime < time.time() - 60:
                    with lock_file(path, wait=False):
                        pass

    def _create(self) -> None:
        """The file appears whole or not at all, so an empty one has always lost its contents."""
        path, draft = self._home / STATE, self._home / f"{STATE}.new"
        with lock_file(self._home / f"{STATE}.lock", wait=True):
            if path.exists():
                return
            if (self._home / _LOCKS).exists() or (self._home / _CHECKPOINTS).exists():
                raise self._lost("is missing, though its folder has been in use")
            draft.write_bytes(b"")
            final, self._engine = self._engine, _engine(draft)
            self._migrate()
            draft.rename(path)
            self._engine = final

    @contextmanager
    def _checkpoints_file(self) -> Iterator[Path]:
        try:
            yield self._home / _CHECKPOINTS
        except sqlite3.Error as error:
            raise UnavailableError(
                f"{Path(self.name).with_name(_CHECKPOINTS)} cannot be used: {error}. Check the "
                "disk and the file's permissions, or delete the file: unfinished investigations "
                "then start again."
            ) from error

    def _try_lock(self, name: str, held: ExitStack) -> bool:
        try:
            held.enter_context(lock_file(self._home / _LOCKS / name, wait=False))
        except BlockingIOError:
            return False
        except OSError as error:
            raise self._unavailable(error) from error
        return True

    def _begin(self, connection: Connection, *, writes: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    def _unavailable(self, error: BaseException) -> UnavailableError:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return self._lost(f"cannot be used: {error}")
        return UnavailableError(
            f"The state store {self.name} cannot be used: {error}. "
            "Check the disk, and the permissions of the file and its folder."
        )
