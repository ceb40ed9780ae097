"""What every workflow starts from."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from backstay.domain.case import Case
from backstay.domain.errors import InputError
from backstay.domain.finding import stable_id
from backstay.domain.quarantine import QuarantinedRows
from backstay.domain.repair import Repair
from backstay.domain.schema import TableName
from backstay.settings import Settings
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.connect import open_catalog
from backstay.tools.datahub.source import DATAHUB, catalog_source
from backstay.tools.for_agents.registry import as_line
from backstay.tools.iceberg.lake import configured_lakes
from backstay.tools.live.source import find_live_source, live_sources
from backstay.tools.postgres.source import Source, configured_sources, find_source
from backstay.tools.schema.inspection import RepeatedScans
from backstay.tools.store import Store

EMBEDDED_CATALOG = "datahub.db"

_NO_SOURCE = (
    "No {} is set. Pass --source URL, or run `backstay init` and add one under [sources] in "
    "backstay.toml."
)

Place = TypeVar("Place", bound=DataSource)


def only_one(sources: Sequence[Place], option: str = "--source") -> Place:
    if sources[1:]:
        names = ", ".join(source.name for source in sources)
        raise InputError(f"Say which source it is for, with {option}: one of {names}.")
    return sources[0]


def _to_stderr(message: str) -> None:
    print(as_line(message), file=sys.stderr)


@dataclass(frozen=True)
class Workspace:
    settings: Settings
    say: Callable[[str], None] = _to_stderr
    # Set when the process is to end. An investigation then stops at its last checkpoint.
    stopping: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def store(self) -> Store:
        store = Store(self.settings.home, self.settings.store.url)
        for warning in store.warnings():
            self.say(warning)
        return store

    @property
    def has_changed_store(self) -> bool:
        """Asking does not open the store."""
        return "store" in vars(self) and self.store.database.has_changed

    @property
    def has_store(self) -> bool:
        """Opening the store would create it."""
        return bool(self.settings.store.url) or self.settings.home.exists()

    @property
    def has_datahub(self) -> bool:
        return bool(self.settings.datahub.url or self.settings.datahub.file)

    @property
    def has_catalog(self) -> bool:
        """With MLflow and no DataHub, that is the embedded one."""
        return self.has_datahub or bool(self.settings.mlflow.uri)

    def require_catalog(self) -> None:
        if not self.has_catalog:
            raise InputError(
                "Neither MLflow nor DataHub is set. Run `backstay init`, and set uri under "
                "[mlflow] or url under [datahub] in backstay.toml. To watch a database without "
                "either, run `backstay pin --source URL`."
            )

    def catalog(self) -> AbstractContextManager[Catalog]:
        self.require_catalog()
        datahub = self.settings.datahub
        if not self.has_datahub:
            self.store.generation()  # Says what is wrong, if the folder cannot be written.
            self.settings.home.mkdir(parents=True, exist_ok=True)
            (file := self.settings.home / EMBEDDED_CATALOG).touch()
            datahub = datahub.model_copy(update={"file": file})
        return open_catalog(datahub)

    @cached_property
    def scans(self) -> RepeatedScans:
        return RepeatedScans(self.store)

    @cached_property
    def map_settings(self) -> str:
        """Differs once the settings would give another protection map."""
        from backstay.tools.mlflow.registry import address

        places = [
            (source.name, source.database, given.platform_instance, given.environment)
            for source in configured_sources(self.settings)
            for given in [source.settings]
        ]
        places += [
            (name, "", lake.platform_instance, lake.environment)
            for name, lake in self.settings.lakes.items()
        ]
        places += [
            (source.name, str(source.in_datahub), source.database, source.settings.environment)
            for source in self.configured
            if source.in_datahub.keys() - {"postgres", "iceberg"}
        ]
        catalog = str(self.settings.datahub.url or self.settings.datahub.file)
        registry = self.settings.mlflow.uri and address(self.settings.mlflow)
        manifests = [given.dbt_manifest is not None for given in self.settings.sources.values()]
        discovery = dict(self.settings.discovery)
        return stable_id(catalog, registry, discovery, sorted(places, key=str), manifests)

    @property
    def configured(self) -> list[DataSource]:
        settings = self.settings
        return [*configured_sources(settings), *live_sources(settings), *configured_lakes(settings)]

    def data_sources(self, only: str | None = None) -> list[DataSource]:
        """The sources and the lakes, or the one given by name or URL."""
        if only is None:
            if not (configured := self.configured):
                raise InputError(_NO_SOURCE.format("source"))
            return configured
        named = [each for each in self.scanned_if_any if each.name == only]
        named += [each for each in self._datahub if only.lower() == DATAHUB.lower()]
        return [
            named[0]
            if named
            else find_live_source(self.settings, only) or find_source(self.settings, only)
        ]

    def scanned(self, only: str | None = None) -> list[DataSource]:
        """As `data_sources`, and DataHub for the tables that only it shows."""
        return (only is None and self.scanned_if_any) or self.data_sources(only)

    @property
    def scanned_if_any(self) -> list[DataSource]:
        return [*self.configured, *self._datahub]

    @property
    def _datahub(self) -> list[DataSource]:
        return [catalog_source(self.settings)] if self.has_datahub else []

    def sources(self, only: str | None = None) -> list[Source]:
        """The configured PostgreSQL sources, or the one given by name or URL."""
        given = self.configured if only is None else self.data_sources(only)
        if found := [each for each in given if isinstance(each, Source)]:
            return found
        if given:
            raise InputError(f"This works only on PostgreSQL, and {given[0].name} is not that.")
        raise InputError(_NO_SOURCE.format("PostgreSQL source"))

    def one_source(self, given: str | None, option: str = "--source") -> Source:
        return only_one(self.sources(given), option)

    def source_of(
        self, work: Repair | QuarantinedRows | Case, given: str | None = None
    ) -> DataSource:
        """A plan runs only on the source that it was made for, and a batch goes back only there."""
        noun = {Repair: "Plan", QuarantinedRows: "Quarantine batch", Case: "Case"}[type(work)]
        what = f"{noun} {work.id} is for {work.source}"
        if given is None and work.source not in {source.name for source in self.scanned_if_any}:
            raise InputError(
                f"{what}, which the settings do not name. Add it to them. A command can also take "
                "its URL, with --source."
            )
        (source,) = self.data_sources(given or work.source)
        if source.name != work.source:
            raise InputError(f"{what}, not for {source.name}.")
        return source

    def pinned_table(self, text: str, only: str | None = None) -> tuple[DataSource, TableName]:
        """The one pinned table that `schema.table`, or a bare `table`, means."""
        pinned = [
            (source, name)
            for source in self.scanned(only)
            for name in self.store.baselines.markers(source.name)
        ]
        matches = [(source, name) for source, name in pinned if text == str(name)] or [
            (source, name) for source, name in pinned if name.is_called(text)
        ]
        if len(matches) == 1:
            return matches[0]
        if not matches:
            raise InputError(
                f"No table {text} is pinned. Name it as `backstay scan` does, and pass --source "
                "if its database is not in the settings."
            )
        listed = ", ".join(f"{name} in {source.name}" for source, name in matches)
        raise InputError(f"{text} could be {listed}. Give its schema, or --source.")
