"""Casts for a view. They never fail: a value that the type cannot hold gives null.

They are plain expressions, so that they need no function in the database, and mean the same in
every session, whatever its time zone and date style.
"""

import re

from backstay.checks.type_names import (
    is_integer,
    is_moment,
    is_number,
    is_text,
    is_zoned,
    length_limit,
    without_modifier,
)
from backstay.checks.wrappings import BYTES, VALUE, Wrapping
from backstay.domain.schema import Column
from backstay.playbooks.statements import literal

_INPUT_CHECKS_SINCE = 16
# The limits on the digits keep the cast to numeric from overflowing.
_NUMBER = "'^ *[-+]?([0-9]{1,255}([.][0-9]{0,255})?|[.][0-9]{1,255})([eE][-+]?[0-9]{1,3})? *$'"
_NOT_FINITE = "'^ *(nan|[-+]?inf(inity)?) *$'"
_INTEGER_BITS = {"smallint": 15, "integer": 31, "bigint": 63}
_FLOAT_RANGES = {
    "real": ("1.5e-45", "3.4028235e38"),
    "double precision": ("3e-324", "1.7976931348623157e308"),
}
_UUID = "'^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$'"
_TRUE, _FALSE = "'t', 'true', 'y', 'yes', 'on', '1'", "'f', 'false', 'n', 'no', 'off', '0'"
_DAY = (
    "(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"
    "(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
    "-02-29)"
)
_TIME = "[ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?"
_ZONE = " ?(Z|UTC|[-+](0[0-9]|1[0-5])(:?[0-5][0-9](:[0-5][0-9])?)?)"


def safe_cast(
    value: str, old: Column, new: Column, wrapping: Wrapping | None, zone: str, version: int
) -> str | None:
    """From the new type to the old one. None if there is no such expression."""
    if wrapping is BYTES:
        return None  # Nothing tests bytes for being text, short of failing on them.
    if not old.domain and is_moment(old.type) and is_moment(new.base_type):
        return _moment(value, new.base_type, old.type, zone)
    text = wrapping.unwrap.replace(VALUE, value) if wrapping else f"{value}::text"
    if new.base_type == "boolean" and is_number(old.type):
        text = f"{value}::integer::text"
    if not old.domain and (known := _from_text(text, old, zone)):
        return known
    if version < _INPUT_CHECKS_SINCE:
        return None
    return f"CASE WHEN pg_input_is_valid({text}, {literal(old.type)}) THEN {text}::{old.type} END"


def fitted(number: str, target: str) -> str:
    """From an expression of the type numeric to any type of number."""
    if is_integer(target):
        limit = 2 ** _INTEGER_BITS[target]
        fits = f"{number} BETWEEN {-limit} AND {limit - 1} AND {number} = trunc({number})"
    elif target in _FLOAT_RANGES:
        least, most = _FLOAT_RANGES[target]
        fits = (
            f"abs({number}) BETWEEN {least} AND {most} OR abs({number}) IN (0, 'NaN', 'Infinity')"
        )
    elif limits := re.search(r"\((\d+),(-?\d+)\)", target):
        digits, scale = map(int, limits.groups())
        fits = f"abs(round({number}, {scale})) < 1e{digits - scale} OR {number} = 'NaN'"
    else:
        return number
    return f"CASE WHEN {fits} THEN {number}::{target} END"


def _from_text(text: str, old: Column, zone: str) -> str | None:
    target = old.type
    if target.endswith("[]"):
        return None
    if is_number(target):
        is_valid = f"{text} ~ {_NUMBER}" + f" OR {text} ~* {_NOT_FINITE}" * (not is_integer(target))
        return _typed(f"CASE WHEN {is_valid} THEN {fitted(f'{text}::numeric', target)} END", target)
    if is_text(target):
        if limit := length_limit(target):
            return _typed(f"CASE WHEN length({text}) <= {limit} THEN {text} END", target)
        return f"{text}::{target}"
    if target == "boolean":
        word = f"lower(btrim({text}))"
        return f"CASE WHEN {word} IN ({_TRUE}) THEN true WHEN {word} IN ({_FALSE}) THEN false END"
    if target == "uuid":
        return f"CASE WHEN {text} ~* {_UUID} THEN {text}::uuid END"
    if old.labels:
        labels = ", ".join(map(literal, old.labels))
        return f"CASE WHEN {text} IN ({labels}) THEN {text}::{target} END"
    if is_moment(target):
        zoned = _moment(f"{text}::timestamptz", "timestamp with time zone", target, zone)
        local = _moment(f"{text}::timestamp", "timestamp", target, zone)
        cases = f"WHEN {text} ~ '^{_DAY}{_TIME}{_ZONE}$' THEN {zoned} "
        cases += f"WHEN {text} ~ '^({_DAY}({_TIME})?|-?infinity)$' THEN {local}"
        return _typed(f"CASE {cases} END", target)
    return None


def _typed(expression: str, target: str) -> str:
    """A CASE forgets the limits of its type."""
    return expression if without_modifier(target) == target else f"({expression})::{target}"


def _moment(value: str, source: str, target: str, zone: str) -> str:
    if is_zoned(source) != is_zoned(target):
        moment = f"{value}::timestamp" if source == "date" else value
        value = f"({moment} AT TIME ZONE {literal(zone)})"
    return f"{value}::{target}"
