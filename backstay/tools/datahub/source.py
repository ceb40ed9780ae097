"""The tables that Backstay knows only from DataHub, on all platforms, as one source."""

from dataclasses import dataclass, field
from typing import ClassVar

from backstay.domain.protection import Level
from backstay.domain.schema import TableName
from backstay.settings import DataHubSettings, DataSourceSettings, Settings
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.urns import key

# No source in the settings can have it, since their names are in lower case.
DATAHUB = "DataHub"

# A dot in a topic's name or in a path sets no schema apart.
_WITHOUT_SCHEMAS = ("kafka", "pulsar", "s3", "gcs", "abs", "file", "hdfs")


@dataclass(frozen=True)
class CatalogSource(DataSource):
    datahub: DataHubSettings = field(kw_only=True, repr=False)

    level: ClassVar[Level] = Level.CATALOG


def catalog_source(settings: Settings) -> CatalogSource:
    own = DataSourceSettings.model_construct()
    return CatalogSource(DATAHUB, own, settings.contracts, datahub=settings.datahub)


def table_name(urn: str) -> TableName:
    """It starts with the platform, as in `snowflake.analytics.public.orders`."""
    platform, name, environment = key(urn)
    schema, _, table = name.rpartition(".")
    if platform in _WITHOUT_SCHEMAS or "/" in name:
        schema, table = "", name
    parts = environment.lower() * (environment != "PROD"), platform, schema
    return TableName(".".join(filter(None, parts)), table)
