"""The jobs and runs that write a dataset, found on a server without reading all of its history.

Airflow and Spark leave one run behind for every time that a job ran. A run's edge to its outputs
has the same type as a job's, so only the search index can tell the two apart.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from backstay.domain.errors import RefusedError
from backstay.tools.datahub.catalog import Entity
from backstay.tools.datahub.urns import short_name

# A dataset with up to this many producers has them all read, without grouping.
FEW = 20
# The graph index counts no further.
MAX_RUNS = 10_000

_OUTPUTS = {
    "dataJobInputOutput": ("outputDatasets", "outputDatasetEdges"),
    "dataProcessInstanceOutput": ("outputs", "outputEdges"),
}
_RUN = ("dataProcessInstanceOutput", "dataProcessInstanceInput", "dataProcessInstanceRelationships")
_BY_EDGE = "DataProcessInstanceProduces"

# An entity matches if it meets all the rules of any one list.
Filter = list[list[dict[str, Any]]]


class Edges(NamedTuple):
    total: int
    urns: list[str]


class Indexes(Protocol):
    """What this module needs of a server."""

    def read(self, urns: Collection[str], aspects: Sequence[str]) -> dict[str, Entity]: ...

    def incoming(
        self, datasets: list[str], types: Sequence[str], limit: int
    ) -> dict[str, Edges]: ...

    def scroll_producers(self, entity_type: str, matching: Filter) -> Iterator[list[str]]: ...


def rule(field: str, values: Collection[str], *, negated: bool = False) -> dict[str, Any]:
    return {"field": field, "condition": "EQUAL", "values": sorted(values), "negated": negated}


def outputs_of(producer: Entity) -> set[str]:
    outputs: set[str] = set()
    for name, (plain, edges) in _OUTPUTS.items():
        aspect = producer.get(name, {})
        outputs.update(aspect.get(plain) or ())
        outputs.update(edge["destinationUrn"] for edge in aspect.get(edges) or ())
    return outputs


def find_producers(server: Indexes, datasets: list[str]) -> dict[str, list[str]]:
    first = server.incoming(datasets, ["Produces", _BY_EDGE], FEW)
    busy = {urn for urn, edges in first.items() if edges.total > len(edges.urns)}
    found = {urn: set(() if urn in busy else edges.urns) for urn, edges in first.items()}
    if busy:
        for find in (_jobs, _latest_runs, _runs_with_edges):
            for dataset, producer in find(server, busy):
                found[dataset].add(producer)
    return {urn: sorted(producers) for urn, producers in found.items() if producers}


def _jobs(server: Indexes, datasets: set[str]) -> Iterator[tuple[str, str]]:
    matching = [[rule(field, datasets)] for field in ("outputs", "outputDatasetEdges")]
    for page in server.scroll_producers("dataJob", matching):
        for urn, job in server.read(page, ["dataJobInputOutput"]).items():
            yield from ((dataset, urn) for dataset in outputs_of(job) & datasets)


def _latest_runs(server: Indexes, datasets: set[str]) -> Iterator[tuple[str, str]]:
    """Each job's latest runs, and the runs that have no job: one for each set of inputs."""
    jobs: dict[str, set[str]] = {dataset: set() for dataset in sorted(datasets)}
    inputs: set[tuple[str, str]] = set()
    counts: Counter[str] = Counter()
    for page in _pages_of_runs(server, jobs):
        runs = server.read(page, _RUN)
        for urn in page:
            run = runs.get(urn, {})
            read = json.dumps(run.get("dataProcessInstanceInput"), sort_keys=True)
            job = run.get("dataProcessInstanceRelationships", {}).get("parentTemplate")
            for dataset in outputs_of(run) & datasets:
                if job:
                    jobs[dataset].add(job)
                else:
                    counts[dataset] += 1
                    _require_fewer(dataset, counts[dataset])
                if (dataset, read) not in inputs:
                    inputs.add((dataset, read))
                    yield dataset, urn


def _pages_of_runs(server: Indexes, jobs: dict[str, set[str]]) -> Iterator[list[str]]:
    """Whenever the caller adds to `jobs`, the search starts again without the runs of those."""
    seen: set[str] = set()
    asked = None
    while asked != (matching := _not_of(jobs)):
        asked = matching
        for page in server.scroll_producers("dataProcessInstance", matching):
            yield [urn for urn in page if urn not in seen]
            seen.update(page)
            if asked != _not_of(jobs):
                break


def _not_of(jobs: dict[str, set[str]]) -> Filter:
    return [
        [rule("outputs", [dataset]), *([rule("parentTemplate", own, negated=True)] if own else [])]
        for dataset, own in jobs.items()
    ]


def _runs_with_edges(server: Indexes, datasets: set[str]) -> Iterator[tuple[str, str]]:
    """The search index does not hold a run's outputEdges, which Vertex AI's connector writes."""
    for dataset, edges in server.incoming(sorted(datasets), [_BY_EDGE], MAX_RUNS).items():
        _require_fewer(dataset, edges.total)
        yield from ((dataset, run) for run in edges.urns)


def _require_fewer(dataset: str, runs: int) -> None:
    if runs >= MAX_RUNS:
        raise RefusedError(
            f"At least {MAX_RUNS:,} runs in DataHub write {short_name(dataset)}, and they cannot "
            "be grouped by job, so its lineage cannot be read in full. Remove the old runs with "
            "`datahub delete --hard`, and run `backstay discover` again."
        )
