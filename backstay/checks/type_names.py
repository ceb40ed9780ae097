"""What the name of a type says about it.

The names are PostgreSQL's, and those few of other platforms for which it has no equal.
"""

import re
from math import inf

_WORD = r'(?:[^\W\d][\w$]*|"(?:[^"\0]|"")+")'
_MODIFIER = r"\((?:-?\w+)(?:, ?-?\w+)*\)"
_KEYWORD = r"(?:precision|varying|with|without|time|zone|year|month|day|hour|minute|second|to)"
_TYPE_NAME = re.compile(rf"{_WORD}(?:\.{_WORD})?(?: {_KEYWORD}|{_MODIFIER})*(?:\[\])?")
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "integer": 32, "bigint": 64}
_INTEGERS = {name: (-1 << (n - 1), (1 << (n - 1)) - 1) for name, n in _INTEGER_BITS.items()}
_INTEGERS |= {f"{name} unsigned": (0, (1 << bits) - 1) for name, bits in _INTEGER_BITS.items()}
# So many decimal digits always survive the trip into the type and back.
FLOAT_DIGITS = {"real": 6, "double precision": 15}
_FRACTIONAL = {"real", "double precision", "numeric", "money"}
# MySQL's, the shortest first.
_TEXT_SIZES = ("tinytext", "text", "mediumtext", "longtext")
_TEXTUAL = {"character varying", *_TEXT_SIZES}


def is_type_name(text: str) -> bool:
    """True only for text that can stand in a cast and mean nothing else."""
    return bool(_TYPE_NAME.fullmatch(text))


def without_modifier(name: str) -> str:
    """`numeric(10,2)[]` gives `numeric[]`. Parentheses inside a quoted name stay."""
    return re.sub(r'("[^"]*")|\([^)]*\)', lambda match: match[1] or "", name)


def unlimited(name: str) -> str:
    """The type with no length limit. Bare `character` and `bit` would mean a length of one."""
    element, brackets = _split_array(without_modifier(name))
    return {"character": "bpchar", "bit": '"bit"'}.get(element, element) + brackets


def is_integer(name: str) -> bool:
    return name in _INTEGERS


def is_fractional(name: str) -> bool:
    return without_modifier(name) in _FRACTIONAL


def is_number(name: str) -> bool:
    """Money does not count, because it prints with a currency sign."""
    return is_integer(name) or (is_fractional(name) and name != "money")


def is_text(name: str) -> bool:
    return without_modifier(name) in (*_TEXTUAL, "character", "bpchar")


def is_moment(name: str) -> bool:
    return name == "date" or (name.startswith("timestamp") and not name.endswith("[]"))


def length_limit(name: str) -> int | None:
    return next(iter(_limits(name)), None) if is_text(name) else None


def cuts_precision(before: str, after: str) -> bool:
    """Whether casting from one type to the other can have rounded values for good."""
    if is_number(before) and is_number(after):
        (old_digits, old_scale), (new_digits, new_scale) = _precision(before), _precision(after)
        return new_scale < old_scale or (after in FLOAT_DIGITS and new_digits < old_digits)
    if is_number(before):
        return after == "boolean" or (after == "money" and _precision(before)[1] > 2)
    if before.startswith("time") and (after == "date" or after.startswith("time")):
        loses_part = after == "date" or (
            before.startswith("timestamp") and not after.startswith("timestamp")
        )
        return loses_part or (_limits(after) or [6]) < (_limits(before) or [6])
    return False


def _precision(name: str) -> tuple[float, float]:
    """The most significant digits, and the most digits after the point."""
    if is_integer(name):
        return len(str(_INTEGERS[name][1])), 0
    digits, scale = _limits(name) or (FLOAT_DIGITS.get(name, inf), inf)
    return digits, scale


def is_zoned(name: str) -> bool:
    return "with time zone" in name


def is_safe_widening(before: str, after: str) -> bool:
    """Every old value survives, and reads as the same value of the same kind."""
    (before, was_array), (after, is_array) = _split_array(before), _split_array(after)
    if was_array != is_array:
        return False
    old, new = without_modifier(before), without_modifier(after)
    old_limits, new_limits = _limits(before), _limits(after)
    if is_integer(old):
        (least, most), (new_least, new_most) = _INTEGERS[old], _INTEGERS.get(new, (0, 0))
        return new_least <= least and most < new_most
    if new in _TEXT_SIZES and (old in _TEXT_SIZES or new == _TEXT_SIZES[0]):
        return old in _TEXT_SIZES[: _TEXT_SIZES.index(new)]
    if (old, new) == ("real", "double precision"):
        return True
    if (old, new) == ("numeric", "bignumeric"):  # BigQuery's.
        return not new_limits
    if old == new == "numeric":
        if not (old_limits and new_limits):
            return not new_limits
        (old_digits, old_scale), (new_digits, new_scale) = old_limits, new_limits
        return new_scale >= old_scale and new_digits - new_scale >= old_digits - old_scale
    if {old, new} <= _TEXTUAL or old == new == "bit varying":
        return not new_limits or (bool(old_limits) and new_limits >= old_limits)
    if old == new and old.startswith(("time ", "timestamp ", "interval")):
        return (new_limits or [6]) >= (old_limits or [6])
    return False


def _split_array(name: str) -> tuple[str, str]:
    return (name[:-2], "[]") if name.endswith("[]") else (name, "")


def _limits(name: str) -> list[int]:
    modifier = re.search(r"\((-?\d+(?:,-?\d+)?)\)", name)
    return [int(number) for number in modifier[1].split(",")] if modifier else []
