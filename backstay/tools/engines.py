"""Reading and moving rows on whichever engine holds them. Each is imported when it is needed."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from backstay.tools.iceberg.lake import Lake
from backstay.tools.origin import Origin
from backstay.tools.postgres.source import Source

if TYPE_CHECKING:
    from backstay.tools.rows.mover import Mover
    from backstay.tools.rows.reader import Reader


def open_reader(origin: Origin, seconds: float) -> AbstractContextManager["Reader"]:
    if isinstance(origin, Source):
        from backstay.tools.postgres import reader as on_postgres

        return on_postgres.reader_of(origin, seconds)
    assert isinstance(origin, Lake)
    origin.require_libraries()
    from backstay.tools.iceberg import reader as on_iceberg

    return on_iceberg.reader_of(origin, seconds)


def mover_for(origin: Origin, seconds: float) -> "Mover":
    """`seconds` limits its queries, where the origin's own settings do not."""
    if isinstance(origin, Source):
        from backstay.tools.postgres.quarantine import PostgresMover

        return PostgresMover(origin, seconds)
    assert isinstance(origin, Lake)
    origin.require_libraries()
    from backstay.tools.iceberg.quarantine import IcebergMover

    return IcebergMover(origin, seconds)
