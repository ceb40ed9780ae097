"""A Trino catalog or a MySQL database, as the settings name it."""

import re
from dataclasses import dataclass, field, replace
from typing import ClassVar

from pydantic import SecretStr
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from backstay.domain.errors import InputError
from backstay.domain.protection import Level
from backstay.domain.shape import Engine
from backstay.settings import Settings, SourceSettings
from backstay.tools.data_source import DataSource

_PORTS = {Engine.TRINO: 8080, Engine.MYSQL: 3306}
_LAST_PART = {Engine.TRINO: "CATALOG", Engine.MYSQL: "DATABASE"}
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F:]+")


@dataclass(frozen=True)
class LiveSource(DataSource):
    settings: SourceSettings = field(repr=False)

    level: ClassVar[Level] = Level.LIVE

    @property
    def engine(self) -> Engine:
        return self.settings.engine

    @property
    def url(self) -> URL:
        return parsed(self.settings.url, self.engine, f"source {self.name}")

    @property
    def database(self) -> str:
        """Trino's catalog, or MySQL's database."""
        return (self.url.database or "").partition("/")[0]

    @property
    def default_schema(self) -> str:
        if self.engine is Engine.MYSQL:
            return self.database
        return (self.url.database or "").partition("/")[2] or "default"

    @property
    def in_datahub(self) -> dict[str, str]:
        """MySQL's database takes the place of a schema."""
        own = {self.engine.value: self._prefix(self.database * (self.engine is Engine.TRINO))}
        if not (platform := self.settings.platform):
            return own
        behind = {platform: self._prefix(self.settings.database or "")}
        return behind | own | behind

    @property
    def address(self) -> str:
        """Which database its URL names, whoever connects to it."""
        return f"{self.url.host}:{self.url.port or _PORTS[self.engine]}/{self.database}"


def parsed(url: SecretStr, engine: Engine, what: str) -> URL:
    """No message quotes the URL, since a bare @ or / puts part of a password into the address."""
    try:
        found = make_url(url.get_secret_value())
        database = (found.database or "").strip("/")
        is_whole = _HOST.fullmatch(found.host or "") and 0 < (found.port or 1) < 2**16
        most_slashes = int(engine is Engine.TRINO)
        if is_whole and database and "@" not in database and database.count("/") <= most_slashes:
            return found.set(database=database.lower() if engine is Engine.TRINO else database)
    except (ArgumentError, ValueError):
        pass
    raise InputError(
        f"The {what} is not a {engine.label} URL. Write it as "
        f"{engine}://USER:PASSWORD@HOST:PORT/{_LAST_PART[engine]}, with @, / and % in a password "
        "percent-encoded."
    )


def live_sources(settings: Settings) -> list[LiveSource]:
    sources = [
        LiveSource(name, given, settings.contracts)
        for name, given in settings.sources.items()
        if given.engine is not Engine.POSTGRES
    ]
    for source in sources:
        parsed(source.settings.url, source.engine, f"source {source.name}")
    return sources


def find_live_source(settings: Settings, name_or_url: str) -> LiveSource | None:
    """A configured one by its name or address, else the one that the URL names, if it is such."""
    sources = {source.name: source for source in live_sources(settings)}
    if name_or_url in sources or Engine.of_url(name_or_url) is Engine.POSTGRES:
        return sources.get(name_or_url)
    given = SourceSettings.model_validate({"url": name_or_url})
    address = LiveSource("given with --source", given).address
    for source in sources.values():
        if source.address == address:
            return replace(source, settings=source.settings.model_copy(update={"url": given.url}))
    return LiveSource(address, given, settings.contracts)
