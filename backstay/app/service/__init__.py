"""A long-running process: its log, its endpoint and its signals."""

import logging
import os
import signal
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from pythonjsonlogger.json import JsonFormatter

from backstay.app.service.endpoint import serving
from backstay.workflows.service.background_loop import BackgroundLoop, log
from backstay.workflows.service.watch import running_loops
from backstay.workflows.workspace import Workspace


def log_as_json() -> None:
    """One object a line, on standard error."""
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(
        JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time")
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    # These repeat, at length, failures that a loop reports once.
    for name in ("datahub", "procrastinate", "psycopg", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def run(
    workspace: Workspace, loops: Sequence[BackgroundLoop], host: str, port: int | None
) -> NoReturn:
    # Not an Event: a handler that takes a lock may have interrupted the holder of that lock.
    received: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda given, _: received.append(given))
    endpoint = nullcontext() if port is None else serving(workspace, loops, host, port)
    with endpoint as url, running_loops(workspace, loops):
        log.info("Started", extra={"duties": [loop.name for loop in loops], "endpoint": url})
        # Any thread may receive a signal, and its handler runs only once this one is awake.
        while not received:
            time.sleep(0.1)
        log.info("Stopping")
    log.info("Stopped")
    # A normal exit would wait for a request to the model. Its step is simply run again.
    os._exit(0)
