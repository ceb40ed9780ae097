"""A copy of part of a database's structure, with no rows, on a throwaway server of its version."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from backstay.checks.side_effects import statements_of
from backstay.domain.errors import UnavailableError
from backstay.domain.schema import TableName
from backstay.settings import SourceSettings
from backstay.tools.postgres.dump import dump, run_client
from backstay.tools.postgres.pooler import is_behind_transaction_pooler
from backstay.tools.postgres.server import Server, cloned_server
from backstay.tools.postgres.source import Connection, Source, explain, read_sql
from backstay.tools.system.programs import Say
from backstay.tools.system.temporary import temporary_folder

_NAME = "backstay_shadow"
_ARCHIVE = ("--format=custom", "--no-publications")
# Not postgres: the source's roles are created in the shadow, as ordinary ones.
SUPERUSER = "backstay_shadow_admin"


@dataclass(frozen=True)
class Shadow:
    source: Source
    # Why parts of it are missing. That matters only if a repair needs them.
    problems: list[str]
    server: Server
    folder: Path
    # The source's role that would run the repair, as SQL. The copy's own role stands in for it.
    repairer: str
    # One for the whole rehearsal, since each new session would read the catalog afresh.
    connection: Connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.source.transaction(self.connection):
            yield self.connection

    def dump(self, *, in_any_order: bool = False) -> list[str]:
        """The copy as pg_dump prints it, statement by statement."""
        file = self.folder / "state.sql"
        dump(_source(self.server.url()), self.server, file, [], comments=True)
        text = file.read_text(encoding="utf-8")
        text = text.replace(f" OWNER TO {_NAME};", f" OWNER TO {self.repairer};")
        return statements_of(text, in_any_order=in_any_order)


@contextmanager
def shadow_of(
    source: Source, relations: Collection[TableName], say: Say, database: str | None = None
) -> Iterator[Shadow]:
    """Holds the relations, what they need, and the database's schemas, types and functions."""
    names = {"schemas": [r.schema for r in relations], "names": [r.name for r in relations]}
    if is_behind_transaction_pooler(source):
        raise UnavailableError(
            "the source is behind a pooler in transaction mode; set repair_url to a direct or "
            "session-mode connection"
        )
    with source.reading() as connection:
        parts = connection.execute(read_sql("shadow_parts"), names)
        ((needed, roles, extensions, left_out, repairer),) = parts
        version = connection.info.server_version // 10_000
    with (
        cloned_server(say, version, SUPERUSER) as server,
        temporary_folder("shadow") as scratch,
    ):
        rest, tables = scratch / "rest", scratch / "tables"
        dump(source, server, rest, [*_ARCHIVE, "--exclude-table=*.*"])
        if needed:
            selection = [f"--table={name}" for name in needed]
            dump(source, server, tables, [*_ARCHIVE, *selection], comments=True)
        try:
            server = server.with_database(database)
            problems = _prepare(server, roles, extensions)
            problems += _load(server, rest, tables if needed else None)
        except psycopg.Error as error:
            raise UnavailableError(f"the copy could not be loaded: {explain(error)}") from error
        own = _source(server.url(role=_NAME))
        with own.connect(read_only=False) as connection:
            shadow = Shadow(own, problems, server, scratch, repairer, connection)
            problems += _add(shadow, left_out)
            yield shadow


def _source(url: str) -> Source:
    return Source("shadow", SourceSettings.model_validate({"url": url}))


def _load(server: Server, rest: Path, tables: Path | None) -> list[str]:
    problems: list[str] = []
    # Functions and tables can need each other. A second pass adds what failed in the first.
    for _ in range(2):
        _restore(server, rest, _NAME, "--no-owner", "--no-privileges")
        with psycopg.connect(server.url(), autocommit=True) as admin:
            _open_schemas(admin)
        failures = _restore(server, tables, _NAME, "--no-privileges") if tables else []
        problems += failures
        if not failures:
            break
    return problems + (_grant(server, tables) if tables else [])


def _grant(server: Server, tables: Path) -> list[str]:
    """Only a superuser can grant in another role's name. No function of the source runs for it."""
    contents = run_client([f"{server.programs}/pg_restore", "--list", str(tables)], None).stdout
    if not (grants := re.findall(r"^\d+;(?= 0 0 ACL )", contents, re.MULTILINE)):
        return []
    chosen = tables.with_name("grants")
    chosen.write_text("\n".join(grants))
    return _restore(server, tables, SUPERUSER, f"--use-list={chosen}")


def _add(shadow: Shadow, statements: list[str]) -> list[str]:
    problems = []
    with shadow.transaction() as connection:
        for statement in statements:
            try:
                with connection.transaction():
                    connection.execute(statement.encode(), binary=True)
            except psycopg.ProgrammingError as error:
                problems.append(explain(error))
    return problems


def _prepare(server: Server, roles: list[str], extensions: list[list[str]]) -> list[str]:
    """The copy is loaded by an ordinary role, since loading it can run the source's functions."""
    problems, loader = [], sql.Identifier(_NAME)
    with psycopg.connect(server.url(), autocommit=True) as admin:
        admin.execute(sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(loader, server.password))
        database = sql.Identifier(server.database)
        admin.execute(sql.SQL("ALTER DATABASE {} OWNER TO {}").format(database, loader))
        for role in set(roles) - {_NAME, SUPERUSER}:
            admin.execute(sql.SQL("CREATE ROLE {} ROLE {}").format(sql.Identifier(role), loader))
        for extension, schema in (map(sql.Identifier, pair) for pair in extensions):
            with suppress(psycopg.errors.ReservedName):
                admin.execute(sql.SQL("CREATE SCHEMA IF NOT EXISTS {}").format(schema))
            try:
                create = sql.SQL("CREATE EXTENSION IF NOT EXISTS {} SCHEMA {} CASCADE")
                admin.execute(create.format(extension, schema))
            except psycopg.Error as error:
                problems.append(error.diag.message_primary or "an extension is missing")
        _open_schemas(admin)
    return problems


def _open_schemas(admin: Connection) -> None:
    """A role can be made an owner only where it may create objects."""
    schemas = admin.execute("SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_'").fetchall()
    listed = sql.SQL(", ").join(sql.Identifier(name) for (name,) in schemas)
    admin.execute(sql.SQL("GRANT ALL ON SCHEMA {} TO PUBLIC").format(listed))


def _restore(server: Server, file: Path, role: str, *options: str) -> list[str]:
    where = make_conninfo(host="127.0.0.1", port=server.port, dbname=server.database, user=role)
    address = f"--dbname={where}"
    command = [f"{server.programs}/pg_restore", "--no-tablespaces", "--no-password", *options]
    done = run_client([*command, address, str(file)], server.password, isolated=True)
    return [
        line.partition("ERROR:")[2].strip() for line in done.stderr.splitlines() if "ERROR:" in line
    ]
