"""A reader on Iceberg tables whose queries run in Trino. Their metadata is still read here."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from backstay.domain.errors import UnreadableError
from backstay.domain.health import TableMetadata
from backstay.domain.shape import Engine, Shape
from backstay.tools.iceberg.lake import Lake
from backstay.tools.iceberg.metadata import metadata_of
from backstay.tools.iceberg.schema import find_table
from backstay.tools.live.connection import Connection
from backstay.tools.live.reader import LiveReader
from backstay.tools.trino.connection import connect


@contextmanager
def reader_of(lake: Lake, seconds: float) -> Iterator["TrinoLakeReader"]:
    assert lake.trino
    with lake.catalog() as catalog, connect(lake.trino, f"Lake {lake.name}") as connection:
        reader = TrinoLakeReader(lake, catalog, connection)
        reader.allow(seconds)
        yield reader


class TrinoLakeReader(LiveReader):
    def __init__(self, lake: Lake, catalog: Catalog, connection: Connection) -> None:
        super().__init__(lake, Engine.TRINO, connection)
        self._catalog = catalog

    def read_metadata(self, shape: Shape, earlier: TableMetadata | None) -> TableMetadata:
        return metadata_of(self._table(shape), earlier)

    def _table(self, shape: Shape) -> Table:
        if table := find_table(self._catalog, shape.name):
            return table
        raise UnreadableError(
            f"Trino has {shape.name}, and the catalog of {self.source.name} does not. Its "
            "trino_url must name the same catalog"
        )
