"""Check each connection and privilege, and say what to fix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from pydantic import BaseModel, ConfigDict

from backstay.domain.errors import BackstayError, QueryError
from backstay.domain.protection import ProtectionMap
from backstay.tools.channels import own_channels, require_channels
from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.urns import short_name, tag_urn
from backstay.tools.engines import open_reader
from backstay.tools.iceberg.lake import Lake
from backstay.tools.llm import open_model
from backstay.tools.mlflow.registry import address
from backstay.tools.origin import Origin
from backstay.tools.postgres import audit
from backstay.tools.postgres.privileges import read_access, read_ownership
from backstay.tools.postgres.server import OLDEST_VERSION
from backstay.tools.postgres.source import Source
from backstay.tools.store.sqlite import STATE
from backstay.workflows.contracts.folder import ContractFolder
from backstay.workflows.lineage.discover import preview
from backstay.workflows.lineage.estate import open_estate
from backstay.workflows.workspace import Workspace

_SECONDS = 60


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    health: Health
    message: str
    exit_code: int = 0


Notes = Iterator[tuple[Health, str]]


def doctor(workspace: Workspace, source: str | None = None) -> Iterator[Diagnosis]:
    """Writes nothing to a source or to DataHub, and makes two small model calls."""
    maps: list[ProtectionMap] = []
    yield from _examine("store", partial(_store, workspace))
    if source is None:
        yield from _catalog(workspace, maps)
    try:
        sources = workspace.origins(source)
    except BackstayError as error:
        sources = []
        yield Diagnosis("sources", Health.FAILED, str(error), error.exit_code)
    for each in sources:
        if isinstance(each, Source):
            yield from _examine(f"source {each.name}", partial(_source, workspace, each, maps))
        elif isinstance(each, Lake):
            yield from _examine(f"lake {each.name}", partial(_lake, each))
    if source is None:
        if workspace.settings.contracts.folder.is_dir():
            yield from _examine("contracts", partial(_contracts, workspace))
        for name in workspace.settings.pipelines:
            yield from _examine(f"pipeline {name}", partial(_pipeline, workspace, name))
        yield from _examine("model", partial(_model, workspace))
        yield from _examine("notifications", partial(_notifications, workspace, maps))


def _examine(subject: str, notes: Callable[[], Notes]) -> Iterator[Diagnosis]:
    try:
        for health, message in notes():
            yield Diagnosis(subject, health, message, int(health is Health.FAILED))
    except BackstayError as error:
        message = str(error).removeprefix(f"{subject[0].upper()}{subject[1:]}: ")
        yield Diagnosis(subject, Health.FAILED, message, error.exit_code)


def _store(workspace: Workspace) -> Notes:
    store, settings = workspace.store, workspace.settings
    store.database.check()
    yield Health.OK, f"{store.database.name} is writable."
    if not store.database.is_new:
        yield from ((Health.WARNING, warning) for warning in store.warnings())
    if settings.store.url and (settings.home / STATE).exists() and not store.baselines.sources():
        yield (
            Health.WARNING,
            f"It has no baselines. `backstay copy-store` copies {settings.home / STATE} into it.",
        )


def _lake(lake: Lake) -> Notes:
    with lake.catalog() as catalog:
        if namespaces := catalog.list_namespaces():
            yield Health.OK, f"Reached it. Namespaces: {len(namespaces):,}."
        else:
            yield Health.WARNING, "It is empty. Check its uri, and that its writers use this name."


def _catalog(workspace: Workspace, maps: list[ProtectionMap]) -> Iterator[Diagnosis]:
    reached = list(_examine("DataHub", partial(_datahub, workspace)))
    yield from reached
    if workspace.has_catalog and not any(each.exit_code for each in reached):
        yield from _examine("discovery", partial(_discovery, workspace, maps))
    if workspace.has_datahub and maps and maps[0].models:
        yield from _examine("DataHub", partial(_may_write, workspace, maps[0]))


def _datahub(workspace: Workspace) -> Notes:
    if not workspace.has_catalog:
        yield (
            Health.WARNING,
            "None is set, and no MLflow either, so no model is protected. Set url under [datahub] "
            "or uri under [mlflow].",
        )
        return
    with workspace.catalog() as catalog:
        if not workspace.has_datahub:
            yield Health.OK, f"None is set, so incidents go into {catalog.describe()}."
            return
        yield Health.OK, f"Reached {catalog.describe()}."
        if catalog.shows_incidents_on_models():
            yield Health.OK, "Incidents will show on datasets and on ML models."
        else:
            yield Health.OK, "It shows no incidents on ML models, so models will only be tagged."


def _discovery(workspace: Workspace, maps: list[ProtectionMap]) -> Notes:
    with open_estate(workspace) as estate:
        found, _ = preview(workspace, estate)
    maps.append(found)
    if workspace.settings.mlflow.uri:
        yield Health.OK, f"Reached MLflow at {address(workspace.settings.mlflow)}."
    yield from ((Health.FAILED, str(each)) for each in found.lost)
    yield from ((Health.WARNING, note) for note in found.notes)
    if not found.models:
        yield Health.WARNING, "No production model matches. Check [discovery] in the settings."
        return
    yield (
        Health.OK,
        f"Production models: {len(found.models)}; tables and views: {len(found.tables)}.",
    )
    if uncovered := {gap.model for gap in found.uncovered}:
        yield Health.WARNING, f"Models with gaps: {len(uncovered)}. `backstay discover` says why."


def _may_write(workspace: Workspace, found: ProtectionMap) -> Notes:
    with workspace.catalog() as catalog:
        yield from _datahub_privileges(catalog, found, tag_urn(workspace.settings.datahub.tag))


def _datahub_privileges(catalog: Catalog, found: ProtectionMap, tag: str) -> Notes:
    def lacks(urn: str, *narrower: str) -> bool:
        granted = catalog.privileges(urn)
        return granted is not None and not granted & {"EDIT_ENTITY", *narrower}

    def denied(purpose: str, grant: str) -> str:
        return f"The token may not {purpose}. In a DataHub policy, grant it {grant}."

    # What does not exist yet has no owner or domain that a narrower policy could match.
    everywhere = "Edit Entity on all resources"
    if lacks("urn:li:incident:backstay"):
        yield Health.FAILED, denied("write incidents", everywhere)
    if lacks(tag) and not catalog.read([tag], ["tagProperties"]):
        yield Health.FAILED, denied(f"create the tag {short_name(tag)}", everywhere)
    if lacks("urn:li:assertion:backstay"):
        yield Health.WARNING, denied("write assertions, which only contracts need", everywhere)
    for model in found.models[:1]:
        if lacks(model.urn, "EDIT_ENTITY_TAGS"):
            yield Health.FAILED, denied(f"tag models (tried {short_name(model.urn)})", "Edit Tags")
    for table in found.tables[:1]:
        if lacks(table.urn):
            purpose = f"update an accepted schema (tried {short_name(table.urn)})"
            yield Health.FAILED, denied(purpose, "Edit Entity")


def _source(workspace: Workspace, source: Source, maps: list[ProtectionMap]) -> Notes:
    tables = {t.name for found in maps for t in found.tables if t.source == source.name}
    markers = workspace.store.baselines.markers(source.name)
    tables |= {name for name, marker in markers.items() if marker.by_hand and not marker.retired}
    with source.reading() as connection:
        access, trail = read_access(connection, tables), audit.state(connection)
    if access.version < OLDEST_VERSION:
        yield Health.FAILED, f"PostgreSQL {access.version} is older than {OLDEST_VERSION}."
        return
    yield Health.OK, f"Reached PostgreSQL {access.version} as {access.role}."
    if source.settings.repair_url:
        with source.for_repairs.reading() as connection:
            owned = read_ownership(connection, tables)
        if owned.is_replica:
            yield Health.FAILED, "repair_url names a replica. Set it to the primary."
        elif owned.foreign:
            listed = ", ".join(owned.foreign[:20])
            yield (
                Health.WARNING,
                f"The role in repair_url cannot repair {listed}: it is not the owner.",
            )
        else:
            yield Health.OK, "The role in repair_url owns every watched table and view."
    if access.is_superuser:
        yield Health.WARNING, "The role is a superuser. Watching needs only a read-only role."
    if access.missing_grants:
        grants = " ".join(access.missing_grants[:20])
        yield Health.WARNING, f"Scans work, but impact cannot be counted until you run: {grants}"
    if access.row_secured:
        yield (
            Health.WARNING,
            (
                f"Row security hides rows of {', '.join(access.row_secured[:20])}, so impact there "
                f"cannot be counted until you run: ALTER ROLE {access.role} BYPASSRLS;"
            ),
        )
    if trail is audit.AuditState.READY:
        yield Health.OK, "The DDL audit trail is installed."
    else:
        yield (
            Health.WARNING,
            (
                f"The optional DDL audit trail is {trail}. To learn who changes what, run: "
                f"backstay audit install --source SUPERUSER_URL --reader {access.role}"
            ),
        )


def _contracts(workspace: Workspace) -> Notes:
    library = ContractFolder(workspace.settings.contracts)
    placed = [p for p in library.placed(workspace.configured) if p.contract.is_in_force]
    if placed:
        library.owners()
    library.suppressions()
    yield Health.OK, f"They parse. In force: {len(placed):,}."
    for each in placed:
        if each.source:
            yield from _unreadable(
                each.source, [t.table for t in each.contract.tables], each.schema
            )
        elif not each.skipped:
            yield Health.FAILED, each.homeless


def _pipeline(workspace: Workspace, name: str) -> Notes:
    pipeline = workspace.settings.pipelines[name]
    source = workspace.one_source(pipeline.source, f"source under [pipelines.{name}]")
    tables = [pipeline.input, *filter(None, [pipeline.output])]
    # Only a warning, since a staging table may not exist between loads.
    problems = [(Health.WARNING, why) for _, why in _unreadable(source, tables, "public")]
    yield from problems or [(Health.OK, "Its tables can be read.")]


def _unreadable(origin: Origin, tables: list[str], schema: str) -> Notes:
    with open_reader(origin, _SECONDS) as reader:
        for table in tables:
            try:
                reader.readable(table, schema)
            except QueryError as error:
                yield Health.FAILED, f"In {origin.name}, {error}."


class _Ready(BaseModel):
    model_config = ConfigDict(extra="forbid")
    ready: bool


def _model(workspace: Workspace) -> Notes:
    if workspace.settings.model.name is None:
        yield Health.WARNING, "None is set, so `respond` cannot run. Set name under [model]."
        return
    with open_model(workspace.settings.model, workspace.say) as model:
        model.answer("Reply in JSON.", "ready: true or false.", _Ready, lambda call: None)
        yield Health.OK, f"{model.name} answers in structured output."
        if not (model.calls_tools and workspace.settings.agents.max_tool_calls):
            return
        tool = {"name": "ping", "description": "Checks the connection."}
        errors: list[str | None] = []
        calls = model.choose_tools(
            "Use the tools that you are given.",
            "Call ping.",
            [tool | {"parameters": {"type": "object", "properties": {}}}],
            lambda call: errors.append(call.error),
        )
        if any(name == tool["name"] for name, _ in calls):
            yield Health.OK, f"{model.name} calls tools."
            return
        yield (
            Health.WARNING,
            (
                f"Asked to call a tool, {errors[-1] or 'it called none'}. The agents will have "
                "only the evidence that their code gathers. Set another model, or set "
                "max_tool_calls = 0 under [agents] to stop asking."
            ),
        )


def _notifications(workspace: Workspace, maps: list[ProtectionMap]) -> Notes:
    settings = workspace.settings.notifications
    if not settings.fallback:
        yield Health.WARNING, "None are set, so nobody is told. Set fallback under [notifications]."
        return
    require_channels(settings)
    yield Health.OK, "Every URL is well-formed. `backstay notify --test` sends a message."
    owners = {owner for found in maps for model in found.models for owner in model.owners}
    owners |= {owner for found in maps for table in found.tables for owner in table.owners}
    if names := sorted(owner.name for owner in owners if not own_channels(settings, owner)):
        yield Health.WARNING, f"Only the fallback route reaches {', '.join(names[:20])}."
