"""Real flights, a real dbt project, and a real model at the end of it."""

import json
from datetime import timedelta
from functools import partial
from pathlib import Path

import psycopg
import pytest
import yaml

from backstay.app.demo.catalog import ingest
from backstay.settings import DataHubSettings
from backstay.tools.datahub.connect import open_catalog
from backstay.tools.dbt import runs
from tests.support import eventually
from tests.support.contracts import contract, custom
from tests.support.manual import blocks

FEATURES = ["dep_delay", "distance", "temp"]
# PostgreSQL makes the producer drop the views. dbt creates them again.
RETYPE = """drop view analytics.stg_flights cascade;
alter table raw.flights alter dep_delay type varchar"""
RENAME = "alter table raw.flights rename distance to distance_miles"
COLUMNS = "id, time_hour, origin, tailnum, dep_delay, distance, arr_delay, temp"
REBUILD = "dbt run --full-refresh --select fct_flights+ flight_features+"


@pytest.fixture
def airline(dbt, mlflow, database, cli):
    """With no DataHub."""
    mlflow.register("delays", FEATURES, dataset="analytics.flight_features")
    cli.configure("mlflow", uri=mlflow.uri)
    urls = {"url": database.url("monitor"), "repair_url": database.url("etl")}
    cli.configure("sources.shop", **urls, dbt_manifest=str(dbt.manifest))
    assert cli.json("scan", code=0)["checked"] == 7
    return dbt


def found(cli):
    return [
        (f["kind"], f["table"], f["column"], f["severity"]) for f in cli.json("scan")["findings"]
    ]


def cases(cli):
    return cli.json("cases", "--all")["cases"]


def test_the_dbt_run_that_built_a_changed_table_is_a_clue(airline, database, cli):
    database.run(RETYPE)
    airline.run("--full-refresh")
    (finding,) = cli.json("scan", code=1)["findings"]
    (clue,) = (each for each in finding["origin"]["clues"] if each["kind"] == "dbt run")
    assert clue["text"].startswith("dbt run --full-refresh built") and "(success)" in clue["text"]


def test_from_the_registry_through_dbt_and_datahubs_connectors_to_a_resolved_incident(
    dbt, mlflow, model, database, cli, tmp_path
):
    rows = dbt.features().dropna()
    mlflow.register("delays", FEATURES, "analytics.flight_features", rows=rows)
    dbt.run(command="docs generate")
    datahub = DataHubSettings(file=tmp_path / "catalog.db")
    for recipe in (*blocks("connecting", "yaml"), *blocks("dbt", "yaml")):
        recipe = recipe.replace("db:5432", f"127.0.0.1:{database.server.port}")
        recipe = recipe.replace("warehouse", database.name).replace("backstay", "monitor")
        recipe = yaml.safe_load(recipe.replace("http://localhost:5000", mlflow.uri))
        ingest(recipe, datahub, tmp_path, {"PGPASSWORD": database.server.password})
    cli.configure("datahub", file=str(datahub.file))
    cli.configure("mlflow", uri=mlflow.uri)
    cli.configure("sources.shop", url=database.url("monitor"), repair_url=database.url("etl"))

    discovered = cli.json("discover", code=0)
    tables = {table["table"]: table for table in discovered["tables"]}
    assert discovered["uncovered"] == [] and discovered["protected"] == [
        {
            "name": "delays",
            "version": "1",
            "level": "repair",
            "reads": ["analytics.flight_features"],
        }
    ]
    (route,) = tables["flights"]["routes"]
    assert [step.rpartition(".")[2] for step in route["path"]] == [
        *("flights", "stg_flights", "int_flights", "fct_flights", "flight_features", "delays_1")
    ]
    assert route["columns"] == ["dep_delay", "distance"]
    assert tables["fct_flights"]["dbt"]["file"] == "models/marts/fct_flights.sql"
    owners = {name: [owner["email"] for owner in t["owners"]] for name, t in tables.items()}
    assert owners["flights"] == ["ingest@example.com"]
    assert owners["flight_features"] == ["analytics@example.com"]
    assert found(cli) == []

    database.run(RETYPE)
    dbt.run("--full-refresh")
    case = cli.respond()
    (finding,) = case["findings"]
    assert (finding["table"], finding["severity"]) == ("flights", "critical")
    assert {"fct_flights", "flight_features"} < {effect["table"] for effect in finding["effects"]}
    assert (case["plan"]["status"], case["incident"]["state"]) == ("ready", "ACTIVE")

    def is_tagged():
        urn = case["models"][0]["urn"]
        with open_catalog(datahub) as catalog:
            return "at_risk" in str(catalog.read([urn], ["globalTags"]))

    assert REBUILD in cli("apply", case["plan"]["id"], "--yes").out
    dbt.run()
    cli.json("scan", code=1)
    (waiting,) = cases(cli)
    assert waiting["rebuild"] == ["analytics.fct_flights", "analytics.flight_features"]
    assert (waiting["incident"]["state"], is_tagged()) == ("ACTIVE", True)

    dbt.run(*REBUILD.split()[2:])
    assert cli.json("scan", code=0)["resolved"] == [case["id"]]
    assert (cases(cli)[0]["incident"]["state"], is_tagged()) == ("RESOLVED", False)
    assert dbt.features().dropna().dep_delay.sum() == rows.dep_delay.sum()


def test_routine_runs_are_silent_and_an_edit_of_a_feature_is_not(airline, cli):
    (raw,) = (t for t in cli.json("discover")["tables"] if t["table"] == "flights")
    assert raw["owners"][0]["email"] == "ingest@example.com"
    needs = ["arr_delay", "dep_delay", "distance", "id", "origin", "time_hour"]
    assert raw["routes"][0]["needs"] == needs
    airline.run()
    assert found(cli) == []
    airline.edit("stg_weather", "select", "{{ config(materialized='table') }} select")
    airline.edit("flight_features", "'table'", "'view'")
    airline.run("--full-refresh")
    assert found(cli) == [] and cases(cli) == []

    airline.edit("flight_features", "'view'", "'table'")
    airline.run()
    assert found(cli) == []
    airline.edit(
        "flight_features", "tailnum, dep_delay, distance", "dep_delay::int, distance as km"
    )
    airline.run()
    assert sorted(found(cli)) == [
        ("column_added", "flight_features", "km", "low"),
        ("column_dropped", "flight_features", "distance", "critical"),
        ("column_dropped", "flight_features", "tailnum", "low"),
        ("type_changed", "flight_features", "dep_delay", "critical"),
    ]
    (plan,) = cli.json("plan")["plans"]
    (hazard,) = (h for h in plan["hazards"] if h["kind"] == "managed_by_dbt")
    assert "flight_features (models/marts/flight_features.sql)" in hazard["message"]


def test_an_incremental_model_cannot_hide_a_change_behind_its_old_table(airline, cli):
    columns = "id, time_hour, origin, tailnum, dep_delay::int, distance as km, arr_delay, temp"
    airline.edit("fct_flights", "select *", f"select {columns}")
    airline.edit("fct_flights", "unique_key", "on_schema_change='append_new_columns', unique_key")
    airline.run()
    assert found(cli) == [
        ("type_changed", "fct_flights", "dep_delay", "critical"),
        ("column_dropped", "fct_flights", "distance", "critical"),
        ("column_added", "fct_flights", "km", "low"),
    ]
    (plan,) = cli.json("plan")["plans"]
    assert plan["status"] == "manual" and "models/marts/fct_flights.sql" in " ".join(plan["steps"])
    assert len(cli.json("accept", "fct_flights", "--reason", "Meant.")["accepted"]) == 3
    assert found(cli) == []
    airline.edit("flight_features", "distance", "km as distance")
    airline.run("--full-refresh", "--select", "fct_flights")
    assert found(cli) == []
    airline.manifest.unlink()
    assert [each["table"] for each in cli.json("scan", code=3)["unchecked"]] == ["fct_flights"]


@pytest.mark.parametrize(
    ("model", "right", "wrong"),
    [
        ("stg_flights", "dep_delay,", "dep_delay * 60 as dep_delay,"),
        ("fct_flights", "*", COLUMNS.replace("dep_delay", "(dep_delay * 60)::int as dep_delay")),
    ],
    ids=["view", "incremental"],
)
def test_a_reverted_edit_waits_for_the_rows_that_it_left(
    model, right, wrong, airline, database, cli
):
    airline.edit(model, right, wrong)
    database.run("insert into raw.flights values (10000, '2014-01-01', 'JFK', 'N1', 100, 1, 0)")
    airline.run()
    airline.run()
    assert len(found(cli)) == 1
    airline.edit(model, wrong, right)
    airline.run()
    assert REBUILD in cli("scan").out and airline.features().dep_delay.max() == 6000
    airline.run(*REBUILD.split()[2:])
    assert len(cli.json("scan", code=0)["resolved"]) == 1
    assert airline.features().dep_delay.max() < 6000


def test_a_column_that_a_star_brought_in_is_reported_when_it_goes(airline, cli):
    airline.edit("int_flights", "w.temp", "w.temp, 1 as one")
    airline.run("--full-refresh")
    cli.json("accept", "int_flights", "--reason", "Meant.", code=0)
    assert found(cli) == []
    airline.edit("fct_flights", "*", COLUMNS)
    airline.run(command="compile")
    assert found(cli) == [("column_dropped", "fct_flights", "one", "high")]


def test_a_model_that_compiles_to_other_types_when_incremental_is_no_drift(airline, cli):
    either = "dep_delay{% if is_incremental() %}::numeric{% endif %}"
    airline.edit("fct_flights", "*", COLUMNS.replace("dep_delay", either))
    for options in (["--full-refresh"], []):
        airline.run(*options)
        assert found(cli) == []


def test_dbts_own_housekeeping_is_no_alarm(airline, database, cli):
    limit = "drop view analytics.stg_flights cascade; alter table raw.flights alter origin type {}"
    database.run(limit.format("varchar(3)"))
    airline.edit(
        "flight_features",
        "'table'",
        "'table', post_hook='delete from {{ this }} where tailnum is null'",
    )
    airline.run("--full-refresh")
    cli.json("pin", "--source", "shop", code=0)
    tables = {table["table"]: table for table in cli.json("discover")["tables"]}
    assert "tailnum" in tables["flights"]["routes"][0]["needs"]

    # dbt widens an incremental model's column by replacing it.
    assert found(cli) == []
    database.run(limit.format("varchar(9)"))
    airline.run()
    assert found(cli) == [("type_changed", "flights", "origin", "low")]
    cli.json("accept", "raw.flights", "--reason", "Meant.", code=0)

    model = airline.folder / "models/staging/int_flights.sql"
    model.rename(model.with_stem("int_joined"))
    airline.edit("fct_flights", "int_flights", "int_joined")
    airline.run()
    assert found(cli) == []


def test_an_edit_of_a_view_is_judged_by_its_columns(airline, cli):
    airline.edit("stg_weather", "temp from", "temp, humid from")
    airline.run()
    assert found(cli) == [("column_added", "stg_weather", "humid", "low")]
    airline.edit("stg_weather", "temp,", "temp::text,")
    airline.run("--full-refresh")
    retyped, _ = cli.json("scan")["findings"]
    assert (retyped["kind"], retyped["column"], retyped["after"]) == (
        "type_changed",
        "temp",
        "text",
    )
    assert retyped["severity"] == "critical" and len(cases(cli)) == 1
    assert any(line[0] == "+" and "::text AS temp" in line for line in retyped["diff"].splitlines())
    assert "```diff" in cli("cases", "show", cases(cli)[0]["id"], "--markdown").out
    (plan,) = cli.json("plan")["plans"]
    assert plan["playbooks"] == ["restore_view"]
    assert "models/staging/stg_weather.sql" in plan["hazards"][0]["message"]


def test_a_change_that_staging_absorbs_is_low_and_is_not_reversed(airline, database, cli):
    database.run(RENAME)
    assert "stg_flights.sql) must use the new name" in cli.json("scan")["findings"][0]["note"]
    database.run(RETYPE)
    airline.edit(
        "stg_flights", "dep_delay, distance,", "dep_delay::float8, distance_miles as distance,"
    )
    airline.run()
    findings = cli.json("scan")["findings"]
    assert [(f["kind"], f["severity"], f["models"], f["note"]) for f in findings] == [
        (kind, "low", [], "it is absorbed by analytics.stg_flights and reaches no model")
        for kind in ("type_changed", "column_renamed")
    ]
    (plan,) = cli.json("plan")["plans"]
    assert (plan["playbooks"], plan["statements"]) == (["accept_change"], [])
    cli.json("apply", plan["id"], "--yes", code=0)
    airline.run()
    assert found(cli) == []


def test_a_repair_that_dbt_would_trip_over_is_a_hazard(airline, mlflow, database, cli):
    mlflow.register("range", ["distance"], dataset="raw.flights")
    cli.json("discover", code=0)
    database.run(RENAME)
    airline.edit("stg_flights", "distance,", "distance_miles as distance,")
    airline.run()
    (finding,) = cli.json("scan")["findings"]
    assert [model["name"] for model in finding["models"]] == ["range"]
    (plan,) = cli.json("plan")["plans"]
    (hazard,) = plan["hazards"]
    assert (plan["playbooks"], hazard["kind"]) == (["rename_back"], "managed_by_dbt")
    assert "stg_flights (models/staging/stg_flights.sql)" in hazard["message"]


def test_a_quarantine_resolves_only_once_the_mart_is_rid_of_the_rows(
    airline, webhook, database, cli
):
    database.run("""insert into raw.flights
        select 10000 + n, '2014-01-01', 'JFK', 'N1', 9999, 100, 0 from generate_series(1, 100) n""")
    airline.run()
    rule = (
        f"logicalType: number, logicalTypeOptions: {{maximum: 2000}}, {custom(move='quarantine')}"
    )
    contract(f"{{name: dep_delay, {rule}}}", table="raw.flights")
    Path("contracts/owners.yaml").write_text("orders: {owner: ana, backup: ben}")
    cli.json("watchdog", code=1)
    (plan,) = cli.json("plan")["plans"]
    assert REBUILD in cli("apply", plan["id"], "--yes").out
    assert REBUILD in webhook.received[-1][1]["message"] and cli.json("plan")["plans"] == []

    def left():
        cli.json("scan", code=0)
        (case,) = cases(cli)
        return case["status"], len(case["rebuild"]), (airline.features().dep_delay == 9999).sum()

    airline.run()
    cli("watchdog")
    assert left() == ("escalated", 2, 100)
    airline.run("--full-refresh", "--select", "fct_flights")
    assert left() == ("escalated", 1, 100)
    airline.run("--select", "flight_features")
    assert left() == ("resolved", 0, 0)


def test_watch_waits_for_a_view_whose_turn_has_not_come(airline, model, database, cli, start):
    airline.edit(
        "int_flights", "select", "{{ config(pre_hook='select pg_advisory_xact_lock(1)') }} select"
    )
    cli.configure("watch", scan_seconds=0.3, quiet_seconds=0.1, retry_seconds=0.3)
    service = start("watch", "--port", 0)
    last_scan = partial(service.metric, "backstay_last_scan_timestamp_seconds", source="shop")
    eventually(last_scan)
    with database.in_transaction("select pg_advisory_xact_lock(1)"):
        run = airline.start("run")
        eventually(lambda: database.value("select 1 from pg_locks where not granted"))
        report = cli.json("scan", code=3)
        assert [(u["table"], "dbt run" in u["reason"]) for u in report["unchecked"]] == [
            ("int_flights", True)
        ]
        for _ in range(3):
            last = last_scan()
            eventually(lambda last=last: last_scan() > last)
        assert service.problems() == {}
    with run:
        run.communicate()
    assert (run.returncode, found(cli), cases(cli)) == (0, [], [])


def test_a_view_that_never_comes_back_is_reported(airline, database, cli, monkeypatch):
    airline.run("--select", "stg_flights")
    with psycopg.connect(database.url("etl"), application_name="dbt"):
        assert cli.json("scan", code=3)["findings"] == []
        monkeypatch.setattr(runs, "LONGEST_RUN", timedelta(0))
        assert found(cli) == [("view_changed", "int_flights", None, "critical")]
        monkeypatch.setattr(runs, "LONGEST_RUN", timedelta(hours=1))
        assert len(found(cli)) == 1
    airline.run()
    assert found(cli) == []
    airline.run("--select", "stg_flights")
    assert found(cli) == [("view_changed", "int_flights", None, "critical")]


def test_a_manifest_that_does_not_fit_says_so(airline, mlflow, database, cli, monkeypatch):
    Path("backstay.toml").unlink()
    monkeypatch.setenv("PGPASSWORD", database.server.password)
    _, *words = blocks("dbt", "sh")[0].replace("http://localhost:5000", mlflow.uri).split()
    cli.json(*(database.url() if "://backstay" in word else word for word in words), code=0)
    whole = airline.manifest.read_text()
    airline.manifest.write_text(whole[: len(whole) // 2])
    assert "not a whole dbt manifest" in cli.json("discover", code=2)["error"]
    airline.manifest.write_text(whole.replace('\\"analytics\\"', '\\"dbt_ana\\"'))
    assert "another dbt target" in cli.json("discover", code=0)["notes"][0]
    # A run of some models writes a manifest with the SQL of those alone.
    manifest = json.loads(whole)
    for node in manifest["nodes"].values():
        del node["compiled_code"]
    airline.manifest.write_text(json.dumps(manifest))
    assert all(t["routes"][0]["needs"] for t in cli.json("discover", code=0)["tables"])
