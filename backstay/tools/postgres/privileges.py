"""What the connected role may read and change."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Connection

_WATCHED = """
WITH watched AS (
    SELECT c.oid, c.relnamespace, c.relowner
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE (n.nspname::text, c.relname::text) IN (SELECT * FROM unnest(%s::text[], %s::text[]))
)
"""


@dataclass(frozen=True)
class Access:
    version: int
    role: str
    is_superuser: bool
    missing_grants: list[str]
    row_secured: list[str]


def read_access(connection: Connection, tables: Collection[TableName]) -> Access:
    query = """
        SELECT current_setting('server_version_num')::int / 10000,
               quote_ident(current_user),
               current_setting('is_superuser')::boolean,
               ARRAY(SELECT DISTINCT format('GRANT USAGE ON SCHEMA %%s TO %%I;',
                                            relnamespace::regnamespace, current_user)
                     FROM watched WHERE NOT has_schema_privilege(relnamespace, 'USAGE'))
               || ARRAY(SELECT format('GRANT SELECT ON %%s TO %%I;', oid::regclass, current_user)
                        FROM watched WHERE NOT has_table_privilege(oid, 'SELECT') ORDER BY 1),
               ARRAY(SELECT oid::regclass::text FROM watched WHERE row_security_active(oid))
    """
    return Access(*_ask(connection, query, tables))


@dataclass(frozen=True)
class Ownership:
    is_replica: bool
    # The given relations that the role does not own.
    foreign: list[str]


def read_ownership(connection: Connection, tables: Collection[TableName]) -> Ownership:
    query = """
        SELECT pg_is_in_recovery(),
               ARRAY(SELECT oid::regclass::text FROM watched
                     WHERE NOT pg_has_role(relowner, 'USAGE') ORDER BY 1)
    """
    return Ownership(*_ask(connection, query, tables))


def _ask(connection: Connection, query: str, tables: Collection[TableName]) -> tuple[Any, ...]:
    names = [[table.schema for table in tables], [table.name for table in tables]]
    (row,) = connection.execute(_WATCHED + query, names)
    return row
