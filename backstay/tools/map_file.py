"""One source's part of the protection map, as a file for a machine that cannot reach DataHub."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from backstay.domain.errors import InputError
from backstay.domain.protection import ProtectionMap
from backstay.settings.files import read_text
from backstay.tools.system.documents import first_problem, from_json

MAX_MAP_BYTES = 100_000_000


@dataclass(frozen=True)
class MapFile:
    backstay_map: Literal[1]
    source: str
    protection: ProtectionMap

    def __post_init__(self) -> None:
        tables, models = self.protection.tables, {model.urn for model in self.protection.models}
        if not tables or any(table.source != self.source for table in tables):
            raise ValueError("it has no tables of its source")
        if any(route.model not in models for table in tables for route in table.routes):
            raise ValueError("a table leads to a model that it does not list")


def part_for(source: str, protection: ProtectionMap) -> MapFile:
    tables = [replace(table, declared=()) for table in protection.tables_in(source).values()]
    if not tables:
        raise InputError(f"No production model is known to read {source}. Run `backstay discover`.")
    reached = {route.model for table in tables for route in table.routes}
    models = tuple(model for model in protection.models if model.urn in reached)
    return MapFile(1, source, ProtectionMap(protection.discovered_at, models, tuple(tables)))


def read_map(file: Path) -> MapFile:
    try:
        return from_json(MapFile, read_text(file, MAX_MAP_BYTES))
    except ValidationError as error:
        cause = first_problem(error)
        raise InputError(
            f"{file} is not a protection map that this Backstay reads ({cause}). "
            "Write it again with `backstay export-map`."
        ) from None
