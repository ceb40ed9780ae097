"""Each batch's latest pass through the gates."""

from collections.abc import Collection
from datetime import datetime

from backstay.domain.batch import Batch
from backstay.domain.errors import InputError
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Records, documents, on_page
from backstay.tools.store.tables import batches
from backstay.tools.system.documents import to_json

_NEWEST_FIRST = documents(batches).order_by(batches.c.first_at.desc())


class Batches(Records):
    def find(self, pipeline: str, batch_id: str) -> Batch | None:
        if "\0" in pipeline + batch_id:
            return None
        return self._first(Batch, documents(batches).filter_by(pipeline=pipeline, id=batch_id))

    def get(self, pipeline: str, batch_id: str) -> Batch:
        if not (found := self.find(pipeline.strip().lower(), batch_id.strip())):
            raise InputError(
                f"There is no batch {pipeline}/{batch_id}. `backstay batches` lists them."
            )
        return found

    def page(self, number: int) -> tuple[list[Batch], int]:
        """Newest first, and the number on all pages."""
        return self._documents(Batch, on_page(_NEWEST_FIRST, number)), self._count(batches)

    def latest_of(self, pipelines: Collection[str]) -> list[Batch]:
        return self._documents(
            Batch, on_page(_NEWEST_FIRST.where(batches.c.pipeline.in_(pipelines)), 1)
        )

    def history(self, pipeline: str, before: datetime, most: int) -> list[Batch]:
        """The good batches, newest first."""
        earlier = batches.c.pipeline == pipeline, batches.c.first_at < stamp(before)
        return self._documents(Batch, _NEWEST_FIRST.where(*earlier, batches.c.is_sound).limit(most))

    def save(self, batch: Batch) -> None:
        row = {
            "pipeline": batch.pipeline,
            "id": batch.id,
            "first_at": stamp(batch.first_at),
            "is_sound": batch.is_sound,
            "document": to_json(batch),
        }
        self._change(self._database.upsert(batches), row)
