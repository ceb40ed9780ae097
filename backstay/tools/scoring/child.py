"""The process that loads and runs one model. It reads a JSON line, and answers with one.

It may run in the model's own Python, which can be old and has no Backstay. So this file imports
nothing of Backstay, and is passed as text.
"""

from __future__ import annotations

import json
import os
import resource
import sys
import threading
import time
from contextlib import suppress
from typing import Any

_WHOLE = {"integer": "int32", "long": "int64"}
_FRACTIONAL = {"float": "float32", "double": "float64"}
_TRUTHS = {"true": True, "t": True, 1: True, "false": False, "f": False, 0: False}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the model prints must not pass for an answer.
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    model = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if model is None:
                model, result = _load(request), list[Any]()
            else:
                result = _rows_of(model.predict(_input(model, request)))
            answer = json.dumps({"predictions": result}, default=_plain)
        except Exception as error:  # noqa: BLE001  (A model may raise anything.)
            answer = json.dumps({"error": type(error).__name__, "message": str(error)[-2000:]})
        print(answer, file=answers, flush=True)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _load(request: dict[str, Any]) -> Any:
    resource.setrlimit(resource.RLIMIT_DATA, (request["bytes"], request["bytes"]))
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(request["folder"], suppress_warnings=True)


def _input(model: Any, columns: dict[str, list[Any]]) -> Any:
    import pandas as pd

    schema = model.metadata.get_input_schema()
    if schema and schema.is_tensor_spec():
        return pd.DataFrame(columns).to_numpy(schema.inputs[0].type)
    specs = schema.inputs if schema else []
    kinds = {spec.name: getattr(spec.type, "name", "") for spec in specs}
    return pd.DataFrame({name: _typed(own, kinds.get(name)) for name, own in columns.items()})


def _typed(values: list[Any], kind: str | None) -> Any:
    """As a serving job casts them. What cannot be cast is left for the model to refuse."""
    import pandas as pd

    column = pd.Series(values, dtype=object)
    with suppress(ValueError, TypeError, KeyError):
        if kind in _FRACTIONAL:
            return column.astype(_FRACTIONAL[kind])
        if kind in _WHOLE:
            column = column.astype(float)
            return column.astype(_WHOLE[kind]) if (column % 1 == 0).all() else column
        if kind == "boolean":
            return pd.Series([None if each is None else _TRUTHS[each] for each in values])
        if kind == "datetime":
            return pd.to_datetime(column, utc=True).dt.tz_localize(None)
        if kind == "string":
            return pd.Series(list(map(_as_text, values)), dtype=object)
        if all(isinstance(each, bool) for each in values):
            return column.astype(bool)
        if not any(isinstance(each, str) for each in values):
            return column.astype(float)
    return column


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.15g}" if isinstance(value, float) else value


def _rows_of(result: Any) -> list[Any]:
    if isinstance(result, dict):  # An ONNX model's outputs, with its decision first.
        result = next(iter(result.values()))
    if hasattr(result, "columns"):
        return list(result.to_dict("records"))
    return list(result.tolist() if hasattr(result, "tolist") else result)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


if __name__ == "__main__":
    main()
