"""Add a missing edge from a model to a table in DataHub."""

from collections.abc import Callable

from backstay.domain.errors import InputError
from backstay.domain.protection import ProtectionMap
from backstay.tools.datahub.catalog import Aspect, open_catalog
from backstay.tools.datahub.urns import short_name
from backstay.workflows.discover import discover
from backstay.workflows.workspace import Workspace


def link(workspace: Workspace, model: str, table: str) -> tuple[str, str, ProtectionMap]:
    """Each is a URN or a name. Gives both URNs, and the map as it is afterwards."""
    with open_catalog(workspace.settings.datahub) as catalog:
        model_urn = _only("model", model, catalog.search("mlModel", ()), str.__eq__)
        table_urn = _only(
            "PostgreSQL table",
            table,
            catalog.search("dataset", ["postgres"]),
            lambda name, given: f".{name}".endswith(f".{given}"),
        )

        def merge(stored: Aspect | None) -> Aspect | None:
            entries = (stored or {}).get("trainingData", [])
            if any(entry["dataset"] == table_urn for entry in entries):
                return None
            entry = {"dataset": table_urn, "motivation": "Linked with `backstay link`."}
            return {**(stored or {}), "trainingData": [*entries, entry]}

        # MLflow's ingestion replaces a model's properties, but leaves this aspect alone.
        catalog.update(model_urn, "mlModelTrainingData", merge)
    return model_urn, table_urn, discover(workspace)


def _only(kind: str, given: str, urns: list[str], fits: Callable[[str, str], bool]) -> str:
    matches = [urn for urn in urns if urn == given or fits(short_name(urn), given)] or [
        urn for urn in urns if fits(short_name(urn).lower(), given.lower())
    ]
    if not matches:
        raise InputError(
            f"DataHub has no {kind} {given}. Give its name or URN as DataHub shows it."
        )
    if len(matches) > 1:
        raise InputError(f"{given} could be {' or '.join(matches[:5])}. Give the URN.")
    return matches[0]
