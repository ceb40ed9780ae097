"""The watchdog's reports, its memory of violations, and the assertions that wait for DataHub."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import func, select

from backstay.domain.errors import InputError
from backstay.domain.watchdog import Assertion, Report, Streak
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Condition, Records, documents, on_page
from backstay.tools.store.tables import assertions, reports, streaks
from backstay.tools.system.documents import to_json


@dataclass(frozen=True)
class ReportSummary:
    id: str
    at: datetime
    exit_code: int
    is_stopped: bool
    headline: str


class Reports(Records):
    def get(self, report_id: str) -> Report:
        wanted = report_id.strip().lower()
        if not (wanted.isalnum() and (found := self._latest(reports.c.id == wanted))):
            raise InputError(f"There is no report {report_id!r}.")
        return found

    def last(self) -> Report | None:
        return self._latest()

    def last_finished(self) -> Report | None:
        return self._latest(~reports.c.is_stopped)

    def last_scheduled_at(self) -> datetime | None:
        query = select(func.max(reports.c.at)).where(reports.c.is_scheduled, ~reports.c.is_stopped)
        (moment,) = self._values(query)
        return datetime.fromisoformat(moment) if moment else None

    def page(self, number: int) -> tuple[list[ReportSummary], int]:
        """Newest first, and the number on all pages."""
        columns = (reports.c[name] for name in ("id", "at", "exit_code", "is_stopped", "headline"))
        query = select(*columns).order_by(reports.c.at.desc())
        rows = self._rows(on_page(query, number))
        found = [ReportSummary(key, datetime.fromisoformat(at), *rest) for key, at, *rest in rows]
        return found, self._count(reports)

    def save(self, report: Report) -> None:
        row = {
            "id": report.id,
            "at": stamp(report.at),
            "is_scheduled": report.is_scheduled,
            "exit_code": report.exit_code,
            "is_stopped": report.stop is not None,
            "headline": report.headline.replace("\0", " "),
            "document": to_json(report),
        }
        self._change(self._database.upsert(reports), row)

    def streaks(self, contract: str) -> dict[str, Streak]:
        query = select(streaks.c.id, streaks.c.document).filter_by(contract=contract)
        return self._by_key(Streak, query)

    def keep_streaks(self, contract: str, standing: Mapping[str, Streak]) -> None:
        rows = [
            {"contract": contract, "id": k, "document": to_json(v)} for k, v in standing.items()
        ]
        with self._database.writing() as connection:
            connection.execute(streaks.delete().filter_by(contract=contract))
            if rows:
                connection.execute(streaks.insert(), rows)

    def queue_assertions(self, contract: str, report: str, latest: Sequence[Assertion]) -> None:
        """Only each rule's latest result waits. The contract's other assertions are retired."""
        with self._database.writing() as connection:
            known = self._documents(Assertion, documents(assertions).filter_by(contract=contract))
            queued = {each.id: replace(each, report=report, is_retired=True) for each in known}
            queued |= {each.id: each for each in latest}
            rows = [
                {"id": key, "contract": contract, "pending": report, "document": to_json(each)}
                for key, each in queued.items()
            ]
            if rows:
                connection.execute(self._database.upsert(assertions), rows)

    def pending_assertions(self) -> list[Assertion]:
        return self._documents(Assertion, documents(assertions, assertions.c.pending.is_not(None)))

    def settle_assertion(self, sent: Assertion) -> None:
        """Marks it as sent, unless a later run has replaced it meanwhile."""
        change = (
            assertions.delete() if sent.is_retired else assertions.update().values(pending=None)
        )
        self._write(change.filter_by(id=sent.id, pending=sent.report))

    def _latest(self, *conditions: Condition) -> Report | None:
        return self._first(Report, documents(reports, *conditions).order_by(reports.c.at.desc()))
