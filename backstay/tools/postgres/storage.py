"""In which order tables were last built from scratch, read from the catalog alone."""

from collections.abc import Sequence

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
