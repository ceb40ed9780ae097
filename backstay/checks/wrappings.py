"""The usual ways of putting a value inside JSON, bytes or an array, and of taking it out again."""

from dataclasses import dataclass
from functools import cache

from backstay.checks.sql_tree import Node, parse_expression, rewrite
from backstay.checks.type_names import is_text
from backstay.domain.plan import CastCheck
from backstay.domain.schema import Column

VALUE = CastCheck.VALUE


@dataclass(frozen=True)
class Wrapping:
    """SQL expressions of one value. Unwrapping gives text."""

    wrap: str
    unwrap: str
    is_wrapped: str


_JSON, _JSONB = (
    Wrapping(f"to_{kind}({VALUE})", f"({VALUE} #>> '{{}}')", f"{kind}_typeof({VALUE}) = 'string'")
    for kind in ("json", "jsonb")
)
BYTES = Wrapping(
    f"convert_to({VALUE}, 'UTF8')",
    f"convert_from({VALUE}, 'UTF8')",
    f"convert_from({VALUE}, 'UTF8') IS NOT NULL",
)
_HAS_ONE_ELEMENT = f"array_dims({VALUE}) = '[1:1]'"
# Any other array stays whole, so that no element is ever lost.
ARRAY = Wrapping(
    f"ARRAY[{VALUE}]",
    f"(CASE WHEN {_HAS_ONE_ELEMENT} THEN {VALUE}[1]::text ELSE {VALUE}::text END)",
    _HAS_ONE_ELEMENT,
)
_WRAPPINGS = (_JSON, _JSONB, BYTES, ARRAY)


def is_array(column: Column) -> bool:
    return column.type.endswith("[]") or column.base_type.endswith("[]")


def wrapping_between(old: Column, new: Column) -> Wrapping | None:
    """The wrapping that a change between these types may have used."""
    if is_array(old):
        return None
    if is_array(new):
        return ARRAY
    if new.base_type == "bytea":
        return BYTES if is_text(old.base_type) else None
    if old.base_type in ("json", "jsonb"):
        return None
    return {"json": _JSON, "jsonb": _JSONB}.get(new.base_type)


def wraps(expression: Node, column: str) -> bool:
    # The audit trail empties every string.
    forms = [*(each.wrap for each in _WRAPPINGS), BYTES.wrap.replace("'UTF8'", "''")]
    return any(expression == _applied(form, column) for form in forms)


def unwraps(expression: Node, column: str) -> bool:
    return any(expression == _applied(each.unwrap, column) for each in _WRAPPINGS)


def _applied(form: str, column: str) -> Node:
    reference = {"column_ref": {"fields": [{"string": {"sval": column}}]}}
    applied: Node = rewrite(_parsed(form), lambda node: reference if "column_ref" in node else node)
    return applied


@cache
def _parsed(form: str) -> Node:
    return parse_expression(form.replace(VALUE, "value"))
