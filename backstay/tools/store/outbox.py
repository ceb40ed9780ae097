"""What Backstay has put into DataHub besides incidents, or has yet to."""

from sqlalchemy import select

from backstay.domain.baseline import SchemaEdit
from backstay.tools.store.records import Records
from backstay.tools.store.tables import schema_edits, tagged_models
from backstay.tools.system.documents import to_json


class Outbox(Records):
    def tagged(self) -> set[tuple[str, str]]:
        return {(model, tag) for model, tag in self._rows(select(tagged_models))}

    def remember_tag(self, model: str, tag: str) -> None:
        self._write(self._database.upsert(tagged_models), {"model": model, "tag": tag})

    def forget_tag(self, model: str, tag: str) -> None:
        self._write(tagged_models.delete().filter_by(model=model, tag=tag))

    def schema_edits(self) -> dict[int, SchemaEdit]:
        return self._by_key(SchemaEdit, select(schema_edits).order_by(schema_edits.c.id))

    def add_schema_edit(self, edit: SchemaEdit) -> None:
        self._write(schema_edits.insert(), {"document": to_json(edit)})

    def remove_schema_edit(self, number: int) -> None:
        self._write(schema_edits.delete().where(schema_edits.c.id == number))
