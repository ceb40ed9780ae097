"""The process that runs MLflow's client. Its request is the first line of standard input."""

import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from backstay.domain.errors import BackstayError, InputError
from backstay.tools.mlflow.registry import ANSWER_FILE, Answer, Request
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


def _answer(request: Request) -> Answer:
    # Importing MLflow takes seconds, in which the parent may already be stopped.
    from backstay.tools.mlflow.connection import connect
    from backstay.tools.mlflow.versions import read_versions

    try:
        with connect(request.uri) as client:
            return Answer(read_versions(client, request.discovery, request.deadline))
    except BackstayError as error:
        return Answer(error=str(error), is_input_error=isinstance(error, InputError))


if __name__ == "__main__":
    main()
