"""The columns that lineage proves a model to use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from backstay.tools.datahub.datasets import declared_columns
from backstay.tools.datahub.lineage import Lineage
from backstay.tools.datahub.urns import entity_type, field_of, is_dataset, is_postgres, short_name

# A dataset and one of its columns, or None for "read whole, columns unknown".
Use = tuple[str, str | None]


def columns_used(lineage: Lineage, inputs: Iterable[Use]) -> dict[str, set[str]]:
    """Lower-cased column names by dataset, since connectors disagree on letter case."""
    queue = list(inputs)
    seen, used = set(queue), defaultdict(set)
    for dataset, column in queue:
        if column is not None:
            used[dataset].add(column)
        sources = set(_sources_of(lineage, dataset, column)) - seen
        seen |= sources
        queue += sources
    return used


def direct_inputs(lineage: Lineage, model: str) -> Iterator[Use]:
    """The first datasets upstream of the model, behind its features, jobs and runs."""
    for urn in filterfalse(is_dataset, lineage.walk(model, stop=is_dataset)):
        named = lineage.aspect(urn, "dataJobInputOutput").get("inputDatasetFields") or ()
        fields = [(dataset, column.lower()) for dataset, column in map(field_of, named)]
        yield from fields
        for upstream in filter(is_dataset, lineage.upstreams.get(urn, ())):
            if entity_type(urn) == "mlFeature":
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
    return {column.name.lower() for column in declared_columns(lineage.entities[dataset])}
