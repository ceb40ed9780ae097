"""A database of many like tables."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from backstay.tools.postgres.server import Server
from tests.support.database import Database

_TYPES = ("bigint", "text", "double precision", "timestamp with time zone", "boolean")
COLUMNS = {f"c{number}": _TYPES[number % len(_TYPES)] for number in range(20)}
DRIFT = "alter table t7 alter c2 type text"


@contextmanager
def warehouse(server: Server, tables: int) -> Iterator[Database]:
    """Each table has twenty columns, a primary key and a default."""
    database = Database(server, f"warehouse_{secrets.token_hex(4)}").create()
    columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    with psycopg.connect(database.url(), autocommit=True) as connection:
        for number in range(tables):
            connection.execute(
                f"create table t{number} ({columns} default false, primary key (c0))"
            )
        connection.execute("vacuum analyze")
    yield database
    database.drop()
