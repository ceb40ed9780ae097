"""A model's input columns, from its MLmodel file. The model itself is never fetched."""

import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from urllib.parse import urlsplit

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import MlflowHostCreds, http_request

from backstay.tools.mlflow.connection import check_server, root_cause
from backstay.tools.mlflow.credentials import quotable, without_credentials
from backstay.tools.mlflow.model_files import input_names

_STORES_AT_ONCE = 8
_FILES_AT_ONCE = 4
# A store that has not answered for this long is asked no more.
_PATIENCE_SECONDS = 15
# Signatures only help to suggest tables, so they must not use up the time for the answer.
_SHARE_OF_TIME_LEFT = 0.8
# Not 500, which is how older servers say that a file is missing.
_WORTH_A_RETRY = (429, 502, 503)
_STORE = re.compile(r"[\w+.-]+:(//[^/]*)?|")
# MLflow passes on the errors of each store's own library, as text.
_MISSING = re.compile(r"\b404\b|not ?found|no ?such ?(file|key|artifact)", re.IGNORECASE)


@dataclass(frozen=True)
class Signature:
    columns: tuple[str, ...] = ()
    problem: str | None = None


class _FileError(Exception):
    """The store answered, but this file cannot be used. Its text is a phrase."""


class _StoreError(Exception):
    """The store failed, and may fail for its other files too. Its text is a phrase."""


def read_signatures(
    locations: Iterable[str], tracking_uri: str, deadline: float
) -> dict[str, Signature]:
    """One for each location. Only a failure of the tracking server is raised."""
    by_store = defaultdict(list)
    for location in sorted(locations):
        store = _STORE.match(location)
        by_store[store and store[0]].append(location)
    stop_at = time.monotonic() + (deadline - time.time()) * _SHARE_OF_TIME_LEFT
    with ThreadPoolExecutor(_STORES_AT_ONCE) as pool:
        stores = pool.map(lambda some: _from_store(some, tracking_uri, stop_at), by_store.values())
        return {location: found for store in stores for location, found in store.items()}


def _from_store(locations: list[str], tracking_uri: str, stop_at: float) -> dict[str, Signature]:
    found: dict[str, Signature] = {}
    pool = ThreadPoolExecutor(_FILES_AT_ONCE)
    asked = {pool.submit(_columns, location, tracking_uri): location for location in locations}
    finished: SimpleQueue[Future[tuple[str, ...]]] = SimpleQueue()
    for future in asked:
        future.add_done_callback(finished.put)
    answered_at, why = time.monotonic(), "the artifact store did not answer in time"
    try:
        while len(found) < len(locations):
            seconds = min(answered_at + _PATIENCE_SECONDS, stop_at) - time.monotonic()
            try:
                future = finished.get(timeout=max(seconds, 0))
                found[asked[future]] = Signature(future.result())
            except Empty:
                break
            except _StoreError as error:
                why = str(error)
                found[asked[future]] = _unread(asked[future], why)
                continue
            except _FileError as error:
                found[asked[future]] = _unread(asked[future], str(error))
            answered_at = time.monotonic()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return {location: found.get(location) or _unread(location, why) for location in locations}


def _unread(location: str, why: str) -> Signature:
    shown = without_credentials(location)
    return Signature(problem=f"Its signature could not be read from {shown}: {why}.")


def _columns(location: str, tracking_uri: str) -> tuple[str, ...]:
    if location.lower().startswith("mlflow-artifacts:"):
        try:
            location = MlflowArtifactsRepository.resolve_uri(location, tracking_uri)
        except (MlflowException, ValueError):
            raise _FileError("only the MLflow server can fetch it, so give that address") from None
    is_http = location.lower().startswith(("http:", "https:"))
    document = _over_http(location, tracking_uri) if is_http else _downloaded(location)
    try:
        return input_names(document)
    except ValueError:
        raise _FileError("its MLmodel file is not valid") from None


def _over_http(url: str, tracking_uri: str) -> bytes:
    """One request, where download_artifacts makes several and hides their status."""
    credentials = get_default_host_creds(url)
    is_tracking_server = _host(url) == _host(tracking_uri)
    if not is_tracking_server:
        # Whoever registers a version chooses this address, and must not get the credentials.
        credentials = MlflowHostCreds(
            url,
            ignore_tls_verification=credentials.ignore_tls_verification,
            server_cert_path=credentials.server_cert_path,
        )
    try:
        response = http_request(
            credentials, "/MLmodel", "GET", retry_codes=_WORTH_A_RETRY, raise_on_status=False
        )
    except MlflowException as error:
        if is_tracking_server:
            check_server(tracking_uri)
        raise _StoreError(quotable(root_cause(error), url)) from None
    status = response.status_code
    if status == 200:
        return bytes(response.content)
    # The trouble may be the server's own, or only that of the store behind it.
    if is_tracking_server and status in (401, *_WORTH_A_RETRY):
        check_server(tracking_uri)
    if status == 404:
        raise _FileError("there is no MLmodel file")
    kind = _StoreError if status >= 500 or status in _WORTH_A_RETRY else _FileError
    raise kind(f"the server answered with HTTP {status}")


def _host(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise _FileError("that is not a valid address") from None
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _downloaded(location: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        try:
            file = download_artifacts(f"{location.rstrip('/')}/MLmodel", dst_path=folder)
            return Path(file).read_bytes()
        except ImportError as error:
            raise _StoreError(f"that store needs the Python package {error.name}") from None
        except Exception as error:  # noqa: BLE001  (Each store's library has errors of its own.)
            if _MISSING.search(str(error)):
                raise _FileError("there is no MLmodel file") from None
            raise _StoreError(quotable(root_cause(error), location)) from None
