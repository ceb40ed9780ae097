"""A connection that gives up on a server which has stopped answering.

`statement_timeout` is enforced by the server, so a frozen server or a stalled proxy never enforces
it. TCP keepalives do not help either, because the other machine's kernel still answers them.
"""

import time
from math import ceil
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

T = TypeVar("T")

# A server that works reports its own timeout within this time.
GRACE_SECONDS = 5.0


class NoReplyError(psycopg.OperationalError):
    pass


class TimedConnection(psycopg.Connection[tuple[Any, ...]]):
    # How long the server may take over the present statement.
    timeout_seconds: float

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        try:
            return super().wait(self._until_silent(gen), *args, **kwargs)
        except NoReplyError:
            # A cancel request or a rollback would only wait for the same server.
            self.pgconn.finish()
            raise

    def _until_silent(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this several times a second, whether or not the socket is ready."""
        limit, heard_at = self.timeout_seconds + GRACE_SECONDS, time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > limit:
                    raise NoReplyError(
                        f"the server, or a proxy in front of it, gave no answer for {limit:.0f} s"
                    )
                awaited = exchange.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result


def limit_statements(
    connection: psycopg.Connection[Any], seconds: float, *, is_local: bool = True
) -> None:
    """For the transaction or session. Set any other way, a long statement would look frozen."""
    query = "SELECT pg_catalog.set_config('statement_timeout', %s, %s)"
    connection.execute(query, [milliseconds(seconds), is_local])
    expect_answers(connection, seconds)


def expect_answers(connection: psycopg.Connection[Any], seconds: float) -> None:
    if isinstance(connection, TimedConnection):
        connection.timeout_seconds = seconds


def milliseconds(seconds: float) -> str:
    """Never zero, which would mean no limit."""
    return f"{max(1, ceil(seconds * 1000))}ms"
