"""Domain objects as JSON, for the store, checkpoints and output."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


def to_json(value: object) -> str:
    # Defaults are left out, so changing one is a change of the stored format.
    return _adapter(type(value)).dump_json(value, exclude_defaults=True, by_alias=True).decode()


def from_json(kind: type[T], document: str) -> T:
    value: T = _adapter(kind).validate_json(document)
    return value


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return " ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


def to_plain(value: object) -> Any:
    """Dictionaries, lists, strings and numbers only."""
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return _adapter(type(value)).dump_python(value, mode="json", by_alias=True)


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
