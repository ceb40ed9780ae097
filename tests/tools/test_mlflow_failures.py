"""Sign-in, wrong addresses and outages. The skinny package has no server, so one stands in."""

import os
import sqlite3
import subprocess
import sys
import threading
import time
from base64 import b64encode
from contextlib import closing
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import psutil
import psycopg
import pytest

from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.registry import LoggedDataset
from backstay.settings import DiscoverySettings, MlflowSettings
from backstay.tools.mlflow.credentials import quotable
from backstay.tools.mlflow.registry import address, read_registry
from tests.support.http_server import LoopbackServer
from tests.support.registry import model_file

# isort: split
from mlflow import set_registry_uri, set_tracking_uri

from backstay.tools.mlflow import signatures
from backstay.tools.mlflow.connection import connect
from backstay.tools.mlflow.versions import read_versions

SECRET = "s3cr3t-word"
HANG = object()


class StandIn(LoopbackServer):
    """Champions that one run trained, on a server from before prompts."""

    def __init__(self):
        self.sources = ["mlflow-artifacts:/0/model"]
        self.requests = []
        # By a part of the path: a status and a document, a function that gives them, or HANG.
        self.answers = {}
        self.is_asked, self._is_over = threading.Event(), threading.Event()

    def __exit__(self, *_):
        self._is_over.set()
        super().__exit__()

    def handle(self, method, path, headers, body):
        self.requests.append((path, headers.get("Authorization")))
        self.is_asked.set()
        answer = next((a for part, a in self.answers.items() if part in path), None)
        if answer is HANG:
            self._is_over.wait()
            return None, None
        return answer() if callable(answer) else answer or (200, self._document(unquote(path)))

    def _document(self, path):
        if path.endswith("MLmodel"):
            return model_file("amount").encode()
        if "filter=tag." in path:
            return {}
        named = {f"m{number:02}": source for number, source in enumerate(self.sources)}
        aliases = [{"alias": "champion", "version": "1"}]
        dataset = {"name": "marts.payments", "digest": "0", "source_type": "code", "source": "{}"}
        inputs = {"dataset_inputs": [{"dataset": dataset}]}
        # The client takes the key that it asked for.
        return {
            "registered_models": [{"name": name, "aliases": aliases} for name in named],
            "model_versions": [
                {"name": name, "version": "1", "source": source, "run_id": "r1", "user_id": "ana"}
                for name, source in named.items()
            ],
            "experiments": [{"experiment_id": "0"}],
            "runs": [{"info": {"run_id": "r1"}, "inputs": inputs}],
        }


@pytest.fixture
def server():
    with StandIn() as started:
        yield started


def read(uri):
    """As the child does, without its seconds of start-up."""
    no_waiting = {"MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0"}
    try:
        with mock.patch.dict(os.environ, no_waiting), connect(uri) as client:
            return read_versions(client, DiscoverySettings(), time.time() + 300).versions
    finally:
        set_tracking_uri(None)
        set_registry_uri(None)


def test_a_server_is_read_with_the_usual_token(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", SECRET)

    [found] = read_registry(MlflowSettings(uri=server.url), DiscoverySettings()).versions

    assert (found.signature, found.datasets) == (("amount",), (LoggedDataset("marts.payments"),))
    assert (found.owners, found.problems) == (("ana",), ())
    assert {sign_in for _, sign_in in server.requests} == {f"Bearer {SECRET}"}


@pytest.mark.parametrize("in_uri", [True, False])
def test_a_password_reaches_the_tracking_server_and_no_other(server, monkeypatch, in_uri):
    if not in_uri:
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ana")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", SECRET)
    with StandIn() as other:
        server.sources += [f"{other.url}/a", other.url.replace("http", "mlflow-artifacts") + "/b"]
        found = read(server.url.replace("//", f"//ana:{SECRET}@") if in_uri else server.url)

    assert [each.signature for each in found] == [("amount",)] * 3
    basic = b64encode(f"ana:{SECRET}".encode()).decode()
    assert {sign_in for _, sign_in in server.requests} == {f"Basic {basic}"}
    assert [sign_in for _, sign_in in other.requests] == [None, None]


@pytest.mark.parametrize(
    ("part", "answer", "kind", "words"),
    [
        ("/", (401, b"Sign in"), UnavailableError, "HTTP 401.*MLFLOW_TRACKING_TOKEN"),
        ("runs/", (403, b"No"), UnavailableError, "HTTP 403.*MLFLOW_TRACKING_TOKEN"),
        ("/", (404, {"detail": "Not Found"}), InputError, "not as an MLflow server"),
        ("/", (200, b"<html>Sign in</html>"), InputError, "not as an MLflow server"),
        ("/", (503, b""), UnavailableError, "HTTP 503"),
        ("/", (None, None), UnavailableError, "closed connection"),
        ("runs/", (500, b""), UnavailableError, "could not be read.*500"),
        ("runs/", (400, {"message": f"Bad {SECRET}"}), UnavailableError, r"Bad \*\*\*"),
    ],
)
def test_a_failing_server_fails_the_whole_read(server, part, answer, kind, words):
    server.answers[part] = answer
    with pytest.raises(kind, match=words) as raised:
        read(server.url.replace("//", f"//ana:{SECRET}@"))
    assert server.url in str(raised.value)
    assert SECRET not in str(raised.value)


def test_a_run_that_cannot_be_fetched_is_not_taken_for_deleted(server):
    server.answers = {"runs/search": (200, {}), "runs/get": (400, {"error_code": "BAD_REQUEST"})}
    with pytest.raises(UnavailableError):
        read(server.url)

    server.answers["runs/get"] = (403, {"error_code": "PERMISSION_DENIED"})
    [found] = read(server.url)
    assert "hidden from this account" in found.problems[0]


def test_a_server_that_goes_down_among_the_artifacts_fails_the_read(server):
    def go_down():
        server.is_down = True
        return None, None

    server.answers["MLmodel"] = go_down
    with pytest.raises(UnavailableError, match="closed connection"):
        read(server.url)


@pytest.mark.parametrize("status", [403, 500, 503])
def test_a_server_that_only_cannot_give_artifacts_does_not(server, status):
    server.answers["MLmodel"] = (status, b"")
    [found] = read(server.url)
    assert found.datasets
    assert found.problems[0].endswith(f"HTTP {status}.")


def test_a_silent_artifact_store_is_not_asked_for_each_model(server, monkeypatch):
    monkeypatch.setattr(signatures, "_PATIENCE_SECONDS", 2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with StandIn() as store:
        store.answers["/"] = HANG
        server.sources += [f"{store.url}/{number}" for number in range(50)]
        fine, *others = read(server.url)
        assert len(store.requests) < 10

    assert fine.signature == ("amount",)
    assert [each.problems[0].endswith("did not answer in time.") for each in others] == [True] * 50


@pytest.mark.parametrize(("retries", "requests"), [(None, 3), ("4", 5)])
def test_retries_are_few_unless_the_user_wants_more(server, monkeypatch, retries, requests):
    if retries:
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", retries)
    server.answers["/"] = (503, b"")
    with pytest.raises(UnavailableError):
        read(server.url)
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("sqlite:///new/mlflow.db", "There is no MLflow database"),
        ("sqlite://", "There is no MLflow database"),
        ("mlruns", "There is no folder mlruns"),
        ("file:.", "is not an MLflow registry"),
        (f"htp://ana:{SECRET}@127.0.0.1", "what kind of address htp://127.0.0.1 is"),
        (f"http://ana:{SECRET}/x@127.0.0.1", "not a valid tracking URI"),
        (f"postgresql://ana:{SECRET}@127.0.0.1:port/db", "not a valid tracking URI"),
        (f"mssql+pymssql://ana:{SECRET}@127.0.0.1/db", "needs the database driver pymssql"),
        ("databricks-uc", "Unity Catalog"),
    ],
)
def test_a_wrong_address_creates_nothing(uri, words):
    with pytest.raises(InputError, match=words) as raised:
        read(uri)
    assert SECRET not in str(raised.value)
    assert not list(Path().iterdir())


def test_a_database_of_another_version_is_not_migrated(mlflow):
    with closing(sqlite3.connect(mlflow.file)) as database:
        database.executescript(
            "drop table logged_model_tags; update alembic_version set version_num = '4465047574b1'"
        )
    before = mlflow.file.read_bytes()
    with pytest.raises(InputError, match="another version of MLflow: its schema is 4465047574b1"):
        read_registry(MlflowSettings(uri=mlflow.uri), DiscoverySettings())
    assert mlflow.file.read_bytes() == before


def test_another_database_gets_no_tables(database):
    with pytest.raises(InputError, match="none of MLflow's tables"):
        read(database.url())
    with psycopg.connect(database.url()) as connection:
        assert not connection.execute("select * from pg_stat_user_tables").fetchall()
    with pytest.raises(UnavailableError, match="password authentication failed") as raised:
        read(database.url().replace(database.server.password, SECRET))
    assert SECRET not in str(raised.value)


def test_a_missing_uri_or_extra_is_named(monkeypatch):
    with pytest.raises(InputError, match=r"Set mlflow\.uri"):
        read_registry(MlflowSettings(), DiscoverySettings())
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match="the extra `mlflow`"):
        read_registry(MlflowSettings(uri="mlruns"), DiscoverySettings())


@pytest.mark.cold
def test_the_child_ends_when_its_time_is_up(server):
    server.answers["/"] = HANG
    before = psutil.Process().children()
    with pytest.raises(UnavailableError, match=r"in 0\.5 seconds.*mlflow\.timeout_seconds"):
        read_registry(MlflowSettings(uri=server.url, timeout_seconds=0.5), DiscoverySettings())
    assert set(psutil.Process().children()) <= set(before)


def test_the_child_has_no_telemetry_and_ends_with_its_parent(server, tmp_path):
    server.answers["/"] = HANG
    script = (
        "import sys; from backstay.settings import *; from backstay.tools.mlflow.registry import *;"
        "assert 'mlflow' not in sys.modules;"
        "read_registry(MlflowSettings(uri=sys.argv[1]), DiscoverySettings())"
    )
    given = {"TMPDIR": str(tmp_path), "MLFLOW_HTTP_REQUEST_TIMEOUT": "600", "DO_NOT_TRACK": "0"}
    with subprocess.Popen([sys.executable, "-c", script, server.url], env=os.environ | given) as p:
        try:
            assert server.is_asked.wait(120)
            [child] = psutil.Process(p.pid).children()
            command, environment = child.cmdline(), child.environ()
        finally:
            p.kill()

    assert server.url not in " ".join(command)
    assert (environment["MLFLOW_DISABLE_TELEMETRY"], environment["DO_NOT_TRACK"]) == ("true", "1")
    for _ in range(600):
        if _has_ended(child):
            break
        time.sleep(0.1)
    assert _has_ended(child)
    assert not list(tmp_path.iterdir())


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://ana:p@ss/w#rd@db:5432/mlflow", "postgresql://db:5432/mlflow"),
        ("postgresql://ana:12/w?rd@db/mlflow", "postgresql://db/mlflow"),
        ("postgresql://db/mlflow?user=a@b&password=word", "postgresql://db/mlflow"),
        ("postgresql://db:5432/mlflow?password=wo@rd", "postgresql://db:5432/mlflow"),
        ("https://token@host/mlflow", "https://host/mlflow"),
        ("ana:word@host:5000", "host:5000"),
        ("sqlite:////home/ana@corp/mlflow.db", "sqlite:////home/ana@corp/mlflow.db"),
        ("abfss://container@account/model", "abfss://container@account/model"),
    ],
)
def test_an_address_shows_no_password(uri, shown):
    assert address(MlflowSettings(uri=uri)) == shown


def test_a_quoted_error_shows_no_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", SECRET)
    said = f"No host 'word@db'\n for {SECRET} at https://b:other@host/x."
    assert quotable(said, "postgresql://ana:pass@word@db/m") == (
        "No host '***@db' for *** at https://host/x"
    )
