"""Resolves the names and ids that a contract uses to its tables and columns."""

import re
from collections.abc import Iterator

from backstay.checks.contracts.document import Value


class ContractElements:
    def __init__(self, contract: Value) -> None:
        self.tables: dict[str, Value] = {}
        for table in contract["schema"]:
            if self.tables.setdefault(self.name_of(table), table) is not table:
                raise table["name"].mistake(f"the table {self.name_of(table)} is described twice")
        # The first of a name wins.
        self._tables = {n: key for key, t in reversed(self.tables.items()) for n in _names(t)}
        self._columns = {
            (key, name): self.name_of(column)
            for key, table in self.tables.items()
            for column in reversed(list(table["properties"]))
            for name in _names(column)
        }
        self.keys = {
            key: tuple(self.name_of(each) for each in t["properties"] if each["primaryKey"].flag)
            for key, t in self.tables.items()
        }

    @staticmethod
    def name_of(element: Value) -> str:
        """The element's name in the database."""
        return element["physicalName"].text or element["name"].text

    def column(self, table: str, name: str) -> Value:
        columns = self.tables[table]["properties"]
        return next(column for column in columns if self.name_of(column) == name)

    def columns_of(self, table: str, references: Value) -> tuple[str, ...]:
        for each in references:
            if "," in each.text and (table, _parts(each)[-1]) not in self._columns:
                raise each.mistake(f"write several columns as a list, as in [{each.text:.60}]")
        return tuple(self.column_named(table, _parts(each)[-1]) for each in references)

    def target(self, references: Value) -> tuple[str, tuple[str, ...]]:
        """A table that the contract does not describe is named as the database has it."""
        tables, columns = set(), []
        for reference in references:
            if "," in reference.text and reference.text.partition(",")[2].count("."):
                raise reference.mistake("write several columns as a list, in brackets")
            *path, column = _parts(reference)
            table = self._tables.get(".".join(path))
            is_by_id = "/" in reference.text
            if "#" in reference.text or (not table and (is_by_id or self._tables.get(path[0]))):
                message = "it leads to another file or into a column; write SCHEMA.TABLE.COLUMN"
                raise references.unenforced(message)
            tables.add(table or ".".join(path))
            columns.append(self.column_named(table, column) if table else column)
        if len(tables) != 1:
            raise references.mistake("the columns under `to` must be of one table")
        return tables.pop(), tuple(columns)

    def of_service_level(self, element: Value) -> Iterator[tuple[str, str]]:
        """Each table and column. The table is empty where the contract has none by that name."""
        for place in (found[0].strip() for found in re.finditer(r"[^,\s][^,]*", element.text)):
            name, _, column = place.rpartition(".")
            is_only = not name and len(self.tables) == 1
            table = next(iter(self.tables)) if is_only else self._tables.get(name)
            own = self.column_named(table or "", column)
            is_table = is_only and self._tables.get(column) and own == column
            yield ("", "") if is_table or not table else (table, own)

    def column_named(self, table: str, name: str) -> str:
        return self._columns.get((table, name), name)


def _names(element: Value) -> Iterator[str]:
    return filter(None, (element[key].text for key in ("name", "physicalName", "id")))


def _parts(reference: Value) -> list[str]:
    """`schema/ID/properties/ID`, or names with dots."""
    path = reference.text.rpartition("#")[2].strip("/")
    return path.split("/")[1::2] if "/" in path else path.split(".")
