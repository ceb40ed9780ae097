"""The tables and queries behind the inputs that a run logged."""

import json
import re
from collections.abc import Sequence
from typing import Any

from mlflow.entities import Dataset, DatasetInput

from backstay.domain.registry import LoggedDataset

# MLflow's Spark, Delta and Unity Catalog sources use the first two. The rest are for custom ones.
_TABLE_KEYS = ("table_name", "delta_table_name", "table")
_QUERY_KEYS = ("sql", "query")
_QUERY = re.compile(r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+(?:select|with)[\s(*\"]", re.I | re.DOTALL)
# A context is free text: eval, validation, testing, holdout_set.
_HELD_OUT = re.compile(r"(?<![a-z])(?:eval|test|val(?:id|(?![a-z]))|hold.?out)", re.IGNORECASE)


def training_datasets(inputs: Sequence[DatasetInput]) -> tuple[LoggedDataset, ...]:
    """A run that logged nothing but its test data gives that: it has the same columns."""
    training = [each for each in inputs if not _is_held_out(each)] or inputs
    datasets = {_described(each.dataset) for each in training}
    return tuple(sorted(datasets, key=lambda d: (d.name, d.table or "", d.query or "")))


def _is_held_out(logged: DatasetInput) -> bool:
    contexts = [tag.value for tag in logged.tags if tag.key == "mlflow.data.context"]
    return bool(contexts) and all(
        _HELD_OUT.search(context) and "train" not in context.lower() for context in contexts
    )


def _described(dataset: Dataset) -> LoggedDataset:
    source = _fields(dataset.source or "")
    table, query = _first(source, *_TABLE_KEYS), _first(source, *_QUERY_KEYS)
    if table and "." not in table and (schema := _first(source, "schema")):
        table = f"{schema}.{table}"
    # MLflow takes any plain string for a local path, and records it under `uri`.
    if not query and (text := _first(source, "uri")) and _QUERY.match(text):
        query = text
    return LoggedDataset(dataset.name, table, query)


def _fields(source: str) -> dict[str, Any]:
    try:
        parsed = json.loads(source)
    except ValueError:
        parsed = source
    return parsed if isinstance(parsed, dict) else {"uri": parsed}


def _first(source: dict[str, Any], *keys: str) -> str | None:
    texts = (value.strip() for key in keys if isinstance(value := source.get(key), str))
    return next(filter(None, texts), None)
