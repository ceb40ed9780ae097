"""The columns that a query would give. The server works them out, and the query is never run."""

from collections.abc import Mapping
from typing import TypeVar

from psycopg import generators
from psycopg.pq import DiagnosticField, ExecStatus

from backstay.domain.schema import Column
from backstay.tools.postgres.source import Connection, Source

Key = TypeVar("Key")

_TYPES = "SELECT format_type(oid, modifier) FROM unnest(%s::oid[], %s::int[]) AS t (oid, modifier)"


def result_columns(
    source: Source, queries: Mapping[Key, str]
) -> dict[Key, tuple[Column, ...] | str]:
    """For a query that the server refuses, its reason."""
    if not queries:
        return {}
    with source.reading() as connection:
        return {key: _describe(connection, query) for key, query in queries.items()}


def _describe(connection: Connection, query: str) -> tuple[Column, ...] | str:
    with connection.transaction(force_rollback=True):
        # Its author counted on the usual path, for an extension's functions and types.
        connection.execute("SET LOCAL search_path TO DEFAULT")
        # libpq's blocking calls would wait for ever on a server that has stopped answering.
        raw = connection.pgconn
        raw.send_prepare(b"", query.encode())
        (result,) = connection.wait(generators.execute(raw))
        if result.status == ExecStatus.COMMAND_OK:
            raw.send_describe_prepared(b"")
            (result,) = connection.wait(generators.execute(raw))
    if result.status != ExecStatus.COMMAND_OK:
        return (result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"").decode(errors="replace")
    places = range(result.nfields)
    types = connection.execute(_TYPES, [[*map(result.ftype, places)], [*map(result.fmod, places)]])
    names = [(result.fname(place) or b"").decode() for place in places]
    return tuple(Column(name, kind) for name, (kind,) in zip(names, types, strict=True))
