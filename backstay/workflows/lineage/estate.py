"""Everything that discovery starts from: the catalog, the registries and the databases."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from backstay.domain.registry import ModelVersion, Registry
from backstay.tools.data_source import DataSource
from backstay.tools.datahub import datasets
from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.models import read_models
from backstay.tools.datahub.source import DATAHUB
from backstay.tools.datahub.urns import escape, key
from backstay.tools.iceberg.lake import Lake
from backstay.tools.mlflow.registry import read_registry
from backstay.workflows.lineage.warehouse import Warehouse
from backstay.workflows.workspace import Workspace

MLFLOW = "mlflow"


@dataclass(frozen=True)
class Estate:
    catalog: Catalog
    registry: Registry
    warehouse: Warehouse
    sources: list[DataSource]
    # The datasets with an open case at the level catalog. A new baseline would hide their drift.
    held_in_datahub: frozenset[str] = frozenset()

    def tables_called(self, text: str) -> list[str]:
        """Where the name fits several, those in the settings' sources come first."""
        urns, (first, _, rest) = self.warehouse.names.called(text), text.partition(".")
        # An engine writes a lake's name in front, and DataHub does not.
        for lake in (s for s in self.sources if isinstance(s, Lake) and s.name == first.lower()):
            others = self.warehouse.names.called(rest)
            urns = urns or [urn for urn in others if datasets.locate(urn, {}, [lake])]
        return [urn for urn in urns if datasets.locate(urn, {}, self.sources)] or urns


@contextmanager
def open_estate(workspace: Workspace) -> Iterator[Estate]:
    settings, sources = workspace.settings, workspace.configured
    with workspace.catalog() as catalog:
        registry = _registry(workspace, catalog)
        # DataHub alone needs no database, so that a machine which reaches none can discover.
        read = [each for each in sources if settings.mlflow.uri or each.dbt_manifest]
        warehouse = Warehouse(read, workspace.store, catalog)
        cases = workspace.store.cases.current(DATAHUB).values()
        held = frozenset(c.dataset.urn for c in cases if c.dataset and c.status.is_open)
        yield Estate(catalog, registry, warehouse, sources, held)


def _registry(workspace: Workspace, catalog: Catalog) -> Registry:
    """MLflow's record of a model overrides DataHub's. DataHub adds the models MLflow lacks."""
    settings = workspace.settings
    ingested = read_models(catalog, settings.discovery) if workspace.has_datahub else Registry()
    if not settings.mlflow.uri:
        return ingested
    of_mlflow = [each for each in ingested.versions if key(each.urn).platform == MLFLOW]
    urns = {(each.name, each.version): each.urn for each in of_mlflow}
    environment = next(iter(settings.discovery.environments), "PROD")

    def with_urn(version: ModelVersion) -> ModelVersion:
        """Until DataHub has ingested it, the URN that the connector's defaults will give it."""
        name = escape(f"{version.name}_{version.version}")
        expected = f"urn:li:mlModel:(urn:li:dataPlatform:{MLFLOW},{name},{environment})"
        return replace(version, urn=urns.get((version.name, version.version), expected))

    own = list(map(with_urn, read_registry(settings.mlflow, settings.discovery).versions))
    names, own_urns = {each.name for each in own}, {each.urn for each in own}
    others = [
        replace(each, in_production=False)
        if key(each.urn).platform == MLFLOW and each.name in names
        else each
        for each in ingested.versions
        if each.urn not in own_urns
    ]
    settled = {MLFLOW, "feast"} if own else {MLFLOW}
    unclear = tuple(note for note in ingested.unclear if note[0] not in settled)
    return Registry((*own, *others), unclear)
