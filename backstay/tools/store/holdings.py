"""Batches in quarantine, and the incidents that no quarantine caught."""

from datetime import datetime

from sqlalchemy import ColumnElement, select

from backstay.domain.errors import InputError
from backstay.domain.quarantine import Escape, Holding
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.tables import escapes, holdings
from backstay.tools.system.documents import to_json


class Holdings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id_or_prefix: str) -> Holding:
        found = self._database.starting_with(Holding, holdings, id_or_prefix)
        if len(found) != 1:
            problem = "Several batches start with" if found else "Quarantine has no batch"
            raise InputError(f"{problem} {id_or_prefix!r}. `backstay quarantine --all` gives ids.")
        return found[0]

    def find(self, holding_id: str) -> Holding | None:
        return next(iter(self._where(holdings.c.id == holding_id)), None)

    def open(self) -> list[Holding]:
        return self._where(holdings.c.state.in_(["held", "unsettled"]))

    def unsettled(self) -> list[Holding]:
        return self._where(holdings.c.state == "unsettled")

    def since(self, moment: datetime | None) -> list[Holding]:
        return self._where(*([holdings.c.at >= stamp(moment)] if moment else []))

    def save(self, holding: Holding) -> None:
        row = {
            "id": holding.id,
            "source": holding.source,
            "schema_name": holding.table.schema,
            "table_name": holding.table.name,
            "at": stamp(holding.at),
            "state": holding.state,
            "document": to_json(holding),
        }
        with self._database.changing() as connection:
            connection.execute(self._database.upsert(holdings), row)

    def forget(self, holding: Holding) -> None:
        """One that never held a row."""
        with self._database.changing() as connection:
            connection.execute(holdings.delete().where(holdings.c.id == holding.id))

    def add_escape(self, escape: Escape) -> None:
        with self._database.changing() as connection:
            row = {"at": stamp(escape.at), "document": to_json(escape)}
            connection.execute(escapes.insert(), row)

    def escapes(self, since: datetime) -> list[Escape]:
        query = select(escapes.c.document).where(escapes.c.at >= stamp(since))
        return self._database.documents(Escape, query.order_by(escapes.c.id))

    def _where(self, *conditions: ColumnElement[bool]) -> list[Holding]:
        query = select(holdings.c.document).where(*conditions).order_by(holdings.c.at)
        return self._database.documents(Holding, query)
