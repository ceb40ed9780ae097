"""MLflow's connector really runs. The other entities have the shape that their connectors give."""

import json
import os
import subprocess
import sys

import pytest

from backstay.domain.errors import UnavailableError
from backstay.settings import DiscoverySettings
from backstay.tools.datahub.models import read_models
from tests.support.hub import plain_hub

servers = pytest.mark.parametrize("hub", ["server"], indirect=True)

# In a process of its own, since MLflow keeps global state and warns of its stages.
INGEST_MLFLOW = """
from datahub.ingestion.run.pipeline import Pipeline
from mlflow import MlflowClient

uri = "sqlite:///mlflow.db"
client = MlflowClient(uri, uri)
client.create_registered_model("fraud_v2", tags={"backstay.reads": "raw.orders, raw.users"})
client.create_model_version("fraud_v2", "first")
client.create_model_version("fraud_v2", "second", tags={"backstay.reads": "raw.payments"})
client.transition_model_version_stage("fraud_v2", "1", "Production")
client.create_registered_model("churn")
client.create_model_version("churn", "first", tags={"live": "yes"})
client.set_registered_model_alias("churn", "champion", "1")
pipeline = Pipeline.create({
    "source": {"type": "mlflow", "config": {"tracking_uri": uri, "registry_uri": uri}},
    "sink": {"type": "file", "config": {"filename": "ingested.json"}},
})
pipeline.run()
pipeline.raise_from_status()
"""


@pytest.fixture(params=["lite", "server"])
def hub(request, tmp_path):
    with plain_hub(request.param, tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def mlflow_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DATAHUB_TELEMETRY_ENABLED": "false"}
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "DO_NOT_TRACK": "1", **quiet}
    subprocess.run([sys.executable, "-c", INGEST_MLFLOW], cwd=folder, env=environment, check=True)
    return json.loads((folder / "ingested.json").read_text())


@pytest.fixture
def mlflow(hub, mlflow_output):
    for change in mlflow_output:
        hub.put(change["entityUrn"], **{change["aspectName"]: change["aspect"]["json"]})


def read(hub, **settings):
    with hub.catalog() as catalog:
        return read_models(catalog, DiscoverySettings(**settings))


def production(hub, **settings):
    return {(v.name, v.version) for v in read(hub, **settings).versions if v.in_production}


def urn(kind, platform, name):
    return f"urn:li:{kind}:(urn:li:dataPlatform:{platform},{name},PROD)"


def numbered(name, number, aliases=()):
    return {
        "versionSet": f"urn:li:versionSet:({name},mlModel)",
        "version": {"versionTag": str(number)},
        "sortId": f"{number:010}",
        "aliases": [{"versionTag": alias} for alias in aliases],
    }


def sagemaker(hub, name, endpoint_status=None, groups=(), **aspects):
    properties = {"groups": [urn("mlModelGroup", "sagemaker", group) for group in groups]}
    if endpoint_status:
        endpoint = urn("mlModelDeployment", "sagemaker", f"{name}-api")
        hub.put(endpoint, mlModelDeploymentProperties={"status": endpoint_status})
        arn = f"arn:aws:sagemaker:eu-north-1:1:endpoint/{name}-api"
        properties["deployments"] = [urn("mlModelDeployment", "sagemaker", arn)]
    hub.put(urn("mlModel", "sagemaker", name), mlModelProperties=properties, **aspects)


def vertex(hub, name, model_id, number, *, deployed):
    group = urn("mlModelGroup", "vertexai", f"shop.model_group.{model_id}")
    hub.put(group, mlModelGroupProperties={"name": name})
    endpoint = urn("mlModelDeployment", "vertexai", f"shop.endpoint.{model_id}")
    hub.put(
        urn("mlModel", "vertexai", f"shop.model.{model_id}_{number}"),
        mlModelProperties={"groups": [group], "deployments": [endpoint] if deployed else []},
        versionProperties=numbered(model_id, number),
    )


def unity(hub, number, aliases=(), **properties):
    group = urn("mlModelGroup", "databricks", "main.risk.fraud")
    hub.put(group, mlModelGroupProperties={"name": "fraud"})
    as_json = {name: json.dumps(value) for name, value in properties.items()}
    hub.put(
        urn("mlModel", "databricks", f"main.risk.fraud_{number}"),
        mlModelProperties={"groups": [group], "customProperties": as_json},
        versionProperties=numbered(f"fraud{number}", number, aliases),
    )


@pytest.mark.parametrize("hub", ["lite", "server", "old server"], indirect=True)
def test_mlflows_versions_share_a_name_and_the_latest_is_not_the_only_one(hub, mlflow):
    assert [(v.name, v.version, v.in_production, v.reads) for v in read(hub).versions] == [
        ("churn", "1", False, ()),
        ("fraud_v2", "1", True, ("raw.orders", "raw.users")),
        ("fraud_v2", "2", False, ("raw.payments",)),
    ]


def test_an_alias_that_mlflows_connector_drops_is_explained(hub, mlflow):
    ((platform, note),) = read(hub).unclear
    assert platform == "mlflow" and "uri under [mlflow]" in note
    assert read(hub, aliases=[]).unclear == ()
    assert read(hub, tags=["mlflow_production", "live:yes"]).unclear == ()


@servers
def test_the_stand_in_hides_older_versions_as_a_server_does(hub, mlflow):
    def without_the_flag(path, body):
        if path == "/api/graphql":
            del body["variables"]["input"]["searchFlags"]["filterNonLatestVersions"]

    hub.server.interfere = without_the_flag
    assert production(hub) == set()


@servers
def test_a_failed_search_is_not_taken_for_an_old_server(hub):
    failures = [(200, {"errors": [{"message": "The index is closed"}]})]
    hub.server.interfere = lambda path, body: "graphql" in path and failures and failures.pop()
    with pytest.raises(UnavailableError, match="The index is closed"):
        read(hub)


def test_a_sagemaker_model_is_in_production_while_its_endpoint_serves(hub):
    sagemaker(hub, "fraud-june", "IN_SERVICE", ["fraud"])
    sagemaker(hub, "fraud-may", "OUT_OF_SERVICE", ["fraud"])
    sagemaker(hub, "ranker", "UPDATING", ["fraud", "churn"])
    sagemaker(hub, "retired", "IN_SERVICE")
    hub.put(urn("mlModelDeployment", "sagemaker", "retired-api"), status={"removed": True})
    sagemaker(hub, "nightly", globalTags={"tags": [{"tag": "urn:li:tag:deployed"}]})
    sagemaker(hub, "deleted", "IN_SERVICE", status={"removed": True})

    assert production(hub) == {("fraud", "fraud-june"), ("ranker", None), ("nightly", None)}
    assert "tags under [discovery]" in dict(read(hub).unclear)["sagemaker"]


def test_settings_that_name_their_platforms_or_tags_count_no_endpoint(hub):
    sagemaker(hub, "fraud", "IN_SERVICE")
    assert production(hub) == {("fraud", None)} and read(hub).unclear == ()
    assert read(hub, platforms=["mlflow"]).versions == ()
    assert production(hub, platforms=["sagemaker"], tags=["mlflow_production"]) == set()


def test_every_version_of_a_deployed_vertex_model_counts_under_its_display_name(hub):
    vertex(hub, "fraud", 81, 1, deployed=True)
    assert read(hub).unclear == ()
    vertex(hub, "fraud", 81, 2, deployed=True)
    assert "every version" in dict(read(hub).unclear)["vertexai"]
    vertex(hub, "churn", 82, 1, deployed=False)
    assert production(hub) == {("fraud", "1"), ("fraud", "2")}


def test_unity_catalog_gives_aliases_only_if_its_recipe_asks(hub):
    unity(hub, 1)
    assert "include_ml_model_aliases" in dict(read(hub).unclear)["databricks"]
    unity(hub, 2, ["challenger"])
    assert read(hub).unclear == ()
    unity(hub, 1, ["Champion"])
    assert production(hub) == {("main.risk.fraud", "1")}


@pytest.mark.parametrize(
    ("inputs", "signature", "problems"),
    [
        ([{"name": "amount", "type": "double"}, {"name": "city"}], ("amount", "city"), 0),
        ([{"type": "tensor", "tensor-spec": {"shape": [-1, 4]}}], (), 0),
        ("amount", (), 1),
        (7, (), 1),
    ],
)
def test_unity_catalog_records_a_signature_and_the_runs_tags(hub, inputs, signature, problems):
    unity(hub, 1, **{"signature.inputs": inputs, "backstay.reads": 'raw."Orders",raw.städte'})
    (version,) = read(hub).versions
    assert (version.signature, len(version.problems)) == (signature, problems)
    assert version.reads == ('raw."Orders"', "raw.städte")


def test_a_catalog_with_only_feast_says_why_it_has_no_models(hub):
    assert read(hub).unclear == ()
    table = "urn:li:mlFeatureTable:(urn:li:dataPlatform:feast,shop.drivers)"
    hub.put(table, status={"removed": False})
    assert "features but no models" in dict(read(hub).unclear)["feast"]
    sagemaker(hub, "fraud", "IN_SERVICE")
    assert read(hub).unclear == ()


@servers
def test_requests_do_not_grow_with_models_groups_or_endpoints(hub):
    def requests_with(numbers):
        for number in numbers:
            sagemaker(hub, f"model{number}", "IN_SERVICE", [f"group{number}"])
        hub.server.requests.clear()
        assert len(production(hub)) == numbers.stop
        return len(hub.server.requests)

    assert requests_with(range(1)) == requests_with(range(1, 12))
