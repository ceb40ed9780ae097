"""A real MLflow registry and a real database, with and without DataHub."""

import subprocess
import sys
from pathlib import Path

import pytest

from backstay.app.demo.catalog import ingest_mlflow
from backstay.settings import DataHubSettings
from tests.support import catalogs, workspace
from tests.support.contracts import contract

TABLES = """
create schema raw; create schema marts;
create table raw.payments(id int primary key, amount float8, items int, minutes float8, ok bool);
insert into raw.payments select n, n * 1.5, n % 7, n % 60, true from generate_series(1, 50) n;
create table marts.shops as select id, minutes as age, items as staff from raw.payments;
create view marts.visits as select id, items, minutes from raw.payments;
"""
SPEND = "create view marts.spend as select id, amount, items from raw.payments where ok;"
RETYPE = f"drop view marts.spend; alter table raw.payments alter amount type varchar; {SPEND}"
REBUILD = """
create table marts.new as select id, minutes as age, items::{} as staff from raw.payments;
drop table marts.shops; alter table marts.new rename to shops
"""


@pytest.fixture
def estate(mlflow, database, cli):
    database.run(TABLES + SPEND)
    cli.configure("mlflow", uri=mlflow.uri)
    cli.configure("sources.shop", url=database.url())
    return mlflow


def protected(found):
    return {each["name"]: (each["version"], each["reads"]) for each in found["protected"]}


def findings(cli):
    return [
        (f["kind"], f["column"], f["severity"], {m["name"]: m["certainty"] for m in f["models"]})
        for f in cli.json("scan")["findings"]
    ]


def tagged():
    with workspace().catalog() as catalog:
        models = catalog.read(catalog.search("mlModel", ()), ["globalTags"])
    return [urn.split(",")[1] for urn, each in models.items() if "at_risk" in str(each)]


def test_each_kind_of_evidence_leads_to_its_table_and_a_guess_does_not(estate, cli):
    estate.register("fraud", ["amount", "items"], dataset="marts.spend")
    estate.register("fraud", ["amount"], dataset="marts.shops", alias=None)
    estate.register("sql", ["cost"], query="select amount * 2 as cost from spend where items > 1")
    estate.register("tagged", ["items", "minutes"], dataset="train.parquet")
    estate.register("growth", ["AGE", "staff"])
    estate.register("chance", ["height"], dataset="visits")
    estate.register("sketch", ["amount"], dataset="marts.spend", alias=None)
    for name in ("tagged", "fraud"):
        estate.client.set_registered_model_tag(name, "backstay.reads", ' "Marts".visits ')
    estate.client.set_registered_model_tag("fraud", "owner", "risk@example.com")

    found = cli.json("discover", code=0)
    assert protected(found) == {
        "fraud": ("1", ["marts.spend"]),
        "sql": ("1", ["marts.spend"]),
        "tagged": ("1", ["marts.visits"]),
    }
    (fraud,) = (model for model in found["models"] if model["name"] == "fraud")
    assert fraud["owners"][0]["email"] == "risk@example.com" and "is not used" in fraud["notes"][0]
    (raw,) = (table for table in found["tables"] if table["kind"] == "raw")
    assert {r["path"][-1]: (r["columns"], r["needs"]) for r in raw["routes"]} == {
        "fraud_1": (["amount", "items"], ["amount", "items", "ok"]),
        "sql_1": (["amount"], ["amount", "items", "ok"]),
        "tagged_1": (["items", "minutes"], ["items", "minutes"]),
    }
    (suggestion,) = found["suggestions"]
    assert (suggestion["name"], suggestion["reads"]) == ("growth", ["marts.shops"])
    linked = cli.json(*suggestion["command"].split()[1:], code=0)
    assert protected(linked)["growth"] == ("1", ["marts.shops"]) and not linked["suggestions"]


def test_a_model_is_named_only_for_the_columns_that_can_reach_it(estate, database, cli):
    estate.register("fraud", ["amount", "items"], dataset="marts.spend")
    estate.register("churn", ["items", "minutes"], dataset="marts.visits")
    assert findings(cli) == []
    database.run(f"{RETYPE} alter table raw.payments alter ok set default true")
    database.run("alter table raw.payments alter id set default 0")
    assert findings(cli) == [
        ("type_changed", "amount", "critical", {"fraud": "certain"}),
        ("default_changed", "ok", "medium", {"fraud": "possible"}),
        ("default_changed", "id", "low", {}),
    ]
    # An input that is no column may be computed from any of them.
    estate.register("churn", ["items", "pace"], dataset="marts.visits")
    cli.json("discover", code=0)
    assert ("default_changed", "id", "medium", {"churn": "possible"}) in findings(cli)


def test_a_duplicate_key_reaches_a_model_that_never_reads_the_key(estate, governed, database, cli):
    estate.register("churn", ["items"], dataset="marts.visits")
    cli.json("discover", code=0)
    database.run("update raw.payments set amount = null, minutes = 1")
    contract(
        "{name: amount, required: true}", "{name: minutes, unique: true}", table="raw.payments"
    )
    cli.json("watchdog", code=1)
    (case,) = cli.json("cases")["cases"]
    reached = {f["kind"]: [model["name"] for model in f["models"]] for f in case["findings"]}
    assert reached == {"null_values": [], "duplicate_keys": ["churn"]}


def test_an_accepted_definition_ends_the_proof_that_rested_on_the_old_one(estate, database, cli):
    estate.register("churn", ["items", "minutes"], dataset="marts.visits")
    assert findings(cli) == []
    database.run("""create or replace view marts.visits as
        select id, items, amount as minutes from raw.payments""")
    assert findings(cli) == [("view_changed", "minutes", "high", {"churn": "certain"})]
    cli.json("accept", "marts.visits", "--reason", "Meant.", code=0)
    database.run("alter table raw.payments alter amount set default 0")
    assert findings(cli) == [("default_changed", "amount", "medium", {"churn": "possible"})]


def test_a_feature_is_not_ruled_out_under_its_accepted_new_name(estate, database, cli):
    estate.register("churn", ["items", "minutes"], dataset="marts.visits")
    assert findings(cli) == []
    database.run("alter table raw.payments rename minutes to duration")
    cli.json("accept", "raw.payments", "--reason", "Meant.", code=0)
    database.run("alter table raw.payments alter duration set default 0")
    assert findings(cli) == [("default_changed", "duration", "medium", {"churn": "possible"})]


def test_a_discovery_during_drift_lowers_nothing(estate, database, cli):
    estate.register("fraud", ["amount", "items"], dataset="marts.spend")
    assert findings(cli) == []
    database.run("alter table raw.payments drop amount cascade")
    assert protected(cli.json("discover", code=0)) == {"fraud": ("1", ["marts.spend"])}
    assert findings(cli) == [("column_dropped", "amount", "critical", {"fraud": "certain"})]


def test_a_feature_table_is_rebuilt_in_silence_until_its_shape_changes(estate, database, cli):
    estate.register("growth", ["age", "staff"], dataset="marts.shops")
    assert findings(cli) == []
    database.run(REBUILD.format("int"))
    assert findings(cli) == []
    database.run(REBUILD.format("text"))
    assert findings(cli)[0] == ("type_changed", "staff", "critical", {"growth": "certain"})
    assert [plan["status"] for plan in cli.json("plan")["plans"]] == ["manual"]


def test_a_promotion_and_a_rollback_keep_the_link_and_the_case_and_move_the_tag(
    estate, store, model, database, cli
):
    estate.register("fraud", ["amount", "items"])
    cli.json("link", "fraud", "marts.spend", code=0)
    assert findings(cli) == []
    database.run(RETYPE)
    case = cli.respond()
    assert (case["incident"]["state"], tagged()) == ("ACTIVE", ["fraud_1"])
    estate.register("fraud", ["amount", "items"])
    assert protected(cli.json("discover", code=0)) == {"fraud": ("2", ["marts.spend"])}
    assert tagged() == ["fraud_2"]
    estate.client.set_registered_model_alias("fraud", "champion", "1")
    cli.json("discover", code=0)
    assert tagged() == ["fraud_1"]
    now = cli.respond()
    assert (now["id"], now["severity"], now["history"]) == (case["id"], "critical", case["history"])
    cli.json("apply", case["plan"]["id"], "--yes", code=0)
    assert tagged() == []


def test_a_promotion_is_a_clue_to_a_change_but_the_first_discovery_is_none(estate, database, cli):
    for name in ("fraud", "steady", "fraud"):
        estate.register(name, ["amount", "items"], dataset="marts.spend")
        cli.json("discover", code=0)
    assert findings(cli) == []
    database.run(RETYPE)
    (clue,) = cli.json("scan", code=1)["findings"][0]["origin"]["clues"]
    assert clue["kind"] == "model promotion" and "fraud version 2" in clue["text"]


def test_a_loss_of_cover_is_an_alarm_until_it_is_mended_or_forgotten(
    estate, webhook, database, cli
):
    estate.register("fraud", ["amount", "items"], dataset="marts.spend")
    assert findings(cli) == []
    database.run(RETYPE)
    before = findings(cli)
    estate.register("fraud", ["amount", "items"])
    found = cli.json("discover", code=1)
    assert not found["protected"] and "fraud version 2 is in" in found["lost"][0]["reason"]
    assert "can no longer be traced" in cli("scan").out and findings(cli) == before
    failed = [c["message"] for c in cli.json("doctor", code=1)["checks"] if c["status"] == "failed"]
    assert len(failed) == 1 and "can no longer be traced" in failed[0]
    assert cli.json("discover", code=1)["lost"] == found["lost"]
    assert [body["title"] for _, body in webhook.received] == [
        "The model fraud can no longer be traced to tables"
    ]

    assert cli.json("link", "fraud", "spend", code=0)["lost"] == []
    estate.client.delete_registered_model_alias("fraud", "champion")
    assert "no version of it" in cli.json("discover", code=1)["lost"][0]["reason"]
    assert cli.json("discover", "--forget-lost", code=0)["models"] == []


@catalogs("lite", "shows")
def test_a_version_that_datahub_has_not_ingested_is_tagged_all_the_same(
    estate, hub, model, database, cli
):
    cli.configure("discovery", aliases=["champion"])
    estate.register("fraud", ["amount", "items"], dataset="marts.spend")
    assert findings(cli) == []
    database.run(RETYPE)
    assert (cli.respond()["incident"]["state"], tagged()) == ("ACTIVE", ["fraud_1"])
    assert list(protected(cli.json("discover", code=0))) == ["fraud"]


@catalogs("lite")
@pytest.mark.filterwarnings("ignore:.*transition_model_version_stage:FutureWarning")
def test_from_datahub_alone_a_stage_reaches_postgres_and_a_link_outlasts_it(
    mlflow, hub, cli, tmp_path
):
    def promote(version):
        mlflow.client.transition_model_version_stage("fraud", version, "Production", True)
        ingest_mlflow(mlflow.uri, DataHubSettings(**hub.settings), tmp_path)

    cli.configure("discovery", tags=["mlflow_production"], aliases=["champion"])
    hub.table("marts.spend", {"amount": "REAL", "note": "TEXT"}), hub.table("marts.extra")
    mlflow.register("aliased", ["amount"], dataset="marts.spend")
    promote(mlflow.register("fraud", ["amount"], dataset="marts.spend", alias=None))
    found = cli.json("link", "fraud", "marts.extra", code=0)
    assert protected(found) == {"fraud": ("1", ["marts.extra", "marts.spend"])}
    assert found["tables"][1]["routes"][0]["columns"] == ["amount"]
    assert "[mlflow]" in found["notes"][0] and "[mlflow]" in cli("doctor").out
    promote(mlflow.register("fraud", ["amount"], alias=None))
    assert protected(cli.json("discover", code=0)) == {"fraud": ("2", ["marts.extra"])}
    cli.json("link", "fraud", "extra", "--remove", code=0)
    promote("1")
    assert protected(cli.json("discover", code=0)) == {"fraud": ("1", ["marts.spend"])}
    assert "has no link" in cli.json("link", "fraud", "extra", "--remove", code=2)["error"]


def test_init_discover_and_scan_need_no_datahub_and_a_scan_imports_no_mlflow(mlflow, database, cli):
    database.run(TABLES + SPEND)
    mlflow.register("fraud", ["amount"], dataset="marts.spend")
    Path("mlflow.db").symlink_to(mlflow.file)
    cli.json("init", "--mlflow", "sqlite:///mlflow.db", "--source", database.url(), code=0)
    assert f"sqlite:///{Path.cwd()}/mlflow.db" in Path("backstay.toml").read_text()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "backstay", "scan"],
        env={"PGPASSWORD": database.server.password},
        capture_output=True,
        text=True,
    )
    modules = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "Clean: 2 checked" in done.stdout and "psycopg" in modules and "mlflow" not in modules


def test_init_keeps_a_registrys_password_out_of_the_file(cli):
    steps = cli.json("init", "--mlflow", "postgresql://ml:hunter2@db/mlflow", code=0)["next"]
    assert "hunter2" not in Path("backstay.toml").read_text() and "MLFLOW__URI" in " ".join(steps)
