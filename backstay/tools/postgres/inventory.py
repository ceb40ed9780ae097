"""What a database holds, for discovery."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from backstay.domain.schema import DeclaredColumn, TableName
from backstay.tools.postgres.catalog import RelationFilter, read_snapshot
from backstay.tools.postgres.source import Source, read_sql


@dataclass(frozen=True)
class ListedRelation:
    is_view: bool
    columns: tuple[DeclaredColumn, ...] = ()
    reads: tuple[TableName, ...] = ()
    is_partition: bool = False


def read_inventory(source: Source) -> dict[TableName, ListedRelation]:
    with source.reading() as connection:
        documents = connection.execute(read_sql("inventory")).fetchall()
    rows = (json.loads(document.decode(errors="replace")) for (document,) in documents)
    return {
        TableName(schema, name): ListedRelation(
            is_view,
            tuple(DeclaredColumn(*column) for column in columns),
            tuple(TableName(*table) for table in reads),
            is_partition,
        )
        for schema, name, is_view, is_partition, columns, reads in rows
    }


def read_view_definitions(source: Source, views: Collection[TableName]) -> dict[TableName, str]:
    """Leaves out those that are locked just now, or cannot be read."""
    if not views:
        return {}
    snapshot = read_snapshot(
        source, RelationFilter(views), lambda found: [each.oid for each in found]
    )
    return {each.name: each.view.text for each in snapshot.relations.values() if each.view}
