"""What the store needs of a database, be it SQLite or PostgreSQL."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, Engine, Executable, Select, Table, exc, inspect, select, text

from backstay.domain.errors import BusyError, InputError, UnavailableError
from backstay.tools.store.tables import REVISION, generation
from backstay.tools.system.documents import from_json

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

T = TypeVar("T")


def stamp(moment: datetime) -> str:
    """A time as text that sorts in order."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


class Database(ABC):
    """Migrated on first use."""

    def __init__(self, name: str, engine: Engine) -> None:
        self.name, self._engine = name, engine
        self._open = threading.local()
        # What this process has done to it.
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
        """A write that moves the store's generation."""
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

    def documents(self, kind: type[T], query: Select[Any]) -> list[T]:
        with self.reading() as connection:
            return [from_json(kind, document) for document in connection.scalars(query)]

    def starting_with(self, kind: type[T], table: Table, id_or_prefix: str) -> list[T]:
        """The exact id is tried first, since only that uses the index."""
        prefix, query = id_or_prefix.strip().lower(), select(table.c.document)
        if not prefix.isalnum():
            return []
        exact = self.documents(kind, query.where(table.c.id == prefix))
        return exact or self.documents(kind, query.where(table.c.id.startswith(prefix)).limit(2))

    def upsert(self, table: Table) -> Executable:
        insert, key = self._insert(table), list(table.primary_key)
        others = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
        statement: Executable = (
            insert.on_conflict_do_update(index_elements=key, set_=others)
            if others
            else insert.on_conflict_do_nothing()
        )
        return statement

    @contextmanager
    def lock(self, name: str, *, wait: bool) -> Iterator[None]:
        with ExitStack() as held:
            while True:
                try:
                    held.enter_context(self._try_lock(name))
                    break
                except BusyError:
                    if not wait:
                        raise
                    time.sleep(0.05)
            yield

    @abstractmethod
    def checkpoints(self) -> AbstractContextManager["BaseCheckpointSaver[Any]"]: ...

    @abstractmethod
    def threads(self) -> set[str]:
        """Those that have checkpoints. LangGraph takes a second to import, so this does without."""

    @abstractmethod
    def remove_stale_locks(self) -> None: ...

    @abstractmethod
    def _try_lock(self, name: str) -> AbstractContextManager[None]:
        """Raises BusyError if another holds it."""

    @abstractmethod
    def _begin(self, connection: Connection, *, writes: bool) -> None: ...

    @abstractmethod
    def _insert(self, table: Table) -> Any:
        """The dialect's own INSERT, which knows ON CONFLICT."""

    @abstractmethod
    def _unavailable(self, error: BaseException) -> UnavailableError: ...

    @abstractmethod
    def _lost(self, how: str) -> UnavailableError:
        """For a store whose contents are gone. Starting afresh would take drift for normal."""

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
        if not connection.execute(
            generation.update().values(number=generation.c.number + 1)
        ).rowcount:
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
