"""A whole database's structure on a throwaway server, for SQL that nobody has vetted.

The dump and the migrations run as an ordinary role, one statement at a time and never through psql.
So they reach no file, program or other server.
"""

import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import psycopg
from psycopg import sql

from backstay.checks.migration_files import Ledger, Migration, Tool
from backstay.checks.sql_tree import walk
from backstay.checks.statements import Statement
from backstay.domain.errors import UnavailableError
from backstay.domain.schema import TableName
from backstay.settings import SourceSettings
from backstay.tools.postgres.ledgers import read_ledgers
from backstay.tools.postgres.sandbox_publications import create_publications
from backstay.tools.postgres.server import cloned_server
from backstay.tools.postgres.shadow import SUPERUSER
from backstay.tools.postgres.source import Connection, Source, explain
from backstay.tools.postgres.structure import Structure
from backstay.tools.system.programs import Say

ROLE = "backstay_migrator"
_LOAD_SECONDS = 600
# Prose in a migration's rows looks like any number of roles.
_MAX_GUESSED_ROLES = 2_000
_SETTINGS = {
    # Foreign keys would refuse rows that refer to the rows which a copy lacks.
    "session_replication_role": "replica",
    "temp_file_limit": "1GB",
    "jit": "off",
    "synchronous_commit": "off",
}
# Only a superuser may create these, and they reach nothing outside the database.
_SELF_CONTAINED = {"bloom", "earthdistance", "hll", "moddatetime", "pg_stat_statements"}
_SELF_CONTAINED |= {"postgis", "postgis_topology", "vector"}
_NAME = r'(?:"[^"\n]+"|\w+)'
_EXTENSION = re.compile(
    rf"\bCREATE\s+EXTENSION\s+(?:IF\s+NOT\s+EXISTS\s+)?({_NAME})"
    rf"(?:\s+WITH)?(?:\s+SCHEMA\s+({_NAME}))?",
    re.IGNORECASE,
)
_NEW_ROLE = re.compile(rf"\bCREATE\s+(?:ROLE|USER|GROUP)\s+({_NAME})", re.IGNORECASE)
_ANY_ROLE = re.compile(rf"\b(?:TO|AUTHORIZATION)\s+({_NAME}(?:\s*,\s*{_NAME})*)", re.IGNORECASE)
# Without one of these, a table would not compare as it does in the source.
_SHAPING = {"create_stmt", "create_foreign_table_stmt", "create_table_as_stmt", "view_stmt"}
_SHAPING |= {"alter_table_stmt", "create_policy_stmt"}
_NEEDED_LATER = {"create_extension_stmt", "create_function_stmt", "define_stmt"}
_NEEDED_LATER |= {"create_domain_stmt", "composite_type_stmt", "index_stmt", "create_trig_stmt"}
# Most of a dump, which then need not be parsed.
_DDL = ("CREATE", "ALTER", "GRANT", "COMMENT")
_SUBJECTS = ("relation", "view", "table", "into", "base_stmt")
_READER = Source("copy", SourceSettings.model_validate({"url": "", "query_timeout_seconds": 600}))


@dataclass
class Sandbox:
    connection: Connection
    version: int
    structure: Structure
    _admin: Connection
    # The schemas and extensions that were made for the scripts, and that they may make again.
    prepared: set[str]
    # For other connections as the same ordinary role.
    url: str = field(repr=False)
    # The tables that could not be copied whole, and whatever else is missing, each with why.
    failed_tables: dict[TableName, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    is_out_of_time: bool = False

    @property
    def ledgers(self) -> dict[Tool, Ledger]:
        if self.structure.source:
            return dict(self.structure.ledgers)
        return read_ledgers(self.connection, self.structure.search_path)

    @property
    def source(self) -> Source:
        return Source("copy", SourceSettings.model_validate({"url": self.url}))

    @property
    def is_in_transaction(self) -> bool:
        return self.connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    @contextmanager
    def reading(self, *, commits: bool = False) -> Iterator[Connection]:
        """Sees what the migration has not committed, and leaves its settings as they are."""
        with self.connection.transaction(force_rollback=not commits):
            _READER.pin_settings(self.connection)
            yield self.connection

    @contextmanager
    def limited(self, seconds: float) -> Iterator[None]:
        """Ends the session from outside, since a script can lift or catch its own timeouts."""
        backend = self.connection.info.backend_pid

        def end() -> None:
            self.is_out_of_time = True
            self._admin.execute("SELECT pg_terminate_backend(%s)", [backend])

        timer = threading.Timer(seconds, end)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()  # If it has fired, it may still be using the connection.

    def execute(self, statement: Statement) -> None:
        if statement.text[:4].upper() == "COPY" and "filename" not in statement.fields:
            return  # Its rows would come from the client, or go there.
        if not statement.text[:7].upper().startswith(_DDL) and _gives_rows(statement):
            # Streamed, so that a huge result is not kept.
            for _ in self.connection.cursor().stream(statement.text.encode()):
                pass
        else:
            # In binary mode, the server refuses a second statement.
            self.connection.execute(statement.text.encode(), binary=True)

    def load(self, dumped: Sequence[Statement]) -> None:
        has_begun = False  # A dump made with --clean starts by dropping what is not there.
        for statement in dumped:
            has_begun = has_begun or statement.text[:6].upper() == "CREATE"
            try:
                self.execute(statement)
            except psycopg.Error as error:
                if self.connection.closed:
                    raise
                if has_begun:
                    self._note_gap(statement, explain(error))
        self.connection.commit()
        self.connection.execute("RESET ALL")
        self.populate_views()

    def _note_gap(self, statement: Statement, why: str) -> None:
        if statement.kind in _SHAPING or statement.fields.get("unique"):
            head = {key: value for key, value in statement.fields.items() if key in _SUBJECTS}
            subject = next((node for node in walk(head) if "relname" in node), None)
            if subject and not is_only_owner(statement):
                name = TableName(subject.get("schemaname", "public"), subject["relname"])
                self.failed_tables.setdefault(name, why)
        elif statement.kind in _NEEDED_LATER and why not in self.missing:
            self.missing.append(why)

    def populate_views(self) -> None:
        """A dump leaves materialized views in a state in which they cannot be read."""
        views = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'm' ORDER BY oid"
        for (view,) in self.connection.execute(views).fetchall():
            with suppress(psycopg.Error):
                self.connection.execute(f"REFRESH MATERIALIZED VIEW {view}".encode())


@contextmanager
def sandbox_of(
    structure: Structure, migrations: Sequence[Migration], say: Say, database: str | None = None
) -> Iterator[Sandbox]:
    with cloned_server(say, structure.version, SUPERUSER) as server:
        dumped, password = structure.statements(server), secrets.token_hex(16)
        scripts = [*(each.text for each in dumped), *(each.script for each in migrations)]
        try:
            server = server.with_database(database)
            with _connect(server.url()) as admin:
                prepared = _prepare(admin, structure, password, "\n".join(scripts))
                create_publications(admin, dumped, ROLE)
                url = replace(server, password=password).url(role=ROLE)
                with _connect(url) as connection:
                    version = connection.info.server_version // 10_000
                    sandbox = Sandbox(connection, version, structure, admin, prepared, url)
                    with sandbox.limited(_LOAD_SECONDS):
                        sandbox.load(dumped)
                    yield sandbox
        except psycopg.Error as error:
            raise UnavailableError(f"The throwaway copy failed: {explain(error)}.") from error


def is_only_owner(statement: Statement) -> bool:
    commands = statement.fields.get("cmds", ()) if statement.kind == "alter_table_stmt" else ()
    return {command["alter_table_cmd"]["subtype"] for command in commands} == {"AT_ChangeOwner"}


def _connect(url: str) -> "closing[Connection]":
    return closing(
        psycopg.connect(
            url, autocommit=True, prepare_threshold=None, client_encoding="utf8", options=""
        )
    )


def _gives_rows(statement: Statement) -> bool:
    return statement.kind == "select_stmt" and "into_clause" not in statement.fields


def _prepare(admin: Connection, structure: Structure, password: str, scripts: str) -> set[str]:
    """All that needs a superuser happens here, before any of the scripts' SQL has run."""
    role, prepared = sql.Identifier(ROLE), set()

    def run(template: str, *parts: sql.Composable | str) -> None:
        admin.execute(sql.SQL(template).format(*parts))

    run("CREATE ROLE {} LOGIN BYPASSRLS PASSWORD {}", role, password)
    run("ALTER DATABASE {} OWNER TO {}", sql.Identifier(admin.info.dbname), role)
    run("ALTER SCHEMA public OWNER TO {}", role)
    for name, value in _SETTINGS.items():
        run("ALTER ROLE {} SET {} = {}", role, sql.Identifier(name), value)
    admin.execute("SELECT set_config('search_path', %s, false)", [structure.search_path])
    run("ALTER ROLE {} SET search_path FROM CURRENT", role)
    admin.execute("RESET search_path")

    # A dump lists no roles, so any name that could be one is made one.
    known = structure.roles if structure.source else _names(_ANY_ROLE.findall(scripts))
    for name in known | _names(_NEW_ROLE.findall(scripts)):
        with suppress(psycopg.ProgrammingError):  # The name is taken or reserved.
            run("CREATE ROLE {} ROLE {}", sql.Identifier(name), role)
    for extension, schema in _EXTENSION.findall(scripts):
        extension, schema = _unquoted(extension), _unquoted(schema or "public")
        if extension in _SELF_CONTAINED:
            with suppress(psycopg.Error), admin.transaction():  # The script will say why not.
                place = sql.Identifier(schema)
                run("CREATE SCHEMA IF NOT EXISTS {} AUTHORIZATION {}", place, role)
                run("CREATE EXTENSION {} SCHEMA {} CASCADE", sql.Identifier(extension), place)
                prepared |= {extension, schema}
    return prepared


def _names(lists: Iterable[str]) -> frozenset[str]:
    names = dict.fromkeys(_unquoted(name) for each in lists for name in re.findall(_NAME, each))
    return frozenset(islice(names, _MAX_GUESSED_ROLES))


def _unquoted(name: str) -> str:
    return name.strip('"') if name.startswith('"') else name.lower()
