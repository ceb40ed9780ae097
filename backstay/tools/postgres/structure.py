"""Where the structure for a migration check comes from: a live source, or a schema dump."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from backstay.checks.migration_files import Ledger, Tool
from backstay.checks.statements import Statement, statements_of
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.migration import Failure
from backstay.domain.schema import TableName
from backstay.settings.files import read_text
from backstay.tools.postgres.catalog import text_of
from backstay.tools.postgres.dump import dump
from backstay.tools.postgres.ledgers import read_ledgers
from backstay.tools.postgres.pooler import is_behind_transaction_pooler
from backstay.tools.postgres.server import Server
from backstay.tools.postgres.source import Source, read_sql
from backstay.tools.system.temporary import temporary_folder

MAX_DUMP_BYTES = 100_000_000

_DUMPED_FROM = re.compile(r"^-- Dumped from database version (\d+)", re.MULTILINE)
_RELATIONS = ("create_stmt", "create_foreign_table_stmt", "create_table_as_stmt", "view_stmt")
_SELECTION = ["--no-owner", "--no-privileges", "--no-tablespaces"]
_SELECTION += ["--exclude-schema=backstay_audit"]
_ENCODING = re.compile(r"^SET client_encoding = .*", re.MULTILINE)


@dataclass(frozen=True)
class Structure:
    version: int | None
    search_path: str
    # The statements of a dump file. A live source is dumped once the copy's server is running.
    dumped: tuple[Statement, ...] = ()
    # The rest is known only of a live source.
    source: Source | None = None
    roles: frozenset[str] = frozenset()
    with_rows: frozenset[TableName] = frozenset()
    ledgers: Mapping[Tool, Ledger] = field(default_factory=dict)
    # SQL_ASCII is dumped as it is, since one byte that is not UTF-8 would fail a conversion.
    dump_encoding: str = "UTF8"

    def may_have_rows(self, table: TableName) -> bool:
        """A dump does not say which tables have rows, so all of them are assumed to."""
        return self.source is None or table in self.with_rows

    def statements(self, server: Server) -> tuple[Statement, ...]:
        if self.source is None:
            return self.dumped
        with temporary_folder("structure") as scratch:
            file = Path(scratch, "structure.sql")
            try:
                dump(self.source, server, file, [*_SELECTION, f"--encoding={self.dump_encoding}"])
            except UnavailableError as error:
                raise UnavailableError(
                    f"The structure of {self.source.name} could not be copied: {error}. The role "
                    "needs SELECT on every table, as from pg_read_all_data; or give --dump."
                ) from error
            text = _ENCODING.sub("", text_of(file.read_bytes()), count=1)
            return _split(self.source.name, text)


def from_source(source: Source, search_path: str | None, version: int | None) -> Structure:
    if is_behind_transaction_pooler(source):
        raise InputError(
            f"{source.name} is behind a pooler in transaction mode, which pg_dump would disturb. "
            "Give a direct or session-mode URL with --source, or a dump with --dump."
        )
    with source.reading() as connection:
        ((roles, with_rows, own_path),) = connection.execute(read_sql("structure"))
        is_raw = connection.info.parameter_status("server_encoding") == "SQL_ASCII"
        return Structure(
            version or connection.info.server_version // 10_000,
            search_path or own_path,
            source=source,
            roles=frozenset(map(text_of, roles)),
            with_rows=frozenset(TableName(*map(text_of, name)) for name in with_rows),
            ledgers=read_ledgers(connection, search_path or own_path),
            dump_encoding="SQL_ASCII" if is_raw else "UTF8",
        )


def from_dump(file: Path, search_path: str | None, version: int | None) -> Structure:
    try:
        text = read_text(file, MAX_DUMP_BYTES)
        dumped = _split(str(file), text)
        # A dump that failed leaves an empty file, and any migration would pass against that.
        if not any(each.kind in _RELATIONS for each in dumped):
            raise InputError(f"{file} creates no table.")
    except InputError as error:
        raise InputError(f"{error} --dump takes what `pg_dump --schema-only` prints.") from None
    stated = _DUMPED_FROM.search(text)
    return Structure(
        version or (int(stated[1]) if stated else None), search_path or "public", dumped
    )


def _split(name: str, text: str) -> tuple[Statement, ...]:
    found = statements_of(name, text)
    if isinstance(found, Failure):
        raise InputError(f"The schema dump cannot be read at {found.place}: {found.error}.")
    return found
