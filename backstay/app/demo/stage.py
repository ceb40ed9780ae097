"""What every form of the demo starts from: a database, a catalog, and a clean first scan."""

import json
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg

from backstay.app.demo import catalog, database
from backstay.app.demo.database import Cluster
from backstay.app.output import as_text, protection_map
from backstay.app.output.terminal import progress, show
from backstay.domain.errors import InputError, UnavailableError
from backstay.settings import (
    ContractSettings,
    DataHubSettings,
    MlflowSettings,
    ModelSettings,
    Settings,
    SourceSettings,
    WatchSettings,
)
from backstay.tools.llm import require_model
from backstay.tools.postgres.server import throwaway_server
from backstay.tools.postgres.source import explain
from backstay.tools.system.extras import require_extra
from backstay.tools.system.temporary import temporary_folder
from backstay.workflows.drift.scan import scan
from backstay.workflows.lineage.discover import discover
from backstay.workflows.lineage.protect import ProtectRequest
from backstay.workflows.setup import audit_trail
from backstay.workflows.setup.protect_model import protect
from backstay.workflows.workspace import Workspace

LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
_FRAUD_MODEL = "fraud_detector"


@contextmanager
def demo_settings(
    user: Settings, keep: Path | None, *, needs_model: bool = True
) -> Iterator[Settings]:
    """Takes only the model and the agents' limits from the user's settings."""
    if keep and keep.exists() and (keep.is_file() or any(keep.iterdir())):
        raise InputError(f"{keep} is not an empty folder. Give --keep a new one.")
    model = _choose_model(user.model) if needs_model else user.model
    with temporary_folder("demo") as scratch:
        home = keep.absolute() if keep else scratch / "home"
        yield Settings.model_construct(
            home=home,
            datahub=DataHubSettings(file=home / "datahub.db"),
            model=model,
            agents=user.agents,
            watch=WatchSettings(quiet_seconds=1),
            contracts=ContractSettings(folder=home / "contracts"),
        )
        if keep:
            _leave_settings(home)


@contextmanager
def stage(
    user_settings: Settings, keep: Path | None, *, needs_model: bool = True
) -> Iterator[tuple[Workspace, Cluster]]:
    _require_extra()
    with (
        demo_settings(user_settings, keep, needs_model=needs_model) as settings,
        throwaway_server(progress) as server,
    ):
        cluster = Cluster(server.url())
        urls = {
            "url": cluster.url(database.MONITOR_ROLE),
            "repair_url": cluster.url(database.ETL_ROLE),
        }
        estate = {
            "sources": {database.DATABASE: SourceSettings.model_validate(urls)},
            "mlflow": MlflowSettings.model_validate({"uri": registry_in(settings.home)}),
        }
        workspace = Workspace(settings.model_copy(update=estate), progress)
        workspace.store.generation()  # Creates the folder that the catalog goes into.
        load(workspace, cluster, settings.home)
        chapter("Discovery")
        protection_map.as_text(discover(workspace))
        as_text.scan(scan(workspace))
        if needs_model:
            settings.contracts.folder.mkdir()
            show(f"A person lets Backstay run the fraud model: backstay protect {_FRAUD_MODEL}")
            if problem := protect(workspace, ProtectRequest(_FRAUD_MODEL, "demo operator")).problem:
                raise UnavailableError(f"The demo's model could not be run: {problem}.")
        yield workspace, cluster


def load(workspace: Workspace, cluster: Cluster, mlflow_folder: Path | None = None) -> None:
    """Loads the pipeline into this server and the workspace's DataHub. Safe to run again."""
    _require_extra()
    datahub = workspace.settings.datahub
    chapter("A payments database")
    try:
        if not database.is_loaded(cluster):
            show(f"Loaded {database.load(cluster):,} generated payments into PostgreSQL.")
    except psycopg.Error as error:
        raise UnavailableError(
            f"The demo's database could not be loaded: {explain(error)}"
        ) from None
    audit_trail.install(workspace, cluster.url(), [database.MONITOR_ROLE])
    show("Installed the DDL audit trail. Backstay watches with a read-only role.")
    with temporary_folder("ingest") as scratch:
        # If the registry is not kept, only the stage in DataHub says what is in production.
        folder = mlflow_folder or scratch
        registry, source = registry_in(folder), cluster.url(database.MONITOR_ROLE)
        with ThreadPoolExecutor() as beside:
            tables = beside.submit(catalog.ingest_postgres, cluster, datahub, scratch)
            chapter("MLflow")
            show("Training two scikit-learn models, and registering them in MLflow.")
            show("\n".join(catalog.train(source, registry, folder, with_stage=not mlflow_folder)))
            chapter("DataHub")
            where = datahub.url or "the embedded catalog (DataHub Lite)"
            show(f"Running `datahub ingest` for PostgreSQL and for MLflow, into {where}.")
            tables.result()
        catalog.ingest_mlflow(registry, datahub, scratch)


def _leave_settings(home: Path) -> None:
    """So that the commands and the control plane find what the demo has kept, its lake too."""
    lines = ['home = "."']
    lines += ['datahub.file = "datahub.db"'] * (home / "datahub.db").exists()
    lines += ['contracts.folder = "contracts"'] * (home / "contracts").exists()
    if (home / "lake.db").exists():
        lines += [f"lakes.lake.catalog.{k} = {json.dumps(v)}" for k, v in lake_in(home).items()]
    (home / "backstay.toml").write_text("\n".join(lines) + "\n", "utf-8")
    show(f"To look at all this in a browser, run `backstay ui` in {home}.")


def lake_in(folder: Path) -> dict[str, str]:
    return {"uri": f"sqlite:///{folder}/lake.db", "warehouse": f"file://{folder}/lake"}


def registry_in(folder: Path) -> str:
    return f"sqlite:///{folder / 'mlflow.db'}"


def _require_extra() -> None:
    for module in ("mlflow", "pandas", "sklearn"):
        require_extra("demo", module, "The demo, which trains real models,")


def chapter(title: str) -> None:
    show(f"\n== {title} ==", bold=True)


def show_script(introduction: str, script: str) -> None:
    show(introduction)
    show(textwrap.indent(script.strip(), "  "), "cyan")


def _choose_model(model: ModelSettings) -> ModelSettings:
    if model.name is None:
        model = ModelSettings(name=LOCAL_MODEL)
        show(f"No language model is set, so the demo will start a local one: {model.model_id}.")
        show("The first run downloads 3.4 GB, and needs 12 GB of disk for a few minutes.")
    require_model(model)
    if model.name and model.name.startswith(LOCAL_MODEL.partition("-")[0]):
        show("A model this small is a demonstration: expect weak reasoning, and do not rely on it.")
    return model
