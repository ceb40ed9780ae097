"""Each table's goal health, and the series that it is learned from."""

from sqlalchemy import select

from backstay.domain.finding import stable_id
from backstay.domain.health import TableHealth
from backstay.domain.schema import TableName
from backstay.domain.series import Series
from backstay.tools.store.database import Database
from backstay.tools.store.tables import goals
from backstay.tools.system.documents import from_json, to_json


class Goals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[TableHealth]:
        with self._database.reading() as connection:
            found = [
                from_json(TableHealth, d) for d in connection.scalars(select(goals.c.document))
            ]
        return sorted(found, key=lambda health: (health.source, health.table))

    def health(self, source: str, table: TableName) -> TableHealth | None:
        query = select(goals.c.document).where(goals.c.id == _id(source, table))
        with self._database.reading() as connection:
            document = connection.scalar(query)
        return from_json(TableHealth, document) if document else None

    def series(self, source: str, table: TableName) -> Series:
        query = select(goals.c.series).where(goals.c.id == _id(source, table))
        with self._database.reading() as connection:
            return from_json(Series, connection.scalar(query) or "{}")

    def save(self, health: TableHealth, series: Series | None = None) -> None:
        key, row = _id(health.source, health.table), {"document": to_json(health)}
        row |= {"series": to_json(series)} if series else {}
        with self._database.changing() as connection:
            if not connection.execute(goals.update().where(goals.c.id == key), row).rowcount:
                connection.execute(goals.insert(), {"id": key, **row})


def _id(source: str, table: TableName) -> str:
    """A contract may spell the table in any letter case."""
    return stable_id(source, str(table).lower())
