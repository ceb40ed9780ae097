"""The parts of DataHub's URNs, which are plain text with a few characters escaped."""

from typing import NamedTuple
from urllib.parse import quote

from backstay.checks.catalog_schema import column_name

# Their datasets describe a table of another platform, or a copy that training made of one.
_NO_TABLES = ("dbt", "mlflow", "unknown")
_ESCAPES = {"%28": "(", "%29": ")", "%2C": ",", "%2c": ","}


class Key(NamedTuple):
    """What identifies a dataset, a model or a model group."""

    platform: str
    name: str
    environment: str


def entity_type(urn: str) -> str:
    parts = urn.split(":", 3)
    return parts[2] if len(parts) == 4 else ""


def key(urn: str) -> Key:
    platform, _, rest = urn.partition("(")[2].removesuffix(")").partition(",")
    name, _, environment = rest.rpartition(",")
    return Key(platform.removeprefix("urn:li:dataPlatform:"), unescape(name), environment)


def is_dataset(urn: str) -> bool:
    return entity_type(urn) == "dataset"


def is_table(urn: str) -> bool:
    """A topic or a folder of files counts too."""
    return is_dataset(urn) and key(urn).platform not in _NO_TABLES


def is_postgres(urn: str) -> bool:
    return is_on(urn, "postgres")


def is_on(urn: str, platform: str) -> bool:
    return urn.startswith(f"urn:li:dataset:(urn:li:dataPlatform:{platform},")


def short_name(urn: str) -> str:
    if entity_type(urn) in ("dataset", "mlModel", "mlModelGroup"):
        return key(urn).name
    return unescape(urn.split(":", 3)[-1].removesuffix(")").rpartition(",")[2])


def tag_urn(name: str) -> str:
    return name if name.startswith("urn:li:tag:") else f"urn:li:tag:{name}"


def platform_urn(name: str) -> str:
    return name if name.startswith("urn:li:dataPlatform:") else f"urn:li:dataPlatform:{name}"


def field_of(urn: str) -> tuple[str, str]:
    """A schemaField's dataset and column."""
    dataset, _, path = urn.partition("(")[2].removesuffix(")").partition("),")
    return f"{dataset})", column_name(unescape(path))


def escape(text: str) -> str:
    return text.replace("(", "%28").replace(")", "%29").replace(",", "%2C")


def unescape(text: str) -> str:
    for escaped, character in _ESCAPES.items():
        text = text.replace(escaped, character)
    return text


def page_of(urn: str, website: str | None) -> str | None:
    """The address of a model's page in DataHub, or of a dataset's incidents."""
    path = {"mlModel": "mlModels/{}", "dataset": "dataset/{}/Incidents"}[entity_type(urn)]
    return website and f"{website}/{path.format(quote(urn, safe=''))}"
