"""The sources' tables and how they are built, from the databases themselves and from dbt."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from backstay.checks.query_lineage import query_lineage
from backstay.checks.sql_tree import Node, statement_of, tables_named_in
from backstay.domain.errors import InputError
from backstay.domain.protection import Suggestion
from backstay.domain.quarantine import BOOKKEEPING
from backstay.domain.registry import ModelVersion
from backstay.domain.schema import ColumnUse, DeclaredColumn, Relation, TableName
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.datasets import urn_of
from backstay.tools.datahub.lineage import Field
from backstay.tools.datahub.names import TableNames
from backstay.tools.dbt.manifest import DbtNode
from backstay.tools.postgres.inventory import ListedRelation
from backstay.tools.schema.inventory import read_dbt_nodes, read_inventory, read_view_definitions
from backstay.tools.store import Store

_SUGGESTIONS_PER_MODEL = 3


@dataclass
class KnownTable:
    """Findings use the baseline's names, so its columns count as well as the live ones."""

    source: DataSource
    name: TableName
    live: ListedRelation | None
    pinned: Relation | None
    node: DbtNode | None
    live_definition: str | None = None

    @property
    def is_view(self) -> bool:
        if self.live:
            return self.live.is_view
        if self.pinned:
            return self.pinned.view is not None
        return bool(self.node and self.node.model and "view" in self.node.model.materialization)

    @property
    def declared(self) -> tuple[DeclaredColumn, ...]:
        pinned = self.pinned.columns if self.pinned else ()
        own = tuple(DeclaredColumn(each.name, each.type, each.nullable) for each in pinned)
        return self.live.columns if self.live else own

    @cached_property
    def columns(self) -> list[str]:
        pinned = [column.name for column in self.pinned.columns] if self.pinned else []
        return list(dict.fromkeys([*(column.name for column in self.declared), *pinned]))

    @property
    def definitions(self) -> list[str]:
        """The SQL that builds it, and the baseline's. Empty if the current SQL is not known."""
        pinned = self.pinned.view.text if self.pinned and self.pinned.view else None
        of_dbt = self.node.sql if self.node else None
        now = (self.live_definition or pinned) if self.is_view else of_dbt
        return list(dict.fromkeys(filter(None, [now, pinned]))) if now else []


@dataclass
class Definition:
    """A query's column lineage between datasets. Column names are in lower case."""

    tables: set[str] = field(default_factory=set)
    columns: dict[str, set[Field]] = field(default_factory=lambda: defaultdict(set))
    # The columns that filter, join or group.
    rows: set[Field] = field(default_factory=set)
    # False if the query could not be followed, or calls a function that may read anything.
    is_complete: bool = True


class Warehouse:
    def __init__(self, sources: Sequence[DataSource], store: Store, catalog: Catalog) -> None:
        self.names = TableNames(catalog)
        self.tables: dict[str, KnownTable] = {}
        self.notes: list[str] = []
        self._urns: dict[tuple[str, TableName], str] = {}
        for source in sources:
            self._read(source, store)
        self.names.add(self.tables)

    def urn_in(self, source: str, name: TableName) -> str | None:
        return self._urns.get((source, name))

    def columns_of(self, urn: str) -> set[str]:
        """In lower case. Empty for a table that is not known."""
        return {name.lower() for name in self.tables[urn].columns} if urn in self.tables else set()

    def upstreams(self, urn: str) -> list[str]:
        if not (table := self.tables.get(urn)):
            return []
        reads = [t for side in (table.live, table.pinned, table.node) if side for t in side.reads]
        # A dbt model may name a table outright, without ref() or source().
        reads += tables_named_in(statement_of(table.node.sql)) if table.node else []
        found = (self._urns.get((table.source.name, name)) for name in reads)
        return [each for each in found if each]

    def read_definitions(self, urns: Collection[str]) -> None:
        views: dict[str, list[KnownTable]] = defaultdict(list)
        for table in filter(None, map(self.tables.get, urns)):
            if table.live and table.is_view:
                views[table.source.name].append(table)
        for tables in views.values():
            found = read_view_definitions(tables[0].source, [table.name for table in tables])
            for table in tables:
                table.live_definition = found.get(table.name)

    def definition(self, urn: str) -> Definition:
        table = self.tables.get(urn)
        if not (table and table.definitions):
            return Definition(is_complete=False)
        found = self.traced(table.source.name, list(map(statement_of, table.definitions)))
        if table.node:
            for each in {urn, *found.tables}:
                found.rows |= {(each, name) for name in self.columns_of(each) & table.node.row_keys}
        return found

    def traced(self, source: str, statements: Sequence[Node]) -> Definition:
        def columns_of(name: TableName) -> list[str] | None:
            urn = self._urns.get((source, name))
            return (self.tables[urn].columns or None) if urn else None

        def fields(uses: set[ColumnUse]) -> set[Field]:
            found = ((self._urns.get((source, use.table)), use.column) for use in uses)
            return {(urn, column.lower()) for urn, column in found if urn and column}

        result = Definition()
        for statement in statements:
            if not (query := query_lineage(statement, columns_of)):
                return Definition(is_complete=False)
            urns = (self._urns.get((source, name)) for name in tables_named_in(statement))
            result.tables.update(filter(None, urns))
            result.rows |= fields(query.rows.uses)
            result.is_complete &= not query.has_own_function
            for name, value in query.columns:
                result.columns[name.lower()] |= fields(value.uses)
        return result

    def suggestions(self, model: ModelVersion) -> Iterator[Suggestion]:
        """The tables that have most of a model's inputs. In a tie, the narrower one is better."""
        inputs = {name.lower() for name in model.signature}
        matches = Counter(urn for name in inputs for urn in self._by_column.get(name, ()))
        fitting = [urn for urn, count in matches.items() if 2 * count > len(inputs)]
        fitting.sort(key=lambda urn: (-matches[urn], len(self.tables[urn].declared), urn))
        for urn in fitting[:_SUGGESTIONS_PER_MODEL]:
            source, name = self.tables[urn].source, self.tables[urn].name
            yield Suggestion(model.name, source.name, name, urn, matches[urn], len(inputs))

    @cached_property
    def _by_column(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for urn, table in self.tables.items():
            columns = {column.name.lower() for column in table.declared}
            is_internal = "__dbt_" in table.name.name or columns >= set(BOOKKEEPING)
            if table.live and not (table.live.is_partition or is_internal):
                for column in columns:
                    index[column].append(urn)
        return index

    def _read(self, source: DataSource, store: Store) -> None:
        live, manifest = read_inventory(source), source.dbt_manifest
        pinned = store.baselines.relations(source.name, store.baselines.markers(source.name))
        nodes = read_dbt_nodes(source)
        if manifest and not any(node.model and name in live for name, node in nodes.items()):
            self.notes.append(
                f"No model in {manifest} is a table of the source {source.name}. Set dbt_manifest "
                "to the manifest of a run against this database, and not of another dbt target."
            )
            nodes = {}
        own = {name: urn_of(source, name) for name in sorted({*live, *pinned, *nodes})}
        taken = set(own.values())
        for name, urn in own.items():
            # An ingestion may have lower-cased it.
            if urn not in (ingested := self.names.spellings(urn)):
                urn = next((each for each in ingested if each not in taken), urn)
                taken.add(urn)
            if other := self.tables.get(urn):
                raise InputError(
                    f"The sources {other.source.name} and {source.name} both have a database "
                    f"{source.database} with {name}. Give each its own platform_instance."
                )
            self._urns[source.name, name] = urn
            self.tables[urn] = KnownTable(
                source, name, live.get(name), pinned.get(name), nodes.get(name)
            )
