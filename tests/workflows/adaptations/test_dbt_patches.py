"""Where dbt owns the first readers, the adaptation is a patch, and dbt itself proves it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from backstay.domain.adaptation import TABLE
from backstay.playbooks.dbt_patch import obstacle_in, with_query, without_query
from backstay.playbooks.playbook import DbtFile
from backstay.tools.dbt.manifest import _Node, _reference
from tests.support.warm_starts import DBT

RETYPE = """drop view analytics.stg_flights cascade;
alter table raw.flights alter dep_delay type varchar;
alter table raw.flights rename distance to miles;"""
REVERT = """drop view analytics.stg_flights cascade;
alter table raw.flights alter dep_delay type float8 using dep_delay::float8;
alter table raw.flights rename miles to distance;"""
NODE = {"name": "t", "resource_type": "source", "package_name": "p", "original_file_path": ""}


@pytest.fixture
def airline(dbt, mlflow, database, cli, monkeypatch):
    monkeypatch.setenv("PATH", f"{DBT.parent}{os.pathsep}{os.environ['PATH']}")
    mlflow.register(
        "delays", ["dep_delay", "distance", "temp"], dataset="analytics.flight_features"
    )
    cli.configure("mlflow", uri=mlflow.uri)
    urls = {"url": database.url("monitor"), "repair_url": database.url("etl")}
    cli.configure("sources.shop", **urls, dbt_manifest=str(dbt.manifest))
    cli.json("scan", code=0)
    return dbt


def git_apply(folder, patch):
    subprocess.run(["git", "apply", "-"], input=patch.encode(), cwd=folder, check=True)


def features(project):
    return project.features().sort_values("id").reset_index(drop=True)


def test_a_patch_is_proved_written_merged_followed_and_taken_out_again(airline, database, cli):
    file = airline.folder / "models/staging/stg_flights.sql"
    file.write_bytes(b"{# Ours. #}\r\n" + file.read_bytes().replace(b"\n", b"\r\n").rstrip())
    healthy, text = features(airline), file.read_bytes()
    database.run(RETYPE)
    drifted = database.dump()
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert (plan["status"], plan["statements"]) == ("ready", []), str(plan)
    assert "dbt ran the patched models" in plan["rehearsal"]
    done = cli.json("apply", plan["id"], "--yes", code=0)
    assert (database.dump(), file.read_bytes()) == (drifted, text)
    assert done["case"]["status"] == "applied" and "git apply" in done["reason"]
    written = Path(".backstay/patches", plan["id"])
    assert "raw.flights.dep_delay" in written.with_suffix(".md").read_text()
    assert written.with_suffix(".patch").read_bytes().decode() == plan["patch"]
    git_apply(airline.folder, cli("export", plan["id"]).out)
    assert b"\n" not in file.read_bytes().replace(b"\r\n", b"")
    airline.run(command="compile")
    assert cli.json("scan", code=1)["adaptations"][0]["state"] == "pending"
    airline.run("--full-refresh")
    assert features(airline).equals(healthy)
    assert cli.json("scan", code=0)["adaptations"][0]["state"] == "holding"
    assert cli.json("cases")["cases"] == []

    database.run(REVERT)
    (removal,) = cli.json("plan")["plans"]
    assert removal["playbooks"] == ["remove_adaptation"], removal
    cli.json("apply", removal["id"], "--yes", code=0)
    git_apply(airline.folder, removal["patch"])
    airline.run("--full-refresh")
    assert file.read_bytes() == text and cli.json("scan", code=0)["adaptations"] == []


def test_a_patch_under_which_dbt_fails_is_vetoed_and_without_dbt_it_is_unrehearsed(
    airline, database, cli, monkeypatch
):
    database.run(RETYPE)
    airline.edit("stg_flights", "distance", "miles as distance")
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert (
        plan["status"] == "manual" and "could not build stg_flights" in plan["vetoes"][0]["message"]
    )
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert "dbt is not on the PATH" in plan["hazards"][0]["message"]


def test_a_migration_gets_its_patch_and_passes_when_both_are_checked_together(
    airline, cli, tmp_path
):
    Path("V2.sql").write_text(RETYPE)
    report = cli.json("check-migration", "V2.sql", code=1)
    assert "ran on the copy" in report["adaptation"]["notes"][0], report
    changed = shutil.copytree(airline.folder, tmp_path / "changed")
    failure = cli.json("check-migration", "V2.sql", str(changed), code=1)["failure"]
    assert failure["file"].endswith("stg_flights.sql") and "feeds delays" in failure["advice"]
    git_apply(changed, report["adaptation"]["patch"])
    together = cli.json("check-migration", "V2.sql", str(changed))
    assert together["verdict"] == "passed", str(together)


def test_a_changed_project_names_the_models_that_it_would_break(airline, database, cli, tmp_path):
    before, airline.folder = database.dump(), shutil.copytree(airline.folder, tmp_path / "changed")

    def check(code):
        findings = cli.json("check-migration", str(airline.folder), code=code)["findings"]
        return [
            (f["kind"], Path(f["file"]).name, f["column"], [m["name"] for m in f["models"]])
            for f in findings
        ]

    airline.edit("stg_weather", "select", "-- By the hour.\nselect")
    airline.edit("flight_features", "select id", "select  id")
    assert check(0) == []
    airline.edit("stg_weather", "temp", "temp::text as temp")
    airline.edit("flight_features", "dep_delay", "dep_delay * 60 as dep_delay")
    assert sorted(check(1)) == [
        ("type_changed", "stg_weather.sql", "temp", ["delays"]),
        ("view_changed", "flight_features.sql", "dep_delay", ["delays"]),
    ]
    assert database.dump() == before


@pytest.mark.parametrize(
    ("text", "is_named"),
    [
        ("select * from {{ source('raw', 't') }}", True),
        ('SELECT * FROM {{source("raw","t")}}\nWHERE true', True),
        ("select * from a, {{ source('raw', 't') }} -- as x\n join b using (id)", True),
        (
            "select * from {{- source('raw', table_name='t') -}} {% if x %} limit 1 {% endif %}",
            True,
        ),
        ("select * from a left join {{ source('raw', 't') }} as s on true", False),
        ("select * from\n\t{{ source('raw', 't') }} /* ours */ wherever", False),
    ],
)
def test_only_the_reference_is_wrapped_and_it_comes_out_again(text, is_named):
    comment = "-- depends_on: {{ source('raw', 't') }}\n"
    file = DbtFile("m.sql", comment + text, _reference(_Node(**NODE, source_name="raw")), ())
    patched = with_query(file, f"SELECT 1 FROM {TABLE}", "t", "ab", file.text)
    assert patched.startswith(comment) and patched.count("SELECT 1") == 1
    assert (") as t /*" in patched) == is_named
    twice = with_query(file, f"SELECT 2 FROM {TABLE}", "t", "cd", patched)
    assert without_query(file, "ab", patched) == file.text
    assert without_query(file, "cd", twice) == patched


@pytest.mark.parametrize(
    ("text", "references"),
    [
        ("select '--' as a, '/*' as b from ({} x join y on true) /* c */", 1),
        ("select '{}' from {} union select (select 1 from {})", 2),
        ("select {}.id from {}", 0),
    ],
)
def test_each_reference_is_wrapped_or_else_the_file_is_refused(text, references):
    text = text.replace("{}", '{{ source("raw", "t") }}')
    file = DbtFile("m.sql", text, _reference(_Node(**NODE, source_name="raw")), ())
    assert (obstacle_in(file, TABLE) is None) == bool(references)
    if references:
        assert with_query(file, f"SELECT 7 FROM {TABLE}", "t", "ab", text).count("7") == references
