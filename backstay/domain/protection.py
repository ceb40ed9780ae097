"""The protection map: which tables feed which production models, and who owns them."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from backstay.domain.schema import DeclaredColumn, TableName


@dataclass(frozen=True)
class Owner:
    urn: str
    name: str
    email: str | None = None
    slack: str | None = None

    def __str__(self) -> str:
        contacts = ", ".join(contact for contact in (self.email, self.slack) if contact)
        return f"{self.name} ({contacts})" if contacts else self.name


@dataclass(frozen=True)
class Model:
    urn: str
    name: str
    owners: tuple[Owner, ...] = ()


@dataclass(frozen=True)
class Route:
    """How one table reaches one model.

    `columns` are those that column lineage carries to the model. Lineage leaves out columns that
    only filter or join, so the list never proves another column unused.
    """

    model: str
    path: tuple[str, ...]
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProtectedTable:
    source: str
    name: TableName
    urn: str
    is_view: bool
    routes: tuple[Route, ...]
    owners: tuple[Owner, ...] = ()
    declared: tuple[DeclaredColumn, ...] = ()
    # For a view: the raw sources upstream of it in the same database.
    fed_by: tuple[TableName, ...] = ()


@dataclass(frozen=True)
class Uncovered:
    """A model, or one dataset behind it, that Backstay cannot watch."""

    model: str
    reason: str
    dataset: str | None = None


@dataclass(frozen=True)
class ProtectionMap:
    discovered_at: datetime
    models: tuple[Model, ...] = ()
    tables: tuple[ProtectedTable, ...] = ()
    uncovered: tuple[Uncovered, ...] = ()
    # A digest of the settings that decide what is on the map.
    made_with: str = ""
    # Iceberg tables. No scan watches them, but their cases name the models.
    lake_tables: tuple[ProtectedTable, ...] = ()

    @cached_property
    def _models(self) -> dict[str, Model]:
        return {model.urn: model for model in self.models}

    @cached_property
    def _tables(self) -> dict[tuple[str, TableName], ProtectedTable]:
        return {(table.source, table.name): table for table in (*self.tables, *self.lake_tables)}

    def model(self, urn: str) -> Model:
        return self._models[urn]

    def table(self, source: str, name: TableName) -> ProtectedTable | None:
        return self._tables.get((source, name))

    def tables_in(self, source: str) -> dict[TableName, ProtectedTable]:
        return {table.name: table for table in self.tables if table.source == source}
