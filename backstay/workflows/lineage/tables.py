"""The datasets in a lineage as the tables that Backstay can watch."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import TableName, Use
from backstay.tools.datahub import datasets
from backstay.tools.datahub.lineage import Lineage
from backstay.tools.datahub.urns import is_iceberg, is_postgres, key
from backstay.workflows.lineage.estate import Estate


class Tables:
    """`inputs` and `described` remember their answers, so ask once the lineage is whole."""

    def __init__(self, estate: Estate, lineage: Lineage, protected: Collection[str]) -> None:
        self._estate, self._lineage, self._protected = estate, lineage, protected
        self.located = cache(self._locate)
        self.inputs = cache(self._nearest_watched)
        self.described = cache(self._describe)
        self._upstream = cache(lambda urn: lineage.walk(urn).keys() - {urn})

    def is_watched(self, urn: str) -> bool:
        return isinstance(self.located(urn), ProtectedTable)

    def column_names(self, urn: str) -> list[str]:
        known = self._estate.warehouse.tables.get(urn)
        ingested = datasets.declared_columns(self._lineage.entities.get(urn, {}))
        return list(dict.fromkeys([*(c.name for c in ingested), *(known.columns if known else ())]))

    def _locate(self, urn: str) -> ProtectedTable | str | None:
        """What to watch of a dataset, or why it cannot be. None if it is no table of ours."""
        entity, known = self._lineage.entities.get(urn, {}), self._estate.warehouse.tables.get(urn)
        declared = datasets.declared_columns(entity)
        if is_iceberg(urn) and (in_lake := datasets.locate_in_lake(urn, self._estate.lakes)):
            return ProtectedTable(in_lake[0].name, in_lake[1], urn, False, (), (), declared)
        if not is_postgres(urn):
            return None
        if known and (known.declared or known.is_view):
            is_ingested = declared and not self._lineage.is_removed(urn)
            place, is_view = (known.source, known.name), known.is_view
            declared = declared if is_ingested else known.declared
        elif self._is_deleted(urn):
            return "it is soft-deleted in DataHub; restore it, or correct the lineage"
        elif "schemaMetadata" not in entity:
            if self._estate.warehouse.tables:
                return "no source has this table; create it, or correct what names it"
            return "DataHub has no schema for it; ingest its database"
        elif located := datasets.locate(urn, entity, self._estate.sources):
            place, is_view = located, datasets.is_view(entity)
        else:
            return (
                f"no source matches it in environment {key(urn).environment}; add one under "
                "[sources], with its platform_instance if it has one"
            )
        return ProtectedTable(
            place[0].name, place[1], urn, is_view, (), (), () if is_view else declared
        )

    def _describe(self, urn: str) -> ProtectedTable:
        table, known = self.located(urn), self._estate.warehouse.tables.get(urn)
        assert isinstance(table, ProtectedTable)
        if not is_postgres(urn):
            return table
        nodes = (self._lineage.entities.get(other, {}) for other in self._lineage.merged[urn])
        dbt = next(filter(None, map(datasets.dbt_model, nodes)), None)
        dbt = known.node.model if known and known.node else dbt
        # Within a cycle, neither table is upstream of the other.
        upstream = {
            u for u in self._upstream(urn) if is_postgres(u) and urn not in self._upstream(u)
        }
        is_built = bool(dbt) or not all(map(self._is_deleted, upstream))
        feeding = self._names_in(table.source, upstream & set(self.inputs(urn)))
        table = replace(table, fed_by=tuple(sorted(feeding.values())), dbt=dbt)
        if table.is_view or not is_built:
            return table
        origins = {
            name: {Use(feeding[u], column.lower()) for u, column in fields if u in feeding}
            for name in self.column_names(urn)
            for fields in [self._lineage.columns[urn].get(name.lower(), ())]
        }
        computed_from = [
            (name, tuple(sorted(uses, key=str))) for name, uses in origins.items() if uses
        ]
        return replace(table, is_derived=True, computed_from=tuple(computed_from))

    def _names_in(self, source: str, urns: Collection[str]) -> dict[str, TableName]:
        tables = map(self.located, urns)
        return {
            t.urn: t.name for t in tables if isinstance(t, ProtectedTable) and t.source == source
        }

    def _nearest_watched(self, start: str) -> list[str]:
        """The watched tables upstream with no other between, though jobs and files may be."""
        queue, seen, found = [start], {start}, list[str]()
        for urn in queue:
            for upstream in self._lineage.upstreams.get(urn, ()):
                if upstream not in seen:
                    seen.add(upstream)
                    (found if self.is_watched(upstream) else queue).append(upstream)
        return found

    def _is_deleted(self, urn: str) -> bool:
        # An ingestion soft-deletes a table that was dropped. That must not hide the drop.
        return self._lineage.is_removed(urn) and urn not in self._protected
