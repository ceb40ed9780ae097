"""What the store needs of a database, be it SQLite or PostgreSQL."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, Table, exc, inspect, select, text

from backstay.domain.errors import BusyError, InputError, UnavailableError
from backstay.tools.store.tables import REVISION, generation

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver


def stamp(moment: datetime) -> str:
    """A time as text that sorts in order."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


class Database(ABC):
    """Migrated on first use."""

    def __init__(
        self, name: str, engine: Engine, insert: Callable[[Table], Any], how_to_remove: str
    ) -> None:
        self.name, self._engine, self._how_to_remove = name, engine, how_to_remove
        # The dialect's own INSERT, which knows ON CONFLICT.
        self._insert = insert
        self._open = threading.local()
        # Whether this process has changed anything that a page shows.
        self.has_changed = False
        # A shared store was made just now. Nothing else shows that an earlier one was dropped.
        self.is_new = False

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction(writes=False)

    def writing(self) -> AbstractContextManager[Connection]:
        """Takes the one write lock at once, so that what is read inside cannot go stale."""
        return self._transaction(writes=True)

    @contextmanager
    def changing(self) -> Iterator[Connection]:
        """A write that also counts up the store's generation, so that open pages refresh."""
        with self.writing() as connection:
            self._move_generation(connection)
            yield connection
        self.has_changed = True

    def generation(self) -> int:
        with self.reading() as connection:
            number: int | None = connection.scalar(select(generation))
        if number is None:
            raise self._lost("has been emptied")
        return number

    def check(self) -> None:
        """Raises unless it can be written. Only a real write shows that."""
        with self.lock("doctor", wait=True), self.writing() as connection:
            self._move_generation(connection)

    def upsert(self, table: Table) -> Any:
        insert, key = self._insert(table), list(table.primary_key)
        others = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
        if not others:
            return insert.on_conflict_do_nothing()
        return insert.on_conflict_do_update(index_elements=key, set_=others)

    @contextmanager
    def lock(self, name: str, *, wait: bool) -> Iterator[None]:
        with ExitStack() as held:
            while not self._try_lock(name, held):
                if not wait:
                    raise BusyError(f"Another process holds the lock {name}.")
                time.sleep(0.05)
            yield

    @abstractmethod
    def checkpoints(self) -> AbstractContextManager["BaseCheckpointSaver[Any]"]: ...

    @abstractmethod
    def threads(self) -> set[str]:
        """The ids of the threads with checkpoints. Read without LangGraph, whose import is slow."""

    @abstractmethod
    def remove_stale_locks(self) -> None: ...

    @abstractmethod
    def _try_lock(self, name: str, held: ExitStack) -> bool:
        """Takes the lock until `held` closes. False if another process has it."""

    @abstractmethod
    def _begin(self, connection: Connection, *, writes: bool) -> None: ...

    @abstractmethod
    def _unavailable(self, error: BaseException) -> UnavailableError: ...

    def _lost(self, how: str) -> UnavailableError:
        """For a store whose contents are gone. Starting afresh would take drift for normal."""
        return UnavailableError(
            f"The state store {self.name} {how}. Restore it from a backup. To start again without "
            f"its baselines, cases and decisions, {self._how_to_remove}."
        )

    def _bring_up_to_date(self, *, may_be_new: bool) -> None:
        with self.reading() as connection:
            revision = self._revision(connection)
            if revision == REVISION:
                self.generation()
                return
        if revision is None and not may_be_new:
            raise self._lost("is empty")
        self._migrate()

    def _move_generation(self, connection: Connection) -> None:
        moved = connection.execute(generation.update().values(number=generation.c.number + 1))
        if not moved.rowcount:
            raise self._lost("has been emptied")

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Connection]:
        if outer := getattr(self._open, "connection", None):
            yield outer
            return
        try:
            with self._engine.begin() as connection:
                self._begin(connection, writes=writes)
                self._open.connection = connection
                yield connection
        except exc.DBAPIError as error:
            raise self._unavailable(error.orig or error) from error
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
                    f"The state store {self.name} was written by a newer Backstay. Upgrade "
                    "Backstay, or use another store."
                ) from None
