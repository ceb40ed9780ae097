"""Which tables a person has said that a registered model reads, whichever version is in use."""

from sqlalchemy import select

from backstay.tools.store.records import Records
from backstay.tools.store.tables import links


class Links(Records):
    def all(self) -> dict[str, list[str]]:
        """The datasets' URNs, by the model's name."""
        found: dict[str, list[str]] = {}
        for model, dataset in self._rows(select(links).order_by(links.c.dataset)):
            found.setdefault(model, []).append(dataset)
        return found

    def add(self, model: str, dataset: str) -> None:
        self._write(self._database.upsert(links), {"model": model, "dataset": dataset})

    def remove(self, model: str, dataset: str) -> None:
        self._write(links.delete().filter_by(model=model, dataset=dataset))
