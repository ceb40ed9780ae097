"""Backstay's own state, under `BACKSTAY_HOME`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from backstay.domain.errors import InputError
from backstay.domain.protection import ProtectionMap
from backstay.tools.documents import from_json, to_json
from backstay.tools.store.baselines import Baselines
from backstay.tools.store.cases import Cases
from backstay.tools.store.database import Database
from backstay.tools.store.outbox import Outbox
from backstay.tools.store.repairs import Repairs
from backstay.tools.store.tables import protection_map

if TYPE_CHECKING:
    from filelock import BaseFileLock


class Store:
    def __init__(self, home: Path) -> None:
        try:
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
            (home / "locks").mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot create {error.filename}: {error.strerror}. "
                "Set BACKSTAY_HOME to a writable folder."
            ) from None
        self.home = home
        self._database = Database(home / "state.db")
        self.baselines = Baselines(self._database)
        self.cases = Cases(self._database)
        self.repairs = Repairs(self._database)
        self.outbox = Outbox(self._database)
        self._parsed_map: tuple[str, ProtectionMap] | None = None

    def generation(self) -> int:
        return self._database.generation()

    def transaction(self) -> AbstractContextManager[object]:
        """Everything that this thread stores inside the block lands together or not at all."""
        return self._database.writing()

    def lock(self, name: str) -> "BaseFileLock":
        """A lock between processes, which the operating system frees if its holder dies."""
        from filelock import FileLock

        return FileLock(self.home / "locks" / name)

    def protection_map(self) -> ProtectionMap | None:
        with self._database.reading() as connection:
            document = connection.scalar(select(protection_map.c.document))
        if document is None:
            return None
        if self._parsed_map is None or self._parsed_map[0] != document:
            self._parsed_map = document, from_json(ProtectionMap, document)
        return self._parsed_map[1]

    def save_protection_map(self, found: ProtectionMap) -> None:
        with self._database.writing() as connection:
            connection.execute(protection_map.delete())
            connection.execute(protection_map.insert(), {"id": 1, "document": to_json(found)})
