"""The fields of DataHub's `schemaMetadata` as columns, alike from every version of a connector."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from backstay.checks.declared import postgres_type
from backstay.checks.foreign_types import ARRAY, MAP, STRUCT, columns_within, standard_type
from backstay.domain.schema import Column

# The logical type of a date or a time, where the connector does not say which it is.
SOME_TIME = "time"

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
    for field in fields:
        name, kinds = column_name(field["fieldPath"]), _types_in(field["fieldPath"])
        native, nullable = field["nativeDataType"], field.get("nullable", False)
        if kinds and platform in _TYPED_BY_PATH:
            parent, _, last = name.rpartition(".")
            # JSON Schema's converter makes a field of an array's items, and names it for its type.
            if (
                parent in found
                and found[parent].type == ARRAY
                and last == kinds[-1].partition("(")[0]
            ):
                name = f"{parent}.(item)"
            own = Column(name, _type_by_path(field, kinds), nullable)
            found[name] = _either(found[name], own) if name in found else own
        elif platform == "postgres":
            found[name] = Column(name, postgres_type(native), nullable)
        else:  # A struct's own type says more about its members than their fields do.
            for each in columns_within(name, native, platform, nullable):
                found.setdefault(each.name, each)
    return list(found.values())


def _either(one: Column, other: Column) -> Column:
    """A union has a field for itself and one for each of its types, whose members may be alike."""
    kinds = sorted({*one.type.split(" or "), other.type} - {_UNION})
    nullable = one.nullable or (other.nullable and one.type != _UNION)
    return replace(one, type=" or ".join(kinds), nullable=nullable)


def _type_by_path(field: Mapping[str, Any], kinds: Sequence[str]) -> str:
    """A logical type or a format follows in parentheses."""
    *outer, last = kinds
    last, _, form = last.removesuffix(")").partition("(")
    properties, classes = _properties(field), " ".join(field.get("type", {}).get("type", ()))
    kind = standard_type(last, "kafka") if last in _NOT_RECORDS else STRUCT
    if kind == "bytea" and "NumberType" in classes:
        limits = f"({properties.get('precision')},{properties.get('scale', 0)})"
        kind = "numeric" + limits * ("precision" in properties)
    elif form:
        kind += f"({form})"
    elif "TimeType" in classes or "DateType" in classes:
        kind += f"({properties.get('logicalType', SOME_TIME)})"
    # Older connectors leave out the logical type of a field that can be null.
    elif "logicalType" in properties and not field.get("nullable"):
        kind += f"({properties['logicalType']})"
    for each in reversed(outer):
        kind = {ARRAY: f"{kind}[]", MAP: f"map(text, {kind})"}.get(each, kind)
    return kind


def _types_in(field_path: str) -> list[str]:
    """Those that stand just before the field's own name."""
    tokens = _TOKEN.findall(field_path) if field_path.startswith(_V2) else []
    kinds: list[str] = []
    for key, value, name in reversed(tokens):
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
