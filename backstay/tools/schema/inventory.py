"""What any source holds, and the SQL that builds it, in PostgreSQL's dialect."""

from collections.abc import Collection
from dataclasses import replace

from backstay.checks.sql_tree import statement_of, tables_named_in
from backstay.domain.schema import Column, DeclaredColumn, TableName
from backstay.tools.data_source import DataSource
from backstay.tools.dbt.manifest import DbtNode, read_manifest
from backstay.tools.engines import dialect_of
from backstay.tools.iceberg.lake import Lake
from backstay.tools.live.source import LiveSource
from backstay.tools.postgres import inventory as on_postgres
from backstay.tools.postgres.inventory import ListedRelation
from backstay.tools.postgres.source import Source
from backstay.tools.schema.description import of_lake, read_tables


def read_inventory(source: DataSource) -> dict[TableName, ListedRelation]:
    if isinstance(source, Lake):
        relations = of_lake(source, None, {}).relations
        return {
            name: ListedRelation(False, _declared(each.columns)) for name, each in relations.items()
        }
    if isinstance(source, LiveSource):
        return {
            table.name: ListedRelation(
                table.is_view,
                _declared(table.columns),
                tuple(
                    tables_named_in(statement_of(_translated(source, table.name, table.definition)))
                ),
            )
            for table in read_tables(source, None)
        }
    assert isinstance(source, Source)
    return on_postgres.read_inventory(source)


def read_view_definitions(source: DataSource, views: Collection[TableName]) -> dict[TableName, str]:
    """Leaves out those that cannot be read or translated."""
    if isinstance(source, Source):
        return on_postgres.read_view_definitions(source, views)
    if not (views and isinstance(source, LiveSource)):
        return {}
    found = {t.name: _translated(source, t.name, t.definition) for t in read_tables(source, views)}
    return {name: text for name, text in found.items() if text}


def read_dbt_nodes(source: DataSource) -> dict[TableName, DbtNode]:
    nodes = read_manifest(source.dbt_manifest) if source.dbt_manifest else {}
    if not isinstance(source, LiveSource):
        return nodes
    return {n: replace(node, sql=_translated(source, n, node.sql)) for n, node in nodes.items()}


def _translated(source: LiveSource, name: TableName, query: str | None) -> str | None:
    return query and dialect_of(source).as_postgres(query, source.database, name.schema)


def _declared(columns: Collection[Column]) -> tuple[DeclaredColumn, ...]:
    return tuple(DeclaredColumn(each.name, each.type, each.nullable) for each in columns)
