"""Cases, and the events of their investigations."""

from collections.abc import Callable, Collection
from datetime import datetime

from sqlalchemy import Table, select

from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.history import Status
from backstay.domain.investigation import Event
from backstay.domain.kind import Check
from backstay.domain.repair import Stage
from backstay.domain.schema import TableName
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Condition, NotFound, Records, at, documents, place
from backstay.tools.store.tables import (
    case_damages,
    case_decisions,
    case_models,
    cases,
    events,
    repairs,
)
from backstay.tools.system.documents import from_json, to_json

OPEN = [status for status in Status if status.is_open]
_NOT_FOUND = NotFound(
    "There is no case", "Several cases start with", "`backstay cases list --all` gives ids."
)


class Cases(Records):
    def get(self, id_or_prefix: str) -> Case:
        return self._by_id(Case, cases, id_or_prefix, _NOT_FOUND)

    def with_status(self, statuses: Collection[Status]) -> list[Case]:
        return self._where(cases.c.status.in_(statuses))

    def open(self) -> list[Case]:
        return self.with_status(OPEN)

    def current(self, source: str) -> dict[TableName, Case]:
        """The source's current cases about schema drift, by table."""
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

    def decisions_since(self, moment: datetime) -> int:
        return self._count(case_decisions, case_decisions.c.at >= stamp(moment))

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
        return set(self._values(query))

    def save(self, case: Case) -> None:
        row = {
            **place(case.source, case.table),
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
            for table, rows in _indexed(case).items():
                connection.execute(table.delete().filter_by(case_id=case.id))
                if rows:
                    connection.execute(table.insert(), [r | {"case_id": case.id} for r in rows])

    def untold(self) -> list[tuple[Case, int]]:
        """Each with the number of its history's entries that notifications have dealt with."""
        query = select(cases.c.document, cases.c.told).where(cases.c.told < cases.c.entries)
        return [(from_json(Case, text), told) for text, told in self._rows(query)]

    def mark_told(self, case: Case) -> None:
        self._write(cases.update().filter_by(id=case.id), {"told": len(case.history)})

    def update(self, case_id: str, change: Callable[[Case], Case]) -> Case:
        """Apply `change` to the case as it is now, not as the caller last saw it."""
        with self._database.writing():
            case = change(self.get(case_id))
            self.save(case)
            return case

    def add_event(self, case_id: str, event: Event) -> None:
        self._write(events.insert(), {"case_id": case_id, "document": to_json(event)})

    def events(self, case_id: str) -> list[Event]:
        query = documents(events, events.c.case_id == case_id).order_by(events.c.id)
        return self._documents(Event, query)

    def last_with_event(self) -> str | None:
        query = select(events.c.case_id).order_by(events.c.id.desc()).limit(1)
        return next(iter(self._values(query)), None)

    def _where(self, *conditions: Condition) -> list[Case]:
        return self._documents(Case, documents(cases, *conditions).order_by(cases.c.opened_at))


def _indexed(case: Case) -> dict[Table, list[dict[str, object]]]:
    """Its rows in the tables that find cases by something else than their columns."""
    shares = {each.model: each.changed for each in case.damage}
    names = dict.fromkeys(model.name for model in case.affected)
    return {
        case_models: [{"model": model.urn} for model in case.affected if case.is_in_effect],
        case_damages: [{"model": name, "changed": shares.get(name)} for name in names],
        case_decisions: [{"entry": n, "at": stamp(e.at)} for n, e in case.decisions.items()],
    }


def _words(case: Case) -> str:
    """What a search looks through. It is folded here, since databases disagree on letter case."""
    words = [case.id, case.source, case.about, case.status, case.severity]
    words += [text for finding in case.all_findings for text in (finding.summary, finding.kind)]
    words += [text for each in case.origins for text in (str(each.table), each.place)]
    words += case.investigation.plan.playbooks if case.investigation.plan else ()
    words += [model.name for model in case.affected]
    words += [owner.name for owner in case.owners]
    words += [text for each in case.history for text in (each.actor, each.action, each.reason)]
    return " ".join(dict.fromkeys(words)).casefold().replace("\0", " ")
