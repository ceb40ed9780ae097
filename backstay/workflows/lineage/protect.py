"""Let Backstay run a model. One that no registry knows is put on the protection map too."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import cast

from backstay.domain.errors import InputError
from backstay.domain.goal import MAX_FEATURES
from backstay.domain.protection import AllowedModel, FoundBy, Level, Model, ProtectionMap
from backstay.domain.registry import ModelVersion, Registry
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.catalog import Catalog, Entity
from backstay.tools.datahub.urns import escape, short_name
from backstay.tools.mlflow.credentials import without_credentials
from backstay.tools.mlflow.model_files import local_folder, model_files
from backstay.workflows.lineage.build_map import MapBuilder
from backstay.workflows.lineage.current_map import current_map
from backstay.workflows.lineage.discover import DISCOVERY_LOCK
from backstay.workflows.lineage.estate import Estate
from backstay.workflows.lineage.warehouse import Warehouse
from backstay.workflows.workspace import Workspace

_REGISTERED = re.compile(r"models:/+([^/@]+)")


@dataclass(frozen=True)
class ProtectRequest:
    """The arguments of `backstay protect`. An option that is None keeps its earlier value."""

    # A protected model's name, an MLflow URI or a folder.
    model: str
    actor: str
    reads: str | None = None
    source: str | None = None
    time_column: str | None = None
    features: tuple[str, ...] = ()
    name: str | None = None
    python: str | None = None
    endpoint: str | None = None


class _NoCatalog:
    """The part of a catalog that a map is built from, with nothing in it."""

    def search(self, entity_type: str, platforms: Sequence[str]) -> list[str]:
        return []

    def read(self, urns: Collection[str], aspects: Sequence[str]) -> dict[str, Entity]:
        return {}

    def producers(self, datasets: Collection[str]) -> dict[str, list[str]]:
        return {}


def proposed(workspace: Workspace, request: ProtectRequest) -> tuple[AllowedModel, ProtectionMap]:
    """The permission, and the part of the map that is this model's. Nothing is stored."""
    known = current_map(workspace) or ProtectionMap(datetime.now(UTC))
    name = _name_of(request, known)
    same = [model for model in known.models if model.name == name]
    part = known.without({model.urn for model in known.models if model not in same})
    if same and same[0].urn not in known.unregistered:
        _require_as_discovered(request, name, part)
    elif request.reads or request.features or (request.model != name) or not same:
        part = _own_map(workspace, request, name, part)
    now = datetime.now(UTC)
    earlier = workspace.store.allowed_models.all().get(name, AllowedModel(name, request.actor, now))
    allowed = replace(earlier, by=request.actor, at=now)
    if request.python and request.endpoint:
        raise InputError("Give --python or --endpoint, but not both.")
    if request.python:
        allowed = replace(allowed, python=_python(request.python), endpoint=None)
    elif request.endpoint:
        allowed = replace(allowed, python=None, endpoint=_endpoint(request.endpoint))
    if request.time_column is not None:
        column = "" if request.time_column.lower() == "none" else request.time_column
        allowed = replace(allowed, time_column=column)
    return allowed, part


def save(workspace: Workspace, allowed: AllowedModel, part: ProtectionMap) -> None:
    store = workspace.store
    with store.lock(DISCOVERY_LOCK), store.transaction():
        store.allowed_models.save(allowed)
        if part.unregistered:
            known = store.protection_map() or ProtectionMap(datetime.now(UTC))
            store.save_protection_map(known.without(part.unregistered).joined(part))


def withdraw(workspace: Workspace, given: str) -> str:
    """Stops running a model, and gives its name. A discovered model's features stay watched."""
    store = workspace.store
    with store.lock(DISCOVERY_LOCK), store.transaction():
        known = store.protection_map() or ProtectionMap(datetime.now(UTC))
        allowed = store.allowed_models.all()
        name = given if given in allowed else _name_of(ProtectRequest(given, ""), known)
        if name not in allowed:
            listed = ", ".join(allowed) or "none"
            raise InputError(f"{given} is not protected. These are: {listed}.")
        store.allowed_models.remove(name)
        if own := {model.urn for model in known.models if model.name == name} & known.unregistered:
            store.save_protection_map(known.without(own))
    return name


def _name_of(request: ProtectRequest, known: ProtectionMap) -> str:
    if request.name or request.model in {model.name for model in known.models}:
        return request.name or request.model
    if registered := _REGISTERED.match(request.model):
        return registered[1]
    place = _place_of(request.model)
    own = [m for m in known.models if m.urn in known.unregistered]
    if same := [model.name for model in own if model.artifact_uri == place]:
        return same[0]
    name = place.rstrip("/").rpartition("/")[2]
    if name in {model.name for model in known.models}:
        raise InputError(f"Another model is called {name}. Give this one a name with --name.")
    return name


def _place_of(model: str) -> str:
    if model.strip() != without_credentials(model):
        raise InputError(
            "Give the model's address without a password or parameters, since it is stored."
        )
    return os.path.normpath(folder) if (folder := local_folder(model)) else model


def _require_as_discovered(request: ProtectRequest, name: str, part: ProtectionMap) -> None:
    read = [t.name for t in part.tables if part.features_in(t)]
    is_other = request.reads and not any(table.is_called(request.reads) for table in read)
    if request.features or is_other:
        raise InputError(
            f"Discovery has found {name}, which reads {', '.join(map(str, read)) or 'no table'}, "
            "and its signature names its features. To add a table, use `backstay link`."
        )
    if request.model != name and not _REGISTERED.match(request.model):
        raise InputError(
            f"Discovery has found another model called {name}. Give this one a name with --name."
        )
    if not read and part.level_of(part.models[0].urn) is Level.CATALOG:
        raise InputError(
            f"Backstay knows the tables of {name} only from DataHub, so it has no rows to run the "
            "model on. Add a source that reaches them, as docs/platforms.md shows."
        )
    if not read:
        raise InputError(
            f"No table is known to hold the features of {name}. It needs a signature that names "
            "its inputs, and a table with those columns. `backstay discover` says what is missing."
        )


def _own_map(
    workspace: Workspace, request: ProtectRequest, name: str, before: ProtectionMap
) -> ProtectionMap:
    """The map of a model that no registry knows."""
    earlier = before.models[0] if before.models else None
    uri = earlier.artifact_uri if earlier and request.model == name else _place_of(request.model)
    reads = request.reads or next(
        (str(t.name) for t in before.tables if before.features_in(t)), None
    )
    if not reads:
        raise InputError(
            f"Discovery has found no model called {request.model}. If that is a folder or an "
            "MLflow URI, say which table holds its features, with --reads SCHEMA.TABLE."
        )
    if request.endpoint and request.features:
        uri = None
    signature = request.features or _signature(workspace, uri, earlier)
    if len(signature) > MAX_FEATURES:
        raise InputError(
            f"The model has {len(signature):,} features, and the limit is {MAX_FEATURES:,}."
        )
    urn = f"urn:li:mlModel:(urn:li:dataPlatform:backstay,{escape(name)},PROD)"
    version = ModelVersion(name, None, urn, signature=signature, artifact_uri=uri)
    part = _traced(workspace, workspace.data_sources(request.source), version, reads)
    tables = (replace(table, is_catalogued=workspace.has_catalog) for table in part.tables)
    models = (replace(model, found_by=(FoundBy.PROTECT,)) for model in part.models)
    return replace(part, models=tuple(models), tables=tuple(tables))


def _signature(workspace: Workspace, uri: str | None, earlier: Model | None) -> tuple[str, ...]:
    inputs: tuple[str, ...] = ()
    if uri:
        with model_files(uri, workspace.settings.mlflow) as files:
            inputs = files.inputs
    if inputs := inputs or (earlier.signature if earlier else ()):
        return inputs
    raise InputError(
        "The model has no signature that names its inputs. List their columns in the model's "
        "order, as in --features age,income."
    )


def _traced(
    workspace: Workspace, sources: list[DataSource], version: ModelVersion, reads: str
) -> ProtectionMap:
    catalog = cast(Catalog, _NoCatalog())
    warehouse = Warehouse(sources, workspace.store, catalog)
    estate = Estate(catalog, Registry((version,)), warehouse, sources)
    found = estate.tables_called(reads)
    if len(found) != 1:
        candidates = " or ".join(map(short_name, found[:5]))
        problem = f"could be {candidates}" if found else "is not a table or a view"
        places = ", ".join(source.name for source in sources)
        raise InputError(f"{reads} {problem} in {places}. Name it as SCHEMA.TABLE.")
    columns = warehouse.columns_of(found[0])
    if missing := [name for name in version.signature if name.lower() not in columns]:
        raise InputError(
            f"{reads} lacks these inputs of the model: {', '.join(missing[:10])}. Name a table or "
            "a view that has a column for each input."
        )
    return MapBuilder(estate, {version.name: found}, ()).build()


def _python(given: str) -> str:
    if not (found := shutil.which(given)):
        raise InputError(
            f"{given} is not a program. Name an interpreter, such as .venv/bin/python."
        )
    # Symbolic links are not resolved, since a virtual environment's Python is one.
    return os.path.abspath(found)  # noqa: PTH100


def _endpoint(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")) or url != without_credentials(url):
        raise InputError(
            "Give the endpoint as an http:// or https:// address with no password and no "
            "parameters. A token goes into scoring.token."
        )
    return url
