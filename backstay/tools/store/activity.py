"""When each source was last scanned, and how often the service has called the model."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select

from backstay.domain.errors import NoAnswerError, UnavailableError
from backstay.domain.finding import ScanRecord
from backstay.tools.documents import from_json, to_json
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.tables import model_calls, scans

_HOUR = timedelta(hours=1)


class Activity:
    def __init__(self, database: Database) -> None:
        self._database = database

    def scans(self) -> dict[str, ScanRecord]:
        with self._database.reading() as connection:
            rows = connection.execute(select(scans))
            return {source: from_json(ScanRecord, document) for source, document in rows}

    def record_scan(self, record: ScanRecord) -> None:
        row = {"source": record.source, "document": to_json(record)}
        with self._database.writing() as connection:
            connection.execute(self._database.upsert(scans), row)

    def model_calls(self) -> int:
        """In the last hour."""
        recent = model_calls.c.at > stamp(datetime.now(UTC) - _HOUR)
        with self._database.reading() as connection:
            return connection.scalar(select(func.count()).where(recent)) or 0

    @contextmanager
    def model_call(self, per_hour: int) -> Iterator[None]:
        """Takes one call from the budget, and gives it back if the model was down."""
        now, call = datetime.now(UTC), secrets.token_hex(8)
        with self._database.writing() as connection:
            connection.execute(model_calls.delete().where(model_calls.c.at <= stamp(now - _HOUR)))
            if self.model_calls() >= per_hour:
                raise UnavailableError(
                    f"The budget of {per_hour:,} model calls an hour is spent. The case is taken "
                    "up as calls come free, or raise model_calls_per_hour under [watch]."
                )
            connection.execute(model_calls.insert(), {"id": call, "at": stamp(now)})
        try:
            yield
        except NoAnswerError:
            with self._database.writing() as connection:
                connection.execute(model_calls.delete().filter_by(id=call))
            raise
