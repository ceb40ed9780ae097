"""Starts Python processes by forking one that has already imported the heavy libraries.

Importing MLflow, dbt or LangGraph takes seconds, and the tests start hundreds of such processes.
Each is still a real child of the test, with its own arguments, streams, folder and environment,
and it imports Backstay's own code afresh. A test about how a process starts is marked `cold`.
"""

import ctypes
import inspect
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path

import psutil

from backstay.tools.mlflow.registry import TELEMETRY_OFF
from tests.support import DATA

DBT = Path(sys.prefix, "dbt/bin/dbt")

_SCORER = files("backstay.tools.scoring").joinpath("child.py").read_text("utf-8")
_MLFLOW = """
import mlflow.artifacts, mlflow.pyfunc, mlflow.sklearn, mlflow.data.pandas_dataset
import mlflow.store.model_registry.sqlalchemy_store, mlflow.store.tracking.sqlalchemy_store
import sklearn.compose, sklearn.ensemble, sklearn.linear_model, pydantic_settings, psycopg
import alembic.script, sqlalchemy.dialects.sqlite, sqlalchemy.orm
sqlalchemy.orm.configure_mappers()
"""
_BACKSTAY = """
import alembic.command, apprise, psycopg, pydantic_settings, sqlalchemy.dialects.postgresql, typer
import langchain_openai, langgraph.checkpoint.sqlite, langgraph.graph, openai.resources.chat
import datahub.ingestion.graph.client, graphql, jsonschema, postgast, procrastinate
import sqlglot, streamlit
apprise.Apprise("json://localhost")  # Loads its plugins.
"""
_DATAHUB = """
import datahub.entrypoints, datahub.ingestion.run.pipeline
import datahub.ingestion.source.mlflow, datahub.ingestion.source.sql.postgres
"""
# dbt generates much of its own code the first time that it parses a project. Its static parser
# would start threads, and a fork would wait for those for ever.
_DBT = f"""
import json, pathlib, shutil, dbt.cli.main, dbt.task.run
output = dict(type="postgres", host="", port=0, user="", password="", dbname="d", schema="s")
profile = dict(airline=dict(target="prod", outputs=dict(prod=output)))
shutil.copytree({str(DATA / "dbt")!r}, ".", dirs_exist_ok=True)
pathlib.Path("profiles.yml").write_text(json.dumps(profile))
assert dbt.cli.main.dbtRunner().invoke(["parse", "--no-static-parser"]).success
"""
_QUIET = TELEMETRY_OFF | {"DATAHUB_TELEMETRY_ENABLED": "false"}
_PR_SET_CHILD_SUBREAPER = 36
_PIPES = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
_start_cold = subprocess.Popen._execute_child
_PARAMETERS = inspect.signature(_start_cold)
_server_ids = set()


def _preparation(words):
    """What the server of this Python command line imports. None if it has no server."""
    match words:
        case ["-m", "backstay", *_]:
            return _BACKSTAY
        case ["-m", "backstay.app.demo.datahub_cli", *_]:
            return _DATAHUB
        case ["-m", "backstay.app.demo.training", *_] | ["-P", "-m", "backstay.tools.mlflow.child"]:
            return _MLFLOW
    return _MLFLOW if words == ["-c", _SCORER] else None


class WarmStarts(ExitStack):
    """Starts each fork server when it is first needed."""

    def __init__(self, home):
        super().__init__()
        self._home, self._lines, self._lock = home, {}, threading.Lock()

    def install(self, monkeypatch):
        def execute_child(*arguments):
            given = _PARAMETERS.bind(*arguments).arguments
            if pid := self._start(given):
                process = given["self"]
                process.pid, process._child_created = pid, True
                process._close_pipe_fds(*(given[name] for name in _PIPES))
            else:
                _start_cold(*arguments)

        # Only Linux lets a process adopt its grandchildren.
        if sys.platform == "linux":
            monkeypatch.setattr(subprocess.Popen, "_execute_child", execute_child)

    def _start(self, given):
        if not isinstance(given["args"], list):
            return None
        python, *words = map(str, given["args"])
        if python == str(DBT):
            python, words, preparation = DBT.with_name("python"), [python, *words], _DBT
        elif python != sys.executable or not (preparation := _preparation(words)):
            return None
        request = {
            "words": words,
            "folder": str(Path(given["cwd"] or ".").absolute()),
            "environment": dict(os.environ if given["env"] is None else given["env"]),
            "own_session": given["start_new_session"],
        }
        chosen = (given["p2cread"], given["c2pwrite"], given["errwrite"])
        streams = [own if stream == -1 else stream for own, stream in enumerate(chosen)]
        with self._lock, _adopting():
            if preparation not in self._lines:
                self._lines[preparation] = self._serve(python, preparation)
            line = self._lines[preparation]
            socket.send_fds(line, [json.dumps(request).encode()], streams)
            return int(line.recv(20))

    def _serve(self, python, preparation):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        script = Path(__file__).with_name("fork_server.py")
        environment = {"PATH": os.defpath, "HOME": str(self._home), "LANG": "C.UTF-8", **_QUIET}
        # A fork copies no thread, so the libraries must have started none.
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            server = subprocess.Popen(
                [python, "-P", "-u", script, str(theirs.fileno()), preparation],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                cwd=self._home,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        _server_ids.add(self.enter_context(server).pid)
        return self.enter_context(ours)


@contextmanager
def _adopting():
    """While this lasts, a descendant whose parent ends becomes a child of this process."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def children():
    """The ids of this process's live children, without the fork servers, which outlast a test."""
    alive = (child for child in psutil.Process().children() if child.status() != "zombie")
    return {child.pid for child in alive} - _server_ids
