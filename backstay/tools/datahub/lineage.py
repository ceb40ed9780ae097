"""Everything upstream of some models, read from their aspects one level at a time.

Lineage search is not used: it lags behind writes and is cached for a day.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from backstay.domain.errors import RefusedError
from backstay.tools.datahub.catalog import Aspect, Catalog, Entity
from backstay.tools.datahub.urns import entity_type, field_of, is_postgres

MAX_ENTITIES = 500_000

# For each type of entity: its aspects, and in each the fields that point upstream.
_UPSTREAM_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "mlModel": {
        # A group lies downstream, but its training jobs are what trained its members.
        "mlModelProperties": ("mlFeatures", "trainingJobs", "groups"),
        "mlModelTrainingData": ("trainingData",),
        "ownership": (),
    },
    "mlModelGroup": {"mlModelGroupProperties": ("trainingJobs",)},
    "mlFeature": {"mlFeatureProperties": ("sources",)},
    "dataProcessInstance": {"dataProcessInstanceInput": ("inputs", "inputEdges")},
    "dataJob": {
        "dataJobInputOutput": (
            "inputDatasets",
            "inputDatasetEdges",
            "inputDatajobs",
            "inputDatajobEdges",
        )
    },
    "dataset": {
        "upstreamLineage": ("upstreams",),
        "siblings": ("siblings",),
        "schemaMetadata": (),
        "datasetProperties": (),
        "subTypes": (),
        "viewProperties": (),
        "ownership": (),
    },
}

Field = tuple[str, str]


@dataclass
class Lineage:
    entities: dict[str, Entity] = field(default_factory=dict)
    upstreams: dict[str, list[str]] = field(default_factory=dict)
    # Upstreams that hold the same columns under the same names: copies and siblings.
    twins: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # dataset -> lower-cased column -> the fields that it is computed from
    columns: dict[str, dict[str, list[Field]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    # A lower-cased URN that only lineage mentions -> the ingested dataset that it means
    aliases: dict[str, str] = field(default_factory=dict)

    def aspect(self, urn: str, name: str) -> Aspect:
        return self.entities.get(urn, {}).get(name, {})

    def is_removed(self, urn: str) -> bool:
        return bool(self.aspect(urn, "status").get("removed"))

    def walk(self, start: str) -> dict[str, str]:
        """Every entity upstream, each with the next one on a shortest way back to `start`."""
        way_back, queue = {start: start}, [start]
        for urn in queue:
            for upstream in self.upstreams.get(urn, ()):
                if upstream not in way_back:
                    way_back[upstream] = urn
                    queue.append(upstream)
        return way_back


def read_lineage(catalog: Catalog, models: Collection[str]) -> Lineage:
    lineage = Lineage()
    ingested: dict[str, list[str]] | None = None
    level = set(models)
    while level:
        if len(lineage.upstreams) + len(level) > MAX_ENTITIES:
            raise RefusedError(
                f"The lineage holds more than {MAX_ENTITIES:,} entities. "
                "Narrow the models under [discovery] in the settings."
            )
        for kind, aspects in _UPSTREAM_FIELDS.items():
            if urns := [urn for urn in level if entity_type(urn) == kind]:
                lineage.entities |= catalog.read(urns, [*aspects, "status"])
        producers = catalog.producers([urn for urn in level if entity_type(urn) == "dataset"])
        for urn in level:
            lineage.upstreams[urn] = sorted({*_record(lineage, urn), *producers.get(urn, ())})
            if is_postgres(urn) and not lineage.aspect(urn, "schemaMetadata"):
                ingested = _by_lower_case(catalog) if ingested is None else ingested
                _find_alias(lineage, urn, ingested.get(urn.lower(), []))
        level = {up for urn in level for up in lineage.upstreams[urn]} - lineage.upstreams.keys()
    return lineage


def _record(lineage: Lineage, urn: str) -> Iterator[str]:
    """Note the entity's column lineage and twins, and yield its upstreams."""
    for aspect_name, fields in _UPSTREAM_FIELDS.get(entity_type(urn), {}).items():
        aspect = lineage.aspect(urn, aspect_name)
        for name in fields:
            for item in aspect.get(name) or ():
                if isinstance(item, str):
                    upstream, is_copy = item, name == "siblings"
                else:
                    upstream = item.get("dataset") or item["destinationUrn"]
                    is_copy = item.get("type") == "COPY"
                if is_copy:
                    lineage.twins[urn].append(upstream)
                yield upstream
        for edge in aspect.get("fineGrainedLineages") or ():
            sources = _fields(edge.get("upstreams"))
            for dataset, column in _fields(edge.get("downstreams")):
                lineage.columns[dataset][column.lower()] += sources
        yield from (dataset for dataset, _ in _fields(aspect.get("inputDatasetFields")))


def _fields(urns: list[str] | None) -> list[Field]:
    return [field_of(urn) for urn in urns or () if entity_type(urn) == "schemaField"]


def _by_lower_case(catalog: Catalog) -> dict[str, list[str]]:
    ingested = defaultdict(list)
    for urn in catalog.search("dataset", ["postgres"]):
        ingested[urn.lower()].append(urn)
    return ingested


def _find_alias(lineage: Lineage, urn: str, candidates: list[str]) -> None:
    """dbt lower-cases the URNs that it points to; the postgres connector does not."""
    others = [candidate for candidate in candidates if candidate != urn]
    if len(others) == 1 and lineage.aliases.get(others[0]) != urn:
        lineage.aliases[urn] = others[0]
        lineage.upstreams[urn].append(others[0])
        lineage.twins[urn].append(others[0])
