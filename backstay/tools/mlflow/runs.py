"""The run that trained each version, and the place where it left the model's files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import DatasetInput, LoggedModel, Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.entities import PagedList

from backstay.tools.mlflow.lookups import every, if_available

T = TypeVar("T")

# MLflow 3 registers a logged model. MLflow 2 registered a path within a run.
_LOGGED_MODEL = re.compile(r"models:/(m-\w+)/?")
_RUN_PATH = re.compile(r"runs:/+([^/]+)/?(.*?)/?")
# An id is whatever text the version was created with, and goes into a filter.
_PLAIN_ID = re.compile(r"[a-z0-9-]*[a-z][a-z0-9-]*")
_IDS_A_SEARCH = 200
_EXPERIMENTS_A_SEARCH = 1_000


@dataclass(frozen=True)
class Training:
    location: str | None = None
    inputs: Sequence[DatasetInput] = ()
    user: str | None = None
    problem: str | None = None


def read_trainings(client: MlflowClient, versions: Sequence[ModelVersion]) -> list[Training]:
    """One for each version, in their order."""
    tracking = _Tracking(client)
    models = tracking.logged_models("model_id", map(_logged_model_id, versions))
    sources = [_source(client, version, models) for version in versions]
    paths = [found for source in sources if (found := _RUN_PATH.fullmatch(source))]
    run_ids = [_run_id(*each, models) for each in zip(versions, sources, strict=True)]
    runs = tracking.runs([*run_ids, *(path[1] for path in paths)])
    # MLflow 3 still takes a path within a run, and means its last logged model of that name.
    of_runs = tracking.logged_models("source_run_id", (path[1] for path in paths)).values()
    by_path = {
        (model.source_run_id, model.name): model
        for model in sorted(of_runs, key=lambda model: model.creation_timestamp)
    }
    return [
        _training(_location(source, runs, by_path), run_id, runs.get(run_id))
        for source, run_id in zip(sources, run_ids, strict=True)
    ]


class _Tracking:
    """Finds records by their ids, many in one request."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def runs(self, ids: Iterable[str]) -> dict[str, Run]:
        # A deleted run keeps its inputs until `mlflow gc`.
        search = partial(self._client.search_runs, run_view_type=ViewType.ALL)
        wanted = set(filter(None, ids))
        found = {run.info.run_id: run for run in self._search(search, "run_id", wanted)}
        # A search may not show every run, so the few that are missing are asked for by id.
        asked = {each: if_available(self._client.get_run, each) for each in wanted - found.keys()}
        return found | {each: run for each, run in asked.items() if run}

    def logged_models(self, key: str, ids: Iterable[str]) -> dict[str, LoggedModel]:
        wanted = set(filter(None, ids))
        search = self._search(self._client.search_logged_models, key, wanted)
        # MLflow 2 has no such search.
        return if_available(lambda: {model.model_id: model for model in search}) or {}

    def _search(self, search: Callable[..., PagedList[T]], key: str, ids: set[str]) -> Iterator[T]:
        for some in _batches(sorted(filter(_PLAIN_ID.fullmatch, ids)), _IDS_A_SEARCH):
            for experiments in _batches(self._experiments, _EXPERIMENTS_A_SEARCH):
                yield from every(
                    search,
                    experiment_ids=experiments,
                    filter_string=f"attributes.{key} IN ({', '.join(map(repr, some))})",
                    max_results=_IDS_A_SEARCH,
                )

    @cached_property
    def _experiments(self) -> list[str]:
        """A search must name its experiments, and a version does not know its own."""
        found = every(self._client.search_experiments, view_type=ViewType.ALL)
        return [experiment.experiment_id for experiment in found]


def _batches(items: list[str], size: int) -> list[list[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _logged_model_id(version: ModelVersion) -> str:
    found = _LOGGED_MODEL.fullmatch(version.source or "")
    return found[1] if found else ""


def _source(client: MlflowClient, version: ModelVersion, models: dict[str, LoggedModel]) -> str:
    if model := models.get(_logged_model_id(version)):
        return str(model.artifact_location)
    if (version.source or "").startswith("models:"):
        # A copy of another version, or its logged model is gone. The registry kept the place.
        get = client.get_model_version_download_uri
        return if_available(get, version.name, version.version) or ""
    return version.source or ""


def _run_id(version: ModelVersion, source: str, models: dict[str, LoggedModel]) -> str:
    model, path = models.get(_logged_model_id(version)), _RUN_PATH.fullmatch(source)
    return str(version.run_id or (model and model.source_run_id) or (path and path[1]) or "")


def _location(
    source: str, runs: dict[str, Run], by_path: dict[tuple[str | None, str], LoggedModel]
) -> str | None:
    if not (found := _RUN_PATH.fullmatch(source)):
        return source or None
    run, path = runs.get(found[1]), found[2]
    if model := by_path.get((found[1], path)):
        return str(model.artifact_location)
    return f"{run.info.artifact_uri.rstrip('/')}/{path}".rstrip("/") if run else None


def _training(location: str | None, run_id: str, run: Run | None) -> Training:
    if run:
        user = run.data.tags.get("mlflow.user") or run.info.user_id
        return Training(location, run.inputs.dataset_inputs if run.inputs else (), user)
    why = "it was registered without a run"
    if run_id:
        why = f"its run {run_id} was deleted or is hidden from this account"
    return Training(location, problem=f"Its training data is not known, because {why}.")
