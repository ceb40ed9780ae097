"""A table as it was pinned and as it is now, and what comparing such pairs gives."""

from dataclasses import dataclass, field

from backstay.domain.finding import Finding
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import Relation, TableName


@dataclass(frozen=True)
class Pair:
    # None for a view that is seen for the first time.
    pinned: Relation | None
    live: Relation | None
    # What the protection map knows of it.
    table: ProtectedTable | None = None

    @property
    def inputs(self) -> list[TableName]:
        reads = [table for side in (self.pinned, self.live) if side for table in side.reads]
        return list(dict.fromkeys([*reads, *(self.table.fed_by if self.table else ())]))

    @property
    def is_built(self) -> bool:
        """Whether it is built from other tables, so that it is routinely dropped and created."""
        is_view = self.pinned is None or self.pinned.view is not None
        return is_view or bool(self.table and self.table.kind != "raw")


@dataclass
class Comparison:
    findings: list[Finding] = field(default_factory=list)
    # Each pinned relation with fresh physical markers. Its meaning has not moved.
    anchored: dict[TableName, Relation] = field(default_factory=dict)
    unchanged: set[TableName] = field(default_factory=set)
