"""The different names that connectors and people have for one PostgreSQL table."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.urns import key


class TableNames:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tables: dict[str, list[str]] = defaultdict(list)
        self.add(catalog.search("dataset", ["postgres"]))

    def add(self, urns: Iterable[str]) -> None:
        for urn in urns:
            if urn not in (same_name := self._tables[_last_part(urn)]):
                same_name.append(urn)

    def spellings(self, urn: str) -> list[str]:
        """dbt lower-cases the URNs that it points to; the postgres connector does not."""
        return [each for each in self._tables[_last_part(urn)] if each.lower() == urn.lower()]

    def called(self, text: str) -> list[str]:
        """By URN, or by as much of DATABASE.SCHEMA.TABLE as is given. Exact letter case wins."""
        if text.startswith("urn:li:dataset:"):
            return [text] if text in self.spellings(text) else []
        given = "." + text.strip().replace('"', "")
        urns = self._tables[given.rpartition(".")[2].lower()]
        exact = [urn for urn in urns if f".{key(urn).name}".endswith(given)]
        return exact or [u for u in urns if f".{key(u).name}".lower().endswith(given.lower())]

    def dbt_nodes_of(self, table: str) -> list[str]:
        """DataHub Lite gets neither the siblings nor the edge that would join the two."""
        nodes = self._dbt_nodes.get(_place(table), [])
        return [node for node in nodes if table in self.tables_of(node)]

    def tables_of(self, node: str) -> list[str]:
        """One table, perhaps in several spellings. Its platform instance may not be dbt's."""
        tables = [urn for urn in self._tables[_last_part(node)] if _place(urn) == _place(node)]
        if len({urn.lower() for urn in tables}) == 1:
            return tables
        return [urn for urn in tables if key(urn).name.lower() == key(node).name.lower()]

    @cached_property
    def _dbt_nodes(self) -> dict[tuple[str, ...], list[str]]:
        nodes = defaultdict(list)
        for urn in self._catalog.search("dataset", ["dbt"]):
            nodes[_place(urn)].append(urn)
        return nodes


def _last_part(urn: str) -> str:
    return key(urn).name.rpartition(".")[2].lower()


def _place(urn: str) -> tuple[str, ...]:
    _, name, environment = key(urn)
    return environment, *name.lower().split(".")[-3:]
