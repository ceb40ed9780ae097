"""What every way of running a model shares: rows that fail, and what counts as a prediction."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from backstay.checks.damage.counterfactual import Prediction
from backstay.checks.goals.sketches import Values
from backstay.domain.errors import NotScoredError

# Finding each row that fails takes calls. After this many failures, the rest are not scored.
_MAX_FAILED_CALLS = 120
_DECISION = re.compile(r"(?i)(output_?|predicted_?)?(label|class|decision|predict(ion)?s?)|is_.*")
_FLAGS = {"true": True, "false": False, None: None}


class RefusedRowsError(Exception):
    """The model raised an error on some of these rows. Its text may quote their values."""


class ModelScorer(ABC):
    def __init__(self, name: str, inputs: Mapping[str, str]) -> None:
        """`inputs` has each input's column, in the model's order."""
        self.name, self._inputs = name, inputs
        self.features: Sequence[str] = list(inputs.values())
        # For a terminal only, since it may quote row values.
        self.last_refusal = ""
        self._failure: NotScoredError | None = None

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes when another model takes the same name, where that can be detected."""

    @abstractmethod
    def _call(self, columns: dict[str, list[Any]]) -> list[Any]: ...

    def close(self) -> None:  # noqa: B027
        pass

    def predict(self, columns: Mapping[str, Values]) -> list[Prediction]:
        if self._failure:  # Each try might take the whole time limit again.
            raise self._failure
        given = {name: _as_sent(columns[column].tolist()) for name, column in self._inputs.items()}
        try:
            return _predictions(self._outputs(given, len(columns[self.features[0]])))
        except NotScoredError as error:
            self._failure = error
            raise

    def _outputs(self, given: dict[str, list[Any]], rows: int) -> list[Any]:
        outputs: list[Any] = []
        waiting, failed = [(0, rows)] if rows else [], 0
        while waiting and failed < _MAX_FAILED_CALLS:
            start, end = waiting.pop()
            try:
                own = self._call({name: values[start:end] for name, values in given.items()})
            except RefusedRowsError as error:
                self.last_refusal, failed, middle = str(error), failed + 1, (start + end) // 2
                if end - start == 1:
                    outputs.append(None)
                else:
                    waiting += [(middle, end), (start, middle)]
                continue
            if len(own) != end - start:
                raise NotScoredError(f"it gave {len(own):,} predictions for {end - start:,} rows")
            outputs += own
        return outputs


def _predictions(outputs: list[Any]) -> list[Prediction]:
    values = list(map(_main_output, outputs))
    # JSON may write a regressor's 3.0 as 3.
    is_number = any(isinstance(each, float) for each in values)

    def prediction(value: Any) -> Prediction:
        if is_number and isinstance(value, int | float):
            return float(value) if math.isfinite(value) else None
        return None if value is None else str(value)

    return list(map(prediction, values))


def _main_output(output: Any) -> Any:
    """The output named as a decision, else the likeliest class, else the first number."""
    if not isinstance(output, dict | list):
        return output
    named = output if isinstance(output, dict) else dict(enumerate(output))
    if decisions := [each for name, each in named.items() if _DECISION.fullmatch(str(name))]:
        return _main_output(decisions[0])
    parts = [each for each in named.values() if isinstance(each, float | list | dict)]
    shares = [each for each in parts if isinstance(each, float) and each >= 0]
    if len(shares) == len(parts) > 1 and math.isclose(sum(shares), 1, abs_tol=1e-3):
        return shares.index(max(shares))
    return _main_output(next(iter(parts or named.values()), None))


def _as_sent(values: list[Any]) -> list[Any]:
    """Booleans are read as text, and NaN stands for a null."""
    if set(values) <= _FLAGS.keys():
        return [_FLAGS[each] for each in values]
    return [None if each != each else each for each in values]
