"""A way to run each model that reads a table, or the reason why there is none."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from backstay.domain.errors import NotScoredError
from backstay.domain.protection import AllowedModel, Model
from backstay.settings import Settings
from backstay.tools.scoring.endpoint import Endpoint
from backstay.tools.scoring.process import ModelProcess
from backstay.tools.scoring.scorer import ModelScorer
from backstay.workflows.workspace import Workspace


class _NotRun(ModelScorer):
    def __init__(self, name: str, inputs: Mapping[str, str], reason: str) -> None:
        super().__init__(name, inputs)
        self._reason = reason

    @property
    def version(self) -> str:
        raise NotScoredError(self._reason)

    def _call(self, columns: dict[str, list[Any]]) -> list[Any]:
        raise NotScoredError(self._reason)


@contextmanager
def scorers_for(
    workspace: Workspace, models: Mapping[Model, Sequence[str]]
) -> Iterator[list[ModelScorer]]:
    """`models` has the columns that each takes from the table. None starts before it is needed."""
    allowed = workspace.store.allowed_models.all() if models else {}
    scorers = [scorer_for(m, models[m], allowed.get(m.name), workspace.settings) for m in models]
    with ExitStack() as stack:
        yield [stack.enter_context(closing(scorer)) for scorer in scorers]


def scorer_for(
    model: Model, columns: Sequence[str], allowed: AllowedModel | None, settings: Settings
) -> ModelScorer:
    folded = {column.lower(): column for column in columns}
    inputs = {
        name: name if name in columns else folded.get(name.lower(), "") for name in model.signature
    }
    if missing := [name for name, column in inputs.items() if not column]:
        reason = f"its input {missing[0]} is not a column of this table, so no row can be scored"
    elif allowed is None:
        command = shlex.join(["backstay", "protect", model.name])
        reason = f"nobody has allowed Backstay to run it, which `{command}` does"
    elif allowed.endpoint:
        return Endpoint(model.name, inputs, allowed.endpoint, settings.scoring)
    elif model.artifact_uri:
        return ModelProcess(model.name, inputs, model.artifact_uri, allowed.python, settings)
    else:
        reason = "its files are not known; give `backstay protect` an --endpoint for it"
    return _NotRun(model.name, {column: column for column in columns}, reason)
