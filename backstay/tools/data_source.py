"""Where tables live: a database, a lake of Iceberg tables, or a platform that DataHub ingests."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from backstay.domain.protection import Level
from backstay.domain.repair import Tier
from backstay.domain.schema import TableName
from backstay.domain.suppression import Suppression
from backstay.settings import ContractSettings, DataSourceSettings, SourceSettings
from backstay.tools.contract_files import suppressions_if_readable


@dataclass(frozen=True)
class DataSource:
    name: str
    settings: DataSourceSettings = field(repr=False)
    # They say where the suppressions file is. None for a throwaway copy.
    contracts: ContractSettings | None = field(default=None, repr=False, compare=False)

    level: ClassVar[Level] = Level.REPAIR

    @property
    def database(self) -> str:
        """The name by which a contract's server picks it."""
        return self.name

    @property
    def default_schema(self) -> str:
        return "public"

    @property
    def in_datahub(self) -> dict[str, str]:
        """Its platforms, the main one first, each with what precedes SCHEMA.TABLE in a URN."""
        return {}

    @property
    def dbt_manifest(self) -> Path | None:
        return self.settings.dbt_manifest if isinstance(self.settings, SourceSettings) else None

    @property
    def suppressions(self) -> list[Suppression]:
        given = self.settings.suppressions if isinstance(self.settings, SourceSettings) else ()
        in_file = suppressions_if_readable(self.contracts) if self.contracts else []
        in_file = [each for each in in_file if each.source in (None, self.name, self.name.lower())]
        return [Suppression(**dict(each)) for each in given] + in_file

    def expects_swaps(self, table: TableName) -> bool:
        return any(matches(table, pattern) for pattern in self.settings.swapped_tables)

    def tier(self, table: TableName) -> Tier:
        """If several patterns match the table, the strictest tier applies."""
        tiers = [tier for pattern, tier in self.settings.tiers.items() if matches(table, pattern)]
        return min(tiers, key=list(Tier).index, default=self.settings.tier)

    def _prefix(self, database: str = "") -> str:
        return "".join(f"{part}." for part in (self.settings.platform_instance, database) if part)


def matches(table: TableName, pattern: str) -> bool:
    """Ignores letter case, so that a wrong capital cannot leave a table out of `observe`."""
    return fnmatchcase(str(table).lower(), pattern.replace('"', "").lower())
