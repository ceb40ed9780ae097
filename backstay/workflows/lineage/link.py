"""Say that a registered model reads a table, or take that back."""

from dataclasses import dataclass

from backstay.domain.errors import InputError
from backstay.domain.protection import ProtectionMap
from backstay.domain.registry import ModelVersion
from backstay.tools.datahub.catalog import Aspect
from backstay.tools.datahub.lineage import LINKED
from backstay.tools.datahub.source import table_name
from backstay.tools.datahub.urns import short_name
from backstay.workflows.lineage.discover import DISCOVERY_LOCK, discover_in
from backstay.workflows.lineage.estate import Estate, open_estate
from backstay.workflows.workspace import Workspace

_ASPECT = "mlModelTrainingData"


@dataclass(frozen=True)
class LinkResult:
    model: ModelVersion
    dataset: str
    # The map after the change.
    protection: ProtectionMap


def link(workspace: Workspace, model: str, table: str, *, remove: bool = False) -> LinkResult:
    """`model` and `table` are names or URNs. A link holds for every version of a model."""
    workspace.require_catalog()
    store = workspace.store
    with store.lock(DISCOVERY_LOCK), open_estate(workspace) as estate:
        version = _model_called(estate, model)
        if remove:
            dataset = _linked_table(workspace, version, table)
            _remove_from_datahub(estate, version, dataset)
            store.links.remove(version.name, dataset)
        else:
            dataset = _only("table", table, estate.tables_called(table))
            if workspace.has_datahub:
                _show_in_datahub(estate, version, dataset)
            store.links.add(version.name, dataset)
        return LinkResult(version, dataset, discover_in(workspace, estate))


def _model_called(estate: Estate, given: str) -> ModelVersion:
    versions = sorted(estate.registry.versions, key=lambda each: each.in_production)
    listed = {each.urn for each in versions}
    others = (urn for urn in estate.catalog.search("mlModel", ()) if urn not in listed)
    versions = [*(ModelVersion(short_name(urn), None, urn, False) for urn in others), *versions]
    for fold in (str, str.lower):
        named = {v.name: v for v in versions if fold(v.name) == fold(given) and v.urn in listed}
        found = named or {
            v.urn: v for v in versions if fold(given) in (v.urn, fold(short_name(v.urn)))
        }
        if found:
            break
    return found[_only("model", given, list(found))]


def _linked_table(workspace: Workspace, version: ModelVersion, given: str) -> str:
    """Looks among the links, since the table itself may have been dropped."""
    linked, name = workspace.store.links.all().get(version.name, []), given.replace('"', "").lower()
    names = {urn: (f".{short_name(urn)}".lower(), f".{table_name(urn)}".lower()) for urn in linked}
    found = [u for u in linked if u == given or any(n.endswith(f".{name}") for n in names[u])]
    if not found:
        listed = ", ".join(map(short_name, linked)) or "no table"
        raise InputError(f"{version.name} has no link to {given}. It is linked to {listed}.")
    return _only("linked table", given, found)


def _only(kind: str, given: str, matches: list[str]) -> str:
    if not matches:
        raise InputError(
            f"There is no {kind} {given}. Give its name as `backstay discover` or your catalog "
            "shows it."
        )
    if len(matches) > 1:
        raise InputError(f"{given} could be {' or '.join(matches[:5])}. Give the URN.")
    return matches[0]


def _show_in_datahub(estate: Estate, version: ModelVersion, dataset: str) -> None:
    def merge(stored: Aspect | None) -> Aspect | None:
        entries = (stored or {}).get("trainingData", [])
        if any(entry["dataset"] == dataset for entry in entries):
            return None
        entry = {"dataset": dataset, "motivation": LINKED}
        return {**(stored or {}), "trainingData": [*entries, entry]}

    # MLflow's ingestion replaces a model's properties, but leaves this aspect alone.
    estate.catalog.update(version.urn, _ASPECT, merge)


def _remove_from_datahub(estate: Estate, version: ModelVersion, dataset: str) -> None:
    """Removes it from every version, or a rollback of the model would bring the link back."""

    def merge(stored: Aspect | None) -> Aspect | None:
        entries = (stored or {}).get("trainingData", [])
        kept = [e for e in entries if (e["dataset"], e.get("motivation")) != (dataset, LINKED)]
        return stored and {**stored, "trainingData": kept}

    urns = {version.urn, *(v.urn for v in estate.registry.versions if v.name == version.name)}
    for urn in estate.catalog.read(urns, [_ASPECT]):
        estate.catalog.update(urn, _ASPECT, merge)
