"""Each batch's latest pass through the gates."""

from datetime import datetime

from sqlalchemy import ColumnElement, func, select

from backstay.domain.batch import Batch
from backstay.domain.errors import InputError
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.listings import PAGE_SIZE
from backstay.tools.store.tables import batches
from backstay.tools.system.documents import from_json, to_json


class Batches:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, pipeline: str, batch_id: str) -> Batch | None:
        if "\0" in pipeline + batch_id:
            return None
        return next(
            iter(self._newest(1, batches.c.pipeline == pipeline, batches.c.id == batch_id)), None
        )

    def get(self, pipeline: str, batch_id: str) -> Batch:
        if not (found := self.find(pipeline.strip().lower(), batch_id.strip())):
            raise InputError(
                f"There is no batch {pipeline}/{batch_id}. `backstay batches` lists them."
            )
        return found

    def page(self, number: int) -> tuple[list[Batch], int]:
        """Newest first, and the number on all pages."""
        with self._database.reading() as connection:
            total = connection.scalar(select(func.count()).select_from(batches)) or 0
            return self._newest(PAGE_SIZE, skip=(number - 1) * PAGE_SIZE), total

    def history(self, pipeline: str, before: datetime, most: int) -> list[Batch]:
        """The sound batches, newest first."""
        earlier = batches.c.pipeline == pipeline, batches.c.first_at < stamp(before)
        return self._newest(most, *earlier, batches.c.is_sound)

    def save(self, batch: Batch) -> None:
        row = {
            "pipeline": batch.pipeline,
            "id": batch.id,
            "first_at": stamp(batch.first_at),
            "is_sound": batch.is_sound,
            "document": to_json(batch),
        }
        with self._database.changing() as connection:
            connection.execute(self._database.upsert(batches), row)

    def _newest(self, most: int, *conditions: ColumnElement[bool], skip: int = 0) -> list[Batch]:
        query = select(batches.c.document).where(*conditions).order_by(batches.c.first_at.desc())
        with self._database.reading() as connection:
            return [
                from_json(Batch, each)
                for each in connection.scalars(query.limit(most).offset(skip))
            ]
