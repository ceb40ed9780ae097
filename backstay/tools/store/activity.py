"""When the sources were scanned and the agents at work, and how often the model was called."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from backstay.domain.errors import NoAnswerError, UnavailableError
from backstay.domain.finding import ScanRecord
from backstay.domain.investigation import Event
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Records, documents
from backstay.tools.store.tables import events, generation, model_calls, scans
from backstay.tools.system.documents import to_json

_HOUR = timedelta(hours=1)
_CALLS_PER_CASE = 5


def kept_for_critical(per_hour: int) -> int:
    """A quarter of the budget and at least one investigation, if the budget pays for two."""
    return max(per_hour // 4, _CALLS_PER_CASE) if per_hour >= 2 * _CALLS_PER_CASE else 0


class Activity(Records):
    def scans(self) -> dict[str, ScanRecord]:
        return self._by_key(ScanRecord, select(scans))

    def record_scan(self, record: ScanRecord) -> None:
        row = {"source": record.source, "document": to_json(record)}
        self._write(self._database.upsert(scans), row)

    def try_writing(self) -> None:
        """Changes nothing, and fails on a store that is down or read-only."""
        self._write(generation.update().values(number=generation.c.number))

    def last_agent_step(self) -> datetime | None:
        event = self._first(Event, documents(events).order_by(events.c.id.desc()))
        return event.at if event else None

    def model_calls(self) -> int:
        """In the last hour."""
        return self._count(model_calls, model_calls.c.at > stamp(datetime.now(UTC) - _HOUR))

    @contextmanager
    def model_call(self, per_hour: int, *, is_critical: bool = False) -> Iterator[None]:
        """Takes one call from the budget, and gives it back if the model was down."""
        now, call = datetime.now(UTC), secrets.token_hex(8)
        kept = 0 if is_critical else kept_for_critical(per_hour)
        with self._database.writing() as connection:
            connection.execute(model_calls.delete().where(model_calls.c.at <= stamp(now - _HOUR)))
            if (spent := self.model_calls()) >= per_hour - kept:
                but = f", but for the {kept:,} kept for critical cases" if spent < per_hour else ""
                raise UnavailableError(
                    f"The budget of {per_hour:,} language model calls an hour is spent{but}. The "
                    "agents continue with the case when the budget allows it. To avoid the wait, "
                    "raise model_calls_per_hour under [watch]."
                )
            connection.execute(model_calls.insert(), {"id": call, "at": stamp(now)})
        try:
            yield
        except NoAnswerError:
            self._write(model_calls.delete().filter_by(id=call))
            raise
