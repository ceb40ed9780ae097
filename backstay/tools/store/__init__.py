"""Backstay's own state: SQLite under `BACKSTAY_HOME`, or PostgreSQL for a team."""

from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr
from sqlalchemy import select

from backstay.domain.errors import UnavailableError
from backstay.domain.protection import ProtectionMap
from backstay.tools.store.activity import Activity
from backstay.tools.store.allowed_models import AllowedModels
from backstay.tools.store.baselines import Baselines
from backstay.tools.store.cases import Cases
from backstay.tools.store.database import Database
from backstay.tools.store.deliveries import Deliveries
from backstay.tools.store.links import Links
from backstay.tools.store.listings import Listings
from backstay.tools.store.outbox import Outbox
from backstay.tools.store.quarantined_rows import Quarantines
from backstay.tools.store.repairs import Repairs
from backstay.tools.store.sqlite import SqliteDatabase
from backstay.tools.store.tables import protection_map
from backstay.tools.system.documents import from_json, to_json

if TYPE_CHECKING:
    from backstay.tools.store.batches import Batches
    from backstay.tools.store.goals import Goals
    from backstay.tools.store.reports import Reports


class Store:
    def __init__(self, home: Path, url: SecretStr | None = None) -> None:
        self.database: Database
        if url:
            from backstay.tools.store.postgres import PostgresDatabase

            self.database = PostgresDatabase(url)
        else:
            self.database = SqliteDatabase(home)
        self.links = Links(self.database)
        self.allowed_models = AllowedModels(self.database)
        self.baselines = Baselines(self.database)
        self.cases = Cases(self.database)
        self.listings = Listings(self.database)
        self.repairs = Repairs(self.database)
        self.outbox = Outbox(self.database)
        self.deliveries = Deliveries(self.database)
        self.activity = Activity(self.database)
        self.quarantined_rows = Quarantines(self.database)
        self._parsed_map: tuple[int, ProtectionMap] | None = None

    # A scan needs none of these three, and their domain classes are slow to import.
    @cached_property
    def reports(self) -> "Reports":
        from backstay.tools.store.reports import Reports

        return Reports(self.database)

    @cached_property
    def batches(self) -> "Batches":
        from backstay.tools.store.batches import Batches

        return Batches(self.database)

    @cached_property
    def goals(self) -> "Goals":
        from backstay.tools.store.goals import Goals

        return Goals(self.database)

    def generation(self) -> int:
        """Grows when any process changes anything that a page shows."""
        return self.database.generation()

    def warnings(self) -> list[str]:
        """Messages about state that seems to be lost, though the work can go on without it."""
        if self.database.is_new:
            return [f"Started a new, empty state store in {self.database.name}."]
        paused = self.cases.paused()
        try:
            threads = self.database.threads() if paused else ()
        except UnavailableError as error:
            return [str(error)]
        lost = sorted(paused - {thread.partition("-")[0] for thread in threads})
        return [
            f"The checkpoints of case {case} are gone. Its plan can still be approved, but after "
            "a rejection the agents start from the beginning. A backup of the store may have them."
            for case in lost
        ]

    def transaction(self) -> AbstractContextManager[object]:
        """Everything that this thread stores inside the block lands together or not at all."""
        return self.database.writing()

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[None]:
        """A lock between processes, freed if its holder dies. Without `wait`: BusyError."""
        return self.database.lock(name, wait=wait)

    def protection_map(self) -> ProtectionMap | None:
        with self.database.reading() as connection:
            version, parsed = connection.scalar(select(protection_map.c.id)), self._parsed_map
            if version is None:
                return None
            if parsed and parsed[0] == version:
                return parsed[1]
            version, document = connection.execute(select(protection_map)).one()
        self._parsed_map = parsed = version, from_json(ProtectionMap, document)
        return parsed[1]

    def save_protection_map(self, found: ProtectionMap) -> None:
        with self.database.changing() as connection:
            version = (connection.scalar(select(protection_map.c.id)) or 0) + 1
            connection.execute(protection_map.delete())
            connection.execute(protection_map.insert(), {"id": version, "document": to_json(found)})
