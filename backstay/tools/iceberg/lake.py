"""An Iceberg catalog. Nothing here needs the extra until it is used."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, make_url

from backstay.domain.errors import BackstayError, InputError, UnavailableError
from backstay.domain.shape import Engine
from backstay.settings import LakeSettings, Settings
from backstay.tools.data_source import DataSource
from backstay.tools.live.source import parsed
from backstay.tools.system.extras import require_extra

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

_PLAIN_PROPERTIES = ("type", "warehouse", "auth.type", "auth.impl")
# Those that the libraries raise about a catalog, its files or its network.
_FOREIGN = ("pyiceberg", "pyarrow", "requests", "sqlalchemy", "botocore", "pydantic", "_duckdb")
_NO_CATALOG = re.compile(r'no such table: iceberg_|relation "iceberg_\w+" does not exist')


@dataclass(frozen=True)
class Lake(DataSource):
    settings: LakeSettings = field(repr=False)

    @property
    def trino(self) -> URL | None:
        """The same catalog in Trino, if that is to run the queries on its rows."""
        url = self.settings.trino_url
        return parsed(url, Engine.TRINO, f"trino_url of the lake {self.name}") if url else None

    @property
    def in_datahub(self) -> dict[str, str]:
        catalog = (self.trino.database or "").partition("/")[0] if self.trino else None
        return {"iceberg": self._prefix()} | ({"trino": self._prefix(catalog)} if catalog else {})

    @contextmanager
    def catalog(self) -> Iterator["Catalog"]:
        self.require_libraries()
        properties = self.settings.properties
        self._require_file(properties.get("uri", ""))
        # Else a mistaken uri would have pyiceberg create a catalog's tables in that database.
        properties["init_catalog_tables"] = "false"
        try:
            with self._load(properties) as catalog:
                yield catalog
        except BackstayError:
            raise
        except Exception as error:  # pyiceberg's errors share no base class.
            is_foreign = type(error).__module__.startswith(_FOREIGN)
            if not (is_foreign or isinstance(error, OSError | ValueError | NotImplementedError)):
                raise
            raise UnavailableError(f"Lake {self.name}: {self._explain(error)}") from None

    def _load(self, properties: dict[str, Any]) -> "Catalog":
        from pyiceberg.catalog import load_catalog

        try:
            return load_catalog(self.name, **properties)
        except TypeError as error:
            if "auth" not in properties:
                raise
            # pyiceberg passes these keys to a class, unchecked.
            raise InputError(
                f"Lake {self.name}: the keys under auth do not fit its type "
                f"({self._explain(error)}). docs/settings.md has an example."
            ) from None

    def require_libraries(self) -> None:
        for module in ("pyiceberg", "duckdb"):
            require_extra("iceberg", module, f"The lake {self.name}")

    def _require_file(self, uri: str) -> None:
        """SQLite would create it."""
        if not uri.startswith("sqlite:///") or uri.startswith("sqlite:///file:"):
            return
        if not (file := Path(make_url(uri).database or "").absolute()).is_file():
            raise UnavailableError(f"Lake {self.name}: there is no file {file}. Check its uri.")

    def _explain(self, error: Exception) -> str:
        text = next(iter(str(error).strip().splitlines()), "")
        if _NO_CATALOG.search(text):
            return "its database holds no Iceberg catalog. Check its uri."
        for key, value in self.settings.catalog.items():
            if key not in _PLAIN_PROPERTIES and len(secret := str(value.get_secret_value())) > 5:
                text = text.replace(secret, f"<{key}>")
        return f"{type(error).__name__}: {text[:300]}"


def configured_lakes(settings: Settings) -> list[Lake]:
    return [Lake(name, lake, settings.contracts) for name, lake in settings.lakes.items()]
