"""Each table's goal health, and the series that it is learned from."""

from sqlalchemy import select

from backstay.domain.finding import stable_id
from backstay.domain.health import TableHealth
from backstay.domain.schema import TableName
from backstay.domain.series import Series
from backstay.tools.store.records import Records, documents
from backstay.tools.store.tables import goals
from backstay.tools.system.documents import to_json


class Goals(Records):
    def all(self) -> list[TableHealth]:
        found = self._documents(TableHealth, documents(goals))
        return sorted(found, key=lambda health: (health.source, health.table))

    def health(self, source: str, table: TableName) -> TableHealth | None:
        return self._first(TableHealth, documents(goals, goals.c.id == _id(source, table)))

    def series(self, source: str, table: TableName) -> Series:
        query = select(goals.c.series).filter_by(id=_id(source, table))
        return self._first(Series, query.where(goals.c.series.is_not(None))) or Series()

    def save(self, health: TableHealth, series: Series | None = None) -> None:
        key, row = _id(health.source, health.table), {"document": to_json(health)}
        row |= {"series": to_json(series)} if series else {}
        with self._database.changing() as connection:
            if not connection.execute(goals.update().where(goals.c.id == key), row).rowcount:
                connection.execute(goals.insert(), {"id": key, **row})


def _id(source: str, table: TableName) -> str:
    """A contract may spell the table in any letter case."""
    return stable_id(source, str(table).lower())
