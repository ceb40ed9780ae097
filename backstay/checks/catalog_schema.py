"""The fields of DataHub's `schemaMetadata` as columns, alike from every version of a connector."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from backstay.checks.declared import postgres_type
from backstay.checks.foreign_types import ARRAY, MAP, STRUCT, columns_within, standard_type
from backstay.domain.schema import Column

_V2 = "[version=2.0]"
_TOKEN = re.compile(r"\[(\w+)=([^\]]*)\]\.?|([^.]+)\.?")
_UNION = "union"
# Avro's, JSON Schema's and Protobuf's. Any other word in a path is a record's name.
_NOT_RECORDS = {"string", "int", "long", "float", "double", "boolean", "bytes", "enum", "fixed"}
_NOT_RECORDS |= {"null", "number", "integer", "bool", "int32", "int64", _UNION, ARRAY, MAP}
# Their connectors put a field's name, or its record's, where its type belongs.
_TYPED_BY_PATH = ("kafka", "pulsar")


def column_name(field_path: str) -> str:
    """`[version=2.0].[type=struct].address.[type=string].city` is `address.city`."""
    if not field_path.startswith(_V2):
        return field_path
    names = [name for _, _, name in _TOKEN.findall(field_path) if name]
    return ".".join(["(key)"] * ("[key=True]" in field_path) + names) or "(value)"


def columns_of(fields: Sequence[Mapping[str, Any]], platform: str) -> list[Column]:
    """The members of a struct follow it, whether or not the connector lists them."""
    found: dict[str, Column] = {}
    branches: dict[str, set[str]] = {}
    for field in fields:
        name, kinds = column_name(field["fieldPath"]), _types_in(field["fieldPath"])
        native, nullable = field["nativeDataType"], field.get("nullable", False)
        if kinds and platform in _TYPED_BY_PATH:
            own = Column(name, _type_by_path(field, kinds), nullable)
            if _UNION in kinds:  # It has a field for itself, and one for each of its types.
                listed = branches.setdefault(name, set())
                listed |= {own.type} - {_UNION}
                own = replace(found.get(name, own), type=" or ".join(sorted(listed)) or _UNION)
            found[name] = own
        elif platform == "postgres":
            found[name] = Column(name, postgres_type(native), nullable)
        else:  # A struct's own type says more about its members than their fields do.
            for each in columns_within(name, native, platform, nullable):
                found.setdefault(each.name, each)
    return list(found.values())


def _type_by_path(field: Mapping[str, Any], kinds: Sequence[str]) -> str:
    """A logical type follows in parentheses, since older connectors leave some of them out."""
    *outer, last = kinds
    properties = _properties(field)
    is_number = any(key.endswith("NumberType") for key in field.get("type", {}).get("type", ()))
    kind = standard_type(last, "kafka") if last in _NOT_RECORDS else STRUCT
    if kind == "bytea" and is_number:
        limits = f"({properties.get('precision')},{properties.get('scale', 0)})"
        kind = "numeric" + limits * ("precision" in properties)
    elif (logical := properties.get("logicalType")) and {ARRAY, MAP}.isdisjoint(outer):
        kind += f"({logical})"
    for each in reversed(outer):
        kind = {ARRAY: f"{kind}[]", MAP: f"map(text, {kind})"}.get(each, kind)
    return kind


def _types_in(field_path: str) -> list[str]:
    """Those that stand just before the field's own name."""
    kinds: list[str] = []
    for key, value, name in (_TOKEN.findall(field_path) if field_path.startswith(_V2) else ())[
        ::-1
    ]:
        if name and kinds:
            break
        kinds[:0] = [value] * (key == "type")
    return kinds


def _properties(field: Mapping[str, Any]) -> dict[str, Any]:
    try:
        found = json.loads(field.get("jsonProps") or "{}")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
