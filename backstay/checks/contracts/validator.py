"""A validator for the standard's JSON Schema, whose work grows in step with the contract.

jsonschema's own `unevaluatedProperties` validates all that is below a mapping again for each
branch of the schema, which is exponential in nesting. Its `uniqueItems` is quadratic.
"""

import json
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from importlib.resources import files
from operator import getitem
from typing import Any

from jsonschema import Draft201909Validator, ValidationError
from jsonschema.validators import extend

from backstay.checks.sql_tree import walk

Schema = dict[str, Any]


def errors_in(document: Any) -> Iterator[ValidationError]:
    keywords = {"unevaluatedProperties": _unknown_keys, "uniqueItems": _repeats, "allOf": _all_of}
    validator = extend(Draft201909Validator, keywords)  # type: ignore[no-untyped-call]
    yield from validator(_schema()).iter_errors(document)


@cache
def known_keys() -> frozenset[str]:
    return _keys_anywhere_in(_schema())


@cache
def _schema() -> Schema:
    published = files("open_data_contract_standard").joinpath("schema.json").read_bytes()
    schema: Schema = json.loads(published)
    # As published, it holds a property with no logicalType to the demands of every type at once.
    for condition in walk([node["if"] for node in walk(schema) if "if" in node]):
        if "logicalType" in condition.get("properties", ()):
            condition["required"] = ["logicalType"]
    for node in [node for node in walk(schema) if "if" in node]:
        node["condition"] = json.dumps(node["if"])
    # The schema that it refers to has these too, and each level would double the work.
    schema["$defs"]["SchemaItemProperty"].pop("properties", None)
    return schema


def _all_of(validator: Any, parts: list[Schema], instance: Any, _: Schema) -> Iterator[Any]:
    for part in _applying(parts, instance):
        yield from validator.descend(instance, part)


def _unknown_keys(_: Any, __: bool, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(instance, dict):
        allowed = set(_allowed_keys(schema, instance))
        if unknown := [key for key in instance if key not in allowed]:
            yield ValidationError(f"{unknown[0]!r} was unexpected")


def _repeats(_: Any, is_unique: bool, instance: Any, __: Schema) -> Iterator[ValidationError]:
    items = instance if is_unique and isinstance(instance, list) else []
    if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
        yield ValidationError("this list has one of its items twice")


def _allowed_keys(schema: Schema, instance: Schema) -> Iterator[str]:
    yield from schema.get("properties", ())
    parts = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    if "$ref" in schema:
        parts.append(reduce(getitem, schema["$ref"].split("/")[1:], _schema()))
    for part in _applying(parts, instance):
        yield from _allowed_keys(part, instance)


def _applying(parts: list[Schema], instance: Any) -> Iterator[Schema]:
    """A condition looks at one or two keys, such as logicalType, so its answers are kept."""
    for part in parts:
        if "if" not in part:
            yield part
        elif isinstance(instance, dict):
            keys = _keys_read_by(part["condition"])
            seen = tuple((key, str(instance[key])) for key in keys if key in instance)
            if _holds(part["condition"], seen):
                yield part["then"]


@cache
def _keys_read_by(condition: str) -> frozenset[str]:
    return _keys_anywhere_in(json.loads(condition))


@lru_cache(maxsize=4096)
def _holds(condition: str, entries: tuple[tuple[str, str], ...]) -> bool:
    return Draft201909Validator(json.loads(condition)).is_valid(dict(entries))


def _keys_anywhere_in(schema: Schema) -> frozenset[str]:
    return frozenset(key for node in walk(schema) for key in node.get("properties", ()))
