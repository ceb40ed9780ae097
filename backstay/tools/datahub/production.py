"""What marks a version as in production, and what each of DataHub's connectors omits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from backstay.domain.registry import ModelVersion
from backstay.settings import DiscoverySettings
from backstay.settings.discovery import DEPLOYED_TAG
from backstay.tools.datahub.catalog import Catalog, Entity, is_removed
from backstay.tools.datahub.urns import key, tag_urn

# Their connectors record endpoints, and neither tags nor aliases.
_WITH_ENDPOINTS = ("sagemaker", "vertexai")
_DEPLOYMENT = "mlModelDeploymentProperties"
_NOT_SERVING = ("OUT_OF_SERVICE", "FAILED", "DELETING")

_TAG_IT = (
    f"To protect another, give it the tag {DEPLOYED_TAG} in DataHub, or one that you add to tags "
    "under [discovery]."
)
_UNCLEAR = {
    "mlflow": (
        "DataHub's MLflow connector records no aliases, so a version that was promoted by alias "
        "does not count as in production. Set uri under [mlflow], and Backstay asks MLflow itself."
    ),
    "databricks": (
        "DataHub has no aliases for the models in Unity Catalog, so it cannot tell which are in "
        "production. Set include_ml_model_aliases to true in the recipe that ingests them."
    ),
    "sagemaker": (
        "DataHub's SageMaker connector records no approval status, so only a model that it finds "
        f"behind an endpoint counts as in production. {_TAG_IT}"
    ),
    "vertexai": (
        "DataHub's Vertex AI connector records neither aliases nor which version an endpoint "
        f"serves, so every version of a model with an endpoint counts as in production. {_TAG_IT}"
    ),
}
_ONLY_FEAST = (
    "DataHub's Feast connector records features but no models, and names a PostgreSQL source "
    "only as unknown. Ingest your model registry too or set uri under [mlflow], then name "
    "each model's tables with `backstay link`."
)


def find_production(
    catalog: Catalog, models: dict[str, Entity], settings: DiscoverySettings
) -> set[str]:
    """Marks are read from the aspects: the search index lags, and omits MLflow's version tags."""
    if not settings.tags and not settings.aliases:
        return set(models)
    wanted = [tag_urn(tag) for tag in settings.tags]
    deployed = _deployed(catalog, models) if _counts_endpoints(settings) else set()
    return deployed | {
        urn
        for urn, model in models.items()
        if _overlap(_tags(model), wanted) or _overlap(_aliases(model), settings.aliases)
    }


def find_unclear(
    catalog: Catalog,
    models: dict[str, Entity],
    versions: Sequence[ModelVersion],
    settings: DiscoverySettings,
) -> Iterator[tuple[str, str]]:
    """A note for each platform whose connector omits what shows a version to be in production."""
    in_production: Counter[tuple[str, str]] = Counter()
    for version in versions:
        in_production[key(version.urn).platform, version.name] += version.in_production
    in_doubt = {
        platform
        for (platform, _), count in in_production.items()
        if count == 0 or (count > 1 and platform == "vertexai")
    }
    with_aliases = {key(urn).platform for urn, model in models.items() if _aliases(model)}
    for platform in sorted(in_doubt & _UNCLEAR.keys()):
        if platform in _WITH_ENDPOINTS:
            applies = _counts_endpoints(settings)
        else:
            applies = bool(settings.aliases) and platform not in with_aliases
        if applies:
            yield platform, _UNCLEAR[platform]
    if not in_production.total() and catalog.search("mlFeatureTable", ["feast"]):
        yield "feast", _ONLY_FEAST


def _counts_endpoints(settings: DiscoverySettings) -> bool:
    return _overlap(map(tag_urn, settings.tags), [tag_urn(DEPLOYED_TAG)])


def _deployed(catalog: Catalog, models: dict[str, Entity]) -> set[str]:
    endpoints = {
        urn: set(map(_endpoint, model.get("mlModelProperties", {}).get("deployments") or ()))
        for urn, model in models.items()
        if key(urn).platform in _WITH_ENDPOINTS
    }
    known = catalog.read(set().union(*endpoints.values()), [_DEPLOYMENT, "status"])
    # An endpoint of unknown status counts: Vertex AI's connector records none.
    stopped = {
        urn
        for urn, endpoint in known.items()
        if is_removed(endpoint) or endpoint.get(_DEPLOYMENT, {}).get("status") in _NOT_SERVING
    }
    return {urn for urn, own in endpoints.items() if own - stopped}


def _endpoint(deployment: str) -> str:
    """SageMaker's connector points to an endpoint by its ARN, but stores it under its name."""
    name = key(deployment).name
    stored_name = name.rpartition("/")[2] if name.startswith("arn:") else name
    return deployment.replace(name, stored_name)


def _tags(model: Entity) -> list[str]:
    tags = [item["tag"] for item in model.get("globalTags", {}).get("tags", ())]
    return tags + [tag_urn(tag) for tag in model.get("mlModelProperties", {}).get("tags", ())]


def _aliases(model: Entity) -> list[str | None]:
    return [a.get("versionTag") for a in model.get("versionProperties", {}).get("aliases", ())]


def _overlap(found: Iterable[str | None], wanted: Iterable[str]) -> bool:
    return bool({name.casefold() for name in found if name} & {name.casefold() for name in wanted})
