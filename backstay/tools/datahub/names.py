"""The different names that connectors and people have for one table."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.source import table_name
from backstay.tools.datahub.urns import is_postgres, is_table, key


class TableNames:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tables: dict[str, list[str]] = defaultdict(list)
        self._has_all_platforms = False
        self.add(catalog.search("dataset", ["postgres"]))

    def add(self, urns: Iterable[str]) -> None:
        for urn in urns:
            if urn not in (same_name := self._tables[_last_part(urn)]):
                same_name.append(urn)

    def spellings(self, urn: str) -> list[str]:
        """dbt lower-cases the URNs that it points to; the postgres connector does not."""
        if not is_postgres(urn):
            self._add_other_platforms()
        return [each for each in self._tables[_last_part(urn)] if each.lower() == urn.lower()]

    def called(self, text: str) -> list[str]:
        """By URN, or by as much of DATABASE.SCHEMA.TABLE as is given. Exact letter case wins."""
        return self._called(text) or (self._called(text) if self._add_other_platforms() else [])

    def _called(self, text: str) -> list[str]:
        if text.startswith("urn:li:dataset:"):
            return [text] if text in self.spellings(text) else []
        given = "." + text.strip().replace('"', "").replace("`", "")
        urns = self._tables[given.rpartition(".")[2].lower()]
        names = {urn: (f".{key(urn).name}", f".{table_name(urn)}") for urn in urns}
        whole = [urn for urn in urns if not is_postgres(urn) and names[urn][1] == given]
        exact = whole or [urn for urn in urns if any(name.endswith(given) for name in names[urn])]
        return exact or [
            u for u in urns if any(n.lower().endswith(given.lower()) for n in names[u])
        ]

    def dbt_nodes_of(self, table: str) -> list[str]:
        """DataHub Lite gets neither the siblings nor the edge that would join the two."""
        nodes = self._dbt_nodes.get(_place(table), [])
        return [node for node in nodes if table in self.tables_of(node)]

    def tables_of(self, node: str) -> list[str]:
        """One table, perhaps in several spellings. Its platform instance may not be dbt's."""

        def fitting() -> list[str]:
            return [urn for urn in self._tables[_last_part(node)] if _place(urn) == _place(node)]

        tables = fitting() or (fitting() if self._add_other_platforms() else [])
        tables = list(filter(is_postgres, tables)) or tables
        if len({urn.lower() for urn in tables}) == 1:
            return tables
        return [urn for urn in tables if key(urn).name.lower() == key(node).name.lower()]

    def _add_other_platforms(self) -> bool:
        """They may be many, so they are listed only when a name needs them. False if they were."""
        if self._has_all_platforms:
            return False
        self._has_all_platforms = True
        self.add(filter(is_table, self._catalog.search("dataset", ())))
        return True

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
