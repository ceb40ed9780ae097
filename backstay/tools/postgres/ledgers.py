"""Which migrations a database has had, from the tables that migration tools keep in it."""

import psycopg

from backstay.checks.migration_files import Ledger, Tool, Version, version_of
from backstay.tools.postgres.source import Connection

_FLYWAY = """
SELECT version, type FROM flyway_schema_history
WHERE success AND version IS NOT NULL ORDER BY installed_rank
"""
_QUERIES = {
    Tool.FLYWAY: _FLYWAY,
    # A dirty version broke off, and has to run again.
    Tool.GOLANG_MIGRATE: "SELECT (version - dirty::int)::text, 'BASELINE' FROM schema_migrations",
    Tool.DBMATE: "SELECT version::text, 'SQL' FROM schema_migrations",
}


def read_ledgers(connection: Connection, search_path: str) -> dict[Tool, Ledger]:
    """Leaves out those that are missing, empty or unreadable."""
    ledgers = {}
    for tool, query in _QUERIES.items():
        try:
            with connection.transaction(force_rollback=True):
                connection.execute("SELECT set_config('search_path', %s, true)", [search_path])
                rows = connection.execute(query).fetchall()
        except psycopg.ProgrammingError:
            continue
        if rows:
            ledgers[tool] = _ledger(f"{tool}'s ledger", rows)
    return ledgers


def _ledger(name: str, rows: list[tuple[str, str]]) -> Ledger:
    applied: set[Version] = set()
    up_to = None
    for text, kind in rows:
        if kind.endswith("BASELINE"):
            up_to = version_of(text) if not text.startswith("-") else None
        elif kind.startswith(("UNDO", "DELETE")):
            applied.discard(version_of(text))
        else:
            applied.add(version_of(text))
    return Ledger(name, frozenset(applied), up_to)
