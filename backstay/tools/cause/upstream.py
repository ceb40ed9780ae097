"""How each table's columns are made, from the views' definitions, dbt's SQL and the catalog."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from backstay.checks.query_lineage import query_lineage
from backstay.checks.query_scope import QueryLineage
from backstay.checks.sql_tree import SqlSyntaxError, parse
from backstay.domain.errors import InputError, QueryError
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import ColumnUse, TableName
from backstay.tools.data_source import DataSource
from backstay.tools.dbt.manifest import DbtNode
from backstay.tools.rows.reader import Reader
from backstay.tools.schema.inventory import read_dbt_nodes, read_view_definitions

MOST_HOPS = 30


@dataclass(frozen=True)
class Join:
    """Two tables, and the columns of each that are to be equal."""

    left: TableName
    right: TableName
    keys: tuple[tuple[str, str], ...]

    @property
    def left_keys(self) -> list[str]:
        return [left for left, _ in self.keys]

    @property
    def reversed(self) -> "Join":
        return Join(self.right, self.left, tuple((right, left) for left, right in self.keys))

    def __str__(self) -> str:
        return " and ".join(f"{self.left}.{a} = {self.right}.{b}" for a, b in self.keys)


class Upstream:
    def __init__(
        self, source: DataSource, reader: Reader, protection: ProtectionMap | None
    ) -> None:
        self._source, self._reader, self._protection = source, reader, protection
        self._queries: dict[TableName, QueryLineage | None] = {}
        self.gaps: list[str] = []

    def inputs(self, use: ColumnUse) -> list[ColumnUse]:
        """The columns that its values are computed from. Empty for a raw table's."""
        if query := self._query(use.table):
            found = {u for name, value in query.columns if name == use.column for u in value.uses}
        else:
            known = self._protection and self._protection.table(self._source.name, use.table)
            computed = dict(known.computed_from) if known else {}
            found = set(computed.get(use.column or "", ()))
        return sorted((each for each in found if each.column and each.table != use.table), key=str)

    def choosing_rows(self, table: TableName) -> list[ColumnUse]:
        """The columns that its filters, joins and groups read."""
        query = self._query(table)
        return sorted({r.use for r in query.rows.reads if r.use.column} if query else (), key=str)

    def tables(self, table: TableName) -> list[TableName]:
        """Those that it is built from directly."""
        if query := self._query(table):
            return sorted({read.use.table for read in query.reads} - {table})
        known = self._protection and self._protection.table(self._source.name, table)
        return list(known.fed_by) if known else []

    def all_tables(self, table: TableName) -> list[TableName]:
        found = [table]
        for each in found:
            found += [other for other in self.tables(each) if other not in found]
        return found

    def with_left_copied(self, join: Join) -> Iterator[Join]:
        """The join, and then the same with each table upstream that has the left keys untouched."""
        for _ in range(MOST_HOPS):
            yield join
            query = self._query(join.left)
            values = [dict(query.columns).get(key) for key in join.left_keys] if query else []
            uses = [use for value in values if value and value.is_bare for use in value.uses]
            if len(uses) != len(join.keys) or len({use.table for use in uses}) > 1:
                return
            pairs = zip(uses, join.reversed.left_keys, strict=True)
            join = Join(uses[0].table, join.right, tuple((u.column or "", k) for u, k in pairs))

    def joins(self, table: TableName) -> Iterator[Join]:
        query = self._query(table)
        for pairs in query.joins if query else ():
            by_tables = defaultdict(list)
            for left, right in (sorted(pair, key=str) for pair in pairs):
                by_tables[left.table, right.table].append((left.column or "", right.column or ""))
            yield from (Join(*tables, tuple(keys)) for tables, keys in by_tables.items())

    def _query(self, table: TableName) -> QueryLineage | None:
        if table not in self._queries:
            self._queries[table] = None
            if text := self._definition(table):
                try:
                    self._queries[table] = query_lineage(parse(text)[0], self._columns_of)
                except (SqlSyntaxError, IndexError):
                    self._queries[table] = None
                if not self._queries[table]:
                    self.gaps.append(f"The SQL of {table} could not be followed upstream.")
        return self._queries[table]

    def _definition(self, table: TableName) -> str | None:
        node = self._dbt_nodes.get(table)
        return (
            read_view_definitions(self._source, [table]).get(table) or (node and node.sql) or None
        )

    def _columns_of(self, table: TableName) -> list[str] | None:
        try:
            return list(self._reader.shape(table.name, table.schema).types)
        except QueryError:
            return None

    @cached_property
    def _dbt_nodes(self) -> dict[TableName, DbtNode]:
        try:
            return read_dbt_nodes(self._source)
        except InputError as error:
            self.gaps.append(f"The dbt models could not be followed upstream. {error}")
            return {}
