"""Open the catalog that the settings name: a DataHub server, or the embedded one."""

from contextlib import AbstractContextManager, closing

from backstay.settings import DataHubSettings
from backstay.tools.datahub.catalog import Catalog


def open_catalog(settings: DataHubSettings) -> AbstractContextManager[Catalog]:
    if settings.url:
        from backstay.tools.datahub.gms import Gms

        return closing(Gms(settings))
    from backstay.tools.datahub.lite import Lite

    assert settings.file
    return closing(Lite(settings.file))
