"""Which migrations a database has had, from the tables that migration tools keep in it."""

from typing import Any

import psycopg

from backstay.checks.migration_files import Ledger, Tool, Version, version_of
from backstay.tools.postgres.source import Connection

_FLYWAY = """
SELECT version, type, script, checksum FROM flyway_schema_history
WHERE success ORDER BY installed_rank
"""
_SQITCH = """
SELECT project, change, row_number() OVER (PARTITION BY project, change) FROM sqitch.changes
"""
_QUERIES = {
    Tool.FLYWAY: _FLYWAY,
    # A dirty version broke off, and has to run again.
    Tool.GOLANG_MIGRATE: "SELECT (version - dirty::int)::text, 'BASELINE' FROM schema_migrations",
    Tool.DBMATE: "SELECT version::text, 'SQL' FROM schema_migrations",
    Tool.SQITCH: _SQITCH,
}


def read_ledgers(connection: Connection, search_path: str) -> dict[Tool, Ledger]:
    """Leaves out those that are missing, empty or unreadable."""
    ledgers: dict[Tool, Ledger] = {}
    for tool, query in _QUERIES.items():
        try:
            with connection.transaction(force_rollback=True):
                connection.execute("SELECT set_config('search_path', %s, true)", [search_path])
                rows = connection.execute(query).fetchall()
        except psycopg.ProgrammingError:
            continue
        name = f"{tool}'s ledger"
        if rows and tool is Tool.SQITCH:
            ledgers[tool] = Ledger(name, changes=frozenset(rows))
        elif rows:
            ledgers[tool] = _ledger(name, rows)
    return ledgers


def _ledger(name: str, rows: list[tuple[Any, ...]]) -> Ledger:
    applied: set[Version] = set()
    up_to, checksums = None, {}
    for text, kind, *file in rows:
        if text is None:
            checksums[file[0].rpartition("/")[2]] = file[1]
        elif kind.endswith("BASELINE"):
            up_to = version_of(text) if not text.startswith("-") else None
        elif kind.startswith(("UNDO", "DELETE")):
            applied.discard(version_of(text))
        else:
            applied.add(version_of(text))
    return Ledger(name, frozenset(applied), up_to, frozenset(checksums.items()))
