"""Make the protection map, store it, and bring the open cases into line with it."""

from dataclasses import replace

from backstay.checks.reach import with_reach
from backstay.domain.finding import Finding
from backstay.domain.notification import Notification
from backstay.domain.protection import Model, ProtectionMap
from backstay.workflows.lineage.build_map import MapBuilder
from backstay.workflows.lineage.estate import Estate, open_estate
from backstay.workflows.lineage.lost_cover import with_lost_cover
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

# So that a slow discovery cannot store a map that lacks a newer link.
DISCOVERY_LOCK = "discovery"
_PROMOTIONS_KEPT = 20


def discover(workspace: Workspace, *, forget_lost: bool = False) -> ProtectionMap:
    """Replace the stored map. Baselines stay as they are."""
    workspace.require_catalog()
    with workspace.store.lock(DISCOVERY_LOCK), open_estate(workspace) as estate:
        return discover_in(workspace, estate, forget_lost)


def discover_in(workspace: Workspace, estate: Estate, forget_lost: bool = False) -> ProtectionMap:
    store = workspace.store
    before = store.protection_map()
    found, links = preview(workspace, estate, forget_lost)
    with store.transaction():
        for model, datasets in links.items():
            for dataset in datasets:
                store.links.add(model, dataset)
        store.save_protection_map(found)
        _follow_promotions(workspace, found)
        if before:
            _notify_lost_cover(workspace, found, before)
    return found


def preview(
    workspace: Workspace, estate: Estate, forget_lost: bool = False
) -> tuple[ProtectionMap, dict[str, list[str]]]:
    """The map that discovery would store now, and the links of every model."""
    before = workspace.store.protection_map()
    protected = {table.urn for table in before.tables} if before else set()
    builder = MapBuilder(estate, workspace.store.links.all(), protected)
    found = replace(builder.build(), made_with=workspace.map_settings)
    found = _with_promotions(found, before) if before else found
    if before and not forget_lost:
        found = with_lost_cover(found, before.without(before.unregistered), estate)
    if before and before.unregistered:
        found = found.joined(before.without({m.urn for m in before.models} - before.unregistered))
    return found, builder.links


def _with_promotions(found: ProtectionMap, before: ProtectionMap) -> ProtectionMap:
    by_urn, by_name = {m.urn: m for m in before.models}, {m.name: m for m in before.models}

    def dated(model: Model) -> Model:
        if same := by_urn.get(model.urn):
            earlier = same.earlier_promotions
            return replace(model, promoted_at=same.promoted_at, earlier_promotions=earlier)
        if replaced := by_name.get(model.name):
            earlier = replaced.promotions[-_PROMOTIONS_KEPT:]
            return replace(model, promoted_at=found.discovered_at, earlier_promotions=earlier)
        return model

    return replace(found, models=tuple(map(dated, found.models)))


def _follow_promotions(workspace: Workspace, found: ProtectionMap) -> None:
    """Points each open case at the versions that are in production, so that their tags move."""

    def reaching(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(replace(f, models=with_reach(f, found).models) for f in findings)

    for case in workspace.store.cases.open():
        symptoms = tuple(replace(s, findings=reaching(s.findings)) for s in case.symptoms)
        now = replace(case, findings=reaching(case.findings), symptoms=symptoms)
        now = replace(
            now,
            models=tuple(found.model(model.urn) for model in now.affected),
            dataset=found.table(case.source, case.table) or case.dataset,
        )
        if now.affected != case.affected:
            workspace.store.cases.save(now.published() if now.is_public else now)


def _notify_lost_cover(workspace: Workspace, found: ProtectionMap, before: ProtectionMap) -> None:
    known = {each.model for each in before.lost}
    fresh = {each.model: each for each in found.lost if each.model not in known}
    if not fresh:
        return
    # One message, since a wrong address or an empty registry loses every model at once.
    models = [model for model in (*found.models, *before.models) if model.name in fresh]
    owners = list({owner.urn: owner for model in models for owner in model.owners}.values())
    if not 0 < len(owners) <= workspace.settings.notifications.max_people:
        owners = recipients.committee(workspace)
    subject = f"The model {min(fresh)}" if len(fresh) == 1 else f"{len(fresh):,} models"
    title, lines = f"{subject} can no longer be traced to tables", tuple(map(str, fresh.values()))
    notification = Notification(title, lines, True, "", "backstay discover")
    recipients.post(workspace, "lost cover", owners, notification)
