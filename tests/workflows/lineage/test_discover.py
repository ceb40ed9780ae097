import pytest

from backstay.tools.datahub import gms
from tests.support import catalogs
from tests.support.hub import edges, owned_by, schema, upstream_lineage

everywhere = catalogs("lite", "shows", "live")


def watched(cli):
    return {table["table"]: table["kind"] for table in cli.json("discover")["tables"]}


def reasons(cli):
    return " ".join(gap["reason"] for gap in cli.json("discover")["uncovered"])


def columns(cli, table):
    (found,) = (t for t in cli.json("discover")["tables"] if t["table"] == table)
    return {route["path"][-1].split("_")[0]: route["columns"] for route in found["routes"]}


@everywhere
def test_every_route_leads_to_its_table(hub, cli):
    names = "feature run run_edge job job_edge job_up job_edge_up data group parent made run_made"
    table = {name: hub.table(f"raw.{name}") for name in names.split()}

    def job(name, **fields):
        fields = {"inputDatasets": [], "outputDatasets": [], **fields}
        return hub.put(hub.urn("dataJob", name), dataJobInputOutput=fields)

    def run(name, **aspects):
        return hub.put(hub.urn("dataProcessInstance", name), **aspects)

    lake, export = hub.dataset("lake", "s3"), hub.dataset("export", "s3")
    job("loader", inputDatasets=[table["made"]], outputDatasets=[lake])
    run(
        "exporter",
        dataProcessInstanceInput={"inputs": [table["run_made"]]},
        dataProcessInstanceOutput={"outputs": [], "outputEdges": edges(export)},
    )
    parent = hub.model("parent", [table["parent"]], globalTags={"tags": []})
    training_run = run(
        "train",
        dataProcessInstanceInput={
            "inputs": [table["run"], parent],
            "inputEdges": edges(table["run_edge"]),
        },
    )
    training_job = job(
        "train",
        inputDatasets=[table["job"], lake, export],
        inputDatasetEdges=edges(table["job_edge"]),
        inputDatajobs=[job("up", inputDatasets=[table["job_up"]])],
        inputDatajobEdges=edges(job("edge_up", inputDatasets=[table["job_edge_up"]])),
    )
    group_job = job("group", inputDatasets=[table["group"]])
    properties = {
        "mlFeatures": [
            hub.put(hub.urn("mlFeature", "f"), mlFeatureProperties={"sources": [table["feature"]]})
        ],
        "trainingJobs": [training_run, training_job],
        "groups": [
            hub.put(
                hub.urn("mlModelGroup", "g"), mlModelGroupProperties={"trainingJobs": [group_job]}
            )
        ],
        "downstreamJobs": [job("scoring", inputDatasets=[hub.table("raw.not_upstream")])],
    }
    hub.model("fraud", [table["data"]], mlModelProperties=properties)

    assert watched(cli) == dict.fromkeys(names.split(), "raw")


@everywhere
def test_only_production_models_are_protected(hub, cli):
    table, tag = hub.table("raw.t"), hub.production_tag
    cli.configure("discovery", aliases=[tag])
    untagged = {"globalTags": {"tags": []}}
    version = {
        "versionSet": f"urn:li:versionSet:({hub.suffix},mlModel)",
        "version": {"versionTag": "1"},
        "sortId": "1",
        "aliases": [{"versionTag": tag}],
    }
    expected = {
        hub.model("tagged", [table]),
        hub.model("version_tag", [table], mlModelProperties={"tags": [tag.upper()]}, **untagged),
        hub.model("alias", [table], versionProperties=version, **untagged),
    }
    hub.model("staging", [table], **untagged)
    hub.model("deleted", [table], status={"removed": True})
    tagged = {"tags": [{"tag": f"urn:li:tag:{tag}"}]}
    hub.put(hub.urn("mlModel", "dev").replace("PROD", "DEV"), globalTags=tagged)
    hub.put(hub.urn("mlModel", "other").replace("mlflow", "science"), globalTags=tagged)

    assert {model["urn"] for model in cli.json("discover")["models"]} == expected


@everywhere
def test_raw_means_no_postgres_upstream_whatever_else_feeds_it(hub, cli):
    raw = hub.table("raw.events", upstreams=[hub.dataset("topic", "kafka")])
    stream = hub.put(hub.dataset("stream", "kafka"), upstreamLineage=upstream_lineage([raw]))
    derived = hub.table("mart.daily", upstreams=[stream])
    hub.model("fraud", [hub.view("mart.features", [derived])])
    assert watched(cli) == {"events": "raw", "daily": "derived", "features": "view"}


@everywhere
def test_a_cycle_ends_and_leaves_its_tables_watched(hub, cli):
    first = hub.table("raw.a", upstreams=[hub.dataset("raw.b"), hub.dataset("raw.a")])
    hub.table("raw.b", upstreams=[first])
    hub.model("fraud", [first])
    assert watched(cli) == {"a": "raw", "b": "raw"}


@everywhere
def test_dbt_siblings_and_lower_cased_urns_lead_to_the_ingested_table(hub, cli):
    hub.table("Raw.Orders", {"Amount": "REAL", "Note": "TEXT"})
    lower_cased, built = hub.dataset("raw.orders"), hub.dataset("mart.spend")
    source = hub.put(
        hub.dataset("raw.orders", "dbt"), siblings={"siblings": [lower_cased], "primary": True}
    )
    model = hub.dataset("mart.spend", "dbt")
    lineage = upstream_lineage([source], lineage={"total": (source, "amount")}, of=model)
    hub.put(model, upstreamLineage=lineage, siblings={"siblings": [built], "primary": True})
    hub.table("mart.spend", siblings={"siblings": [model], "primary": False})
    hub.model("fraud", [built])

    assert watched(cli) == {"Orders": "raw", "spend": "derived"}
    assert columns(cli, "Orders") == {"fraud": ["Amount"]}
    assert reasons(cli) == ""


@everywhere
def test_the_walk_passes_through_soft_deleted_entities_without_watching_them(hub, cli):
    gone = hub.view("mart.old", [hub.table("raw.t")], status={"removed": True})
    only_fed_by_gone = hub.table(
        "raw.new", upstreams=[hub.table("raw.legacy", status={"removed": True})]
    )
    hub.model("fraud", [gone, only_fed_by_gone])
    assert watched(cli) == {"t": "raw", "new": "raw"}
    assert "soft-deleted" in reasons(cli)


def test_an_ingestion_that_soft_deletes_a_dropped_table_does_not_hide_the_drop(
    shop, hub, database, cli
):
    database.run("drop table orders cascade")
    hub.put(shop.orders, status={"removed": True})
    cli.json("discover")
    assert cli.findings() == [("table_dropped", "orders", None)]


@everywhere
def test_column_lineage_proves_use_and_its_absence_proves_nothing(hub, cli):
    table = hub.table("raw.t", {"amount": "REAL", "city": "TEXT", "age": "INTEGER"})
    first = hub.view("mart.a", [table], lineage={"x": (table, "amount"), "y": (table, "city")})
    hub.model("views", [hub.view("mart.b", [first], lineage={"z": (first, "x")})])
    hub.model("whole", [table])
    feature = hub.put(hub.urn("mlFeature", "age"), mlFeatureProperties={"sources": [table]})
    hub.model("feature", mlModelProperties={"mlFeatures": [feature]})
    copy = hub.put(
        hub.dataset("training", "mlflow"),
        upstreamLineage=upstream_lineage([table], "COPY"),
        schemaMetadata=schema("training", {"city": "string"}),
    )
    hub.model("mlflow", [copy])

    expected = {"views": ["amount"], "whole": [], "feature": ["age"], "mlflow": ["city"]}
    assert columns(cli, "t") == expected


def test_models_are_ranked_and_a_certain_one_raises_the_severity(shop, database, cli):
    shop.retype()
    database.run("alter table orders rename id to key")
    found = {f["column"]: f for f in cli.json("scan")["findings"]}
    ranks = {column: {m["urn"]: m["certainty"] for m in f["models"]} for column, f in found.items()}
    assert ranks["amount"] == {shop.fraud: "certain", shop.churn: "possible"}
    assert ranks["id"] == {shop.fraud: "possible", shop.churn: "possible"}
    assert (found["amount"]["severity"], found["id"]["severity"]) == ("critical", "high")


@everywhere
def test_owners_come_with_ways_to_reach_them(hub, cli):
    person = hub.put(
        hub.urn("corpuser", "ana"),
        corpUserInfo={"active": True, "displayName": "Ana", "email": "old@example.com"},
        corpUserEditableInfo={"email": "ana@example.com", "slack": "U123"},
    )
    info = {"admins": [], "members": [], "groups": [], "displayName": "Risk", "slack": "#risk"}
    group = hub.put(hub.urn("corpGroup", "risk"), corpGroupInfo=info)
    left = hub.put(hub.urn("corpuser", "left"), status={"removed": True})
    hub.model("fraud", ownership=owned_by(person, group, left))

    (model,) = cli.json("discover")["models"]
    assert model["owners"] == [
        {"urn": person, "name": "Ana", "email": "ana@example.com", "slack": "U123"},
        {"urn": group, "name": "Risk", "email": None, "slack": "#risk"},
    ]


@everywhere
def test_each_dataset_finds_its_own_source(hub, cli):
    name = hub.database
    cli.configure("sources.eu", url=f"postgresql://127.0.0.1:1/{name}", platform_instance="EU")
    cli.configure("sources.staging", url=f"postgresql://127.0.0.1:2/{name}", environment="dev")
    in_instance = hub.dataset("raw.orderitems").replace(name, f"eu.{name}")
    reads = [
        hub.table("raw.dotted.name"),
        hub.table("Raw.OrderItems", urn=in_instance),
        hub.table("raw.trial", urn=hub.dataset("raw.trial", environment="DEV")),
        hub.table("raw.far", urn=hub.dataset("raw.far").replace(name, f"other_{name}")),
    ]
    hub.model("fraud", reads)

    found = cli.json("discover")
    assert {(t["source"], t["schema"], t["table"]) for t in found["tables"]} == {
        ("shop", "raw", "dotted.name"),
        ("eu", "Raw", "OrderItems"),
        ("staging", "raw", "trial"),
        ("DataHub", f"postgres.other_{name}.raw", "far"),
    }
    ((dataset, reason),) = [(gap["dataset"], gap["reason"]) for gap in found["uncovered"]]
    assert dataset == reads[-1] and "no source" in reason


@pytest.mark.parametrize(
    ("reads", "reason"),
    [
        (lambda hub: [], "no lineage from it"),
        (lambda hub: [hub.dataset("bucket", "s3")], "on s3, for which DataHub has no schema"),
        (lambda hub: [hub.dataset("raw.never_ingested")], "no schema"),
        (lambda hub: [hub.view("mart.v", [])], "no lineage for this view"),
    ],
)
def test_an_untraced_model_is_listed_with_the_reason(reads, reason, hub, cli):
    hub.model("fraud", reads(hub))
    assert reason in reasons(cli)


def test_a_scan_that_can_watch_nothing_is_not_clean(hub, cli):
    hub.model("fraud")
    assert cli.json("scan", code=3)["status"] == "incomplete"


@everywhere
def test_link_adds_the_edge_once_and_keeps_the_others(hub, cli):
    model = hub.model("fraud", [hub.dataset("bucket", "s3")])
    table = hub.table("raw.Orders")
    for given in (f"{hub.database}.raw.orders", table):
        assert cli.json("link", f"fraud_{hub.suffix}", given, code=0)["uncovered"] == []
    entries = hub.get(model, "mlModelTrainingData")["trainingData"]
    assert [entry["dataset"] for entry in entries] == [hub.dataset("bucket", "s3"), table]


def test_link_does_not_guess(hub, cli):
    model = hub.model("fraud")
    hub.table("a.orders"), hub.table("b.orders")
    assert "Give the URN" in cli.json("link", model, "orders", code=2)["error"]
    assert "no model" in cli.json("link", "nothing", "a.orders", code=2)["error"]
    assert hub.get(model, "mlModelTrainingData") is None


def test_a_new_model_is_protected_after_rediscovery(shop, hub, database, cli):
    database.run("create table clicks(id int)")
    hub.model("ranker", [hub.table("public.clicks")])
    cli.json("discover")
    database.run("alter table clicks alter id type text")
    assert cli.findings() == [("type_changed", "clicks", "id")]


def test_a_model_that_leaves_the_map_gives_no_finding(shop, hub, cli):
    for model in (shop.fraud, shop.churn):
        hub.put(model, status={"removed": True})
    cli.json("discover")
    shop.retype()
    assert cli.json("scan", code=3)["findings"] == []


def test_results_are_gathered_across_pages_and_batches(hub, cli, monkeypatch):
    monkeypatch.setattr(gms, "PAGE_SIZE", 2)
    monkeypatch.setattr(gms, "BATCH_SIZE", 3)
    hub.server.page_size = 2
    lake = hub.dataset("lake", "s3")
    for number in range(7):
        job = {"inputDatasets": [hub.table(f"raw.t{number}")], "outputDatasets": [lake]}
        hub.put(hub.urn("dataJob", f"load{number}"), dataJobInputOutput=job)
        hub.model(f"m{number}", [lake])
    found = cli.json("discover")
    assert (len(found["models"]), len(found["tables"])) == (7, 7)


def test_requests_do_not_grow_with_the_number_of_entities(hub, cli):
    def requests_with(models):
        for number in models:
            hub.model(f"m{number}", [hub.view(f"mart.v{number}", [hub.table(f"raw.t{number}")])])
        hub.server.requests.clear()
        cli.json("discover")
        return len(hub.server.requests)

    assert requests_with([0]) == requests_with(range(1, 20))


def test_a_failed_discovery_keeps_the_stored_map(shop, hub, cli):
    hub.server.interfere = lambda path, body: "batchGet" in path and (400, {"message": "no"})
    assert cli("discover").code == 3
    assert cli.json("scan", code=0)["checked"] == 3
