"""Discovery over HTTP, through the real SDK and the tests' stand-in for a GMS."""

import random
import time

from backstay.settings import Settings
from backstay.tools.datahub.gms import BATCH_SIZE
from backstay.tools.postgres.server import Server
from backstay.workflows.lineage.discover import discover
from backstay.workflows.workspace import Workspace
from benchmarks.timing import row
from tests.support.gms import TOKEN, FakeGms
from tests.support.hub import owned_by, schema, upstream_lineage


def requests_by_size(server: Server) -> None:
    """Requests are to grow with lineage depth and batches, not with entities."""
    row(f"(a batch is {BATCH_SIZE} entities)")
    for models, datasets, depth in [(10, 100, 5), (20, 200, 5), (20, 200, 10), (1_000, 10_000, 5)]:
        with FakeGms() as gms:
            _fill(gms, models, datasets, depth)
            settings = Settings(
                datahub={"url": gms.url, "token": TOKEN},
                sources={"main": {"url": server.url("warehouse")}},
            )
            started = time.perf_counter()
            found = discover(Workspace(settings))
            seconds = time.perf_counter() - started
        assert (len(found.models), len(found.tables), found.uncovered) == (models, datasets, ())
        label = f"{models:,} models, {datasets:,} datasets, {depth} levels"
        row(label, f"{len(gms.requests)} requests", f"{seconds:.1f} s")


def _fill(gms: FakeGms, models: int, datasets: int, depth: int) -> None:
    """Levels of views over raw tables. Each view reads the one below it, and one at random."""
    chance, width, below = random.Random(0), datasets // depth, []
    for level in range(depth):
        names = [f"warehouse.level{level}.t{number}" for number in range(width)]
        urns = [f"urn:li:dataset:(urn:li:dataPlatform:postgres,{name},PROD)" for name in names]
        for number, (name, urn) in enumerate(zip(names, urns, strict=True)):
            gms.store(urn, "schemaMetadata", schema(name, {f"c{n}": "TEXT" for n in range(10)}))
            if below:
                reads = {below[number], chance.choice(below)}
                gms.store(urn, "upstreamLineage", upstream_lineage(sorted(reads)))
                gms.store(urn, "subTypes", {"typeNames": ["View"]})
        below = urns
    for number in range(models):
        urn = f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,m{number},PROD)"
        inputs = [{"dataset": dataset} for dataset in below[number::models]]
        gms.store(urn, "mlModelTrainingData", {"trainingData": inputs})
        gms.store(urn, "globalTags", {"tags": [{"tag": "urn:li:tag:mlflow_production"}]})
        gms.store(urn, "ownership", owned_by(f"urn:li:corpuser:owner{number}"))
