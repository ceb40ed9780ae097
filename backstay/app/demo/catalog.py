"""The demo's DataHub: a real ingestion, and the models as MLflow's connector would record them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from backstay.app.demo.database import DATABASE, MONITOR_ROLE
from backstay.domain.errors import UnavailableError
from backstay.tools.datahub.catalog import Aspect, Catalog
from backstay.tools.postgres.server import Server

_MODELS = {
    "fraud_detector_3": ("fraud_features", "risk-ml"),
    "churn_predictor_7": ("churn_features", "growth-ml"),
}
_TABLE_OWNER = "data-platform"


def ingest(server: Server, file: Path, scratch: Path) -> None:
    source = {
        "host_port": f"127.0.0.1:{server.port}",
        "database": DATABASE,
        "username": MONITOR_ROLE,
        "password": "${DEMO_PASSWORD}",
        "schema_pattern": {"allow": ["raw", "features"]},
    }
    sink = {"type": "sqlite", "config": {"file": str(file)}}
    recipe = {
        "source": {"type": "postgres", "config": source},
        "sink": {"type": "datahub-lite", "config": sink},
    }
    (scratch / "recipe.yml").write_text(json.dumps(recipe))
    # Its own home and none of the user's DATAHUB_* variables, so it cannot find a real DataHub.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DATAHUB_", "SENTRY_"))}
    own = {
        "HOME": str(scratch),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "DEMO_PASSWORD": server.password,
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
    def put(urn: str, aspect: str, value: Aspect) -> None:
        catalog.update(urn, aspect, lambda stored: value)

    def own(urn: str, team: str) -> None:
        group = f"urn:li:corpGroup:{team}"
        contacts = {"email": f"{team}@example.com", "slack": f"#{team}"}
        put(group, "corpGroupInfo", {"admins": [], "members": [], "groups": [], **contacts})
        put(urn, "ownership", {"owners": [{"owner": group, "type": "TECHNICAL_OWNER"}]})

    for name, (view, team) in _MODELS.items():
        model = f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{name},PROD)"
        run = f"urn:li:dataProcessInstance:train_{name}"
        edge = {"destinationUrn": _dataset(f"features.{view}")}
        put(run, "dataProcessInstanceInput", {"inputs": [], "inputEdges": [edge]})
        put(model, "mlModelProperties", {"name": name, "trainingJobs": [run]})
        put(model, "globalTags", {"tags": [{"tag": "urn:li:tag:mlflow_production"}]})
        own(model, team)
    own(_dataset("raw.payments"), _TABLE_OWNER)


def _dataset(name: str) -> str:
    return f"urn:li:dataset:(urn:li:dataPlatform:postgres,{DATABASE}.{name},PROD)"
