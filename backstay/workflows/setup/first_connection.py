"""Connect a Backstay that has no settings yet. The file is written only once that has worked."""

from dataclasses import replace
from pathlib import Path

from backstay.checks.sql_names import composed
from backstay.domain.errors import InputError, QueryError, RefusedError, UnavailableError
from backstay.tools.engines import open_reader
from backstay.workflows.lineage.discover import discover
from backstay.workflows.setup.init_settings import InitOptions, initialise, settings_of
from backstay.workflows.workspace import Workspace

_SECONDS = 10


def connect(workspace: Workspace, path: Path, given: InitOptions) -> tuple[Workspace, list[str]]:
    """The workspace, which keeps the passwords that the file does not, and what is left to do."""
    if path.exists():
        raise RefusedError(f"{path} already exists. Add a source to it, and start this page again.")
    if not given.source:
        raise InputError("Give the URL of the database that holds the features.")
    read = settings_of(path, given)
    parts = {"sources": read.sources, "mlflow": read.mlflow, "datahub": read.datahub}
    connected = replace(workspace, settings=workspace.settings.model_copy(update=parts))
    try:
        with open_reader(connected.data_sources()[0], _SECONDS) as reader:
            reader.fetch(composed("SELECT 1"))
    except QueryError as error:
        raise UnavailableError(f"The database cannot be read: {error}.") from None
    if connected.has_catalog:
        discover(connected)
    return connected, [step for step in initialise(path, given) if "left out" in step]
