"""Reading and moving rows on whichever engine holds them. Each is imported when it is needed."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from backstay.tools.data_source import DataSource
from backstay.tools.iceberg.lake import Lake
from backstay.tools.postgres.source import Source

if TYPE_CHECKING:
    from backstay.tools.rows.mover import Mover
    from backstay.tools.rows.reader import Reader


def open_reader(source: DataSource, seconds: float) -> AbstractContextManager["Reader"]:
    if isinstance(source, Source):
        from backstay.tools.postgres import reader as on_postgres

        return on_postgres.reader_of(source, seconds)
    assert isinstance(source, Lake)
    source.require_libraries()
    from backstay.tools.iceberg import reader as on_iceberg

    return on_iceberg.reader_of(source, seconds)


def mover_for(source: DataSource, seconds: float) -> "Mover":
    """`seconds` limits its queries, where the source's own settings do not."""
    if isinstance(source, Source):
        from backstay.tools.postgres.quarantine import PostgresMover

        return PostgresMover(source, seconds)
    assert isinstance(source, Lake)
    source.require_libraries()
    from backstay.tools.iceberg.quarantine import IcebergMover

    return IcebergMover(source, seconds)
