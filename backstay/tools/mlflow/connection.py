"""Opens MLflow's client without letting it create anything, and explains its failures."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
import sqlalchemy
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.rest_utils import http_request
from sqlalchemy.exc import ArgumentError, DBAPIError

from backstay.domain.errors import BackstayError, InputError, UnavailableError
from backstay.tools.mlflow.credentials import quotable, without_credentials

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
# Where the user has set none. MLflow's own retries back off for four minutes.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "PGCONNECT_TIMEOUT": "10",
}
# To connect, and to answer. Later requests ask for more, and get MLflow's own two minutes.
_FIRST_REQUEST_SECONDS = (3, 10)
_EXAMPLES = "such as https://mlflow.example.com or sqlite:///mlflow.db"


@contextmanager
def connect(uri: str) -> Iterator[MlflowClient]:
    """Any error within the block is raised again as one of Backstay's own."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    with _explained(uri):
        mlflow.set_tracking_uri(uri)
        registry_uri = mlflow.get_registry_uri()
        tracking = registry = _checked(uri, is_registry=registry_uri == uri)
    if registry_uri != uri:
        with _explained(registry_uri):
            registry = _checked(registry_uri, is_registry=True)
    with _explained(*dict.fromkeys([uri, registry_uri])):
        mlflow.set_tracking_uri(tracking)
        mlflow.set_registry_uri(registry)
        # Older clients make a folder mlruns wherever they open a database.
        with tempfile.TemporaryDirectory() as elsewhere, chdir(elsewhere):
            client = MlflowClient(tracking, registry)
        yield client


def root_cause(error: BaseException) -> BaseException:
    """MLflow, requests and urllib3 each wrap an error in a longer one."""
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    return error


def _checked(uri: str, *, is_registry: bool) -> str:
    """The URI with any path made absolute, once it is known to lead to MLflow's data."""
    scheme = uri.partition(":")[0].partition("+")[0].lower() if ":" in uri else ""
    if uri.startswith(("databricks-uc", "uc:")):
        raise InputError(
            "Backstay cannot read a Unity Catalog registry through MLflow, whose searches leave "
            "out aliases and tags there. Use DataHub's connector for Unity Catalog."
        )
    if scheme in DATABASE_ENGINES:
        return _checked_database(uri)
    if scheme in ("http", "https"):
        check_server(uri)
    elif scheme in ("", "file") and uri != "databricks":
        return _checked_folder(uri, is_registry)
    return uri


def check_server(uri: str) -> None:
    """One small request, whose status says more than the errors of MLflow's client do."""
    shown = without_credentials(uri)
    if not _names_a_host(uri):
        raise _malformed(shown)
    response = http_request(
        get_default_host_creds(uri),
        "/api/2.0/mlflow/registered-models/search",
        "GET",
        params={"max_results": 1},
        timeout=None if _TIMEOUT in os.environ else _FIRST_REQUEST_SECONDS,
        raise_on_status=False,
    )
    status = response.status_code
    if status in (401, 403):
        raise _refused(shown, status)
    if status >= 500 or status in (408, 429):
        raise UnavailableError(
            f"MLflow at {shown} answered with HTTP {status}. Check the server's log, and try again."
        )
    is_json = response.text.lstrip().startswith("{")
    # Any other error of MLflow's own is raised again by the first search, with its reason.
    if not is_json or not (status == 200 or "error_code" in response.text):
        raise InputError(
            f"{shown} answers, but not as an MLflow server does (HTTP {status}). Give the "
            "address that MLFLOW_TRACKING_URI holds where your models are trained. If a sign-in "
            "page is in front of it, set MLFLOW_TRACKING_TOKEN."
        )


def _names_a_host(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _checked_folder(uri: str, is_registry: bool) -> str:
    folder = Path(local_file_uri_to_path(uri)).absolute()
    if not folder.is_dir():
        raise InputError(
            f"There is no folder {without_credentials(uri)}. Name an mlruns folder that exists, "
            f"or give a tracking URI, {_EXAMPLES}."
        )
    # MLflow would create these.
    for name in ("models", ".trash") if is_registry else (".trash",):
        if not (folder / name).is_dir():
            raise InputError(
                f"{folder} is not an MLflow registry: it has no folder {name}. Name the mlruns "
                f"folder in which models were registered, or give a tracking URI, {_EXAMPLES}."
            )
    return folder.as_uri()


def _checked_database(uri: str) -> str:
    """MLflow would create a missing database, fill an empty one and migrate an older one."""
    shown = without_credentials(uri)
    try:
        url = sqlalchemy.make_url(uri)
        if url.get_backend_name() == "sqlite":
            file = Path(url.database or "").absolute()
            if not file.is_file():
                raise InputError(
                    f"There is no MLflow database at {file}. Correct the URI: a relative path "
                    "follows sqlite:///, so an absolute one has four slashes."
                )
            url = url.set(database=str(file))
            uri = url.render_as_string()
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except (ArgumentError, ValueError):
        raise _malformed(shown) from None
    except ImportError as error:
        raise InputError(
            f"Reading {shown} needs the database driver {error.name}. Install it beside "
            "Backstay, or give the address of the MLflow server."
        ) from None
    with engine.connect() as connection:
        has_registry = sqlalchemy.inspect(connection).has_table("registered_models")
        found = MigrationContext.configure(connection).get_current_revision()
    if not has_registry:
        raise InputError(
            f"The database {shown} has none of MLflow's tables. Name the database that the MLflow "
            "server has as its --backend-store-uri, or give the address of that server."
        )
    needed = ScriptDirectory(str(files("mlflow.store") / "db_migrations")).get_current_head()
    if found != needed:
        raise InputError(
            f"The database {shown} belongs to another version of MLflow: its schema is {found}, "
            f"and MLflow {mlflow.__version__} needs {needed}. Give the address of its MLflow "
            "server, or install that server's version of mlflow-skinny beside Backstay."
        )
    return uri


@contextmanager
def _explained(*uris: str) -> Iterator[None]:
    shown = " and ".join(map(without_credentials, uris))
    try:
        yield
    except BackstayError:
        raise
    except Exception as error:  # noqa: BLE001  (MLflow lets its drivers' and plugins' through.)
        # The class of this error differs between releases.
        if "got unsupported URI" in str(error):
            raise InputError(
                f"MLflow does not know what kind of address {shown} is. Give a tracking URI, "
                f"{_EXAMPLES}, or install the MLflow plugin for that kind."
            ) from None
        status = error.get_http_status_code() if isinstance(error, MlflowException) else None
        if status in (401, 403):
            raise _refused(shown, status) from None
        cause = error.orig if isinstance(error, DBAPIError) else root_cause(error)
        raise UnavailableError(
            f"MLflow at {shown} could not be read: {quotable(cause, *uris)}. "
            "Check the address and that it is running, then try again."
        ) from None


def _malformed(shown: str) -> InputError:
    return InputError(
        f"{shown} is not a valid tracking URI. Write one {_EXAMPLES}, and percent-encode any "
        "special characters in its password."
    )


def _refused(shown: str, status: int) -> UnavailableError:
    return UnavailableError(
        f"MLflow at {shown} refused access (HTTP {status}). Set MLFLOW_TRACKING_TOKEN, or "
        "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, for an account that may read "
        "its models and runs."
    )
