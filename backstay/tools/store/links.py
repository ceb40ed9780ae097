"""Which tables a person has said that a registered model reads, whichever version is in use."""

from sqlalchemy import select

from backstay.tools.store.database import Database
from backstay.tools.store.tables import links


class Links:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, list[str]]:
        """The datasets' URNs, by the model's name."""
        found: dict[str, list[str]] = {}
        with self._database.reading() as connection:
            for model, dataset in connection.execute(select(links).order_by(links.c.dataset)):
                found.setdefault(model, []).append(dataset)
        return found

    def add(self, model: str, dataset: str) -> None:
        with self._database.writing() as connection:
            connection.execute(self._database.upsert(links), {"model": model, "dataset": dataset})

    def remove(self, model: str, dataset: str) -> None:
        with self._database.writing() as connection:
            connection.execute(links.delete().filter_by(model=model, dataset=dataset))
