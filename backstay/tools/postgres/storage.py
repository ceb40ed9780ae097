"""When tables were changed, written to and built from scratch, by PostgreSQL's own counters."""

from collections.abc import Sequence

import psycopg
from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Source

_STORAGE = """
SELECT n.nspname, c.relname, c.relkind = 'm', c.oid::bigint, c.relfilenode::bigint
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'm')
  AND (n.nspname::text, c.relname::text) IN (SELECT * FROM unnest(%s::text[], %s::text[]))
"""
_CHANGES = """
WITH relation AS (SELECT to_regclass(format('%%I.%%I', %s::text, %s::text)) AS oid)
SELECT written::text
FROM (SELECT a.xmin FROM pg_attribute a, relation r WHERE a.attrelid = r.oid AND a.attnum > 0
      UNION ALL
      SELECT w.xmin FROM pg_rewrite w, relation r WHERE w.ev_class = r.oid) AS part (written)
ORDER BY age(written)
"""
_WRITTEN_BETWEEN = """
SELECT EXISTS (SELECT FROM {}
               WHERE age(xmin) <= age({}::xid) AND age(xmin) > coalesce(age({}::xid), -1))
"""


def read_changes(source: Source, table: TableName) -> list[str]:
    """The transactions that wrote its columns and its definition as they are now, newest first."""
    with source.reading() as connection:
        return [each for (each,) in connection.execute(_CHANGES, [table.schema, table.name])]


def was_written_between(source: Source, table: TableName, first: str, last: str | None) -> bool:
    """Whether it holds a row from between two transactions, or since the first.

    True if the role may not look.
    """
    with source.reading() as connection:
        try:
            with connection.transaction():
                query = sql.SQL(_WRITTEN_BETWEEN).format(identifier(table), first, last)
                ((found,),) = connection.execute(query)
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.QueryCanceled):
            return True
    return bool(found)


def read_storage(source: Source, tables: Sequence[ProtectedTable]) -> dict[TableName, int]:
    """A number that is higher for a later rebuild. Views hold no rows, and are left out.

    PostgreSQL numbers new tables and new files from one counter. TRUNCATE and REFRESH give a
    table a new file, but so does VACUUM FULL. dbt makes a new table, so only that counts for its.
    """
    names = [table.name.schema for table in tables], [table.name.name for table in tables]
    of_dbt = {table.name for table in tables if table.dbt}
    with source.reading() as connection:
        rows = connection.execute(_STORAGE, names).fetchall()
    return {
        name: oid if name in of_dbt and not is_materialized_view else max(oid, file)
        for schema, table, is_materialized_view, oid, file in rows
        for name in [TableName(schema, table)]
    }
