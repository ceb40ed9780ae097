"""What Backstay has put into DataHub besides incidents, or has yet to."""

from sqlalchemy import select

from backstay.domain.baseline import SchemaEdit
from backstay.tools.store.database import Database
from backstay.tools.store.tables import schema_edits, tagged_models
from backstay.tools.system.documents import from_json, to_json


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def tagged(self) -> set[tuple[str, str]]:
        with self._database.reading() as connection:
            return {(model, tag) for model, tag in connection.execute(select(tagged_models))}

    def remember_tag(self, model: str, tag: str) -> None:
        with self._database.writing() as connection:
            connection.execute(self._database.upsert(tagged_models), {"model": model, "tag": tag})

    def forget_tag(self, model: str, tag: str) -> None:
        row = (tagged_models.c.model == model, tagged_models.c.tag == tag)
        with self._database.writing() as connection:
            connection.execute(tagged_models.delete().where(*row))

    def schema_edits(self) -> dict[int, SchemaEdit]:
        with self._database.reading() as connection:
            rows = connection.execute(select(schema_edits).order_by(schema_edits.c.id))
            return {number: from_json(SchemaEdit, document) for number, document in rows}

    def add_schema_edit(self, edit: SchemaEdit) -> None:
        with self._database.writing() as connection:
            connection.execute(schema_edits.insert(), {"document": to_json(edit)})

    def remove_schema_edit(self, number: int) -> None:
        with self._database.writing() as connection:
            connection.execute(schema_edits.delete().where(schema_edits.c.id == number))
