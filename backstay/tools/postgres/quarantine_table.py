"""The quarantine table beside a PostgreSQL table.

It holds each value as text, which is exact, and which outlasts any change of the column's type.
"""

from collections.abc import Sequence

from psycopg import sql

from backstay.checks.sql_names import column, identifier
from backstay.domain.errors import RefusedError
from backstay.domain.finding import stable_id
from backstay.domain.quarantine import BATCH, BOOKKEEPING, NUMBER, QuarantinedRows
from backstay.domain.schema import TableName
from backstay.tools.postgres.publications import publication_of
from backstay.tools.rows.mover import Fetch

_CREATE = """
CREATE TABLE {} ({} text, {} bigint, {} text NOT NULL, {} text NOT NULL, {} timestamptz NOT NULL,
                 PRIMARY KEY ({}, {}))
"""
_COLUMNS = """
SELECT attname::text FROM pg_attribute
WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped
"""
_GRANTEES = """
SELECT DISTINCT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee)::text END
FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass({}) AND grantee <> relowner
"""
# Only if PostgreSQL would let this role give a table to it.
_OWNER = """
SELECT pg_get_userbyid(relowner)::text FROM pg_class
WHERE oid = to_regclass({}) AND has_schema_privilege(relowner, relnamespace, 'CREATE')
  AND pg_has_role(relowner, 'USAGE')
  AND pg_has_role(relowner, CASE WHEN current_setting('server_version_num')::int < 160000
                                 THEN 'MEMBER' ELSE 'SET' END)
"""


def turn_on(table: TableName) -> sql.Composed:
    """A lock that every transfer holds from its first write to its end."""
    return sql.SQL("SELECT pg_advisory_xact_lock({})").format(int(stable_id(str(table)), 16))


def exists(fetch: Fetch, table: TableName) -> bool:
    return bool(_columns(fetch, table))


def prepare(fetch: Fetch, quarantined: QuarantinedRows, reader: str | None) -> None:
    """Create it, or add the columns that it lacks."""
    fetch(turn_on(table := quarantined.quarantine_table))
    present = _columns(fetch, table)
    if present and not present >= set(BOOKKEEPING):
        raise RefusedError(f"{table} exists, and is not a quarantine table. Rename it.")
    if not present:
        _create(fetch, table, reader)
        # Else the owner's own pg_dump would fail on it.
        for (owner,) in fetch(sql.SQL(_OWNER).format(identifier(quarantined.table).as_string())):
            give = sql.SQL("ALTER TABLE {} OWNER TO {}")
            fetch(give.format(identifier(table), sql.Identifier(owner)))
    names = [*(field.name for field in quarantined.fields), *quarantined.added_columns]
    missing = [name for name in names if name not in present]
    for name in missing:
        add = sql.SQL("ALTER TABLE {} ADD COLUMN {} text")
        fetch(add.format(identifier(table), sql.Identifier(name)))
    if missing and (publication := publication_of(fetch, table)):
        new = f"column {missing[0]} of {table}" if present else f"table {table}"
        raise RefusedError(
            f"The publication {publication} would be changed to accept the new {new}, and stall "
            "subscribers that lack it. Create it on both sides first, as docs/quarantine.md "
            "shows."
        )


def rows_of(quarantined: QuarantinedRows, numbers: Sequence[int] | None = None) -> sql.Composable:
    return sql.SQL("(SELECT * FROM {} AS t WHERE {})").format(
        identifier(quarantined.quarantine_table), _is_among(quarantined, numbers)
    )


def remove(fetch: Fetch, quarantined: QuarantinedRows) -> int:
    """The pending transfer's rows. Gives the number that the batch has left."""
    table, chosen = (
        identifier(quarantined.quarantine_table),
        _is_among(quarantined, quarantined.transfers[-1].numbers),
    )
    fetch(turn_on(quarantined.quarantine_table))
    fetch(sql.SQL("DELETE FROM {} AS t WHERE {}").format(table, chosen))
    return count(fetch, quarantined)


def count(fetch: Fetch, quarantined: QuarantinedRows, numbers: Sequence[int] | None = None) -> int:
    query = sql.SQL("SELECT count(*) FROM {} AS t").format(rows_of(quarantined, numbers))
    return int(fetch(query)[0][0])


def _is_among(quarantined: QuarantinedRows, numbers: Sequence[int] | None) -> sql.Composed:
    condition = sql.SQL("{} = {}").format(column(BATCH), quarantined.id)
    if numbers is None:
        return condition
    return sql.SQL("{} AND {} = ANY ({})").format(condition, column(NUMBER), list(numbers))


def _columns(fetch: Fetch, table: TableName) -> set[str]:
    return {name for (name,) in fetch(sql.SQL(_COLUMNS).format(identifier(table).as_string()))}


def _create(fetch: Fetch, table: TableName, reader: str | None) -> None:
    name = identifier(table)
    fetch(sql.SQL(_CREATE).format(name, *map(sql.Identifier, (*BOOKKEEPING, BATCH, NUMBER))))
    # Default privileges could show it to roles that may not read the table itself.
    for (role,) in fetch(sql.SQL(_GRANTEES).format(name.as_string())):
        fetch(sql.SQL("REVOKE ALL ON {} FROM {}").format(name, sql.Identifier(role)))
    if reader:
        fetch(sql.SQL("GRANT SELECT ON {} TO {}").format(name, sql.Identifier(reader)))
