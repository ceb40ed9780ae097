"""Where tables live: a PostgreSQL source, or a lake of Iceberg tables."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from backstay.domain.repair import Tier
from backstay.domain.schema import TableName
from backstay.settings import DataSourceSettings


@dataclass(frozen=True)
class DataSource:
    name: str
    settings: DataSourceSettings = field(repr=False)

    def tier(self, table: TableName) -> Tier:
        """If several patterns match the table, the strictest tier applies."""
        tiers = [tier for pattern, tier in self.settings.tiers.items() if matches(table, pattern)]
        return min(tiers, key=list(Tier).index, default=self.settings.tier)


def matches(table: TableName, pattern: str) -> bool:
    """Ignores letter case, so that a wrong capital cannot leave a table out of `observe`."""
    return fnmatchcase(str(table).lower(), pattern.replace('"', "").lower())
