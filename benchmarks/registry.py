"""A large MLflow registry, read from its SQLite file and through a real server."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from backstay.settings import DiscoverySettings, MlflowSettings
from backstay.tools.mlflow.registry import TELEMETRY_OFF, read_registry
from backstay.tools.postgres.server import Server
from backstay.tools.system.programs import cache_folder, free_port, running
from benchmarks.timing import BACKSTAY, Process, medians, row
from benchmarks.warehouse import warehouse

MODELS, VERSIONS_EACH, CHAMPION = 2_000, 10, 7
COLUMNS = tuple(f"feature_{number}" for number in range(30))
_FLOOR = """
import sys
from mlflow import MlflowClient

client = MlflowClient(sys.argv[1], sys.argv[1])
pages = {client.search_registered_models: 1_000, client.search_model_versions: 10_000}
for search, size in pages.items():
    found = list(page := search(max_results=size))
    while page.token:
        found += (page := search(max_results=size, page_token=page.token))
    print("found", len(found))
"""
_TABLES_BY_MODEL = ("experiments", "datasets", "registered_models", "registered_model_aliases")
_TABLES_BY_VERSION = (
    *("runs", "tags", "inputs", "input_tags"),
    *("logged_models", "logged_model_tags", "model_versions"),
)


def two_thousand_models(server: Server) -> None:
    """2,000 production models among 20,000 versions; the target is a minute."""
    database, artifacts = _build(Path("registry").absolute())
    _measure("SQLite", f"sqlite:///{database}")
    _discover(server, f"sqlite:///{database}")
    _proxy_artifacts(database, artifacts)
    with _mlflow_server(database, artifacts) as url:
        _measure("mlflow server, proxied artifacts", url)


def _measure(label: str, uri: str) -> None:
    def read() -> None:
        found = read_registry(MlflowSettings(uri=uri), DiscoverySettings()).versions
        assert len(found) == MODELS
        for each in found:
            assert (each.version, each.signature, each.problems) == (str(CHAMPION), COLUMNS, ())
            assert [dataset.name for dataset in each.datasets] == [f"marts.{each.name}"]

    floor = Process([sys.executable, "-P", "-c", _FLOOR, uri], environment=TELEMETRY_OFF)
    ours, paging = medians(read, floor, runs=3)
    assert f"found {MODELS}\nfound {MODELS * VERSIONS_EACH}\n" in floor.output
    row(label, f"{ours:.1f} s", f"MLflow's client, only paging {paging:.1f} s")


def _discover(server: Server, uri: str) -> None:
    """The whole command. Each model reads a view of its own, over a table of its own."""
    columns = ", ".join(f"{name} float8" for name in (*COLUMNS, "unused"))
    with warehouse(server, 0) as database:
        database.run(
            "create schema marts;"
            + "".join(
                f"create table t{n} ({columns}); create view marts.model_{n} as table t{n};"
                for n in range(1, MODELS + 1)
            )
        )
        settings = {"BACKSTAY_MLFLOW__URI": uri, "BACKSTAY_SOURCES__MAIN__URL": database.url()}
        discover = Process([BACKSTAY, "discover"], environment=settings)
        (seconds,) = medians(discover, runs=3)
    assert f"{MODELS:,} production models, 0 with gaps" in discover.output
    row(f"discover from SQLite, with {2 * MODELS:,} tables and views", f"{seconds:.1f} s")


def _build(folder: Path) -> tuple[Path, Path]:
    """Copies the rows that the client wrote for one model. Each has an experiment of its own."""
    from tests.support.registry import MlflowRegistry

    registry = MlflowRegistry(folder)
    registry.register("template", COLUMNS, dataset="marts.template")
    [files] = (folder / "artifacts").glob("models/*/artifacts")
    logged_model = files.parent.name
    with closing(sqlite3.connect(registry.file)) as database, database:
        database.row_factory = sqlite3.Row
        [[dataset]] = database.execute("select dataset_uuid from datasets")
        ids = database.execute("select run_uuid from runs union select input_uuid from inputs")
        renewed = [logged_model.removeprefix("m-"), *(each for [each] in ids)]
        rows = {table: _take(database, table) for table in _TABLES_BY_MODEL + _TABLES_BY_VERSION}
        for model in range(1, MODELS + 1):
            name = f"model_{model}"
            texts = {"template": name, dataset: uuid.uuid4().hex}
            values = {"experiment_id": model, "version": CHAMPION}
            rows["experiments"][0]["name"] = name
            for table in _TABLES_BY_MODEL:
                _insert(database, table, rows[table], texts, values)
            for number in range(1, VERSIONS_EACH + 1):
                texts |= {old: uuid.uuid4().hex for old in renewed}
                for table in _TABLES_BY_VERSION:
                    _insert(database, table, rows[table], texts, values | {"version": number})
                if number == CHAMPION:
                    shutil.copytree(files, _replaced(str(files), texts))
    return registry.file, folder / "artifacts"


def _take(database: sqlite3.Connection, table: str) -> list[dict]:
    """Removes its rows, but for MLflow's default experiment."""
    which = "where experiment_id != 0" if table == "experiments" else ""
    return [dict(each) for each in database.execute(f"delete from {table} {which} returning *")]


def _insert(
    database: sqlite3.Connection, table: str, rows: list[dict], texts: dict, values: dict
) -> None:
    for each in rows:
        copy = [values.get(column, _replaced(value, texts)) for column, value in each.items()]
        database.execute(f"insert into {table} values ({', '.join('?' * len(copy))})", copy)


def _replaced(value: object, texts: dict[str, str]) -> object:
    if isinstance(value, str):
        for old, new in texts.items():
            value = value.replace(old, new)
    return value


def _proxy_artifacts(file: Path, artifacts: Path) -> None:
    places = {"logged_models": "artifact_location", "model_versions": "storage_location"}
    with closing(sqlite3.connect(file)) as database, database:
        for table, column in places.items():
            change = f"update {table} set {column} = replace({column}, ?, 'mlflow-artifacts:')"
            database.execute(change, [str(artifacts)])


@contextmanager
def _mlflow_server(database: Path, artifacts: Path) -> Iterator[str]:
    """The skinny package has no server, so the full one gets an environment of its own."""
    package = f"mlflow=={version('mlflow-skinny')}"
    environment = cache_folder() / package
    if not (environment / "installed").exists():
        print(f"Installing {package}")
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-qq", package], check=True)
        (environment / "installed").touch()
    port = free_port()

    def is_ready() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running(
        [
            *(environment / "bin/mlflow", "server", "--port", str(port), "--workers", "1"),
            *("--backend-store-uri", f"sqlite:///{database}", "--artifacts-destination", artifacts),
        ],
        log=Path("mlflow.log"),
        is_ready=is_ready,
        # Its job runners are for language models, and would compete for the cores.
        env={**os.environ, **TELEMETRY_OFF, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    ):
        yield f"http://127.0.0.1:{port}"
