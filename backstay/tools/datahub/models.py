"""Production ML models, and the people who own things."""

import json
from collections.abc import Iterable
from contextlib import suppress

from backstay.domain.protection import Owner
from backstay.domain.registry import READS_TAG, ModelVersion, Registry, listed
from backstay.settings import DiscoverySettings
from backstay.tools.datahub.catalog import Aspect, Catalog, Entity, is_removed
from backstay.tools.datahub.production import find_production, find_unclear
from backstay.tools.datahub.urns import entity_type, key, short_name

_GROUP_PROPERTIES = "mlModelGroupProperties"
# A profile that a person edited comes first.
_PROFILES = {
    "corpuser": ("corpUserEditableInfo", "corpUserInfo"),
    "corpGroup": ("corpGroupEditableInfo", "corpGroupInfo"),
}


def read_models(catalog: Catalog, settings: DiscoverySettings) -> Registry:
    """Every version that is not soft-deleted."""
    candidates = [
        urn
        for urn in catalog.search("mlModel", settings.platforms)
        if not settings.environments or key(urn).environment in settings.environments
    ]
    aspects = ["status", "globalTags", "mlModelProperties", "versionProperties"]
    entities = catalog.read(candidates, aspects)
    models = {urn: entities.get(urn, {}) for urn in sorted(candidates)}
    models = {urn: model for urn, model in models.items() if not is_removed(model)}
    groups = catalog.read(set(filter(None, map(_group, models.values()))), [_GROUP_PROPERTIES])
    production = find_production(catalog, models, settings)
    versions = tuple(_version(urn, models[urn], groups, urn in production) for urn in models)
    return Registry(versions, tuple(find_unclear(catalog, models, versions, settings)))


def read_owners(catalog: Catalog, urns: Iterable[str]) -> dict[str, Owner]:
    """Leaves out people who have been soft-deleted: nobody would read what is sent to them."""
    wanted, owners = set(urns), {}
    for kind, profiles in _PROFILES.items():
        of_kind = [urn for urn in wanted if entity_type(urn) == kind]
        entities = catalog.read(of_kind, [*profiles, "status"])
        for urn in of_kind:
            entity = entities.get(urn, {})
            if is_removed(entity):
                continue
            name, email, slack = (
                next(filter(None, (entity.get(p, {}).get(field) for p in profiles)), None)
                for field in ("displayName", "email", "slack")
            )
            owners[urn] = Owner(urn, name or short_name(urn), email, slack)
    return owners


def _group(model: Entity) -> str | None:
    """Its group, if it has just one. SageMaker's connector adds all that use the same image."""
    groups = set(model.get("mlModelProperties", {}).get("groups") or ())
    return groups.pop() if len(groups) == 1 else None


def _version(urn: str, model: Entity, groups: dict[str, Entity], is_live: bool) -> ModelVersion:
    own = model.get("mlModelProperties", {})
    numbered = model.get("versionProperties", {}).get("version") or own.get("version") or {}
    name, version, shared = short_name(urn), numbered.get("versionTag"), {}
    if group := _group(model):
        shared = groups.get(group, {}).get(_GROUP_PROPERTIES, {})
        # SageMaker's models have no number, only a name of their own.
        name, version = short_name(group), version or name
        if key(group).platform == "vertexai":  # Its URNs hold only an id.
            name = shared.get("name") or name
    signature = _signature(own)
    return ModelVersion(
        name,
        version,
        urn,
        in_production=is_live,
        signature=signature or (),
        reads=_reads(urn, own) or listed(_property(shared, READS_TAG)),
        problems=("Its signature in DataHub cannot be read.",) if signature is None else (),
    )


def _property(properties: Aspect, name: str) -> str:
    return str((properties.get("customProperties") or {}).get(name, ""))


def _reads(urn: str, properties: Aspect) -> tuple[str, ...]:
    text = _property(properties, READS_TAG)
    # Unity Catalog's connector gives the tags of the training run instead, each as JSON.
    if key(urn).platform == "databricks" and text.startswith('"'):
        with suppress(ValueError):
            text = json.loads(text)
    return listed(text)


def _signature(properties: Aspect) -> tuple[str, ...] | None:
    """Only Unity Catalog's connector records one. None if it is malformed."""
    try:
        inputs = json.loads(_property(properties, "signature.inputs") or "[]")
        return tuple(str(column["name"]) for column in inputs if column.get("name"))
    except (ValueError, TypeError, AttributeError):
        return None
