"""Names as SQL, and SQL composed from parts."""

from collections.abc import Iterable

from psycopg import sql

from backstay.checks.type_names import is_type_name
from backstay.domain.errors import RefusedError
from backstay.domain.schema import TableName


def composed(template: str, *parts: object) -> sql.Composed:
    """Fills each `{}`. A part that is not SQL already becomes a literal."""
    return sql.SQL(template).format(*parts)


def joined(parts: Iterable[sql.Composable | None], separator: str = ", ") -> sql.Composed:
    return sql.SQL(separator).join(part for part in parts if part is not None)


def identifier(table: TableName) -> sql.Identifier:
    return sql.Identifier(table.schema, table.name)


def column(name: str) -> sql.Identifier:
    return sql.Identifier("t", name)


def type_sql(name: str) -> sql.SQL:
    """A pinned type may have come from DataHub, where anyone with a token can write anything."""
    if not is_type_name(name):
        raise RefusedError("the pinned type is not the name of a PostgreSQL type")
    return sql.SQL(name)
