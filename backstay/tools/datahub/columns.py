"""The columns that lineage proves a model to use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from backstay.tools.datahub.lineage import Lineage
from backstay.tools.datahub.urns import column_of, entity_type, field_of, is_postgres, short_name

# A dataset and one of its columns, or None for "read whole, columns unknown".
Use = tuple[str, str | None]


def columns_used(lineage: Lineage, inputs: Iterable[Use]) -> dict[str, set[str]]:
    """Lower-cased column names by dataset, since connectors disagree on letter case."""
    queue = list(inputs)
    seen = set(queue)
    for dataset, column in queue:
        for use in _sources_of(lineage, dataset, column):
            if use not in seen:
                seen.add(use)
                queue.append(use)
    used = defaultdict(set)
    for dataset, column in seen:
        if column is not None:
            used[dataset].add(column)
    return used


def direct_inputs(lineage: Lineage, model: str) -> Iterator[Use]:
    """The first datasets upstream of the model, behind its features, jobs and runs."""
    queue, seen = [model], {model}
    for urn in queue:
        named = lineage.aspect(urn, "dataJobInputOutput").get("inputDatasetFields") or ()
        fields = [(dataset, column.lower()) for dataset, column in map(field_of, named)]
        yield from fields
        for upstream in lineage.upstreams.get(urn, ()):
            if entity_type(upstream) != "dataset":
                if upstream not in seen:
                    seen.add(upstream)
                    queue.append(upstream)
            elif entity_type(urn) == "mlFeature":
                feature = short_name(urn).lower()
                yield upstream, feature if feature in _schema(lineage, upstream) else None
            elif upstream not in dict(fields):
                yield upstream, None


def _sources_of(lineage: Lineage, dataset: str, column: str | None) -> Iterator[Use]:
    computed = lineage.columns.get(dataset, {})
    for sources in computed.values() if column is None else [computed.get(column, [])]:
        yield from ((upstream, name.lower()) for upstream, name in sources)
    for twin in lineage.twins.get(dataset, ()):
        yield twin, column
    # A copy made for training, such as MLflow's, lists the columns that were taken.
    is_copy = not is_postgres(dataset) and not lineage.aspect(dataset, "siblings")
    if column is None and is_copy and lineage.twins.get(dataset):
        yield from ((dataset, name) for name in _schema(lineage, dataset))


def _schema(lineage: Lineage, dataset: str) -> set[str]:
    fields = lineage.aspect(dataset, "schemaMetadata").get("fields", ())
    return {column_of(field["fieldPath"]).lower() for field in fields}
