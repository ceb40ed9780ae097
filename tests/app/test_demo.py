import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from contextlib import chdir
from pathlib import Path

import psutil
import pytest
from pyiceberg.catalog import load_catalog

from backstay.app.demo import Drift
from backstay.domain.damage import as_percent
from backstay.settings import DataHubSettings
from backstay.tools.datahub.connect import open_catalog
from backstay.tools.postgres.server import throwaway_server
from backstay.tools.system.temporary import remove_abandoned_folders
from tests.support import ROOT
from tests.support.model_hub import skip_if_not_served
from tests.support.scripted_model import Status, choose, reject
from tests.support.tables import sql_catalog
from tests.support.warm_starts import children

SMALL_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
AGENTS = {"Detector", "RootCauseAnalyst", "ImpactAssessor", "FixAuthor", "Reviewer"}


@pytest.mark.local_model
@pytest.mark.own_servers
def test_the_whole_graph_runs_on_a_real_model_and_leaves_no_process(cli):
    before = children()
    outcome = cli("demo", "--model", SMALL_MODEL, "--json")
    skip_if_not_served(outcome.out + outcome.err)
    assert outcome.code == 0, outcome.err
    (case,) = outcome.json["cases"]
    # So small a model proves the plumbing. Either verdict is honest.
    assert {"reviewed", "escalated"} & {entry["action"] for entry in case["history"]}
    assert (case["status"], case["incident"]["state"]) == ("resolved", "RESOLVED")
    assert {agent["name"] for agent in case["agents"]} == AGENTS
    for agent in case["agents"]:
        assert agent["model"] == SMALL_MODEL and agent["reasoning"] in outcome.err
        assert agent["model_calls"][-1]["output_tokens"] > 0
    assert children() == before


def test_the_wheel_tells_the_story_from_outside_the_checkout(model, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert [p.name for p in (tmp_path / "site").iterdir() if p.suffix != ".dist-info"] == [
        "backstay"
    ]

    run = "import backstay.app.cli as c; assert 'site' in c.__file__; c.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", run, "demo", "--json"],
        env=environment,
        capture_output=True,
        input=b"",
    )
    assert done.returncode == 0, done.stderr
    (case,) = json.loads(done.stdout)["cases"]
    (finding,) = case["findings"]
    assert (finding["kind"], finding["column"], len(finding["effects"])) == (
        "type_changed",
        "amount",
        2,
    )
    assert [(m["name"], m["certainty"]) for m in case["models"]] == [("fraud_detector", "certain")]
    assert case["impact"][0]["rows"] >= 100_000 and "Role etl" in case["cause"]["evidence"][0]
    assert (case["plan"]["playbooks"], case["incident"]["state"]) == (["restore_type"], "RESOLVED")
    (damage,) = case["damage"]
    assert 0.02 < damage["changed"] < 1 and damage["rows"] > 500
    for told in (
        f"{as_percent(damage['changed'])} of predictions changed for fraud_detector".encode(),
        b"1 is @champion",
        b"DATA_SCHEMA, ACTIVE",
        b"Passed on a throwaway copy",
        b"It restores 100% of predictions for fraud_detector",
        b"Now 0% of predictions changed for fraud_detector",
        b"approves as its own operator",
    ):
        assert told in done.stderr


def test_an_escalation_is_shown_and_published_and_no_real_catalog_is_touched(
    hub, model, cli, monkeypatch
):
    model.answers["Reviewer"] = [reject()] * 3
    outcome = cli("demo", "--keep", "kept")
    assert outcome.code == 0 and "The case is escalated" in outcome.out
    assert hub.server.requests == []
    monkeypatch.setenv("BACKSTAY_HOME", "kept")
    (case,) = cli.json("cases", "--all")["cases"]
    actions = [entry["action"] for entry in case["history"]]
    assert " ".join(actions) == "opened escalated published overruled approved applied resolved"


@pytest.mark.parametrize("how", ["terminate", *(["kill"] if sys.platform == "linux" else [])])
def test_a_demo_that_is_stopped_takes_its_server_along(how, model, tmp_path):
    reached, stopped, gave_up = threading.Event(), threading.Event(), threading.Event()

    def keep_waiting(request):
        reached.set()
        if not stopped.wait(60):
            gave_up.set()
        return Status(None)

    model.answers["Detector"] = [keep_waiting]
    with psutil.Popen(
        [sys.executable, "-m", "backstay", "demo"], stdout=subprocess.DEVNULL
    ) as demo:
        try:
            assert reached.wait(120)
            started = demo.children(recursive=True)
            folder = Path(started[0].cwd()).parent
        finally:
            getattr(demo, how)()
    stopped.set()
    assert not gave_up.is_set(), "the demo waited for the model's answer"
    _, alive = psutil.wait_procs(started, timeout=10)
    assert [process for process in alive if process.status() != "zombie"] == []
    if how == "kill":
        remove_abandoned_folders()  # As the next command does.
    assert folder.name.startswith("backstay-postgres-") and not folder.exists()


def test_nothing_outside_the_demo_knows_its_names():
    names = re.compile(r"payments|fraud|churn|merchant|\betl\b")
    sources = [
        p for p in (ROOT / "backstay").rglob("*") if p.suffix in (".py", ".sql", ".txt", ".toml")
    ]
    assert [p for p in sources if "demo" not in p.parts and names.search(p.read_text())] == []


def test_the_pipeline_loads_into_a_datahub_server_and_drifts_on_request(hub, cli):
    cli.configure("discovery", tags=["mlflow_production"])
    with throwaway_server(print) as server:
        cli.configure("sources.shop", url=server.url("payments", "monitor"))
        for _ in range(2):
            loaded = cli("demo-load", "--server", server.url())
            assert loaded.code == 0, loaded.err
        assert cli.json("scan", code=0)["checked"] == 8
        for drift in Drift:
            assert cli("demo-load", "--server", server.url(), "--drift", drift).code == 0
        assert cli.findings() == [
            ("column_added", "support_tickets", "channel"),
            ("column_renamed", "customers", "country"),
            ("nullability_changed", "merchants", "category"),
            ("type_changed", "payments", "amount"),
        ]


def test_the_contracts_story_has_a_clean_morning_violations_and_a_stopped_load(cli):
    before = children()
    story = cli.json("demo", "--scenario", "contracts", code=0)
    assert [(each["clean"], each["violated"]) for each in story["reports"]] == [
        (2, 0),
        (0, 2),
        (2, 0),
    ]
    assert [each["verdict"] for each in story["batches"]] == [*["RELEASED"] * 4, "QUARANTINED"]
    (case,) = story["cases"]
    assert (case["check"], case["incident"]["state"]) == ("gate", "ACTIVE") and children() == before


def test_the_duplicate_surge_is_contained_on_iceberg_and_innocent_rows_go_back(
    model, cli, tmp_path
):
    outcome = cli("demo", "--scenario", "duplicate-surge", "--keep", "kept", "--json")
    assert outcome.code == 0, outcome.err
    (case,) = outcome.json["cases"]
    assert [finding["kind"] for finding in case["findings"]] == ["uniqueness"]
    assert "a new writer, order-loader 2.4.0" in case["findings"][0]["note"]
    assert (len(case["agents"]), case["plan"]["playbooks"]) == (5, ["quarantine_duplicates"])
    assert (case["status"], case["incident"]["state"]) == ("resolved", "RESOLVED")
    with load_catalog("lake", **sql_catalog(tmp_path / "kept")) as lake:
        orders = lake.load_table("sales.orders")
        held, ids = (
            lake.load_table("sales.orders_quarantine").scan().count(),
            orders.scan().to_arrow()["order_id"],
        )
    assert (held, len(ids) - len(ids.unique())) == (case["plan"]["quarantine"]["rows"] - 3, 3)
    with open_catalog(DataHubSettings(file=tmp_path / "kept" / "datahub.db")) as datahub:
        (stored,) = datahub.read([case["incident"]["urn"]], ["incidentInfo"]).values()
    snapshots = [str(entry.snapshot_id) for entry in orders.history()[1:]]
    for named in (*snapshots, "demand_forecast_12", "lifetime_value_4"):
        assert named in stored["incidentInfo"]["description"]
    with chdir(tmp_path / "kept"):  # Its settings name the lake, so no --source is needed.
        assert cli.json("quarantine", "show", case["plan"]["id"], code=0)["held"] == held


@pytest.mark.parametrize("choice", ["quarantine_uncastable", "hand_over"])
def test_dirty_values_are_quarantined_before_the_type_is_restored(model, cli, choice):
    model.answers["FixAuthor"] = [choose("restore_type"), choose(choice)]
    outcome = cli("demo", "--scenario", "dirty-values", "--json")
    assert outcome.code == 0, outcome.err
    (case,) = outcome.json["cases"]
    assert (case["status"], case["incident"]["state"]) == ("resolved", "RESOLVED")
    assert "had 120,042 rows, and has 120,000" in outcome.err
    assert outcome.err.count("Not investigated since rows were quarantined") == 1
    assert [
        "42 rows quarantined" in case["quarantine_log"][0],
        "30 rows corrected" in case["quarantine_log"][1],
    ] == [True, True]


def test_the_lakehouse_has_drift_and_damage_found_through_a_real_trino(model, cli):
    before, outcome = children(), cli("demo", "--scenario", "lakehouse", "--json")
    assert outcome.code == 0, outcome.err
    (case,) = outcome.json["cases"]
    (finding,) = case["findings"]
    assert (finding["kind"], finding["after"]) == ("column_renamed", "gross_amount")
    assert finding["note"].endswith("of the writer Trino")
    assert "Protected at the level repair" in outcome.err
    assert [each["changed"] for each in case["damage"]] == [1]
    assert (len(case["agents"]), case["incident"]["state"]) == (5, "ACTIVE")
    assert [each["changed"] for each in case["plan"]["damage_left"]] == [0]
    assert children() == before
