"""What a database records of its own past: migrations with their times, and comments."""

from collections.abc import Iterator
from datetime import UTC, datetime

import psycopg
from psycopg import sql

from backstay.domain.origin import Clue, ClueKind
from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Connection

_MOST_ENTRIES = 50
# Each tool's table, and SQL for an entry's time, its name and who ran it. Other tools keep no time.
_LEDGERS = {
    "flyway_schema_history": "installed_on, concat_ws(' ', version, description), installed_by",
    "databasechangelog": "dateexecuted, concat_ws(' ', id, description, comments), author",
    "django_migrations": "applied, concat_ws(' ', app, name), NULL",
    "_prisma_migrations": "finished_at, migration_name, NULL",
    "changes": "committed_at, concat_ws(': ', change, nullif(note, '')), committer_name",
}
_FIND_LEDGERS = """
SELECT n.nspname::text, c.relname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = ANY (%s) AND (c.relname <> 'changes' OR n.nspname = 'sqitch')
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
LIMIT 20
"""
_ENTRIES = """
SELECT at::timestamptz, name, by::text FROM (SELECT {} FROM {}) AS entry (at, name, by)
WHERE at BETWEEN {} AND {} ORDER BY at DESC LIMIT {}
"""
_COMMENTS = """
SELECT a.attname::text, d.description
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_description d ON (d.objoid, d.classoid) = (c.oid, 'pg_class'::regclass)
LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, d.objsubid)
WHERE (n.nspname, c.relname) = (%s, %s) AND (d.objsubid = 0 OR a.attname = %s)
ORDER BY d.objsubid DESC
"""


def migrations_between(connection: Connection, start: datetime, end: datetime) -> Iterator[Clue]:
    for schema, table in connection.execute(_FIND_LEDGERS, [list(_LEDGERS)]).fetchall():
        parts = sql.SQL(_LEDGERS[table]), sql.Identifier(schema, table), start, end, _MOST_ENTRIES
        try:
            with connection.transaction():
                entries = connection.execute(sql.SQL(_ENTRIES).format(*parts)).fetchall()
        except psycopg.ProgrammingError:  # A table of that name, but not that tool's.
            continue
        for at, name, by in entries:
            text = f"{name} (by {by})" if by else name
            yield Clue(ClueKind.MIGRATION, text, at.astimezone(UTC), by)


def comments_on(connection: Connection, table: TableName, column: str | None) -> Iterator[Clue]:
    for name, text in connection.execute(_COMMENTS, [table.schema, table.name, column]).fetchall():
        yield Clue(ClueKind.COMMENT, f"on {table}{f'.{name}' if name else ''}: {text}")
