"""Lists of cases, read from their columns alone so that they stay quick however many there are."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, func, select

from backstay.domain.case_summary import CaseSummary
from backstay.domain.finding import Severity
from backstay.domain.history import Status
from backstay.domain.incident import IncidentState
from backstay.domain.kind import Check
from backstay.domain.plan import HazardKind
from backstay.domain.repair import Stage
from backstay.domain.schema import TableName
from backstay.tools.store.cases import OPEN
from backstay.tools.store.records import PAGE_SIZE as PAGE_SIZE
from backstay.tools.store.records import Condition, Records, on_page
from backstay.tools.store.tables import case_models, cases, repairs

_COLUMNS = [column for column in cases.c if column.name not in ("words", "document")]
_WORST_FIRST = (cases.c.severity.desc(), cases.c.reach.desc(), cases.c.opened_at, cases.c.id)
_SEVERITIES = list(Severity)


@dataclass(frozen=True)
class Listing:
    """One page of cases, and the number on all pages."""

    cases: tuple[CaseSummary, ...]
    total: int


@dataclass(frozen=True)
class Exposure:
    """The cases that reach one model, and are open or whose drift is still there."""

    worst: CaseSummary
    cases: int
    incidents: int


class Listings(Records):
    def ranked(self, statuses: Collection[Status], page: int = 1) -> Listing:
        """By severity, then by reach, then the oldest first."""
        return self._page([cases.c.status.in_(statuses)], _WORST_FIRST, page)

    def search(self, text: str, page: int = 1) -> Listing:
        """The cases that hold every word, newest first."""
        words = text.casefold().replace("\0", " ").split()
        conditions = [cases.c.words.contains(word, autoescape=True) for word in words]
        return self._page(conditions, (cases.c.opened_at.desc(), cases.c.id), page)

    def awaiting_agents(self, least: Severity) -> list[CaseSummary]:
        statuses = [status for status in Status if status.awaits_agents]
        has_incident = cases.c.incident_pending | cases.c.incident_state.is_not(None)
        query = select(*_COLUMNS).where(
            cases.c.status.in_(statuses), (cases.c.severity >= least.rank) | has_incident
        )
        return list(map(_summary, self._rows(query.order_by(*_WORST_FIRST))))

    def maybe_unrehearsed(self) -> list[str]:
        """The open cases that have an unrehearsed plan, which need not be their latest plan."""
        # No column holds hazards. A quotation mark within a user's text is escaped in a document.
        mark = f'"kind":"{HazardKind.UNREHEARSED}"'
        proposed = select(repairs.c.case_id).where(
            repairs.c.stage == Stage.PROPOSED,
            repairs.c.case_id == cases.c.id,
            repairs.c.document.contains(mark),
        )
        is_escalated = (cases.c.status == Status.ESCALATED) & cases.c.document.contains(mark)
        query = select(cases.c.id).where(
            cases.c.status.in_(OPEN),
            cases.c.found_by == Check.SCHEMA,
            proposed.exists() | is_escalated,
        )
        return self._values(query.order_by(*_WORST_FIRST))

    def statuses(self, ids: Collection[str]) -> dict[str, Status]:
        """An id that belongs to no case is left out."""
        query = select(cases.c.id, cases.c.status).where(cases.c.id.in_(ids))
        return {case_id: Status(status) for case_id, status in self._rows(query)}

    def open_counts(self) -> dict[Status, int]:
        query = select(cases.c.status, func.count()).where(cases.c.status.in_(OPEN))
        found = dict(self._rows(query.group_by(cases.c.status)))
        return {status: found.get(status, 0) for status in OPEN}

    def exposures(self) -> dict[str, Exposure]:
        """By the model's URN."""
        model, is_active = case_models.c.model, cases.c.incident_state == IncidentState.ACTIVE
        ranked = (
            select(
                model,
                cases.c.id,
                func.row_number().over(partition_by=model, order_by=_WORST_FIRST).label("place"),
                func.count().over(partition_by=model).label("cases"),
                func.count().filter(is_active).over(partition_by=model).label("incidents"),
            )
            .join(cases, cases.c.id == case_models.c.case_id)
            .subquery()
        )
        query = select(ranked.c.model, ranked.c.cases, ranked.c.incidents, *_COLUMNS)
        query = query.join(cases, cases.c.id == ranked.c.id).where(ranked.c.place == 1)
        rows = self._rows(query)
        return {row.model: Exposure(_summary(row), row.cases, row.incidents) for row in rows}

    def _page(self, where: list[Condition], order: Sequence[Any], page: int) -> Listing:
        query = select(*_COLUMNS).where(*where).order_by(*order)
        with self._database.reading():
            rows = self._rows(on_page(query, page))
            return Listing(tuple(map(_summary, rows)), self._count(cases, *where))


def _summary(row: Row[Any]) -> CaseSummary:
    return CaseSummary(
        row.id,
        row.source,
        TableName(row.schema_name, row.table_name),
        row.title,
        Status(row.status),
        _SEVERITIES[row.severity],
        row.reach,
        datetime.fromisoformat(row.opened_at),
        datetime.fromisoformat(row.moved_at),
        row.incident_state and IncidentState(row.incident_state),
        row.has_setback,
        Check(row.found_by),
    )
