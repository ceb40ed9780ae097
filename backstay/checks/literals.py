"""A contract's value read as a value of a column's type, where no engine can be asked to do it."""

import re
from datetime import datetime, time

from backstay.checks.type_names import is_moment
from backstay.domain.shape import Field

NUMBER = re.compile(r"\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.I | re.A)

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)


def as_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.strip().lower())


def as_moment(text: str) -> datetime | None:
    """In ISO form, or as Trino prints it."""
    try:
        return datetime.fromisoformat(text.strip().replace(" UTC", "+00:00"))
    except ValueError:
        return None


def can_hold(field: Field, text: str) -> bool:
    if field.category == "N":
        return bool(NUMBER.fullmatch(text))
    if field.category == "B":
        return as_boolean(text) is not None
    if is_moment(field.type):
        return as_moment(text) is not None
    try:
        return field.category != "D" or time.fromisoformat(text.strip()) is not None
    except ValueError:
        return False
