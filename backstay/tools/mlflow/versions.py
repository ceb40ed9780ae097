"""Which versions are in production, and what MLflow knows about each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion as MlflowVersion
from mlflow.entities.model_registry import RegisteredModel

from backstay.domain.registry import READS_TAG, ModelVersion, Registry, listed
from backstay.settings import DiscoverySettings
from backstay.tools.mlflow.credentials import without_credentials
from backstay.tools.mlflow.datasets import training_datasets
from backstay.tools.mlflow.lookups import every, if_available
from backstay.tools.mlflow.runs import Training, read_trainings
from backstay.tools.mlflow.signatures import Signature, read_signatures

_PROMPT_TAG = "mlflow.prompt.is_prompt"
# Unless a filter mentions that tag, the client adds one on it. A server from before prompts
# takes that to mean that the tag must exist, and lists no models at all.
_MODELS_AND_PROMPTS = f"name != '{_PROMPT_TAG}'"
_MODELS_A_PAGE = 1_000
_VERSIONS_A_PAGE = 10_000
_NO_FILES = "Its signature could not be read, because MLflow no longer knows where its files are."


def read_versions(client: MlflowClient, discovery: DiscoverySettings, deadline: float) -> Registry:
    models = _registered_models(client)
    versions = _versions_by_model(client, models.values())
    production = [
        version
        for name, model in models.items()
        for version in _in_production(model, versions[name], discovery)
    ]
    trainings = read_trainings(client, production)
    locations = {training.location for training in trainings if training.location}
    signatures = read_signatures(locations, client.tracking_uri, deadline)
    found = defaultdict(list)
    for version, training in zip(production, trainings, strict=True):
        signature = signatures.get(training.location or "", Signature(problem=_NO_FILES))
        found[version.name].append(_in_full(version, models[version.name], training, signature))
    for name in models.keys() - found.keys():
        latest = str(versions[name][-1].version) if versions[name] else None
        found[name].append(ModelVersion(name, latest, in_production=False))
    return Registry(tuple(each for name in models for each in found[name]))


def _registered_models(client: MlflowClient) -> dict[str, RegisteredModel]:
    search = partial(every, client.search_registered_models, max_results=_MODELS_A_PAGE)
    models = {model.name: model for model in search(filter_string=_MODELS_AND_PROMPTS)}
    # The client hides that tag, so only a search can tell.
    prompts = {model.name for model in search(filter_string=f"tag.`{_PROMPT_TAG}` = 'true'")}
    return {name: models[name] for name in sorted(models.keys() - prompts)}


def _versions_by_model(
    client: MlflowClient, models: Iterable[RegisteredModel]
) -> dict[str, list[MlflowVersion]]:
    """Oldest first. No search filters by alias or stage, so all of them are read."""
    # In the default order, a version that is promoted meanwhile jumps to a page already read.
    versions = every(client.search_model_versions, max_results=_VERSIONS_A_PAGE, order_by=["name"])
    once_each = {(version.name, int(version.version)): version for version in versions}
    # A deletion between two pages still makes the search skip a version.
    aliased = {(model.name, int(to)) for model in models for to in model.aliases.values()}
    for name, number in aliased - once_each.keys():
        if version := if_available(client.get_model_version, name, str(number)):
            once_each[name, number] = version
    by_model = defaultdict(list)
    for name, number in sorted(once_each):
        by_model[name].append(once_each[name, number])
    return by_model


def _in_production(
    model: RegisteredModel, versions: list[MlflowVersion], discovery: DiscoverySettings
) -> list[MlflowVersion]:
    if not discovery.tags and not discovery.aliases:
        return versions[-1:]
    aliases = {alias.casefold() for alias in discovery.aliases}
    tags = {tag.casefold().removeprefix("urn:li:tag:") for tag in discovery.tags}
    # A search for versions leaves their aliases out.
    aliased = {str(to) for alias, to in model.aliases.items() if alias.casefold() in aliases}
    return [each for each in versions if str(each.version) in aliased or tags & _marks(each)]


def _marks(version: MlflowVersion) -> set[str]:
    """Its stage and tags, as DataHub's connector spells them."""
    tags = [f"{key}:{value}" for key, value in version.tags.items()]
    return {mark.casefold() for mark in [f"mlflow_{version.current_stage}", *tags]}


def _in_full(
    version: MlflowVersion, model: RegisteredModel, training: Training, signature: Signature
) -> ModelVersion:
    # "unknown" is MLflow's word for a process that has no user name.
    authors = [user for user in (training.user, version.user_id) if user and user != "unknown"]
    owners = _tagged([version.tags, model.tags], "owner", "owners")
    return ModelVersion(
        name=version.name,
        version=str(version.version),
        signature=signature.columns,
        datasets=training_datasets(training.inputs),
        reads=_tagged([version.tags, model.tags], READS_TAG),
        owners=owners or tuple(authors[:1]),
        artifact_uri=without_credentials(training.location) if training.location else None,
        problems=tuple(filter(None, (training.problem, signature.problem))),
    )


def _tagged(places: Iterable[Mapping[str, str]], *keys: str) -> tuple[str, ...]:
    """The items under these keys, from the first set of tags that has any."""
    for tags in places:
        if items := listed(",".join(tags[key] for key in sorted(tags) if key.casefold() in keys)):
            return tuple(dict.fromkeys(items))
    return ()
