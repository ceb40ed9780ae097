"""What is read from a real registry. A child takes seconds, so most tests call what it calls."""

import json
import shutil
import time
from pathlib import Path

import pytest

from backstay.domain.registry import LoggedDataset, ModelVersion
from backstay.settings import DiscoverySettings, MlflowSettings
from backstay.tools.mlflow.registry import read_registry
from tests.support.registry import model_file

# isort: split
from mlflow import MlflowClient
from mlflow.data.delta_dataset_source import DeltaDatasetSource
from mlflow.data.spark_dataset_source import SparkDatasetSource
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from numpy import dtype

from backstay.tools.mlflow import runs, versions

QUERY = "select items from marts.visits"


def read(client, **discovery):
    return versions.read_versions(
        client, DiscoverySettings(**discovery), time.time() + 300
    ).versions


def in_production(client, **discovery):
    return [(each.name, each.version) for each in read(client, **discovery) if each.in_production]


def add(client, name, source="/nowhere", run=None, alias="champion", **tags):
    """A version with no trained model."""
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    version = str(client.create_model_version(name, str(source), run, tags).version)
    if alias:
        client.set_registered_model_alias(name, alias, version)
    return version


def run_with(mlflow, *inputs):
    """Each input is a name, a source and a context."""
    run = mlflow.client.create_run(mlflow.experiment).info.run_id
    for name, source, context in inputs:
        tags = [InputTag("mlflow.data.context", context)] if context else []
        mlflow.client.log_inputs(run, [DatasetInput(Dataset(name, "0", "custom", source), tags)])
    return run


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_registry_is_read_and_left_as_it_was(mlflow, tmp_path, monkeypatch):
    mlflow.register("fraud", ["amount", "items"], dataset="marts.payments")
    mlflow.register("fraud", ["amount"], dataset="marts.other", alias=None)
    mlflow.register("churn", ["items"], dataset="visits", query=QUERY, alias="Production")
    mlflow.register("sketch", ["items"], alias=None)
    mlflow.register("sketch", ["items"], alias="challenger")
    mlflow.client.create_registered_model("unborn")
    mlflow.client.set_registered_model_tag("fraud", "owner", "ana")
    for pickle in mlflow.folder.rglob("*.pkl"):
        pickle.write_text("not to be loaded")
    monkeypatch.chdir(mlflow.folder)
    Path("mlflow.py").write_text("raise SystemExit('not to be imported')")
    before = files_under(mlflow.folder)

    found = read_registry(MlflowSettings(uri="sqlite:///mlflow.db"), DiscoverySettings())

    churn, fraud, *others = found.versions
    assert fraud == ModelVersion(
        "fraud",
        "1",
        signature=("amount", "items"),
        datasets=(LoggedDataset("marts.payments"),),
        owners=("ana",),
        artifact_uri=fraud.artifact_uri,
    )
    assert Path(fraud.artifact_uri, "MLmodel").is_file()
    assert churn.datasets == (LoggedDataset("visits", query=QUERY),)
    assert others == [
        ModelVersion("sketch", "2", in_production=False),
        ModelVersion("unborn", None, in_production=False),
    ]
    assert files_under(mlflow.folder) == before


def test_the_registry_may_be_a_folder_apart_from_the_runs(mlflow, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient(str(tmp_path / "mlruns"), str(tmp_path / "mlruns"))
    add(client, "fraud", run=run_with(mlflow, ("marts.payments", "{}", "training")))
    client.register_prompt("greeting", "Hello, {{name}}")
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "mlruns")

    [fraud] = read_registry(MlflowSettings(uri=mlflow.uri), DiscoverySettings()).versions

    assert (fraud.name, fraud.datasets) == ("fraud", (LoggedDataset("marts.payments"),))


@pytest.mark.filterwarnings("ignore:.*transition_model_version_stage:FutureWarning")
def test_an_alias_a_stage_or_a_tag_marks_production_in_any_case(mlflow):
    client = mlflow.client
    add(client, "fraud", alias="CHAMPION")
    for _ in range(2):
        client.transition_model_version_stage("fraud", add(client, "fraud", alias=""), "Production")
    add(client, "fraud", alias="shadow", Env="Live")
    for _ in range(6):
        add(client, "fraud", alias=None, env="test")

    assert in_production(client) == [("fraud", "1"), ("fraud", "2"), ("fraud", "3")]
    assert in_production(client, aliases=[], tags=["ENV:live"]) == [("fraud", "4")]
    assert in_production(client, aliases=["Shadow"], tags=[]) == [("fraud", "4")]
    assert in_production(client, aliases=[], tags=[]) == [("fraud", "10")]


def test_prompts_are_not_models(mlflow):
    mlflow.client.register_prompt("greeting", "Hello, {{name}}")
    mlflow.client.set_prompt_alias("greeting", "production", 1)
    assert read(mlflow.client) == ()


def test_every_page_is_read_and_runs_are_fetched_in_bulk(mlflow, monkeypatch):
    monkeypatch.setattr(versions, "_MODELS_A_PAGE", 2)
    monkeypatch.setattr(versions, "_VERSIONS_A_PAGE", 2)
    monkeypatch.setattr(runs, "_IDS_A_SEARCH", 2)
    monkeypatch.setattr(runs, "_EXPERIMENTS_A_SEARCH", 1)
    for name in "abcde":
        mlflow.register(name, [name], dataset=name, alias=None)
    mlflow.client.get_run = mlflow.client.get_model_version_download_uri = None

    found = read(mlflow.client, aliases=[], tags=[])

    assert [(each.signature, each.datasets) for each in found] == [
        ((name,), (LoggedDataset(name),)) for name in "abcde"
    ]


def test_a_deletion_between_pages_hides_no_champion(mlflow, monkeypatch):
    monkeypatch.setattr(versions, "_VERSIONS_A_PAGE", 1)
    add(mlflow.client, "churn", alias=None)
    add(mlflow.client, "fraud")
    search = mlflow.client.search_model_versions

    def search_after_deletion(page_token=None, **arguments):
        if page_token:
            mlflow.client.delete_model_version("churn", "1")
        return search(page_token=page_token, **arguments)

    mlflow.client.search_model_versions = search_after_deletion
    assert in_production(mlflow.client) == [("fraud", "1")]


def test_the_tags_of_a_version_come_before_those_of_its_model(mlflow):
    client = mlflow.client
    run = client.create_run(mlflow.experiment, tags={"mlflow.user": "cy"}).info.run_id
    add(client, "fraud", run=run, **{"backstay.reads": "raw.a, raw.b", "Owners": "ana, #risk"})
    add(client, "fraud", run=run, alias="production")
    add(client, "growth", run=run)
    add(client, "orphan", run=client.create_run(mlflow.experiment).info.run_id)
    client.set_registered_model_tag("fraud", "backstay.reads", "raw.c")
    client.set_registered_model_tag("fraud", "owner", "ben")

    assert [(each.reads, each.owners) for each in read(client)] == [
        (("raw.a", "raw.b"), ("ana", "#risk")),
        (("raw.c",), ("ben",)),
        ((), ("cy",)),
        ((), ()),
    ]


def test_a_source_gives_a_table_or_a_query_only_where_it_holds_one(mlflow):
    commented = f"-- nightly\n/* v2 */ (WITH v AS ({QUERY}) SELECT * FROM v)"
    sources = {
        "spark table": (SparkDatasetSource(table_name="m.t").to_json(), "m.t", None),
        "spark sql": (SparkDatasetSource(sql=QUERY).to_json(), None, QUERY),
        "spark path": (SparkDatasetSource(path="/data/t").to_json(), None, None),
        "delta": (DeltaDatasetSource(delta_table_name="c.m.t").to_json(), "c.m.t", None),
        "custom table": (json.dumps({"schema": "m", "table": "t"}), "m.t", None),
        "custom query": (json.dumps({"query": QUERY, "table": 7}), None, QUERY),
        "string": (json.dumps({"uri": commented}), None, commented),
        "not json": (QUERY, None, QUERY),
        "file": (json.dumps({"uri": "selected.csv"}), None, None),
        "list": ("[1]", None, None),
    }
    inputs = [(name, source, "training") for name, (source, _, _) in sources.items()]
    add(mlflow.client, "fraud", run=run_with(mlflow, *inputs))

    [fraud] = read(mlflow.client)

    assert set(fraud.datasets) == {LoggedDataset(name, *rest[1:]) for name, rest in sources.items()}


def test_evaluation_data_counts_only_where_there_is_no_other(mlflow):
    held_out = [(context, "{}", context) for context in ("Eval", "testing", "val", "hold-out")]
    kept = [("latest", "{}", "latest"), ("mixed", "{}", "train_test"), ("plain", "{}", None)]
    add(mlflow.client, "both", run=run_with(mlflow, *held_out, *kept))
    add(mlflow.client, "only", run=run_with(mlflow, held_out[0]))

    names = [[dataset.name for dataset in each.datasets] for each in read(mlflow.client)]

    assert names == [["latest", "mixed", "plain"], ["Eval"]]


def test_a_signature_without_named_columns_gives_none(mlflow, tmp_path):
    tensor = Schema([TensorSpec(dtype("float64"), (-1, 2), "pixels")])
    documents = {
        "named": model_file("größe", "a b"),
        "tensor": json.dumps({"signature": ModelSignature(tensor).to_dict()}),
        "unnamed": json.dumps({"signature": ModelSignature(Schema([ColSpec("long")])).to_dict()}),
        "unsigned": "flavors: {}",
        "with code": "!!python/object/apply:os.mkdir [made]",
    }
    for name, document in documents.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "MLmodel").write_text(document, "utf-8")
        add(mlflow.client, name, tmp_path / name, run_with(mlflow))

    named, *plain, with_code = read(mlflow.client)

    assert named.signature == ("größe", "a b")
    assert [(each.signature, each.problems) for each in plain] == [((), ())] * 3
    assert with_code.problems[0].endswith("its MLmodel file is not valid.")
    assert not Path("made").exists()


def test_files_are_found_however_the_version_names_them(mlflow):
    client = mlflow.client
    mlflow.register("logged", ["amount"], dataset="marts.payments")
    logged = client.get_model_version("logged", "1")
    add(client, "copy", "models:/logged/1", logged.run_id)
    add(client, "by name", f"runs:/{logged.run_id}/model")
    old_run = run_with(mlflow, ("marts.payments", "{}", "training"))
    client.log_text(old_run, model_file("amount"), "old/MLmodel")
    add(client, "by path", f"runs:/{old_run}/old")
    expected = [(("amount",), (LoggedDataset("marts.payments"),), ())] * 4

    assert [(each.signature, each.datasets, each.problems) for each in read(client)] == expected

    client.delete_run(logged.run_id)
    client.delete_run(old_run)
    assert [(each.signature, each.datasets, each.problems) for each in read(client)] == expected


def test_what_is_lost_of_one_version_costs_the_others_nothing(mlflow):
    client = mlflow.client
    for name in ("emptied", "fine", "unlogged"):
        mlflow.register(name, ["amount"], dataset="marts.payments")
    shutil.rmtree(client.get_model_version_download_uri("emptied", "1"))
    client.delete_logged_model(client.get_model_version("unlogged", "1").source.split("/")[1])
    files = client.get_model_version_download_uri("fine", "1")
    add(client, "imported", files)
    add(client, "mistyped", files, "it's no id")
    add(client, "purged", f"runs:/{'a' * 32}/model")
    add(client, "remote", "nosuch://ana:hunter2@store/model", run_with(mlflow))

    emptied, fine, imported, mistyped, purged, remote, unlogged = found = read(client)

    assert [each.name for each in found if each.signature] == [
        each.name for each in (fine, imported, mistyped, unlogged)
    ]
    assert fine.problems == unlogged.problems == ()
    assert emptied.datasets == fine.datasets
    assert emptied.problems[0].endswith("there is no MLmodel file.")
    assert imported.problems[0].endswith("it was registered without a run.")
    assert "was deleted" in mistyped.problems[0]
    assert (len(purged.problems), purged.artifact_uri) == (2, None)
    assert remote.artifact_uri == "nosuch://store/model"
    assert len(remote.problems) == 1
    assert "hunter2" not in remote.problems[0]
