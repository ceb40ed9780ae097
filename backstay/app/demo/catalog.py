"""The demo's MLflow and DataHub, filled by a real training run and by DataHub's own connectors."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from backstay.app.demo.database import DATABASE, MONITOR_ROLE, Cluster
from backstay.domain.errors import UnavailableError
from backstay.settings import DataHubSettings
from backstay.tools.datahub.catalog import Aspect, Catalog
from backstay.tools.mlflow.registry import TELEMETRY_OFF

_LAKE_MODELS = {"demand_forecast_12": "supply-ml", "lifetime_value_4": "growth-ml"}
_TABLE_OWNER = "data-platform"


def train(source: str, registry: str, folder: Path, *, with_stage: bool = False) -> list[str]:
    """Returns a line about each model. The models' files go into the folder."""
    variables = {"MLFLOW_TRACKING_URI": registry, "DEMO_SOURCE": source}
    said = _run("Training", ["training", *["--stage"] * with_stage], folder, variables)
    return [line for line in said.splitlines() if line.startswith("Trained")]


def ingest_postgres(cluster: Cluster, datahub: DataHubSettings, scratch: Path) -> None:
    source = {
        "host_port": "{host}:{port}".format(**cluster.parameters),
        "database": DATABASE,
        "username": MONITOR_ROLE,
        "password": "${DEMO_PASSWORD}",
        "schema_pattern": {"allow": ["raw", "features"]},
    }
    owners = {"owner_urns": [f"urn:li:corpGroup:{_TABLE_OWNER}"], "ownership_type": "DATAOWNER"}
    recipe = {
        "source": {"type": "postgres", "config": source},
        "transformers": [{"type": "simple_add_dataset_ownership", "config": owners}],
    }
    ingest(recipe, datahub, scratch, {"DEMO_PASSWORD": cluster.parameters["password"]})


def ingest_mlflow(registry: str, datahub: DataHubSettings, scratch: Path) -> None:
    source = {"type": "mlflow", "config": {"tracking_uri": registry}}
    ingest({"source": source}, datahub, scratch, {})


def ingest(
    recipe: dict[str, Any], datahub: DataHubSettings, scratch: Path, variables: dict[str, str]
) -> None:
    (scratch / "recipe.yml").write_text(json.dumps({**recipe, "sink": _sink(datahub)}))
    token = {"DEMO_TOKEN": datahub.token.get_secret_value() if datahub.token else ""}
    command = ["datahub_cli", "ingest", "-c", "recipe.yml"]
    _run("`datahub ingest`", command, scratch, variables | token)


def _run(what: str, command: list[str], folder: Path, variables: dict[str, str]) -> str:
    # With a home of its own and without these variables, it cannot find the user's servers.
    foreign = ("DATAHUB_", "DATABRICKS_", "MLFLOW_", "SENTRY_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    own = {"HOME": str(folder), "PYTHONPATH": os.pathsep.join(sys.path), **TELEMETRY_OFF}
    done = subprocess.run(
        [sys.executable, "-m", f"{__package__}.{command[0]}", *command[1:]],
        cwd=folder,
        env=inherited | own | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise UnavailableError(f"{what} failed: {(done.stdout + done.stderr)[-1500:]}")
    return done.stdout


def register_lake_models(catalog: Catalog, table: str) -> None:
    dataset = f"urn:li:dataset:(urn:li:dataPlatform:iceberg,{table},PROD)"
    _put(catalog, dataset, "datasetProperties", {"name": table.partition(".")[2]})
    _own(catalog, dataset, _TABLE_OWNER)
    for name, team in _LAKE_MODELS.items():
        model = f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{name},PROD)"
        run, edge = f"urn:li:dataProcessInstance:train_{name}", {"destinationUrn": dataset}
        _put(catalog, run, "dataProcessInstanceInput", {"inputs": [], "inputEdges": [edge]})
        _put(catalog, model, "mlModelProperties", {"name": name, "trainingJobs": [run]})
        _put(catalog, model, "globalTags", {"tags": [{"tag": "urn:li:tag:mlflow_production"}]})
        _own(catalog, model, team)


def _own(catalog: Catalog, urn: str, team: str) -> None:
    group = f"urn:li:corpGroup:{team}"
    contacts = {"email": f"{team}@example.com", "slack": f"#{team}"}
    _put(catalog, group, "corpGroupInfo", {"admins": [], "members": [], "groups": [], **contacts})
    _put(catalog, urn, "ownership", {"owners": [{"owner": group, "type": "TECHNICAL_OWNER"}]})


def _put(catalog: Catalog, urn: str, aspect: str, value: Aspect) -> None:
    catalog.update(urn, aspect, lambda stored: value)


def _sink(datahub: DataHubSettings) -> dict[str, object]:
    if datahub.file:
        lite = {"type": "sqlite", "config": {"file": str(datahub.file.absolute())}}
        return {"type": "datahub-lite", "config": lite}
    token = {"token": "${DEMO_TOKEN}"} if datahub.token else {}
    return {"type": "datahub-rest", "config": {"server": datahub.url, "mode": "SYNC", **token}}
