"""The ML models that a person has allowed Backstay to run."""

from sqlalchemy import select

from backstay.domain.protection import AllowedModel
from backstay.tools.store.database import Database
from backstay.tools.store.tables import allowed_models
from backstay.tools.system.documents import from_json, to_json


class AllowedModels:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, AllowedModel]:
        """By name."""
        with self._database.reading() as connection:
            rows = connection.execute(select(allowed_models).order_by(allowed_models.c.name))
            return {name: from_json(AllowedModel, document) for name, document in rows}

    def save(self, model: AllowedModel) -> None:
        with self._database.changing() as connection:
            connection.execute(allowed_models.delete().filter_by(name=model.name))
            row = {"name": model.name, "document": to_json(model)}
            connection.execute(allowed_models.insert(), row)

    def remove(self, name: str) -> None:
        with self._database.changing() as connection:
            connection.execute(allowed_models.delete().filter_by(name=name))
