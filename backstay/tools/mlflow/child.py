"""The process that runs MLflow's client. Its request is the first line of standard input."""

import os
import shutil
import sys
import tempfile
import threading
from contextlib import nullcontext
from pathlib import Path

from backstay.domain.errors import BackstayError, InputError, UnavailableError
from backstay.tools.mlflow.credentials import quotable, without_credentials
from backstay.tools.mlflow.registry import ANSWER_FILE, RegistryReply, Request
from backstay.tools.system.documents import from_json, to_json


def main() -> None:
    request = from_json(Request, sys.stdin.buffer.readline().decode())
    threading.Thread(target=_end_with_parent, args=[request.scratch], daemon=True).start()
    tempfile.tempdir = str(request.scratch)
    (request.scratch / ANSWER_FILE).write_text(to_json(_answer(request)), "utf-8")
    # An orderly exit would wait for the downloads that were given up.
    os._exit(0)


def _end_with_parent(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _answer(request: Request) -> RegistryReply:
    # Importing MLflow takes seconds, in which the parent may already be stopped.
    from backstay.tools.mlflow.connection import connect
    from backstay.tools.mlflow.versions import read_versions

    try:
        if request.model:
            with connect(request.uri) if request.uri else nullcontext():
                return RegistryReply(folder=_download(request.model, request))
        with connect(request.uri) as client:
            return RegistryReply(read_versions(client, request.discovery, request.deadline))
    except BackstayError as error:
        return RegistryReply(error=str(error), is_input_error=isinstance(error, InputError))


def _download(model: str, request: Request) -> Path:
    from mlflow.artifacts import download_artifacts

    from backstay.tools.mlflow.connection import root_cause

    # Whoever registers a version chooses its address, and must not get the credentials.
    is_on_tracking_server = model.startswith(f"{request.uri.rstrip('/')}/")
    if model.lower().startswith(("http:", "https:")) and not is_on_tracking_server:
        for name in ("TOKEN", "USERNAME", "PASSWORD"):
            os.environ.pop(f"MLFLOW_TRACKING_{name}", None)
    try:
        return Path(download_artifacts(model, dst_path=str(request.scratch / "model")))
    except Exception as error:  # noqa: BLE001  (Each store's library has errors of its own.)
        shown, said = without_credentials(model), quotable(root_cause(error), model, request.uri)
        raise UnavailableError(f"{shown} could not be fetched: {said}.") from None


if __name__ == "__main__":
    main()
