"""Cases, and the events of their investigations."""

from collections.abc import Callable, Collection

from sqlalchemy import ColumnElement, select

from backstay.domain.case import Case, Status
from backstay.domain.errors import InputError
from backstay.domain.investigation import Event
from backstay.domain.schema import TableName
from backstay.tools.documents import from_json, to_json
from backstay.tools.store.baselines import at
from backstay.tools.store.database import Database
from backstay.tools.store.tables import cases, events


class Cases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id_or_prefix: str) -> Case:
        prefix = id_or_prefix.strip().lower()
        found = self._where(cases.c.id.startswith(prefix, autoescape=True)) if prefix else []
        if len(found) != 1:
            problem = "Several cases start with" if found else "There is no case"
            raise InputError(f"{problem} {id_or_prefix!r}. `backstay cases list --all` gives ids.")
        return found[0]

    def with_status(self, statuses: Collection[Status]) -> list[Case]:
        return self._where(cases.c.status.in_(statuses))

    def open(self) -> list[Case]:
        return self.with_status([status for status in Status if status.is_open])

    def current(self, source: str) -> dict[TableName, Case]:
        found = self._where(cases.c.source == source, cases.c.is_current)
        return {case.table: case for case in found}

    def on_table(self, source: str, table: TableName) -> list[Case]:
        return self._where(*at(cases, source, table))

    def with_pending_incident(self) -> list[Case]:
        return self._where(cases.c.incident_pending)

    def save(self, case: Case) -> None:
        row = {
            "source": case.source,
            "schema_name": case.table.schema,
            "table_name": case.table.name,
            "opened_at": case.opened_at.isoformat(),
            "status": case.status,
            "is_current": case.current,
            "incident_pending": bool(case.incident and case.incident.pending),
            "document": to_json(case),
        }
        with self._database.writing() as connection:
            if not connection.execute(cases.update().where(cases.c.id == case.id), row).rowcount:
                connection.execute(cases.insert(), {"id": case.id, **row})

    def update(self, case_id: str, change: Callable[[Case], Case]) -> Case:
        """Apply `change` to the case as it is now, not as the caller last saw it."""
        with self._database.writing():
            case = change(self.get(case_id))
            self.save(case)
            return case

    def add_event(self, case_id: str, event: Event) -> None:
        with self._database.writing() as connection:
            connection.execute(events.insert(), {"case_id": case_id, "document": to_json(event)})

    def events(self, case_id: str) -> list[Event]:
        query = select(events.c.document).where(events.c.case_id == case_id).order_by(events.c.id)
        with self._database.reading() as connection:
            return [from_json(Event, document) for document in connection.scalars(query)]

    def _where(self, *conditions: ColumnElement[bool]) -> list[Case]:
        query = select(cases.c.document).where(*conditions).order_by(cases.c.opened_at)
        with self._database.reading() as connection:
            return [from_json(Case, document) for document in connection.scalars(query)]
