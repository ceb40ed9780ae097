"""What a cast between two types can do to a value, as SQL that counts it."""

from collections.abc import Collection

from backstay.checks.type_names import (
    FLOAT_DIGITS,
    is_integer,
    is_moment,
    is_number,
    is_text,
    unlimited,
)
from backstay.checks.wrappings import Wrapping
from backstay.domain.plan import CastCheck
from backstay.domain.schema import Column

Casts = Collection[tuple[str, str]]

# Other spellings depend on DateStyle, or like 'now', on the moment of the cast.
_ISO_DATE = r"'^\s*(\d{4}-\d\d-\d\d|-?infinity)'"


def base_type(column: Column) -> str:
    """The base type of a domain, and the element type of an array."""
    return column.base_type.removesuffix("[]")


def cast_sql(value: str, source: str, target: str, casts: Casts, *, as_type: str = "") -> str:
    """Any type can be printed and parsed, so text bridges types that have no cast."""
    bridge = "" if (source, target) in casts else "::text"
    return f"{value}{bridge}::{as_type or target}"


def cast_back(old: Column, new: Column, casts: Casts, wrapping: Wrapping | None) -> CastCheck:
    """From the drifted type to the pinned one."""
    if wrapping is None:
        return cast_check(new.name, new, old, casts)
    check = cast_check(new.name, Column(new.name, "text"), old, {("text", old.type)})
    expressions = check.cast, check.changes, check.surely_same
    unwrapped = (text.replace(CastCheck.VALUE, wrapping.unwrap) for text in expressions)
    return CastCheck(new.name, old.type, *unwrapped)


def cast_forward(old: Column, new: Column, casts: Casts, wrapping: Wrapping | None) -> CastCheck:
    """From the pinned type to the drifted one, as an undo does."""
    if wrapping is None:
        return cast_check(old.name, old, new, casts)
    cast = f"{wrapping.wrap}::{new.type}"
    back = cast_back(old, new, casts, wrapping).cast.replace(CastCheck.VALUE, f"({cast})")
    return CastCheck(old.name, new.type, cast, f"{CastCheck.VALUE}::text <> {back}::text")


def cast_check(name: str, source: Column, target: Column, casts: Casts) -> CastCheck:
    value = CastCheck.VALUE
    cast = cast_sql(value, source.type, target.type, casts)
    old, new = base_type(source), base_type(target)
    brackets = "[]" if target.type.endswith("[]") else ""
    from_text = is_text(old) and not source.type.endswith("[]")

    def differs_as(exact: str) -> str:
        return f"{value}::text::{exact}{brackets} <> {cast}::text::{exact}{brackets}"

    surely_same = "false"
    if is_text(new):
        changes = differs_as("text")
    elif is_number(new) and (is_number(old) or is_text(old)):
        changes = differs_as("numeric")
        if from_text and (is_integer(new) or new == "numeric"):
            surely_same = "true"
        elif from_text and new in FLOAT_DIGITS:
            surely_same = f"octet_length({value}) <= {FLOAT_DIGITS[new]} OR {cast}::text = {value}"
    elif is_moment(new) and is_text(old):
        changes = differs_as("timestamptz")
        if from_text and not brackets:
            changes = f"{value} !~ {_ISO_DATE} OR {changes}"
    elif {old, new} == {"json", "jsonb"}:
        changes = differs_as("jsonb")
    elif is_text(old):
        changes = f"{cast}::text <> {value}::text::{unlimited(new)}{brackets}::text"
    else:
        changes = f"{value}::text <> {cast_sql(cast, target.type, source.type, casts)}::text"
    # Parsing refuses a long value that a cast would cut short, and lets null into any domain.
    only_parses = from_text and not (is_text(new) or new.startswith("bit") or target.domain)
    return CastCheck(
        name, target.type, cast, changes, surely_same, target.type if only_parses else None
    )
