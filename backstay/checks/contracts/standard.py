"""Validates a contract against the JSON Schema of the Open Data Contract Standard."""

import difflib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from jsonschema import ValidationError

from backstay.checks.contracts.document import Value
from backstay.checks.contracts.validator import errors_in, known_keys
from backstay.checks.contracts.yaml_file import MistakeError
from backstay.checks.sql_tree import walk

_MAX_MISTAKES = 20
# People leave these unquoted, and YAML then sees a number or a flag.
_TEXT = {"version", "id", "name", "physicalName", "businessName", "username", "server", "database"}
_TEXT |= {"schema", "tags", "description", "pattern", "dateIn", "dateOut", "property", "to", "from"}
_ANY_CASE = ("type", "logicalType", "dimension")


def mistakes_in(contract: Value) -> list[MistakeError]:
    version = contract["apiVersion"]
    if not contract.is_mapping or not version.text.startswith("v3."):
        return [version.mistake("this is not an ODCS v3 contract: it needs `apiVersion: v3.1.0`")]
    document = contract.plain(_TEXT.__contains__)
    for node in walk(document):
        _make_allowances(node)
    errors = list(islice(_causes(errors_in(document)), 10 * _MAX_MISTAKES))
    # A mistake within a mapping makes the schema report all of its keys as unknown, too.
    paths = [tuple(e.absolute_path) for e in errors if e.validator != "unevaluatedProperties"]
    inner = [tuple(error.absolute_path) for error in errors]
    found = {}
    for error in errors:
        path = tuple(error.absolute_path)
        is_echo = path in paths or any(p != path and p[: len(path)] == path for p in inner)
        if not (error.validator == "unevaluatedProperties" and is_echo):
            found[path, error.validator] = _explain(_at(contract, path), error)
    return sorted(found.values(), key=lambda mistake: mistake.note.clause.line)[:_MAX_MISTAKES]


def _make_allowances(node: dict[str, Any]) -> None:
    # An unknown key stays, with a value or without, so that it is reported.
    for key in node.keys() & known_keys() - {"value"}:
        if node[key] is None:
            del node[key]
    for key in _ANY_CASE:
        if isinstance(node.get(key), str) and node[key][:1].isupper():
            node[key] = node[key].lower()
    # The schema lets no reference name a table or a column that needs quotes in SQL.
    for key in node.keys() & {"from", "to"}:
        given = node[key] if isinstance(node[key], list) else [node[key]]
        plain = [re.sub(r"[^\w./#:]", "_", str(each), flags=re.ASCII) for each in given]
        node[key] = plain if given is node[key] else plain[0]
    # Version 3.0 has `rule` where the newest schema demands `metric`.
    for rule in node["quality"] if isinstance(node.get("quality"), list) else ():
        if isinstance(rule, dict) and "rule" in rule and "metric" not in rule:
            for key in rule.keys() & {*known_keys(), "validValues"}:
                del rule[key]


def _causes(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """Of several shapes that are allowed, the errors against the one that comes closest."""
    for error in errors:
        depth = len(error.absolute_path)
        deeper = [each for each in error.context or () if len(each.absolute_path) > depth]
        yield from _causes(deeper) if deeper else [error]


def _at(value: Value, path: tuple[str | int, ...]) -> Value:
    for step in path:
        value = list(value)[step] if isinstance(step, int) else value[step]
    return value


def _explain(value: Value, error: ValidationError) -> MistakeError:
    allowed: Any = error.validator_value
    if error.validator in ("additionalProperties", "unevaluatedProperties"):
        key = next((key for key in value.entries if repr(key) in error.message), "")
        return value[key].mistake(f"ODCS has no {key:.60} here{nearest(key, known_keys())}")
    if error.validator == "enum":
        choices = ", ".join(map(str, allowed))
        return value.mistake(f"{value.key} takes one of {choices}, not {error.instance!r:.60}")
    if error.validator == "oneOf" and "mustBe" in str(allowed):
        return value.mistake("a rule takes exactly one operator, such as mustBe or mustBeBetween")
    if error.validator == "type":
        if allowed in ("number", "integer") and isinstance(error.instance, str):
            return value.no_number()
        if allowed == "boolean" and str(error.instance).lower() in ("true", "false"):
            return value.mistake(f"{value.key} takes true or false, without quotes")
        if allowed == "string" and isinstance(error.instance, int | float):
            return value.mistake(f"{value.key} takes text; put {value.text} in quotes")
        kinds = {"array": "a list", "object": "keys and values", "boolean": "true or false"}
        kinds["integer"] = "a whole number"
        return value.mistake(f"{value.key} takes {kinds.get(str(allowed), f'a {allowed}')}")
    if error.validator in ("oneOf", "anyOf", "not"):
        return value.mistake(f"this {value.key} has none of the forms that ODCS allows")
    return value.mistake(re.sub(r"^(.{80}).+(.{120})$", r"\1 ... \2", error.message))


def nearest(word: str, known: Iterable[str], cutoff: float = 0.75) -> str:
    """A "did you mean" hint for the end of a message, or nothing if no word is close."""
    close = difflib.get_close_matches(word, list(known), 1, cutoff)
    return f"; did you mean {close[0]}?" if close and close[0] != word else ""
