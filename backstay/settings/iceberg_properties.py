"""From a lake's `catalog` section to the properties that pyiceberg takes."""

from collections.abc import Iterator
from typing import Any

from backstay.settings.toml_file import MAX_KEY_PARTS

# pyiceberg reads these as mappings, and all others by their dotted names.
_NESTED = ("auth", "ssl")
_WITH_UNDERSCORES = ("hdfs.kerberos_ticket", "pool_pre_ping", "schema_version")
_NUMBERS = ("auth.oauth2.refresh_margin", "auth.oauth2.expires_in")
_TEXTS = ("username", "password", "client_id", "client_secret")


def dotted_properties(section: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `s3.region` as a table within a table, and a variable cannot hold a dash."""
    found = {_spelled(name): value for name, value in _leaves(section, "")}
    if any(name.count(".") >= MAX_KEY_PARTS for name in found):
        raise ValueError(f"a key has more than the limit of {MAX_KEY_PARTS} dotted parts")
    parents = {name.rsplit(".", n + 1)[0] for name in found for n in range(name.count("."))}
    for name in found:
        if (name in _NESTED or name in parents) and name.partition(".")[0] in _NESTED:
            raise ValueError(f"{name} takes keys of its own, and no value")
    return {name: _typed(name, value) for name, value in found.items()}


def nested(properties: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in properties.items():
        *parents, key = name.split(".") if name.partition(".")[0] in _NESTED else [name]
        table = found
        for parent in parents:
            table = table.setdefault(parent, {})
        table[key] = value
    return found


def _leaves(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _spelled(name: str) -> str:
    """The keys under `auth` become a class's arguments."""
    underscored = name.replace("-", "_")
    is_kept = name.startswith("auth.") or underscored in _WITH_UNDERSCORES
    return underscored if is_kept else name.replace("_", "-")


def _typed(name: str, value: Any) -> Any:
    """Only `auth` takes anything but text."""
    if name in _NUMBERS:
        if not str(value).isdecimal():
            raise ValueError(f"{name} must be a whole number of seconds")
        return int(value)
    if isinstance(value, str):
        return value.strip()
    if name.startswith("auth.") and not name.endswith(_TEXTS):
        return value
    if not isinstance(value, bool | int):
        raise ValueError(f"write the value of {name} as text, in quotes")
    return str(value).lower()
