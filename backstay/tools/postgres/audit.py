"""The optional DDL audit trail. It says who and when; the catalog says what."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum

import psycopg
from psycopg import sql

from backstay.checks.intermediate_types import detoured
from backstay.checks.retypes import Using, retypes
from backstay.checks.sql_tree import Node, SqlSyntaxError, parse
from backstay.domain.errors import InputError, RefusedError
from backstay.domain.evidence import DdlEvent
from backstay.domain.schema import TableName
from backstay.tools.postgres.publications import publication_of
from backstay.tools.postgres.source import Connection, Source, read_sql

DEFAULT_KEEP_DAYS = 400

_LOG = TableName("backstay_audit", "ddl_log")
_DAYS_KEPT = """
SELECT coalesce((SELECT substring(prosrc FROM 'keep_days constant integer := ([0-9]+)')::int
                 FROM pg_proc WHERE oid = to_regprocedure('backstay_audit.record_ddl()')), %s)
"""
_GRANTS = (
    "GRANT USAGE ON SCHEMA backstay_audit TO {0}; GRANT SELECT ON backstay_audit.ddl_log TO {0}"
)
_STATEMENT = re.compile(r'(?:"[^"]*"|[^;"])+')
_DDL = re.compile(r"(alter|drop|create)\s", re.IGNORECASE)
_MAX_STATEMENTS = 3
_MAX_STATEMENT_LENGTH = 300


class AuditState(StrEnum):
    ABSENT = "not installed"
    DISABLED = "installed, but disabled"
    UNREADABLE = "installed, but this role may not read it"
    READY = "installed"


def install(source: Source, readers: Sequence[str], keep_days: int | None = None) -> None:
    """Without `keep_days`, an earlier install keeps its own. Zero keeps every entry."""
    with source.connect(read_only=False) as connection:
        try:
            with source.transaction(connection):
                _create_log(connection)
                if keep_days is None:
                    ((keep_days,),) = connection.execute(_DAYS_KEPT, [DEFAULT_KEEP_DAYS])
                script = sql.SQL(read_sql("audit_install").decode())
                connection.execute(script.format(keep_days=keep_days))
                for reader in map(sql.Identifier, readers):
                    connection.execute(sql.SQL(_GRANTS).format(reader))
        except psycopg.errors.InsufficientPrivilege:
            raise RefusedError(
                "Only a superuser may create an event trigger. Run this once with "
                "--source set to a superuser's URL, and --reader set to Backstay's role."
            ) from None
        except psycopg.errors.UndefinedObject as error:
            raise InputError(f"{error.diag.message_primary}. Check --reader.") from None


def _create_log(connection: Connection) -> None:
    ((is_new,),) = connection.execute("SELECT to_regclass(%s) IS NULL", [str(_LOG)])
    connection.execute(create := read_sql("audit_log"))
    if is_new and (name := publication_of(lambda q: connection.execute(q).fetchall(), _LOG)):
        raise RefusedError(
            f"The publication {name} would be changed to accept the new table {_LOG}, and stall "
            "subscribers that lack it. Run this on every subscriber and then on this database, "
            f"and install again: {' '.join(create.decode().split())}"
        )


def uninstall(source: Source) -> None:
    """Remove the triggers. The log stays, since it is the user's history."""
    with source.connect(read_only=False) as connection, source.transaction(connection):
        try:
            for trigger in ("ddl", "drop", "rewrite"):
                name = sql.Identifier(f"backstay_audit_{trigger}")
                connection.execute(sql.SQL("DROP EVENT TRIGGER IF EXISTS {}").format(name))
        except psycopg.errors.InsufficientPrivilege:
            raise RefusedError(
                "Only a superuser may drop the triggers. Set --source to a superuser's URL."
            ) from None


def state(connection: Connection) -> AuditState:
    row = connection.execute(
        """
        SELECT t.evtenabled <> 'D',
               has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
        FROM pg_event_trigger t, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE t.evtname = 'backstay_audit_ddl'
          AND (n.nspname, c.relname) = ('backstay_audit', 'ddl_log')
        """
    ).fetchone()
    if row is None:
        return AuditState.ABSENT
    enabled, readable = row
    if not enabled:
        return AuditState.DISABLED
    return AuditState.READY if readable else AuditState.UNREADABLE


def read_trail(
    connection: Connection, table: TableName, oid: int | None, since: datetime | None, limit: int
) -> tuple[DdlEvent, ...]:
    """The latest transactions that changed the table, oldest first."""
    rows = connection.execute(
        """
        SELECT max(at), role, application, string_agg(DISTINCT command, ', '),
               array_agg(statement ORDER BY id), acting_role
        FROM backstay_audit.ddl_log
        WHERE ((schema_name, object_name) = (%s, %s) OR object_oid = %s)
          AND command <> 'REWRITE' AND at >= coalesce(%s, '-infinity'::timestamptz)
        GROUP BY transaction, role, application, acting_role
        ORDER BY max(id) DESC
        LIMIT %s
        """,
        [table.schema, table.name, oid, since, limit],
    ).fetchall()
    return tuple(
        DdlEvent(at.astimezone(UTC), role, application, command, _about(table, messages), acting)
        for at, role, application, command, messages, acting in reversed(rows)
    )


def position(connection: Connection) -> tuple[int | None, int]:
    """Moves when DDL commits. The count catches a long transaction, whose ids are not the last."""
    ((last, recent),) = connection.execute(
        "SELECT max(id), count(*) FROM backstay_audit.ddl_log "
        "WHERE id > (SELECT max(id) - 10000 FROM backstay_audit.ddl_log)"
    )
    return last, recent


def confirmed_rewrites(connection: Connection, transactions: Collection[str]) -> set[str]:
    if state(connection) is not AuditState.READY:
        return set()
    rows = connection.execute(
        "SELECT transaction FROM backstay_audit.ddl_log "
        "WHERE command = 'REWRITE' AND transaction = ANY (%s)",
        [list(transactions)],
    )
    return {transaction for (transaction,) in rows}


def computed_columns(connection: Connection, transaction: str, table: TableName) -> set[str]:
    """The table's columns to which this transaction gave a new type by more than a cast."""
    if state(connection) is not AuditState.READY:
        return set()
    messages = connection.execute(
        "SELECT DISTINCT statement FROM backstay_audit.ddl_log "
        "WHERE (schema_name, object_name, transaction) = (%s, %s, %s)",
        [table.schema, table.name, transaction],
    )
    found = _retypes_in(message for (message,) in messages)
    return {name for name, using in found if using is not Using.CASTS}


def retypes_since(connection: Connection, table: TableName, seen_at: str) -> dict[str, Using]:
    """How each column's type was changed since that transaction, as far as the trail shows."""
    if state(connection) is not AuditState.READY:
        return {}
    logged = connection.execute(
        "SELECT statement, bool_and(application = 'backstay') FROM backstay_audit.ddl_log "
        "WHERE (schema_name, object_name) = (%s, %s) "
        "AND age(transaction::xid) BETWEEN 0 AND age(%s::xid8::xid) GROUP BY 1 ORDER BY max(id)",
        [table.schema, table.name, seen_at],
    ).fetchall()
    found: dict[str, Using] = {}
    for name, using in _retypes_in(message for message, _ in logged):
        found[name] = using if found.get(name, using) is using else Using.COMPUTES
    # A repair and its undo pass through the pinned type, which is no detour.
    drift = _statements_in(message for message, is_own in logged if not is_own)
    return found | dict.fromkeys(detoured(drift, table.name), Using.COMPUTES)


def _retypes_in(messages: Iterable[str | None]) -> Iterator[tuple[str, Using]]:
    for ((kind, fields),) in (statement.items() for statement in _statements_in(messages)):
        yield from retypes(kind, fields).items()


def _statements_in(messages: Iterable[str | None]) -> Iterator[Node]:
    for text in (text for message in messages for text in _STATEMENT.findall(message or "")):
        with suppress(SqlSyntaxError):  # The log may have cut it short.
            yield from parse(text)


def _about(table: TableName, messages: list[str | None]) -> tuple[str, ...]:
    """Picks the DDL statements about this table out of the client's whole messages."""
    statements = dict.fromkeys(
        " ".join(statement.split())
        for message in dict.fromkeys(messages)
        for statement in _STATEMENT.findall(message or "")
    )
    name = re.escape(table.name.replace('"', '""'))
    subject = re.compile(
        rf'\b(table|view|only|exists|on)\s+(\S+\.)?"?{name}(?![\w$])', re.IGNORECASE
    )
    ddl = [text for text in statements if _DDL.match(text)]
    # A change of type or a cascade never names the table; alone in its message, it must be the one.
    relevant = [text for text in ddl if subject.search(text)] or (ddl if len(ddl) == 1 else [])
    return tuple(text[:_MAX_STATEMENT_LENGTH] for text in relevant[-_MAX_STATEMENTS:])
