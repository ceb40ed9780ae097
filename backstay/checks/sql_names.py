"""Names as SQL."""

from psycopg import sql

from backstay.checks.type_names import is_type_name
from backstay.domain.errors import RefusedError
from backstay.domain.schema import TableName


def identifier(table: TableName) -> sql.Identifier:
    return sql.Identifier(table.schema, table.name)


def column(name: str) -> sql.Identifier:
    return sql.Identifier("t", name)


def type_sql(name: str) -> sql.SQL:
    """A pinned type may have come from DataHub, where anyone with a token can write anything."""
    if not is_type_name(name):
        raise RefusedError("the pinned type is not the name of a PostgreSQL type")
    return sql.SQL(name)
