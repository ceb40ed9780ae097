"""Build the protection map from DataHub."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from backstay.domain.protection import (
    Model,
    Owner,
    ProtectedTable,
    ProtectionMap,
    Route,
    Uncovered,
)
from backstay.domain.schema import TableName
from backstay.settings import DiscoverySettings
from backstay.tools.datahub import datasets
from backstay.tools.datahub.catalog import Catalog, open_catalog
from backstay.tools.datahub.columns import columns_used
from backstay.tools.datahub.lineage import Lineage, read_lineage
from backstay.tools.datahub.models import owner_urns, read_models, read_owners
from backstay.tools.datahub.urns import entity_type, is_iceberg, is_postgres, key, short_name
from backstay.tools.iceberg.lake import Lake, configured_lakes
from backstay.tools.postgres.source import Source, configured_sources
from backstay.workflows.workspace import Workspace

Place = tuple[str, TableName]


def discover(workspace: Workspace) -> ProtectionMap:
    """Replace the stored map. Baselines and cases stay as they are."""
    settings = workspace.settings
    sources = configured_sources(settings)
    before = workspace.store.protection_map()
    protected = {table.urn for table in before.tables} if before else set()
    with open_catalog(settings.datahub) as catalog:
        found = build_map(
            catalog, settings.discovery, sources, protected, configured_lakes(settings)
        )
    found = replace(found, made_with=workspace.map_settings)
    workspace.store.save_protection_map(found)
    return found


def build_map(
    catalog: Catalog,
    settings: DiscoverySettings,
    sources: Sequence[Source],
    protected: set[str],
    lakes: Sequence[Lake] = (),
) -> ProtectionMap:
    urns = [each.urn for each in read_models(catalog, settings).versions if each.in_production]
    lineage = read_lineage(catalog, urns)
    owned = [
        entity
        for urn, entity in lineage.entities.items()
        if is_postgres(urn) or is_iceberg(urn) or urn in urns
    ]
    owners = read_owners(catalog, (owner for entity in owned for owner in owner_urns(entity)))
    mapping = _Mapping(lineage, sources, lakes, owners, protected)
    for urn in urns:
        mapping.trace(urn)
    models = tuple(Model(urn, short_name(urn), mapping.owners_of(urn)) for urn in urns)
    tables, names = mapping.tables(), {lake.name for lake in lakes}
    return ProtectionMap(
        datetime.now(UTC),
        models,
        tuple(table for table in tables if table.source not in names),
        tuple(mapping.uncovered),
        lake_tables=tuple(table for table in tables if table.source in names),
    )


class _Mapping:
    def __init__(
        self,
        lineage: Lineage,
        sources: Sequence[Source],
        lakes: Sequence[Lake],
        owners: dict[str, Owner],
        protected: set[str],
    ) -> None:
        self._lineage, self._sources, self._owners = lineage, sources, owners
        self._lakes, self._protected = lakes, protected
        self._postgres_upstream = cache(self._find_postgres_upstream)
        self._table = cache(self._build_table)
        self._tables: dict[Place, ProtectedTable] = {}
        self._routes: dict[Place, dict[str, Route]] = {}
        self.uncovered: list[Uncovered] = []

    def owners_of(self, urn: str) -> tuple[Owner, ...]:
        urns = owner_urns(self._lineage.entities.get(urn, {}))
        return tuple(self._owners[owner] for owner in urns if owner in self._owners)

    def tables(self) -> tuple[ProtectedTable, ...]:
        return tuple(
            replace(table, routes=tuple(self._routes[place].values()))
            for place, table in sorted(self._tables.items())
        )

    def trace(self, model: str) -> None:
        way_back = self._lineage.walk(model)
        used = columns_used(self._lineage, model)
        reached = [u for u in way_back if is_postgres(u) and u not in self._lineage.aliases]
        reached += [
            u for u in way_back if is_iceberg(u) and datasets.locate_in_lake(u, self._lakes)
        ]
        if not reached:
            self.uncovered.append(Uncovered(model, self._why_untraced(way_back)))
        for urn in reached:
            table, gap = self._table(urn)
            if gap:
                self.uncovered.append(Uncovered(model, gap, urn))
            if table is None:
                continue
            path = [urn]
            while path[-1] != model:
                path.append(way_back[path[-1]])
            columns = tuple(c.name for c in table.declared if c.name.lower() in used.get(urn, ()))
            place = (table.source, table.name)
            self._tables.setdefault(place, table)
            route = Route(model, tuple(map(short_name, path)), columns)
            self._routes.setdefault(place, {}).setdefault(model, route)

    def _build_table(self, urn: str) -> tuple[ProtectedTable | None, str | None]:
        """What to watch of a dataset, and any reason why it leaves a model uncovered."""
        entity = self._lineage.entities.get(urn, {})
        if is_iceberg(urn) and (place := datasets.locate_in_lake(urn, self._lakes)):
            columns = datasets.declared_columns(entity) if "schemaMetadata" in entity else ()
            owners = self.owners_of(urn)
            return ProtectedTable(place[0].name, place[1], urn, False, (), owners, columns), None
        is_view = datasets.is_view(entity)
        # Within a cycle, neither table is upstream of the other.
        upstream = [
            u for u in self._postgres_upstream(urn) if urn not in self._postgres_upstream(u)
        ]
        if upstream and not is_view:
            return None, None  # A derived table: its raw sources are watched instead.
        if not self._is_live(urn):
            return None, "it is soft-deleted in DataHub; restore it, or correct the lineage"
        if "schemaMetadata" not in entity:
            return None, "DataHub has no schema for it; ingest its database"
        located = datasets.locate(urn, entity, self._sources)
        if located is None:
            return None, (
                f"no source matches it in environment {key(urn).environment}; add one under "
                "[sources], with its platform_instance if it has one"
            )
        source, name = located
        table = ProtectedTable(source.name, name, urn, is_view, (), self.owners_of(urn))
        if not is_view:
            return replace(table, declared=datasets.declared_columns(entity)), None
        feeding = [self._table(u)[0] for u in upstream]
        fed_by = {t.name for t in feeding if t and t.source == source.name and not t.is_view}
        gap = "DataHub has no lineage for this view; add its tables with `backstay link`"
        return replace(table, fed_by=tuple(sorted(fed_by))), None if upstream else gap

    def _find_postgres_upstream(self, urn: str) -> frozenset[str]:
        return frozenset(
            upstream
            for upstream in self._lineage.walk(urn)
            if upstream != urn and is_postgres(upstream)
            if upstream not in self._lineage.aliases and self._is_live(upstream)
        )

    def _is_live(self, urn: str) -> bool:
        # An ingestion soft-deletes a table that was dropped. That must not hide the drop.
        return not self._lineage.is_removed(urn) or urn in self._protected

    def _why_untraced(self, way_back: dict[str, str]) -> str:
        ends = [urn for urn in way_back if entity_type(urn) == "dataset"]
        if not ends:
            return "DataHub has no lineage from it to a dataset; add a table with `backstay link`"
        platform, name, _ = key(ends[-1])
        return (
            f"its lineage ends at {name} on {platform} without reaching PostgreSQL; "
            "add a table with `backstay link`"
        )
