"""The registered models, read by a child process.

MLflow's client takes much memory, and has calls that cannot be interrupted. A child gives the
memory back, and can be ended when its time is up.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.registry import Registry
from backstay.settings import DiscoverySettings, MlflowSettings
from backstay.tools.mlflow.credentials import quotable, without_credentials
from backstay.tools.system.documents import from_json, to_json
from backstay.tools.system.extras import require_extra
from backstay.tools.system.temporary import temporary_folder

ANSWER_FILE = "answer.json"
TELEMETRY_OFF = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}


@dataclass(frozen=True)
class Request:
    uri: str
    # For downloads and the answer.
    scratch: Path
    discovery: DiscoverySettings = field(default_factory=DiscoverySettings)
    # When the read of the registry will be ended, in seconds since 1970.
    deadline: float = 0
    # The URI of a model to download, instead of reading the registry.
    model: str | None = None


@dataclass(frozen=True)
class RegistryReply:
    registry: Registry | None = None
    error: str = ""
    is_input_error: bool = False
    folder: Path | None = None


def address(settings: MlflowSettings) -> str:
    """The URI without any password, for messages."""
    return without_credentials(_uri(settings))


def read_registry(settings: MlflowSettings, discovery: DiscoverySettings) -> Registry:
    """Each production version in full, and one bare version for a model that has none."""
    if not (uri := _uri(settings)):
        raise InputError("No MLflow registry is named. Set mlflow.uri to its tracking URI.")
    seconds = settings.timeout_seconds
    with temporary_folder("mlflow") as scratch:
        registry = _ask(Request(uri, scratch, discovery, time.time() + seconds), seconds).registry
    assert registry
    return registry


def download_model(settings: MlflowSettings, model: str, scratch: Path) -> Path:
    """If the settings have no tracking URI, MLflow's own variable is used."""
    uri = _uri(settings) if settings.uri else os.getenv("MLFLOW_TRACKING_URI", "").strip()
    if not uri and model.startswith(("models:", "runs:", "mlflow-artifacts:")):
        raise InputError(f"{model} needs MLflow's address. Set mlflow.uri or MLFLOW_TRACKING_URI.")
    folder = _ask(Request(uri, scratch, model=model), settings.timeout_seconds).folder
    assert folder
    return folder


def _uri(settings: MlflowSettings) -> str:
    return settings.uri.get_secret_value().strip() if settings.uri else ""


def _ask(request: Request, seconds: float) -> RegistryReply:
    require_extra("mlflow", "mlflow", "Reading from MLflow")
    log = request.scratch / "output.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            # -P keeps a folder called mlflow in the working directory from being imported.
            [sys.executable, "-P", "-m", "backstay.tools.mlflow.child"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            bufsize=0,
            env={**os.environ, **TELEMETRY_OFF},
            start_new_session=True,
        ) as child,
    ):
        try:
            assert child.stdin
            # The pipe stays open: the child ends when it closes, however this process ended.
            with suppress(BrokenPipeError):
                child.stdin.write(f"{to_json(request)}\n".encode())
            code = child.wait(seconds)
        except subprocess.TimeoutExpired:
            place = without_credentials(request.uri or request.model or "")
            raise UnavailableError(
                f"MLflow at {place} could not be read in {seconds:g} seconds. "
                "Check that it answers, or raise mlflow.timeout_seconds."
            ) from None
        finally:
            child.kill()
    if code != 0:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(
            f"The process that reads MLflow ended with code {code}: "
            f"{quotable(last_line, request.uri) or 'it gave no reason'}. "
            "Check that it has enough memory, and that the extra `mlflow` is installed in full."
        )
    answer = from_json(RegistryReply, (request.scratch / ANSWER_FILE).read_text("utf-8"))
    if answer.error:
        raise (InputError if answer.is_input_error else UnavailableError)(answer.error)
    return answer
