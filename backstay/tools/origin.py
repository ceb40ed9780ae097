"""Where tables live: a PostgreSQL source, or a lake of Iceberg tables."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from backstay.domain.repair import Tier
from backstay.domain.schema import TableName
from backstay.settings import OriginSettings

if TYPE_CHECKING:
    from backstay.tools.mover import Mover
    from backstay.tools.reader import Reader


@dataclass(frozen=True)
class Origin(ABC):
    name: str
    settings: OriginSettings = field(repr=False)

    @abstractmethod
    def reader(self, seconds: float) -> AbstractContextManager["Reader"]: ...

    @abstractmethod
    def mover(self, seconds: float) -> "Mover":
        """`seconds` limits its queries, where the origin's own settings do not."""

    def tier(self, table: TableName) -> Tier:
        """Of several patterns that match, the strictest."""
        tiers = [tier for pattern, tier in self.settings.tiers.items() if matches(table, pattern)]
        return min(tiers, key=list(Tier).index, default=self.settings.tier)


def matches(table: TableName, pattern: str) -> bool:
    """In any letter case, so that a slip of case cannot leave a table out of `observe`."""
    return fnmatchcase(str(table).lower(), pattern.replace('"', "").lower())
