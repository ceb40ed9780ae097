"""Each table's goal health, the series that it is learned from, and its last backtest."""

from sqlalchemy import select

from backstay.domain.backtest import BacktestRecord
from backstay.domain.finding import stable_id
from backstay.domain.health import TableHealth
from backstay.domain.schema import TableName
from backstay.domain.series import Series
from backstay.tools.store.records import Records, documents, on_page
from backstay.tools.store.tables import backtests, goals
from backstay.tools.system.documents import to_json


class Goals(Records):
    def all(self) -> list[TableHealth]:
        found = self._documents(TableHealth, documents(goals))
        return sorted(found, key=lambda health: (health.source, health.table))

    def page(self, number: int) -> tuple[list[TableHealth], int]:
        """Those that miss a goal first, and the number on all pages."""
        has_goals = goals.c.standing.is_not(None)
        query = on_page(documents(goals, has_goals).order_by(goals.c.standing), number)
        return self._documents(TableHealth, query), self._count(goals, has_goals)

    def health(self, source: str, table: TableName) -> TableHealth | None:
        return self._first(TableHealth, documents(goals, goals.c.id == _id(source, table)))

    def series(self, source: str, table: TableName) -> Series:
        query = select(goals.c.series).filter_by(id=_id(source, table))
        return self._first(Series, query.where(goals.c.series.is_not(None))) or Series()

    def save(self, health: TableHealth, series: Series | None = None) -> None:
        key, row = _id(health.source, health.table), {"standing": _standing(health)}
        row |= {"document": to_json(health)} | ({"series": to_json(series)} if series else {})
        with self._database.changing() as connection:
            if not connection.execute(goals.update().where(goals.c.id == key), row).rowcount:
                connection.execute(goals.insert(), {"id": key, **row})

    def backtest(self, source: str, table: TableName) -> BacktestRecord | None:
        return self._first(BacktestRecord, documents(backtests).filter_by(id=_id(source, table)))

    def save_backtest(self, record: BacktestRecord) -> None:
        row = {"id": _id(record.source, record.table), "document": to_json(record)}
        self._change(self._database.upsert(backtests), row)


def _standing(health: TableHealth) -> str | None:
    is_missed = any(each.is_missed for each in health.goals)
    return f"{int(not is_missed)} {health.source} {health.table}" if health.goals else None


def _id(source: str, table: TableName) -> str:
    """A contract may spell the table in any letter case."""
    return stable_id(source, str(table).lower())
