"""An MLflow model, run in a process that has no credentials and limited time and memory."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from backstay.domain.errors import BackstayError, NotScoredError
from backstay.settings import Settings
from backstay.tools.mlflow.model_files import ModelFiles, local_folder, model_files
from backstay.tools.mlflow.registry import TELEMETRY_OFF
from backstay.tools.scoring.scorer import ModelScorer, RefusedRowsError
from backstay.tools.system.temporary import temporary_folder

# Some libraries reserve memory for each core.
_THREADS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class ModelProcess(ModelScorer):
    """Nothing is fetched or started until it is needed."""

    def __init__(
        self, name: str, inputs: Mapping[str, str], uri: str, python: str | None, settings: Settings
    ) -> None:
        super().__init__(name, inputs)
        self._uri, self._python, self._settings = uri, python or sys.executable, settings
        self._stack = ExitStack()
        self._child: subprocess.Popen[str] | None = None

    @property
    def version(self) -> str:
        # A download is slow, and only a folder, an alias or a stage can point to another model.
        is_moving = local_folder(self._uri) or re.fullmatch(r"models:/+[^/]+(@.+|/\D.*)", self._uri)
        return self._files.version if is_moving else self._uri

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def _files(self) -> ModelFiles:
        try:
            return self._stack.enter_context(model_files(self._uri, self._settings.mlflow))
        except BackstayError as error:
            raise NotScoredError(str(error)) from None

    def _call(self, columns: dict[str, list[Any]]) -> list[Any]:
        answer = self._ask(self._child or self._start(), columns)
        if "error" in answer:
            raise RefusedRowsError(f"{answer['error']}: {answer['message']}")
        return list(answer["predictions"])

    def _start(self) -> "subprocess.Popen[str]":
        folder, scratch = self._files.folder, self._stack.enter_context(temporary_folder("model"))
        environment = {"HOME": str(scratch), "TMPDIR": str(scratch), "LANG": "C.UTF-8"}
        environment["PATH"] = os.pathsep.join([str(Path(self._python).parent), os.defpath])
        try:
            self._child = child = subprocess.Popen(
                [self._python, "-c", files(__package__).joinpath("child.py").read_text("utf-8")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=scratch,
                env=environment | _THREADS | TELEMETRY_OFF,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            raise NotScoredError(f"{self._python} cannot be started: {error.strerror}") from None
        self._stack.callback(_end, child)
        limit = self._settings.scoring.memory_megabytes * 2**20
        answer = self._ask(child, {"folder": str(folder), "bytes": limit})
        if missing := re.search(r"No module named \S+", answer.get("message", "")):
            raise NotScoredError(
                f"it cannot be loaded ({missing[0]}). Install what it needs beside "
                "Backstay, or name its own Python with `backstay protect --python`"
            )
        if "error" in answer:
            said = " ".join(answer["message"].split())[:300]
            raise NotScoredError(f"it cannot be loaded ({answer['error']}: {said})")
        return child

    def _ask(self, child: "subprocess.Popen[str]", request: dict[str, Any]) -> dict[str, Any]:
        assert child.stdin and child.stdout
        limits, is_late = self._settings.scoring, threading.Event()

        def give_up() -> None:
            is_late.set()
            _kill(child)

        timer = threading.Timer(limits.timeout_seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            print(json.dumps(request), file=child.stdin, flush=True)
            answer: dict[str, Any] = json.loads(child.stdout.readline())
        except (OSError, ValueError):
            answer = {}
        finally:
            timer.cancel()
        if is_late.is_set():
            raise NotScoredError(
                f"it took more than {limits.timeout_seconds:g} seconds, which is the limit that "
                "scoring.timeout_seconds sets"
            )
        if not answer or answer.get("error", "").endswith("MemoryError"):
            raise NotScoredError(
                f"{'it ran out of memory' if answer else 'its process ended'}. It may use "
                f"{limits.memory_megabytes:,} MB, which scoring.memory_megabytes sets"
            )
        return answer


def _kill(child: "subprocess.Popen[str]") -> None:
    """Also kills the processes that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def _end(child: "subprocess.Popen[str]") -> None:
    with suppress(BrokenPipeError), child:
        _kill(child)
