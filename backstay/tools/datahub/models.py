"""Production ML models, and the people who own things."""

from collections.abc import Iterable

from backstay.domain.protection import Owner
from backstay.domain.registry import ModelVersion, Registry
from backstay.settings import DiscoverySettings
from backstay.tools.datahub.catalog import Catalog, Entity
from backstay.tools.datahub.urns import entity_type, key, short_name, tag_urn

# A profile that a person edited comes first.
_PROFILES = {
    "corpuser": ("corpUserEditableInfo", "corpUserInfo"),
    "corpGroup": ("corpGroupEditableInfo", "corpGroupInfo"),
}


def read_models(catalog: Catalog, settings: DiscoverySettings) -> Registry:
    """Every version that is not soft-deleted.

    Marks are read from the aspects: the search index lags, and omits MLflow's version tags.
    """
    candidates = [
        urn
        for urn in catalog.search("mlModel", settings.platforms)
        if not settings.environments or key(urn).environment in settings.environments
    ]
    aspects = ["status", "globalTags", "mlModelProperties", "versionProperties"]
    entities = catalog.read(candidates, aspects)
    return Registry(
        tuple(
            ModelVersion(short_name(urn), None, urn, _is_in_production(entity, settings))
            for urn in sorted(candidates)
            if not (entity := entities.get(urn, {})).get("status", {}).get("removed")
        )
    )


def owner_urns(entity: Entity) -> list[str]:
    owners = entity.get("ownership", {}).get("owners", ())
    return list(dict.fromkeys(owner["owner"] for owner in owners))


def read_owners(catalog: Catalog, urns: Iterable[str]) -> dict[str, Owner]:
    """Leaves out people who have been soft-deleted: nobody would read what is sent to them."""
    wanted, owners = set(urns), {}
    for kind, profiles in _PROFILES.items():
        of_kind = [urn for urn in wanted if entity_type(urn) == kind]
        entities = catalog.read(of_kind, [*profiles, "status"])
        for urn in of_kind:
            entity = entities.get(urn, {})
            if entity.get("status", {}).get("removed"):
                continue
            name, email, slack = (
                next(filter(None, (entity.get(p, {}).get(field) for p in profiles)), None)
                for field in ("displayName", "email", "slack")
            )
            owners[urn] = Owner(urn, name or short_name(urn), email, slack)
    return owners


def _is_in_production(model: Entity, settings: DiscoverySettings) -> bool:
    if not settings.tags and not settings.aliases:
        return True
    tags = [item["tag"] for item in model.get("globalTags", {}).get("tags", ())]
    tags += map(tag_urn, model.get("mlModelProperties", {}).get("tags", ()))
    aliases = [a.get("versionTag") for a in model.get("versionProperties", {}).get("aliases", ())]
    return _overlap(tags, map(tag_urn, settings.tags)) or _overlap(aliases, settings.aliases)


def _overlap(found: Iterable[str | None], wanted: Iterable[str]) -> bool:
    return bool({name.casefold() for name in found if name} & {name.casefold() for name in wanted})
