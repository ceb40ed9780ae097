"""Open the catalog that the settings name: a DataHub server, or the embedded one."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from backstay.settings import DataHubSettings
from backstay.tools.datahub.catalog import Catalog


@contextmanager
def open_catalog(settings: DataHubSettings) -> Iterator[Catalog]:
    catalog: Catalog
    if settings.url:
        from backstay.tools.datahub.gms import Gms

        catalog = Gms(settings)
    else:
        from backstay.tools.datahub.lite import Lite

        assert settings.file
        catalog = Lite(settings.file)
    with closing(catalog):
        yield catalog
