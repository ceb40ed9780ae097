"""Logical replication: who subscribes to a table's rows, and who would stall on a new table."""

from collections.abc import Iterator

from psycopg import sql

from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.postgres.inheritance import tree_of
from backstay.tools.rows.mover import Fetch

_OF_TABLE = """
SELECT pubname::text FROM pg_publication_tables WHERE (schemaname, tablename) = ({}, {}) ORDER BY 1
"""
# A partition may be published under the name of a table above it. A slot with another plug-in
# than pgoutput needs no publication to decode every table.
_OF_ROWS = """
SELECT 'the publication ' || p.pubname
FROM pg_publication p
JOIN pg_publication_tables USING (pubname)
JOIN pg_namespace n ON n.nspname = schemaname
JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, tablename)
WHERE (p.pubdelete OR p.pubinsert)
  AND (c.oid IN {tree} OR c.oid IN (SELECT relid FROM pg_partition_ancestors({table}::oid)))
UNION
SELECT 'the replication slot ' || slot_name FROM pg_replication_slots
WHERE database = current_database() AND plugin <> 'pgoutput'
  AND EXISTS (SELECT FROM pg_class WHERE oid IN {tree} AND relpersistence = 'p')
ORDER BY 1
"""


def publication_of(fetch: Fetch, table: TableName) -> str | None:
    """Ask after creating or widening a table: its first row stalls a subscriber that lacks it."""
    found = fetch(sql.SQL(_OF_TABLE).format(table.schema, table.name))
    return found[0][0] if found else None


def replication_hazards(fetch: Fetch, shape: Shape) -> Iterator[Hazard]:
    if found := fetch(sql.SQL(_OF_ROWS).format(tree=tree_of(shape), table=shape.identity)):
        yield Hazard(
            HazardKind.REPLICATED,
            "Subscribers and change data capture see these rows deleted, and inserted again if "
            f"they are reinstated, through {', '.join(name for (name,) in found)}.",
        )
