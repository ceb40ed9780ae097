"""The ML models that a person has allowed Backstay to run."""

from sqlalchemy import select

from backstay.domain.protection import AllowedModel
from backstay.tools.store.records import Records
from backstay.tools.store.tables import allowed_models
from backstay.tools.system.documents import to_json


class AllowedModels(Records):
    def all(self) -> dict[str, AllowedModel]:
        """By name."""
        return self._by_key(AllowedModel, select(allowed_models).order_by(allowed_models.c.name))

    def save(self, model: AllowedModel) -> None:
        row = {"name": model.name, "document": to_json(model)}
        self._change(self._database.upsert(allowed_models), row)

    def remove(self, name: str) -> None:
        self._change(allowed_models.delete().filter_by(name=name))
