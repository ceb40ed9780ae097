"""MLflow's searches, read to their end."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from mlflow.store.entities import PagedList

T = TypeVar("T")


def every(search: Callable[..., PagedList[T]], **arguments: Any) -> Iterator[T]:
    page = search(**arguments)
    yield from page
    while page.token:
        page = search(**arguments, page_token=page.token)
        yield from page
