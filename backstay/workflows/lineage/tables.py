"""The datasets in a lineage as the tables that Backstay can watch."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import chain

from backstay.domain.protection import Level, ProtectedTable
from backstay.domain.schema import ColumnUse, TableName
from backstay.tools.data_source import DataSource
from backstay.tools.datahub import datasets
from backstay.tools.datahub.catalog import is_removed
from backstay.tools.datahub.lineage import Lineage
from backstay.tools.datahub.source import DATAHUB, table_name
from backstay.tools.datahub.urns import is_postgres, is_table, key
from backstay.workflows.lineage.estate import Estate

_DELETED = "it is soft-deleted in DataHub; restore it, or correct the lineage"
_NO_SCHEMA = "DataHub has no schema for it; ingest its database"


class Tables:
    """`inputs` and `described` remember their answers, so call them only on a full lineage."""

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
        ingested = datasets.declared_columns(self._lineage.entities[urn])
        return list(dict.fromkeys([*(c.name for c in ingested), *(known.columns if known else ())]))

    def level_of(self, urn: str) -> Level | None:
        return table.level if isinstance(table := self.located(urn), ProtectedTable) else None

    def is_connected(self, urn: str) -> bool:
        return self.level_of(urn) not in (None, Level.CATALOG)

    def gap(self, urn: str, *, is_input: bool) -> str | None:
        """What is wrong with a dataset. `is_input` says that nothing watched lies after it."""
        table = self.located(urn)
        if isinstance(table, str):
            return table
        if table is None:
            is_end = is_input and is_table(urn) and not self.inputs(urn)
            return (_DELETED if self._is_deleted(urn) else _NO_SCHEMA) if is_end else None
        if table.level is not Level.CATALOG:
            return None
        if self._source_of(urn):
            return (
                "it has an open case, so it stays at the level catalog. Its source takes over at "
                "the first discovery after that case is closed"
            )
        if is_postgres(urn):  # That is most often a wrong setting.
            return (
                f"no source matches it in environment {key(urn).environment}; add one under "
                "[sources], with its platform_instance if it has one"
            )
        return None

    def _source_of(self, urn: str) -> tuple[DataSource, TableName] | None:
        return datasets.locate(urn, self._lineage.entities[urn], self._estate.sources)

    def _locate(self, urn: str) -> ProtectedTable | str | None:
        """The table to watch, or why it cannot be watched. None if it is only passed through."""
        if not is_table(urn):
            return None
        entity, known = self._lineage.entities[urn], self._estate.warehouse.tables.get(urn)
        declared, is_view = datasets.declared_columns(entity), datasets.is_view(entity)
        located = self._source_of(urn)
        if known and (known.declared or known.is_view):
            is_ingested = declared and not is_removed(entity)
            located, is_view = (known.source, known.name), known.is_view
            declared = declared if is_ingested else known.declared
        elif not is_postgres(urn):
            if self._is_deleted(urn) or not (located or declared or urn in self._protected):
                return None
        elif self._is_deleted(urn):
            return _DELETED
        elif "schemaMetadata" not in entity:
            if self._estate.warehouse.tables:
                return "no source has this table; create it, or correct what names it"
            return _NO_SCHEMA
        if not located or urn in self._estate.held_in_datahub:
            return ProtectedTable(DATAHUB, table_name(urn), urn, is_view, (), level=Level.CATALOG)
        source, name = located
        if not is_postgres(urn):
            declared = datasets.standard_columns(urn, entity)
        elif is_view:
            declared = ()
        return ProtectedTable(source.name, name, urn, is_view, (), (), declared, level=source.level)

    def _describe(self, urn: str) -> ProtectedTable:
        table, known = self.located(urn), self._estate.warehouse.tables.get(urn)
        assert isinstance(table, ProtectedTable)
        source = table.source

        def is_beside(other: str) -> bool:
            there = self.located(other)
            is_in_source = isinstance(there, ProtectedTable) and there.source == source
            return is_in_source or (is_postgres(urn) and is_postgres(other))

        nodes = (self._lineage.entities[other] for other in self._lineage.merged[urn])
        dbt = next(filter(None, map(datasets.dbt_model, nodes)), None)
        dbt = known.node.model if known and known.node else dbt
        # Within a cycle, neither table is upstream of the other.
        upstream = [
            u for u in filter(is_beside, self._upstream(urn)) if urn not in self._upstream(u)
        ]
        is_built = bool(dbt) or not all(map(self._is_deleted, upstream))
        feeding = {
            each.urn: each.name
            for each in map(self.located, set(upstream) & set(self.inputs(urn)))
            if isinstance(each, ProtectedTable) and each.source == table.source
            if each.name != table.name
        }
        table = replace(table, fed_by=tuple(sorted(feeding.values())), dbt=dbt)
        # A view's own SQL is compared only on PostgreSQL. Elsewhere it counts as a built table.
        if (table.is_view and is_postgres(urn)) or not is_built:
            return table
        computed_from = []
        for name in self.column_names(urn):
            fields = self._lineage.columns[urn].get(name.lower(), ())
            if uses := {
                ColumnUse(feeding[u], column.lower()) for u, column in fields if u in feeding
            }:
                computed_from.append((name, tuple(sorted(uses, key=str))))
        return replace(table, is_derived=True, computed_from=tuple(computed_from))

    def _nearest_watched(self, start: str) -> list[str]:
        """The nearest watched tables upstream. Jobs and files may lie between.

        A table that only DataHub shows does not hide one behind it whose rows can be read.
        """
        nearest = (
            filter(stop, self._lineage.walk(start, stop))
            for stop in (self.is_watched, self.is_connected)
        )
        return [urn for urn in dict.fromkeys(chain(*nearest)) if urn != start]

    def _is_deleted(self, urn: str) -> bool:
        # An ingestion soft-deletes a table that was dropped. That must not hide the drop.
        return is_removed(self._lineage.entities[urn]) and urn not in self._protected
