"""The tables that hold a PostgreSQL table's rows: itself, its partitions or its children."""

from collections.abc import Callable

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.errors import RefusedError
from backstay.domain.quarantine import InheritedTable, QuarantinedRows
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.postgres.source import read_sql
from backstay.tools.rows.mover import Fetch, require_own_names

Describe = Callable[[TableName], Shape]

_TABLES = """
SELECT c.oid::text, n.nspname::text, c.relname::text, c.relkind = 'f', c.relispartition
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid IN {}
"""
_NUMBERS = "SELECT part::text, min(number), max(number) FROM {} GROUP BY part ORDER BY part"


def tree_of(shape: Shape) -> sql.Composed:
    """A subquery for the oids of the table and its partitions or children."""
    return sql.SQL("({})").format(sql.SQL(read_sql("tree").decode()).format(table=shape.identity))


def about_tree(name: str, shape: Shape) -> sql.Composed:
    return sql.SQL(read_sql(name).decode()).format(table=shape.identity, tree=tree_of(shape))


def tables_of(fetch: Fetch, shape: Shape) -> dict[str, TableName]:
    """The table and its partitions or children, by oid."""
    found = fetch(sql.SQL(_TABLES).format(tree_of(shape)))
    return {oid: TableName(schema, name) for oid, schema, name, *_ in found}


def members_of(
    fetch: Fetch, describe: Describe, shape: Shape, picked: str
) -> tuple[InheritedTable, ...]:
    """Where the picked rows are. Empty without inheritance, as a row finds its own partition."""
    tables = {oid: rest for oid, *rest in fetch(sql.SQL(_TABLES).format(tree_of(shape)))}
    inherits = any(oid != shape.identity and not each[-1] for oid, each in tables.items())
    members = []
    for oid, first, last in fetch(sql.SQL(_NUMBERS).format(sql.SQL(picked))):
        schema, name, is_foreign, _ = tables[oid]
        if is_foreign:
            raise RefusedError(
                f"Some of the rows are in the foreign table {schema}.{name}, which cannot share "
                "one transaction with the quarantine table. Quarantine them in their own database."
            )
        if inherits:
            require_own_names(own := describe(TableName(schema, name)))
            added = tuple(field for field in own.fields if field.name not in shape.types)
            members.append(InheritedTable(own.name, oid, added, first, last))
    return tuple(members)


def find_member(
    tables: dict[str, TableName], quarantined: QuarantinedRows, shape: Shape, member: InheritedTable
) -> TableName:
    """Finds the child table by its name, or by its oid if it was renamed."""
    if member.table in tables.values():
        return member.table
    if shape.identity == quarantined.identity and member.identity in tables:
        return tables[member.identity]
    raise RefusedError(
        f"Rows {member.first}-{member.last} came from {member.table}, which is gone or does not "
        f"inherit from {shape.name} any more. Create it again as a child, or name other rows."
    )


def only(table: TableName) -> sql.Composed:
    return sql.SQL("ONLY {}").format(identifier(table))
