"""Notifications: those that wait to be sent, and the record of those that were."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import select

from backstay.domain.notification import Delivery
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Condition, Records
from backstay.tools.store.tables import deliveries
from backstay.tools.system.documents import to_json


class Deliveries(Records):
    def add(self, delivery: Delivery, due_at: datetime | None) -> int:
        """Gives its number. With no `due_at`, it has been sent."""
        due = due_at and stamp(due_at)
        row = {"case_id": delivery.case, "due_at": due, "document": to_json(delivery)}
        with self._database.writing() as connection:
            added = connection.execute(deliveries.insert().returning(deliveries.c.id), row)
            return int(added.scalar_one())

    def numbered(self, numbers: Collection[int]) -> dict[int, Delivery]:
        return self._where(deliveries.c.id.in_(numbers)) if numbers else {}

    def of_case(self, case_id: str) -> dict[int, Delivery]:
        return self._where(deliveries.c.case_id == case_id)

    def sent(self, case_id: str) -> list[Delivery]:
        found = self._where((deliveries.c.case_id == case_id) & deliveries.c.due_at.is_(None))
        return list(found.values())

    def unsent(self, due_by: datetime | None = None) -> dict[int, Delivery]:
        due_at = deliveries.c.due_at
        return self._where(due_at <= stamp(due_by) if due_by else due_at.is_not(None))

    def update(self, number: int, delivery: Delivery, due_at: datetime | None) -> None:
        """With no `due_at`, it has been sent or is out of date."""
        row = {"due_at": due_at and stamp(due_at), "document": to_json(delivery)}
        self._write(deliveries.update().filter_by(id=number), row)

    def _where(self, condition: Condition) -> dict[int, Delivery]:
        query = select(deliveries.c.id, deliveries.c.document).where(condition)
        return self._by_key(Delivery, query.order_by(deliveries.c.id))
