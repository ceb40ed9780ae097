"""Whether a source is behind a pooler that lends one server connection to several clients."""

import selectors
from contextlib import closing

from psycopg import OperationalError, sql

from backstay.tools.postgres.source import Connection, Source

_BACKEND = b"SELECT pg_catalog.pg_backend_pid()"
# Other clients' traffic may hide the sharing in any one round.
_ROUNDS = 5
_WAIT_SECONDS = 2


def is_behind_transaction_pooler(source: Source) -> bool:
    """If so, pg_dump would leave its session settings on a connection that others then use.

    Call it with no transaction open on the source, whose pool may have only one connection.
    """
    with source.connect() as own:
        # Only the server itself is known to announce its true process id.
        if _backend(own) == own.info.backend_pid:
            return False
        # This changes nothing. But RDS Proxy stops sharing at a client's first SET, as it would
        # for pg_dump's.
        name = own.info.parameter_status("application_name") or ""
        own.execute(sql.SQL("SET application_name = {}").format(name))
        with source.connect() as other, closing(other):
            return _is_shared(own, other)


def _is_shared(own: Connection, other: Connection) -> bool:
    """A session keeps its server process, and no other client is given that."""
    backend = _backend(own)
    for _ in range(_ROUNDS):
        if _backend(own) != backend:
            return True
        other.pgconn.send_query(_BACKEND)
        if _backend(own) != backend:
            return True
        # If the later query was served and this one is not, a full session pool keeps it waiting.
        if (theirs := _awaited_backend(other)) in (backend, None):
            return theirs == backend
    return False


def _backend(connection: Connection) -> int:
    ((backend,),) = connection.execute(_BACKEND)
    return int(backend)


def _awaited_backend(connection: Connection) -> int | None:
    """No server has the query while it waits in a pooler, so no statement timeout would end it."""
    raw = connection.pgconn
    with selectors.DefaultSelector() as selector:
        selector.register(raw.socket, selectors.EVENT_READ)
        while raw.is_busy():
            if not selector.select(_WAIT_SECONDS):
                return None
            raw.consume_input()
    result, *_ = iter(raw.get_result, None)
    if not result.ntuples:
        raise OperationalError(result.get_error_message())
    return int(result.get_value(0, 0) or 0)
