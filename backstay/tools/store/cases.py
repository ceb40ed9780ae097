"""Cases, and the events of their investigations."""

from collections.abc import Callable, Collection
from datetime import datetime

from sqlalchemy import ColumnElement, select

from backstay.domain.case import Case, Checker, Status
from backstay.domain.errors import InputError
from backstay.domain.finding import Check
from backstay.domain.investigation import Event
from backstay.domain.repair import Stage
from backstay.domain.schema import TableName
from backstay.tools.store.baselines import at
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.tables import case_models, cases, events, repairs
from backstay.tools.system.documents import from_json, to_json

OPEN = [status for status in Status if status.is_open]


class Cases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id_or_prefix: str) -> Case:
        found = self._database.starting_with(Case, cases, id_or_prefix)
        if len(found) != 1:
            problem = "Several cases start with" if found else "There is no case"
            raise InputError(f"{problem} {id_or_prefix!r}. `backstay cases list --all` gives ids.")
        return found[0]

    def with_status(self, statuses: Collection[Status]) -> list[Case]:
        return self._where(cases.c.status.in_(statuses))

    def open(self) -> list[Case]:
        return self.with_status(OPEN)

    def current(self, source: str) -> dict[TableName, Case]:
        """Those about drift."""
        is_drift = cases.c.found_by == Check.SCHEMA
        found = self._where(cases.c.source == source, cases.c.is_current, is_drift)
        return {case.table: case for case in found}

    def current_about(self, checker: Checker) -> list[Case]:
        """Those that hold this check's findings, as their own or as symptoms."""
        is_own = (cases.c.found_by == checker.check) & (cases.c.about == checker.about)
        # No column holds symptoms. A quotation mark within a user's text is escaped in a document.
        has_symptoms = cases.c.document.contains('"symptoms":')
        found = self._where(cases.c.is_current, is_own | has_symptoms)
        return [case for case in found if case.answers_for(checker)]

    def current_on(self, source: str, table: TableName) -> list[Case]:
        return self._where(*at(cases, source, table), cases.c.is_current)

    def on_table(self, source: str, table: TableName) -> list[Case]:
        return self._where(*at(cases, source, table))

    def moved_since(self, moment: datetime) -> list[Case]:
        return self._where(cases.c.moved_at >= stamp(moment))

    def with_pending_incident(self) -> list[Case]:
        return self._where(cases.c.incident_pending)

    def paused(self) -> set[str]:
        """The ids of those whose graph waits at a checkpoint for a decision."""
        query = select(cases.c.id).where(
            cases.c.status == Status.REVIEWED,
            cases.c.id == repairs.c.case_id,
            repairs.c.stage == Stage.PROPOSED,
            repairs.c.has_thread,
        )
        with self._database.reading() as connection:
            return set(connection.scalars(query))

    def save(self, case: Case) -> None:
        row = {
            "source": case.source,
            "schema_name": case.table.schema,
            "table_name": case.table.name,
            "found_by": case.check,
            "about": case.about,
            "opened_at": stamp(case.opened_at),
            "status": case.status,
            "is_current": case.current,
            "incident_pending": bool(case.incident and case.incident.pending),
            "incident_state": case.incident and case.incident.state,
            "has_setback": case.setback is not None,
            "severity": case.severity.rank,
            "reach": len(case.affected),
            "moved_at": stamp(case.last_move.at),
            "entries": len(case.history),
            "title": case.title,
            "words": _words(case),
            "document": to_json(case),
        }
        with self._database.changing() as connection:
            if not connection.execute(cases.update().where(cases.c.id == case.id), row).rowcount:
                connection.execute(cases.insert(), {"id": case.id, "told": 0, **row})
            connection.execute(case_models.delete().where(case_models.c.case_id == case.id))
            # A batch that was given up is never run again, so its case would count for ever.
            has_drift = case.current and case.check is Check.SCHEMA
            if (case.status.is_open or has_drift) and case.affected:
                models = [{"case_id": case.id, "model": model.urn} for model in case.affected]
                connection.execute(case_models.insert(), models)

    def untold(self) -> list[tuple[Case, int]]:
        """Each with the number of its history's entries that notifications have dealt with."""
        query = select(cases.c.document, cases.c.told).where(cases.c.told < cases.c.entries)
        with self._database.reading() as connection:
            return [(from_json(Case, text), told) for text, told in connection.execute(query)]

    def mark_told(self, case: Case) -> None:
        with self._database.writing() as connection:
            connection.execute(cases.update().filter_by(id=case.id), {"told": len(case.history)})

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
        return self._database.documents(Event, query)

    def last_with_event(self) -> str | None:
        query = select(events.c.case_id).order_by(events.c.id.desc()).limit(1)
        with self._database.reading() as connection:
            case_id: str | None = connection.scalar(query)
            return case_id

    def _where(self, *conditions: ColumnElement[bool]) -> list[Case]:
        query = select(cases.c.document).where(*conditions).order_by(cases.c.opened_at)
        return self._database.documents(Case, query)


def _words(case: Case) -> str:
    """What a search looks through. It is folded here, since databases disagree on letter case."""
    words = [case.id, case.source, case.about, case.status, case.severity]
    words += [finding.summary for finding in case.all_findings]
    words += [model.name for model in case.affected]
    words += [owner.name for owner in case.owners]
    words += [entry.actor for entry in case.history]
    return " ".join(dict.fromkeys(words)).casefold().replace("\0", " ")
