"""The protection map: which tables feed which production models, and who owns them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from graphlib import TopologicalSorter

from backstay.domain.schema import ColumnUse, DeclaredColumn, TableName


@dataclass(frozen=True)
class Owner:
    urn: str
    name: str
    email: str | None = None
    slack: str | None = None

    def __str__(self) -> str:
        contacts = ", ".join(c for c in (self.email, self.slack) if c and c != self.name)
        return f"{self.name} ({contacts})" if contacts else self.name

    def is_person(self, login: str) -> bool:
        """By their e-mail address, or the name that they log in with."""
        names = self.name, self.email or "", self.urn.rpartition(":")[2]
        return login.casefold() in {each.casefold() for each in names}

    @classmethod
    def called(cls, name: str) -> "Owner":
        """From a route's name, an e-mail address, or a Slack channel or handle."""
        is_slack = name.startswith(("#", "@"))
        email = name if "@" in name and not is_slack else None
        return cls(f"urn:li:corpuser:{name.lower()}", name, email, name if is_slack else None)


class Level(StrEnum):
    """How much Backstay can do for a table, the least first."""

    # Schema drift, as DataHub's ingestions record it.
    CATALOG = "catalog"
    # Every check, through a connection. Fixes are patches that a person applies.
    LIVE = "live"
    REPAIR = "repair"


class FoundBy(StrEnum):
    """The evidence for which tables a model reads. The first that leads to a table is used."""

    LINEAGE = "DataHub's lineage"
    LOGGED_DATASET = "the run's logged dataset"
    TAG = "the tag backstay.reads"
    # A link is used in addition to any of the others.
    LINK = "a link"
    # No registry knows the model, so discovery leaves it as it is.
    PROTECT = "backstay protect"


@dataclass(frozen=True)
class Model:
    """A registered model, in a version that is in production."""

    # The URN is the version's, so it changes with a promotion. The name does not.
    urn: str
    name: str
    owners: tuple[Owner, ...] = ()
    version: str | None = None
    signature: tuple[str, ...] = ()
    artifact_uri: str | None = None
    found_by: tuple[FoundBy, ...] = ()
    notes: tuple[str, ...] = ()
    # When discovery first saw this version in the place of another.
    promoted_at: datetime | None = None
    # The versions before it whose promotion discovery saw, with its time.
    earlier_promotions: tuple[tuple[str, datetime], ...] = ()

    @property
    def promotions(self) -> tuple[tuple[str, datetime], ...]:
        """Oldest first."""
        own = ((self.version or self.name, self.promoted_at),) if self.promoted_at else ()
        return (*self.earlier_promotions, *own)

    @property
    def label(self) -> str:
        return f"{self.name} version {self.version}" if self.version else self.name


@dataclass(frozen=True)
class AllowedModel:
    """A person has let Backstay run this model, in whichever version is in production."""

    name: str
    by: str
    at: datetime
    # Where it runs, if not in Backstay's own Python.
    python: str | None = None
    endpoint: str | None = None
    # The time column of its tables. None lets Backstay choose, and "" means that there is none.
    time_column: str | None = None


@dataclass(frozen=True)
class LineagePath:
    """How one table reaches one model."""

    model: str
    path: tuple[str, ...]
    # The columns whose values lineage carries into the model's inputs.
    columns: tuple[str, ...] = ()
    # Those and all that filter, join or group on the way, so that the model provably ignores the
    # rest. None where that cannot be proved.
    needs: tuple[str, ...] | None = None
    # The model reads the table itself, and not only through other tables and views.
    is_direct: bool = False
    # The tables and views that read it on the way. Empty if a path to the model avoids them.
    through: tuple[TableName, ...] = ()


@dataclass(frozen=True)
class DbtModel:
    name: str
    file: str
    materialization: str

    def __str__(self) -> str:
        return f"the dbt model {self.name} ({self.file})"


@dataclass(frozen=True)
class ProtectedTable:
    source: str
    name: TableName
    urn: str
    is_view: bool
    routes: tuple[LineagePath, ...]
    owners: tuple[Owner, ...] = ()
    declared: tuple[DeclaredColumn, ...] = ()
    # The nearest watched tables and views upstream of it in the same database.
    fed_by: tuple[TableName, ...] = ()
    # A table that is built from other tables.
    is_derived: bool = False
    # What builds it, if dbt does.
    dbt: DbtModel | None = None
    # For a derived table: each column whose origin is known, and what it is computed from.
    computed_from: tuple[tuple[str, tuple[ColumnUse, ...]], ...] = ()
    # False where only `backstay protect` knows it, and there is no catalog to raise incidents in.
    is_catalogued: bool = True
    level: Level = Level.REPAIR

    @property
    def kind(self) -> str:
        return "view" if self.is_view else "derived" if self.is_derived else "raw"

    def route_to(self, model: str) -> LineagePath | None:
        return next((route for route in self.routes if route.model == model), None)

    def without(self, models: Collection[str]) -> "ProtectedTable":
        return replace(self, routes=tuple(r for r in self.routes if r.model not in models))


_Tables = tuple[ProtectedTable, ...]


@dataclass(frozen=True)
class Uncovered:
    """A model, or one dataset behind it, that Backstay cannot watch."""

    model: str
    reason: str
    dataset: str | None = None


@dataclass(frozen=True)
class Suggestion:
    """A table whose columns fit a model's signature. It counts only once a person links it."""

    model: str
    source: str
    table: TableName
    urn: str
    # How many of the model's inputs it has as columns, and of how many.
    matches: int
    inputs: int


@dataclass(frozen=True)
class LostCover:
    """A model that was protected, and that discovery can no longer trace to any table."""

    model: str
    reason: str
    since: datetime

    def __str__(self) -> str:
        return (
            f"The model {self.model} can no longer be traced to its tables: {self.reason}. The "
            "tables that it read before are still watched. If it is retired, run `backstay "
            "discover --forget-lost`."
        )


@dataclass(frozen=True)
class ProtectionMap:
    discovered_at: datetime
    models: tuple[Model, ...] = ()
    tables: tuple[ProtectedTable, ...] = ()
    uncovered: tuple[Uncovered, ...] = ()
    # A digest of the settings that decide what is on the map.
    made_with: str = ""
    # Where a stored map of an earlier release has its Iceberg tables. They join the others.
    lake_tables: tuple[ProtectedTable, ...] = ()
    # Best first.
    suggestions: tuple[Suggestion, ...] = ()
    lost: tuple[LostCover, ...] = ()
    # What discovery could not tell, and the setting that would let it.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "tables", self.tables + self.lake_tables)
        object.__setattr__(self, "lake_tables", ())

    @cached_property
    def _models(self) -> dict[str, Model]:
        return {model.urn: model for model in self.models}

    @cached_property
    def _tables(self) -> dict[tuple[str, TableName], ProtectedTable]:
        return {(table.source, table.name): table for table in self.tables}

    @cached_property
    def _by_model(self) -> dict[str, list[tuple[ProtectedTable, LineagePath]]]:
        found: dict[str, list[tuple[ProtectedTable, LineagePath]]] = {}
        for table in self._tables.values():
            for route in table.routes:
                found.setdefault(route.model, []).append((table, route))
        return found

    def model(self, urn: str) -> Model:
        return self._models[urn]

    def table(self, source: str, name: TableName) -> ProtectedTable | None:
        return self._tables.get((source, name))

    def tables_in(self, source: str) -> dict[TableName, ProtectedTable]:
        return {table.name: table for table in self.tables if table.source == source}

    def tables_of(self, model: str) -> list[tuple[ProtectedTable, LineagePath]]:
        return self._by_model.get(model, [])

    def level_of(self, model: str) -> Level | None:
        """The lowest among the tables that it reads itself. None if it is uncovered."""
        tables = self.tables_of(model)
        direct = [table.level for table, route in tables if route.is_direct]
        return min(direct or (t.level for t, _ in tables), key=list(Level).index, default=None)

    def downstream(self, source: str, name: TableName) -> list[ProtectedTable]:
        """The tables and views that are built from this one, each after those that it reads."""
        tables = self.tables_in(source)
        found = [name]
        for upstream in found:
            found += [
                t.name for t in tables.values() if upstream in t.fed_by and t.name not in found
            ]
        order = TopologicalSorter({each: tables[each].fed_by for each in found[1:]})
        return [tables[each] for each in order.static_order() if each in found[1:]]

    def features_in(self, table: ProtectedTable) -> dict[Model, tuple[str, ...]]:
        """The columns that each model takes from a table that it reads itself, if that has rows."""
        direct = ((self.model(r.model), r.columns) for r in table.routes if r.is_direct)
        has_rows = table.level is not Level.CATALOG
        return {model: own for model, own in direct if model.signature and own and has_rows}

    def without(self, models: Collection[str]) -> "ProtectionMap":
        """Leaves out the models with these URNs, and the tables that only they read."""
        kept = (table.without(models) for table in self.tables)
        return replace(
            self,
            models=tuple(model for model in self.models if model.urn not in models),
            tables=tuple(table for table in kept if table.routes),
            uncovered=tuple(gap for gap in self.uncovered if gap.model not in models),
        )

    def joined(self, other: "ProtectionMap") -> "ProtectionMap":
        """Adds the other's models and tables. A table that both have gains only its routes."""
        return replace(
            self,
            models=self.models + other.models,
            tables=_joined(self.tables, other.tables),
            uncovered=self.uncovered + other.uncovered,
        )

    @property
    def unregistered(self) -> set[str]:
        """The URNs of the models that only `backstay protect` knows."""
        return {model.urn for model in self.models if FoundBy.PROTECT in model.found_by}

    def without_proofs_through(self, source: str, edited: set[TableName]) -> "ProtectionMap":
        """Forgets which columns the models need, since an accepted change may have altered that."""
        models = {r.model for n in edited if (t := self.table(source, n)) for r in t.routes}

        def unproven(route: LineagePath) -> LineagePath:
            return replace(route, needs=None) if route.model in models else route

        tables = (replace(t, routes=tuple(map(unproven, t.routes))) for t in self.tables)
        return replace(self, tables=tuple(tables))


def _joined(first: _Tables, second: _Tables) -> _Tables:
    tables = {(table.source, table.name): table for table in first}
    for table in second:
        place = table.source, table.name
        known = tables.get(place, table).without({route.model for route in table.routes})
        tables[place] = replace(known, routes=known.routes + table.routes)
    return tuple(tables[place] for place in sorted(tables))
