"""Keep watching the tables of a protected model that discovery can no longer trace."""

from collections.abc import Collection
from dataclasses import replace

from backstay.domain.protection import LostCover, Model, ProtectionMap, Uncovered
from backstay.tools.datahub.catalog import is_removed
from backstay.tools.datahub.source import DATAHUB
from backstay.workflows.lineage.estate import Estate

_STILL_WATCHED = (
    "it can no longer be traced to its tables, so only those that it read before are watched"
)


def with_lost_cover(found: ProtectionMap, before: ProtectionMap, estate: Estate) -> ProtectionMap:
    """Each such model keeps its earlier tables, so that its open cases stay as they are."""
    earlier = {each.model: each for each in before.lost}
    left = _no_longer_covered(found, before, estate)
    if before.made_with != found.made_with:  # A person has changed what is to be protected.
        dropped = sorted({model.name for model in left} - earlier.keys())
        note = f"The changed settings leave these models unprotected: {', '.join(dropped)}."
        found = replace(found, notes=(*found.notes, *[note] * bool(dropped)))
        left = [model for model in left if model.name in earlier]
    sources = {DATAHUB, *(source.name for source in estate.sources)}
    for model in left:
        successor = next((each for each in found.models if each.name == model.name), None)
        if successor:
            gap = next(gap for gap in found.uncovered if gap.model == successor.urn)
            reason = f"{successor.label} is in production, but {gap.reason}"
        elif any(each.name == model.name for each in estate.registry.versions):
            reason = "no version of it is marked as in production any more"
        else:
            reason = "the registry no longer lists it"
        since = earlier[model.name].since if model.name in earlier else found.discovered_at
        found = _keeping(found, before, model, successor or model, sources)
        lost = {each.model: each for each in (*found.lost, LostCover(model.name, reason, since))}
        found = replace(found, lost=tuple(lost.values()))
    return found


def _no_longer_covered(found: ProtectionMap, before: ProtectionMap, estate: Estate) -> list[Model]:
    covered = [model for model in found.models if found.tables_of(model.urn)]
    known = {name for model in covered for name in (model.name, model.urn)}
    left = [m for m in before.models if before.tables_of(m.urn) and not {m.name, m.urn} & known]
    # Deleting a model in DataHub is how people retire it there.
    registered = {each.name for each in estate.registry.versions}
    statuses = estate.catalog.read([m.urn for m in left if m.name not in registered], ["status"])
    return [m for m in left if not is_removed(statuses.get(m.urn, {}))]


def _keeping(
    found: ProtectionMap, before: ProtectionMap, old: Model, new: Model, sources: Collection[str]
) -> ProtectionMap:
    """Adds the tables that `old` read before to the map, as tables that `new` reads."""

    kept = tuple(
        replace(table, routes=(replace(route, model=new.urn, needs=None),))
        for table in before.tables
        if (route := table.route_to(old.urn)) and table.source in sources
    )
    part = ProtectionMap(found.discovered_at)
    if new not in found.models:
        part = replace(part, models=(new,), uncovered=(Uncovered(new.urn, _STILL_WATCHED),))
    return found.joined(replace(part, tables=kept))
