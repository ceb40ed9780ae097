"""A PostgreSQL database, and transactions on it that behave the same on every server."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from pydantic import SecretStr

from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.shape import Engine
from backstay.settings import Settings, SourceSettings
from backstay.tools.data_source import DataSource
from backstay.tools.postgres.deadline import TimedConnection, expect_answers, milliseconds

Connection = psycopg.Connection[tuple[Any, ...]]

# Local to the transaction, so that they hold behind a transaction pooler and leak to no one.
# The first six fix how types, expressions and values are printed.
_PIN_SETTINGS = """
SELECT pg_catalog.set_config(name, value, true)
FROM (VALUES ('search_path', 'pg_catalog, pg_temp'), ('TimeZone', 'UTC'), ('DateStyle', 'ISO, YMD'),
             ('IntervalStyle', 'postgres'), ('extra_float_digits', '1'), ('bytea_output', 'hex'),
             ('quote_all_identifiers', 'off'), ('standard_conforming_strings', 'on'),
             ('row_security', 'off'), ('jit', 'off'),
             ('lock_timeout', %s), ('statement_timeout', %s)) AS setting (name, value)
"""
_NO_HOST = re.compile(r"@|^(?!/).*(\.\.|[^.,]{64})|^\.")
_AT_IN_PATH = re.compile(r"\w+://[^/]*/[^?]*@")
_CONNECTION_DEFAULTS = {
    "application_name": "backstay",
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}


def read_sql(name: str) -> bytes:
    return files(__package__).joinpath("sql", f"{name}.sql").read_bytes()


@dataclass(frozen=True)
class Source(DataSource):
    settings: SourceSettings = field(repr=False)

    @property
    def database(self) -> str:
        """The database's name as DataHub knows it."""
        named = self.settings.database or _parameters(self.settings, self.name).get("dbname")
        return named or os.environ.get("PGDATABASE") or self.role or ""

    @property
    def role(self) -> str | None:
        return _parameters(self.settings, self.name).get("user")

    @property
    def for_repairs(self) -> "Source":
        """The same database, with the credentials that may change it."""
        url = self.settings.repair_url or self.settings.url
        return replace(self, settings=self.settings.model_copy(update={"url": url}))

    @property
    def in_datahub(self) -> dict[str, str]:
        return {"postgres": self._prefix(self.database)}

    def without_password(self) -> tuple[str, str | None]:
        """A connection string that is safe on a command line, and the password."""
        parameters = _parameters(self.settings, self.name)
        if "sslpassword" in parameters:
            raise UnavailableError(
                "pg_dump would show the URL's sslpassword on its command line; move it to a "
                "connection service file, and name that with service="
            )
        password = parameters.pop("password", None)
        return psycopg.conninfo.make_conninfo(**parameters), password

    @contextmanager
    def connect(self, *, read_only: bool = True) -> Iterator[Connection]:
        """A connection for one job, so that a failure in one cannot spoil the next."""
        parameters = _parameters(self.settings, self.name)
        try:
            # Prepared statements would outlive a change of type, and a pooler's session.
            with TimedConnection.connect(
                psycopg.conninfo.make_conninfo(**parameters),
                autocommit=True,
                prepare_threshold=None,
                client_encoding="utf8",
            ) as connection:
                connection.timeout_seconds = self.settings.query_timeout_seconds
                connection.read_only = read_only
                connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                yield connection
        except psycopg.Error as error:
            raise UnavailableError(f"Source {self.name}: {explain(error)}") from error

    @contextmanager
    def transaction(self, connection: Connection) -> Iterator[None]:
        with connection.transaction():
            self.pin_settings(connection)
            try:
                yield
            finally:
                # A shorter limit on the statements does not hold for the commit.
                expect_answers(connection, self.settings.query_timeout_seconds)

    def pin_settings(self, connection: Connection) -> None:
        timeouts = (self.settings.lock_timeout_seconds, self.settings.query_timeout_seconds)
        connection.execute(_PIN_SETTINGS, list(map(milliseconds, timeouts)))
        expect_answers(connection, self.settings.query_timeout_seconds)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.connect() as connection, self.transaction(connection):
            yield connection


def explain(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return "another transaction holds a lock that the query needs"
    if isinstance(error, psycopg.errors.QueryCanceled):
        return "the query ran past query_timeout_seconds"
    if isinstance(error, psycopg.errors.CharacterNotInRepertoire):
        return "it holds text that is not valid UTF-8"
    if isinstance(error, psycopg.errors.UntranslatableCharacter):
        return "a character cannot be converted between UTF-8 and the database's encoding"
    if isinstance(error, psycopg.DataError | psycopg.IntegrityError):
        # The server's message would quote a row's value.
        return f"a value was refused (SQLSTATE {error.sqlstate})"
    return error.diag.message_primary or str(error).strip().splitlines()[0]


def configured_sources(settings: Settings) -> list[Source]:
    sources = [
        Source(name, source, settings.contracts)
        for name, source in settings.sources.items()
        if source.engine is Engine.POSTGRES
    ]
    for source in sources:
        _parameters(source.settings, source.name)
        _parameters(source.for_repairs.settings, f"{source.name}'s repair_url")
    return sources


def find_source(settings: Settings, name_or_url: str) -> Source:
    """A configured source by its name or address, else the database that the URL names."""
    sources = configured_sources(settings)
    if name_or_url in settings.sources:
        return Source(name_or_url, settings.sources[name_or_url], settings.contracts)
    if (settings.sources or settings.lakes) and name_or_url.replace("-", "_").isidentifier():
        known = ", ".join([*settings.sources, *settings.lakes])
        raise InputError(f"No source is called {name_or_url}. Give a URL, or one of: {known}.")
    given = SourceSettings.model_validate({"url": name_or_url})
    address = _address(given, "given with --source")
    for source in sources:
        if _address(source.settings, source.name) == address:
            own = source.settings.model_copy(update={"url": given.url, "repair_url": None})
            return replace(source, settings=own)
    return Source(address, given, settings.contracts)


def is_address(name: str) -> bool:
    """True of a source that was only ever given by its URL."""
    return ":" in name and "/" in name


def _address(settings: SourceSettings, name: str) -> str:
    """Which database a URL names, whoever connects to it."""
    parameters = _parameters(settings, name)
    host = parameters.get("host") or parameters.get("service") or "localhost"
    return f"{host}:{parameters.get('port', 5432)}/{parameters.get('dbname', '')}"


def _parameters(settings: SourceSettings, name: str) -> dict[str, str]:
    return connection_parameters(settings.url, f"source {name}")


def connection_parameters(url: SecretStr, what: str) -> dict[str, str]:
    try:
        parameters = conninfo_to_dict(url.get_secret_value())
    except psycopg.Error:
        parameters = {}  # libpq's message would quote the URL, and with it the password.
    # A bare @ or / in a password puts the rest of it into the address, and so into errors.
    host, port = str(parameters.get("host", "")), str(parameters.get("port", ""))
    has_spilled = _AT_IN_PATH.match(url.get_secret_value()) or port.strip("0123456789,")
    if not parameters or has_spilled or _NO_HOST.search(host):
        raise InputError(
            f"The {what} is not a PostgreSQL URL. Write it as "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with @, / and % in a password "
            "percent-encoded."
        )
    return _CONNECTION_DEFAULTS | {key: str(value) for key, value in parameters.items()}
