"""Everything upstream of some models, read from their aspects one level at a time.

Lineage search is not used: it lags behind writes and is cached for a day.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from backstay.domain.errors import RefusedError
from backstay.tools.datahub.catalog import Aspect, Catalog, Entity, is_removed
from backstay.tools.datahub.names import TableNames
from backstay.tools.datahub.urns import entity_type, field_of, is_dataset, is_on, is_table

MAX_ENTITIES = 500_000
# Marks the training data that `backstay link` wrote.
LINKED = "Linked with `backstay link`."

# For each type of entity: its aspects, and in each the fields that point upstream.
_UPSTREAM_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "mlModel": {
        # A group lies downstream, but its training jobs are what trained its members.
        "mlModelProperties": ("mlFeatures", "trainingJobs", "groups"),
        "mlModelTrainingData": ("trainingData",),
        "ownership": (),
    },
    "mlModelGroup": {"mlModelGroupProperties": ("trainingJobs",), "ownership": ()},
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
    entities: dict[str, Entity] = field(default_factory=lambda: defaultdict(dict))
    upstreams: dict[str, list[str]] = field(default_factory=dict)
    # Upstreams that hold the same columns under the same names: copies and siblings.
    twins: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # dataset -> lower-cased column -> the fields that it is computed from
    columns: dict[str, dict[str, list[Field]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    # table -> the entities that were merged into it: its dbt nodes, and its URN in lower case
    merged: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def aspect(self, urn: str, name: str) -> Aspect:
        return self.entities[urn].get(name, {})

    def links(self, model: str) -> list[str]:
        entries = self.aspect(model, "mlModelTrainingData").get("trainingData", ())
        return [entry["dataset"] for entry in entries if entry.get("motivation") == LINKED]

    def walk(self, start: str, stop: Callable[[str], bool] = lambda _: False) -> dict[str, str]:
        """Every entity upstream, each with the next one on a shortest path back to `start`.

        An entity for which `stop` is true is included, but what lies behind it is not.
        """
        way_back, queue = {start: start}, [start]
        for urn in queue:
            for upstream in self.upstreams.get(urn, ()):
                if upstream not in way_back:
                    way_back[upstream] = urn
                    if not stop(upstream):
                        queue.append(upstream)
        return way_back


class LineageReader:
    def __init__(
        self, catalog: Catalog, names: TableNames, more_upstreams: Callable[[str], Iterable[str]]
    ) -> None:
        """`more_upstreams` gives what is known of a table from outside the catalog."""
        self._catalog, self._names, self._more_upstreams = catalog, names, more_upstreams
        self._merged_into: dict[str, str] = {}
        self.lineage = Lineage()

    def read_from(self, urns: Collection[str]) -> None:
        """Adds these entities to the lineage, with everything upstream of them."""
        lineage = self.lineage
        level = set(urns) - lineage.upstreams.keys()
        while level:
            if len(lineage.upstreams) + len(level) > MAX_ENTITIES:
                raise RefusedError(
                    f"The lineage holds more than {MAX_ENTITIES:,} entities. "
                    "Narrow the models under [discovery] in the settings."
                )
            for kind, aspects in _UPSTREAM_FIELDS.items():
                if of_kind := [urn for urn in level if entity_type(urn) == kind]:
                    lineage.entities |= self._catalog.read(of_kind, [*aspects, "status"])
            producers = self._catalog.producers(list(filter(is_dataset, level)))
            following = set()
            for urn in level:
                found = set(_record(lineage, urn))
                found.update(producers.get(urn, ()), self._more_upstreams(urn))
                lineage.upstreams[urn] = sorted(found)
                following |= found.union(self._other_entities(urn))
            level = following - lineage.upstreams.keys()
        self._merge()

    def table_of(self, urn: str) -> str:
        """The entity that stands for this one in the lineage."""
        return self._merged_into.get(urn, urn)

    def _other_entities(self, urn: str) -> list[str]:
        """The other entities that may describe the same table."""
        if is_on(urn, "dbt"):
            return self._names.tables_of(urn)
        if not is_table(urn):
            return []
        is_ingested = self.lineage.aspect(urn, "schemaMetadata")
        return self._names.dbt_nodes_of(urn) + ([] if is_ingested else self._names.spellings(urn))

    def _merge(self) -> None:
        """Where several entities describe one table, keeps one and gives it all their edges."""
        lineage = self.lineage
        for urn in sorted(lineage.upstreams, key=lambda urn: not is_table(urn)):
            if urn not in self._merged_into and (table := self._same_table(urn)):
                self._merged_into[urn] = table
                if not (is_on(urn, "dbt") and is_removed(lineage.entities[urn])):
                    lineage.merged[table].append(urn)
                    lineage.upstreams[table] += lineage.upstreams[urn]
                    for column, sources in lineage.columns.pop(urn, {}).items():
                        lineage.columns[table][column] += sources
        for edges in (lineage.upstreams, lineage.twins):
            for urn, upstreams in edges.items():
                edges[urn] = sorted(set(map(self.table_of, upstreams)) - {urn})
        for columns in lineage.columns.values():
            for column, sources in columns.items():
                columns[column] = [(self.table_of(urn), name) for urn, name in sources]

    def _same_table(self, urn: str) -> str | None:
        lineage = self.lineage
        if is_on(urn, "dbt"):
            siblings = filter(is_table, lineage.aspect(urn, "siblings").get("siblings", ()))
            others = [*siblings] or self._names.tables_of(urn)
        elif is_table(urn) and not lineage.aspect(urn, "schemaMetadata"):
            others = self._names.spellings(urn)
        else:
            return None
        tables = set(map(self.table_of, others)) - {urn}
        if is_table(urn) and urn in others:  # Only an ingested one can be the better spelling.
            tables = {table for table in tables if lineage.aspect(table, "schemaMetadata")}
        return tables.pop() if len(tables) == 1 else None


def _record(lineage: Lineage, urn: str) -> Iterator[str]:
    """Note the entity's column lineage and twins, and yield its upstreams."""
    for aspect_name, fields in _UPSTREAM_FIELDS.get(entity_type(urn), {}).items():
        aspect = lineage.aspect(urn, aspect_name)
        for name in fields:
            for item in aspect.get(name) or ():
                if isinstance(item, str):
                    upstream, is_copy = item, name == "siblings"
                elif item.get("motivation") == LINKED:
                    continue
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
