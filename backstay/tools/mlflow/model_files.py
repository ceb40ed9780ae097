"""A model's folder on this machine. Fetching it needs credentials, and runs none of its code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from backstay.domain.errors import InputError
from backstay.settings import MlflowSettings
from backstay.tools.mlflow.registry import download_model
from backstay.tools.system.temporary import temporary_folder


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    # Its MLmodel file holds an id that is new for each model that is saved.
    version: str
    # Empty where the signature is missing, or names no columns.
    inputs: tuple[str, ...]


def local_folder(uri: str) -> Path | None:
    if uri.startswith("file:"):
        return Path(unquote(urlsplit(uri).path))
    return None if ":/" in uri else Path(uri).expanduser().absolute()


@contextmanager
def model_files(uri: str, settings: MlflowSettings) -> Iterator[ModelFiles]:
    if folder := local_folder(uri):
        yield _described(folder, uri)
        return
    with temporary_folder("download") as scratch:
        yield _described(download_model(settings, uri, scratch), uri)


def input_names(document: bytes) -> tuple[str, ...]:
    """The inputs that an MLmodel file names. Raises ValueError if the file is not valid."""
    try:
        loaded = yaml.load(document, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        inputs = json.loads((loaded.get("signature") or {}).get("inputs") or "[]")
        if any(each.get("type") == "tensor" or each.get("name") in (None, "") for each in inputs):
            return ()
        return tuple(str(each["name"]) for each in inputs)
    except (yaml.YAMLError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError from error


def _described(folder: Path, uri: str) -> ModelFiles:
    try:
        document = (folder / "MLmodel").read_bytes()
        return ModelFiles(folder, hashlib.sha256(document).hexdigest()[:12], input_names(document))
    except OSError as error:
        raise InputError(
            f"{uri} has no MLmodel file that can be read ({error.strerror}). Name the folder that "
            "MLflow saved the model in, or a URI such as models:/NAME@champion."
        ) from None
    except ValueError:
        raise InputError(f"The MLmodel file of {uri} is not valid. Save the model again.") from None
