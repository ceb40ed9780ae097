"""Calls of MLflow's client: a search read to its end, and a record that may be gone."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

T = TypeVar("T")

# Asking again would not help. Any other error is the server's failure, and ends the read.
_UNAVAILABLE = (
    "RESOURCE_DOES_NOT_EXIST",
    "ENDPOINT_NOT_FOUND",
    "PERMISSION_DENIED",
    "INVALID_PARAMETER_VALUE",
)


def every(search: Callable[..., PagedList[T]], **arguments: Any) -> Iterator[T]:
    page = search(**arguments)
    yield from page
    while page.token:
        page = search(**arguments, page_token=page.token)
        yield from page


def if_available(get: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return get(*arguments)
    except MlflowException as error:
        if error.error_code not in _UNAVAILABLE:
            raise
        return None
