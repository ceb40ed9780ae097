"""Lists of cases, read from their columns alone so that they stay quick however many there are."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, Select, func, select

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
from backstay.tools.store.records import Condition, Records, at, on_page
from backstay.tools.store.tables import case_damages, case_models, cases, repairs

_COLUMNS = [column for column in cases.c if column.name not in ("words", "document")]
_WORST_FIRST = (cases.c.severity.desc(), cases.c.reach.desc(), cases.c.opened_at, cases.c.id)
_NEWEST_FIRST = (cases.c.opened_at.desc(), cases.c.id)
_SEVERITIES = list(Severity)
_START_OF_ID = re.compile("[0-9a-f]{4,12}")
# As people type them, and as findings spell them.
_TYPE_NAMES = {"varchar": "character varying", "timestamptz": "with time zone", "int8": "bigint"}
_TYPE_NAMES |= dict.fromkeys(("float", "float8"), "double precision") | {"decimal": "numeric"}
FOR_A_PERSON = (Status.REVIEWED, Status.ESCALATED, Status.FAILED, Status.APPLIED)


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
    # Of those cases, the ones that wait for a person.
    waiting: int


class Listings(Records):
    def ranked(self, statuses: Collection[Status], page: int = 1) -> Listing:
        """By severity, then by reach, then the oldest first."""
        return self._page([cases.c.status.in_(statuses)], _WORST_FIRST, page)

    def search(self, text: str, page: int = 1) -> Listing:
        """The cases that hold every word, newest first."""
        words = text.casefold().replace("\0", " ").split()
        if not words:
            return self._page([], _NEWEST_FIRST, page)
        # No index finds words, so one pass over the table gives both the page and the total.
        matches = select(cases.c.id, cases.c.opened_at).where(*map(_holds, words))
        found = matches.cte()
        query = select(found.c.id, select(func.count()).select_from(found).scalar_subquery())
        rows = self._rows(
            on_page(query.order_by(found.c.opened_at.desc(), found.c.id.desc()), page)
        )
        shown = self._page([cases.c.id.in_([row[0] for row in rows])], _NEWEST_FIRST, 1)
        return Listing(shown.cases, rows[0][1] if rows else 0)

    def uninvestigated(self, least: Severity, page: int = 1, *, is_wanted: bool) -> Listing:
        """Those that the agents will take up, or those that are too mild for that."""
        is_worth = _is_worth_agents(least)
        where = [cases.c.status == Status.INVESTIGATING, is_worth if is_wanted else ~is_worth]
        return self._page(where, _WORST_FIRST, page)

    def reaching(self, urns: Collection[str], statuses: Collection[Status] = ()) -> Listing:
        """The worst of the cases that still affect these models, in any status if none is given."""
        where = [cases.c.status.in_(statuses)] if statuses else []
        return self._page([cases.c.id.in_(_affecting(urns)), *where], _WORST_FIRST, 1)

    def of_model(self, name: str, page: int = 1) -> Listing:
        """Of all its versions, newest first."""
        own = select(case_damages.c.case_id).filter_by(model=name)
        return self._page([cases.c.id.in_(own)], _NEWEST_FIRST, page)

    def on_table(
        self, source: str, table: TableName, page: int = 1, models: Collection[str] = ()
    ) -> Listing:
        """Its own, and those that start in it and still affect the models with these URNs."""
        own = select(cases.c.id).where(*at(cases, source, table))
        # With a plain comparison of the source, SQLite would go through all of that source's cases.
        is_here = (cases.c.source + "") == source
        starts_here = cases.c.words.contains(f" {str(table).casefold()} ", autoescape=True)
        further = select(cases.c.id).where(cases.c.id.in_(_affecting(models)), is_here, starts_here)
        return self._page([cases.c.id.in_(own.union(further))], _NEWEST_FIRST, page)

    def awaiting_agents(self, least: Severity) -> list[CaseSummary]:
        statuses = [status for status in Status if status.awaits_agents]
        query = select(*_COLUMNS).where(cases.c.status.in_(statuses), _is_worth_agents(least))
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

    def exposures(self, only: Collection[str] | None = None) -> dict[str, Exposure]:
        """By the model's URN."""
        model, is_active = case_models.c.model, cases.c.incident_state == IncidentState.ACTIVE
        waits = cases.c.status.in_(FOR_A_PERSON)
        ranked = (
            select(
                model,
                cases.c.id,
                func.row_number().over(partition_by=model, order_by=_WORST_FIRST).label("place"),
                func.count().over(partition_by=model).label("cases"),
                func.count().filter(is_active).over(partition_by=model).label("incidents"),
                func.count().filter(waits).over(partition_by=model).label("waiting"),
            )
            .join(cases, cases.c.id == case_models.c.case_id)
            .where(*([] if only is None else [model.in_(only)]))
            .subquery()
        )
        query = select(
            ranked.c.model, ranked.c.cases, ranked.c.incidents, ranked.c.waiting, *_COLUMNS
        )
        query = query.join(cases, cases.c.id == ranked.c.id).where(ranked.c.place == 1)
        rows = self._rows(query)
        return {r.model: Exposure(_summary(r), r.cases, r.incidents, r.waiting) for r in rows}

    def damage_in_effect(self) -> dict[str, float | None]:
        """By the model's name: the largest share of its predictions that such a case changes."""
        query = select(case_damages.c.model, func.max(case_damages.c.changed))
        query = query.where(case_damages.c.case_id.in_(select(case_models.c.case_id)))
        return dict(self._rows(query.group_by(case_damages.c.model)))

    def _page(self, where: list[Condition], order: Sequence[Any], page: int) -> Listing:
        query = select(*_COLUMNS).where(*where).order_by(*order)
        with self._database.reading():
            rows = self._rows(on_page(query, page))
            is_all = page == 1 and len(rows) < PAGE_SIZE
            total = len(rows) if is_all else self._count(cases, *where)
            return Listing(tuple(map(_summary, rows)), total)


def _affecting(urns: Collection[str]) -> Select[tuple[str]]:
    return select(case_models.c.case_id).where(case_models.c.model.in_(urns))


def _holds(word: str) -> Condition:
    found = cases.c.words.contains(word, autoescape=True)
    if word in _TYPE_NAMES:
        return found | cases.c.words.contains(_TYPE_NAMES[word])
    if not _START_OF_ID.fullmatch(word):
        return found
    return found | cases.c.id.in_(select(repairs.c.case_id).where(repairs.c.id.startswith(word)))


def _is_worth_agents(least: Severity) -> Condition:
    has_incident = cases.c.incident_pending | cases.c.incident_state.is_not(None)
    return (cases.c.severity >= least.rank) | has_incident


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
