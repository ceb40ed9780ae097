"""Batches in quarantine, and the incidents that no quarantine caught."""

from datetime import datetime

from backstay.domain.quarantine import Escape, QuarantinedRows
from backstay.domain.schema import TableName
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Condition, NotFound, Records, at, documents, place
from backstay.tools.store.tables import escapes, quarantined_rows
from backstay.tools.system.documents import to_json

_NOT_FOUND = NotFound(
    "There is no quarantine batch",
    "Several quarantine batches start with",
    "`backstay quarantine --all` gives ids.",
)


class Quarantines(Records):
    def get(self, id_or_prefix: str) -> QuarantinedRows:
        return self._by_id(QuarantinedRows, quarantined_rows, id_or_prefix, _NOT_FOUND)

    def find(self, quarantine_id: str) -> QuarantinedRows | None:
        return next(iter(self._where(quarantined_rows.c.id == quarantine_id)), None)

    def open(self) -> list[QuarantinedRows]:
        return self._where(quarantined_rows.c.state.in_(["held", "unsettled"]))

    def of_table(self, source: str, table: TableName) -> list[QuarantinedRows]:
        return self._where(*at(quarantined_rows, source, table))

    def unsettled(self) -> list[QuarantinedRows]:
        return self._where(quarantined_rows.c.state == "unsettled")

    def since(self, moment: datetime | None) -> list[QuarantinedRows]:
        return self._where(*([quarantined_rows.c.at >= stamp(moment)] if moment else []))

    def save(self, quarantined: QuarantinedRows) -> None:
        row = {
            "id": quarantined.id,
            **place(quarantined.source, quarantined.table),
            "at": stamp(quarantined.at),
            "state": quarantined.state,
            "document": to_json(quarantined),
        }
        self._change(self._database.upsert(quarantined_rows), row)

    def forget(self, quarantined: QuarantinedRows) -> None:
        """Deletes the record of a batch into which no row was moved."""
        self._change(quarantined_rows.delete().filter_by(id=quarantined.id))

    def add_escape(self, escape: Escape) -> None:
        self._change(escapes.insert(), {"at": stamp(escape.at), "document": to_json(escape)})

    def escapes(self, since: datetime) -> list[Escape]:
        query = documents(escapes, escapes.c.at >= stamp(since))
        return self._documents(Escape, query.order_by(escapes.c.id))

    def _where(self, *conditions: Condition) -> list[QuarantinedRows]:
        query = documents(quarantined_rows, *conditions).order_by(quarantined_rows.c.at)
        return self._documents(QuarantinedRows, query)
