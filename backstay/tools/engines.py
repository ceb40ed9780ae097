"""Reading and moving rows on whichever engine holds them. Each is imported when it is needed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from backstay.domain.errors import RefusedError, UnreadableError
from backstay.domain.shape import Engine
from backstay.tools.data_source import DataSource
from backstay.tools.iceberg.lake import Lake
from backstay.tools.live.source import LiveSource
from backstay.tools.postgres.source import Source
from backstay.tools.system.extras import require_extra

if TYPE_CHECKING:
    from backstay.tools.live.connection import Connection
    from backstay.tools.live.dialect import Dialect
    from backstay.tools.rows.mover import Mover
    from backstay.tools.rows.reader import Reader


def open_reader(source: DataSource, seconds: float) -> AbstractContextManager["Reader"]:
    """A lake's rows are read by Trino, if the lake names one."""
    if isinstance(source, LiveSource):
        return _live_reader(source, seconds)
    if isinstance(source, Lake) and source.trino:
        source.require_libraries()
        require_extra("trino", "trino", f"The lake {source.name}")
        from backstay.tools.iceberg import through_trino

        return through_trino.reader_of(source, seconds)
    return open_own_reader(source, seconds)


def open_own_reader(source: DataSource, seconds: float) -> AbstractContextManager["Reader"]:
    """On the engine that moves the source's rows, so that its SQL can go into a plan."""
    if isinstance(source, Source):
        from backstay.tools.postgres import reader as on_postgres

        return on_postgres.reader_of(source, seconds)
    if isinstance(source, Lake):
        source.require_libraries()
        from backstay.tools.iceberg import reader as on_iceberg

        return on_iceberg.reader_of(source, seconds)
    if isinstance(source, LiveSource):
        return _live_reader(source, seconds)
    raise UnreadableError("Backstay knows the table only from DataHub, and has no connection to it")


def mover_for(source: DataSource, seconds: float) -> "Mover":
    """`seconds` limits its queries, where the source's own settings do not."""
    if isinstance(source, Source):
        from backstay.tools.postgres.quarantine import PostgresMover

        return PostgresMover(source, seconds)
    if not isinstance(source, Lake):
        raise RefusedError(
            f"Backstay only reads {source.name}. It moves rows on PostgreSQL, and in the Iceberg "
            "catalogs under [lakes]."
        )
    source.require_libraries()
    from backstay.tools.iceberg.quarantine import IcebergMover

    return IcebergMover(source, seconds)


def connect(source: LiveSource, seconds: float) -> AbstractContextManager["Connection"]:
    """`seconds` is the longest that a query will be given."""
    name = f"Source {source.name}"
    if source.engine is Engine.TRINO:
        require_extra("trino", "trino", f"The source {source.name}")
        from backstay.tools.trino import connection as to_trino

        return to_trino.connect(source.url, name)
    require_extra("mysql", "pymysql", f"The source {source.name}")
    from backstay.tools.mysql import connection as to_mysql

    return to_mysql.connect(source.url, name, seconds, source.settings.lock_timeout_seconds)


def dialect_of(source: DataSource) -> type["Dialect"]:
    """Of the SQL that people write for it. For a lake, that is taken to be Trino's."""
    from backstay.tools.mysql.dialect import MySql
    from backstay.tools.trino.dialect import Trino

    return MySql if isinstance(source, LiveSource) and source.engine is Engine.MYSQL else Trino


@contextmanager
def _live_reader(source: LiveSource, seconds: float) -> Iterator["Reader"]:
    from backstay.tools.live.reader import LiveReader

    with connect(source, seconds) as connection:
        reader = LiveReader(source, source.engine, connection)
        reader.allow(seconds)
        yield reader
