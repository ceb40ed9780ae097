import pytest

from backstay.domain.errors import RefusedError
from backstay.tools.datahub import gms, producers
from backstay.tools.datahub.lineage import LineageReader
from backstay.tools.datahub.names import TableNames
from tests.support.hub import edges, plain_hub

servers = pytest.mark.parametrize("hub", ["server"], indirect=True)


@pytest.fixture(params=["lite", "server", "old server"])
def hub(request, tmp_path, monkeypatch):
    monkeypatch.setattr(producers, "FEW", 3)
    monkeypatch.setattr(gms, "BATCH_SIZE", 5)
    monkeypatch.setattr(gms, "PAGE_SIZE", 4)
    with plain_hub(request.param, tmp_path) as made:
        made.lake = made.dataset("lake", "s3")
        made.fraud = made.model("fraud", [made.lake])
        yield made


def add_runs(hub, name, times, reads, *, of_job=True, outputs=None):
    """As Airflow's plugin records them."""
    parent = {"parentTemplate": hub.urn("dataJob", name)} if of_job else {}
    for time in times:
        created = {"time": time, "actor": "urn:li:corpuser:airflow"}
        hub.put(
            hub.urn("dataProcessInstance", f"{name}{time}"),
            dataProcessInstanceProperties={"name": name, "created": created},
            dataProcessInstanceRelationships={"upstreamInstances": [], **parent},
            dataProcessInstanceInput={"inputs": [hub.dataset(reads)]},
            dataProcessInstanceOutput=outputs or {"outputs": [hub.lake]},
        )


def add_job(hub, name, reads, **outputs):
    lineage = {"inputDatasets": [hub.dataset(reads)], "outputDatasets": [], **outputs}
    hub.put(hub.urn("dataJob", name), dataJobInputOutput=lineage)


def upstream(hub):
    with hub.catalog() as catalog:
        reader = LineageReader(catalog, TableNames(catalog), lambda urn: ())
        reader.read_from([hub.fraud])
        return set(reader.lineage.walk(hub.fraud))


def test_a_long_history_hides_no_other_producer(hub):
    add_job(hub, "hourly", "raw.hourly", outputDatasets=[hub.lake])
    add_runs(hub, "hourly", range(100, 120), "raw.hourly")
    add_job(hub, "never_ran", "raw.job", outputDatasets=[hub.lake])
    add_job(hub, "by_edge", "raw.job_edge", outputDatasetEdges=edges(hub.lake))
    add_runs(hub, "only_runs", range(50, 57), "raw.run")
    add_runs(hub, "by_hand", [1], "raw.no_job", of_job=False)
    by_edge = {"outputs": [], "outputEdges": edges(hub.lake)}
    add_runs(hub, "vertex", [2], "raw.run_edge", outputs=by_edge)
    add_runs(hub, "other", [3], "raw.other", outputs={"outputs": [hub.dataset("other", "s3")]})

    found = upstream(hub)
    names = ["hourly", "job", "job_edge", "run", "no_job", "run_edge"]
    assert {urn for urn in found if "postgres" in urn} == {hub.dataset(f"raw.{n}") for n in names}
    assert sum("dataProcessInstance" in urn for urn in found) == 4


@pytest.mark.parametrize("hub", ["lite", "server"], indirect=True)
def test_what_a_job_has_only_now_begun_to_read_is_traced(hub):
    add_runs(hub, "load", range(100, 112), "raw.before")
    add_runs(hub, "load", [112], "raw.now")
    assert hub.dataset("raw.now") in upstream(hub)


@servers
def test_requests_do_not_grow_with_the_number_of_runs(hub):
    def requests_with(times):
        add_runs(hub, "load", times, "raw.orders")
        hub.server.requests.clear()
        assert hub.dataset("raw.orders") in upstream(hub)
        return len(hub.server.requests)

    assert requests_with(range(6)) == requests_with(range(6, 40))


@servers
def test_the_runs_of_a_job_may_outnumber_what_the_graph_index_counts(hub, monkeypatch):
    monkeypatch.setattr(producers, "MAX_RUNS", 8)
    hub.server.result_window = 8
    add_runs(hub, "hourly", range(10, 22), "raw.hourly")
    add_runs(hub, "yearly", [1], "raw.yearly")
    assert {hub.dataset("raw.hourly"), hub.dataset("raw.yearly")} <= upstream(hub)


@servers
@pytest.mark.parametrize("by_edge", [False, True])
def test_too_many_runs_that_cannot_be_grouped_are_not_cut_off_in_silence(hub, monkeypatch, by_edge):
    monkeypatch.setattr(producers, "MAX_RUNS", 8)
    hub.server.result_window = 8
    outputs = {"outputs": [], "outputEdges": edges(hub.lake)} if by_edge else None
    add_runs(hub, "script", range(7), "raw.orders", of_job=False, outputs=outputs)
    assert hub.dataset("raw.orders") in upstream(hub)
    add_runs(hub, "script", [7, 8], "raw.orders", of_job=False, outputs=outputs)
    with pytest.raises(RefusedError, match=r"8 runs in DataHub write shop\.lake.*datahub delete"):
        upstream(hub)
