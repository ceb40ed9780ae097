"""The demo's DataHub: a real ingestion, and the models as MLflow's connector would record them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from backstay.app.demo.database import DATABASE, MONITOR_ROLE, Cluster
from backstay.domain.errors import UnavailableError
from backstay.settings import DataHubSettings
from backstay.tools.datahub.catalog import Aspect, Catalog

_MODELS = {
    "fraud_detector_3": ("fraud_features", "risk-ml"),
    "churn_predictor_7": ("churn_features", "growth-ml"),
}
_LAKE_MODELS = {"demand_forecast_12": "supply-ml", "lifetime_value_4": "growth-ml"}
_TABLE_OWNER = "data-platform"


def ingest(cluster: Cluster, datahub: DataHubSettings, scratch: Path) -> None:
    source = {
        "host_port": "{host}:{port}".format(**cluster.parameters),
        "database": DATABASE,
        "username": MONITOR_ROLE,
        "password": "${DEMO_PASSWORD}",
        "schema_pattern": {"allow": ["raw", "features"]},
    }
    recipe = {"source": {"type": "postgres", "config": source}, "sink": _sink(datahub)}
    (scratch / "recipe.yml").write_text(json.dumps(recipe))
    # Its own home and none of the user's DATAHUB_* variables, so it finds no other DataHub.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DATAHUB_", "SENTRY_"))}
    own = {
        "HOME": str(scratch),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "DEMO_PASSWORD": cluster.parameters["password"],
        "DEMO_TOKEN": datahub.token.get_secret_value() if datahub.token else "",
    }
    done = subprocess.run(
        [sys.executable, "-m", "backstay.app.demo.datahub_cli", "ingest", "-c", "recipe.yml"],
        cwd=scratch,
        env=inherited | own,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise UnavailableError(f"`datahub ingest` failed: {(done.stdout + done.stderr)[-1500:]}")


def register_models(catalog: Catalog) -> None:
    for name, (view, team) in _MODELS.items():
        _register(catalog, name, _dataset(f"features.{view}"), team)
    _own(catalog, _dataset("raw.payments"), _TABLE_OWNER)


def register_lake_models(catalog: Catalog, table: str) -> None:
    dataset = f"urn:li:dataset:(urn:li:dataPlatform:iceberg,{table},PROD)"
    _put(catalog, dataset, "datasetProperties", {"name": table.partition(".")[2]})
    _own(catalog, dataset, _TABLE_OWNER)
    for name, team in _LAKE_MODELS.items():
        _register(catalog, name, dataset, team)


def _register(catalog: Catalog, name: str, dataset: str, team: str) -> None:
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


def _dataset(name: str) -> str:
    return f"urn:li:dataset:(urn:li:dataPlatform:postgres,{DATABASE}.{name},PROD)"
