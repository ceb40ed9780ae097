"""What is still wrong downstream of a repaired table, and how a person puts that right."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import TableName


@dataclass(frozen=True)
class Rebuild:
    """A table or view downstream that is still wrong, though the case's own table is right."""

    table: TableName
    # The dbt model that builds it, if one does.
    dbt: str | None = None
    # Where its rows are wrong: it counts as rebuilt once its storage has a higher number.
    storage: int | None = None
    # It holds history, which no rebuild could give back.
    is_snapshot: bool = False

    @classmethod
    def of(cls, table: ProtectedTable, storage: int | None = None) -> "Rebuild":
        if table.dbt and table.dbt.materialization == "snapshot":
            return cls(table.name, None, storage, is_snapshot=True)
        return cls(table.name, table.dbt.name if table.dbt else None, storage)


def what_to_rebuild(case_id: str, table: TableName, rebuilds: Sequence[Rebuild]) -> str:
    text = f"{table} is right again, but what was built from it may not be."
    if rebuilds[0].table == table:
        text = f"The SQL of {table} is right again, but its rows may not be."
    if snapshots := ", ".join(str(each.table) for each in rebuilds if each.is_snapshot):
        text += f" A snapshot cannot be rebuilt, so check and correct the rows of {snapshots}."
    if tables := [str(each.table) for each in rebuilds if not each.is_snapshot]:
        models = [f"{each.dbt}+" for each in rebuilds if each.dbt]
        command = shlex.join(["dbt", "run", "--full-refresh", "--select", *models])
        text += f" Rebuild {', then '.join(tables)}{f', with: {command}' if models else ''}."
    by_hand = f"run `backstay cases resolve {case_id}`."
    if snapshots:
        return f"{text} Then {by_hand}"
    text += " The next scan then resolves the case."
    has_rows = any(each.storage for each in rebuilds)
    return f"{text} If the rows are right already, {by_hand}" if has_rows else text
