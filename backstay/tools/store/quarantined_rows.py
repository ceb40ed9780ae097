"""Batches in quarantine, and the incidents that no quarantine caught."""

from datetime import datetime

from sqlalchemy import ColumnElement, select

from backstay.domain.errors import InputError
from backstay.domain.quarantine import Escape, QuarantinedRows
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.tables import escapes, quarantined_rows
from backstay.tools.system.documents import to_json


class Quarantines:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id_or_prefix: str) -> QuarantinedRows:
        found = self._database.starting_with(QuarantinedRows, quarantined_rows, id_or_prefix)
        if len(found) != 1:
            problem = "Several batches start with" if found else "Quarantine has no batch"
            raise InputError(f"{problem} {id_or_prefix!r}. `backstay quarantine --all` gives ids.")
        return found[0]

    def find(self, quarantine_id: str) -> QuarantinedRows | None:
        return next(iter(self._where(quarantined_rows.c.id == quarantine_id)), None)

    def open(self) -> list[QuarantinedRows]:
        return self._where(quarantined_rows.c.state.in_(["held", "unsettled"]))

    def unsettled(self) -> list[QuarantinedRows]:
        return self._where(quarantined_rows.c.state == "unsettled")

    def since(self, moment: datetime | None) -> list[QuarantinedRows]:
        return self._where(*([quarantined_rows.c.at >= stamp(moment)] if moment else []))

    def save(self, quarantined: QuarantinedRows) -> None:
        row = {
            "id": quarantined.id,
            "source": quarantined.source,
            "schema_name": quarantined.table.schema,
            "table_name": quarantined.table.name,
            "at": stamp(quarantined.at),
            "state": quarantined.state,
            "document": to_json(quarantined),
        }
        with self._database.changing() as connection:
            connection.execute(self._database.upsert(quarantined_rows), row)

    def forget(self, quarantined: QuarantinedRows) -> None:
        """One that never held a row."""
        with self._database.changing() as connection:
            connection.execute(
                quarantined_rows.delete().where(quarantined_rows.c.id == quarantined.id)
            )

    def add_escape(self, escape: Escape) -> None:
        with self._database.changing() as connection:
            row = {"at": stamp(escape.at), "document": to_json(escape)}
            connection.execute(escapes.insert(), row)

    def escapes(self, since: datetime) -> list[Escape]:
        query = select(escapes.c.document).where(escapes.c.at >= stamp(since))
        return self._database.documents(Escape, query.order_by(escapes.c.id))

    def _where(self, *conditions: ColumnElement[bool]) -> list[QuarantinedRows]:
        query = (
            select(quarantined_rows.c.document).where(*conditions).order_by(quarantined_rows.c.at)
        )
        return self._database.documents(QuarantinedRows, query)
