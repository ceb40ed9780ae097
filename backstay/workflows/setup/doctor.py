"""Check each connection and privilege, and say what to fix."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from backstay.domain.errors import BackstayError, QueryError
from backstay.domain.protection import ProtectionMap
from backstay.settings import SourceSettings
from backstay.tools.channels import own_channels, require_channels
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.urns import short_name, tag_urn
from backstay.tools.engines import open_reader
from backstay.tools.iceberg.lake import Lake
from backstay.tools.live.source import LiveSource
from backstay.tools.llm import open_model
from backstay.tools.mlflow.registry import address
from backstay.tools.postgres import audit
from backstay.tools.postgres.privileges import read_access, read_ownership
from backstay.tools.postgres.server import OLDEST_VERSION
from backstay.tools.postgres.source import Source
from backstay.tools.schema.description import read_tables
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


OK, WARNING, FAILED = Health.OK, Health.WARNING, Health.FAILED
Notes = Iterator[tuple[Health, str]]


def doctor(workspace: Workspace, source: str | None = None) -> Iterator[Diagnosis]:
    """Writes nothing to a source or to DataHub, and makes two small model calls."""
    maps: list[ProtectionMap] = []  # Discovery adds its map, if it gets that far.
    yield from _examine("store", _store(workspace))
    if source is None:
        yield from _catalog(workspace, maps)
    try:
        sources = workspace.scanned(source)
    except BackstayError as error:
        sources = []
        yield Diagnosis("sources", FAILED, str(error), error.exit_code)
    for each in sources:
        if isinstance(each, Source):
            yield from _examine(f"source {each.name}", _source(workspace, each, maps))
        elif isinstance(each, Lake):
            yield from _examine(f"lake {each.name}", _lake(each))
        elif isinstance(each, LiveSource):
            yield from _examine(f"source {each.name}", _live_source(each))
        elif not workspace.configured:
            only = "No source is set, so only the schemas that DataHub ingests are watched."
            yield Diagnosis("sources", WARNING, only, 0)
    if source is None:
        if workspace.settings.contracts.folder.is_dir():
            yield from _examine("contracts", _contracts(workspace))
        for name in workspace.settings.pipelines:
            yield from _examine(f"pipeline {name}", _pipeline(workspace, name))
        yield from _examine("model", _model(workspace))
        yield from _examine("notifications", _notifications(workspace, maps))


def _examine(subject: str, notes: Notes) -> Iterator[Diagnosis]:
    """Each check is a generator, so it runs here, where its errors are caught."""
    try:
        for health, message in notes:
            yield Diagnosis(subject, health, message, int(health is FAILED))
    except BackstayError as error:
        message = str(error).removeprefix(f"{subject[0].upper()}{subject[1:]}: ")
        yield Diagnosis(subject, FAILED, message, error.exit_code)


def _store(workspace: Workspace) -> Notes:
    store, settings = workspace.store, workspace.settings
    store.database.check()
    yield OK, f"{store.database.name} is writable."
    if not store.database.is_new:
        yield from ((WARNING, warning) for warning in store.warnings())
    file = settings.home / STATE
    if settings.store.url and file.exists() and not store.baselines.sources():
        yield WARNING, f"It has no baselines. `backstay copy-store` copies {file} into it."


def _lake(lake: Lake) -> Notes:
    with lake.catalog() as catalog:
        if namespaces := catalog.list_namespaces():
            yield OK, f"Reached it. Namespaces: {len(namespaces):,}."
        else:
            yield WARNING, "It is empty. Check its uri, and that its writers use this name."
    if lake.trino:
        url = lake.settings.trino_url
        yield from _live_source(LiveSource(lake.name, SourceSettings.model_validate({"url": url})))


def _live_source(source: LiveSource) -> Notes:
    if tables := read_tables(source, None):
        yield OK, f"Reached {source.engine.label}. Tables and views: {len(tables):,}."
    else:
        yield (
            WARNING,
            f"{source.engine.label} shows no table in {source.database}. Check the grants.",
        )


def _catalog(workspace: Workspace, maps: list[ProtectionMap]) -> Iterator[Diagnosis]:
    reached = list(_examine("DataHub", _datahub(workspace)))
    yield from reached
    if workspace.has_catalog and not any(each.exit_code for each in reached):
        yield from _examine("discovery", _discovery(workspace, maps))
    if workspace.has_datahub and maps and maps[0].models:
        yield from _examine("DataHub", _datahub_privileges(workspace, maps[0]))


def _datahub(workspace: Workspace) -> Notes:
    if not workspace.has_catalog:
        yield (
            WARNING,
            "Neither DataHub nor MLflow is set, so no model is protected. Set url under [datahub] "
            "or uri under [mlflow].",
        )
        return
    with workspace.catalog() as catalog:
        if not workspace.has_datahub:
            yield OK, f"No DataHub is set, so incidents go into {catalog.describe()}."
            return
        yield OK, f"Reached {catalog.describe()}."
        if catalog.shows_incidents_on_models():
            yield OK, "Incidents will show on datasets and on ML models."
        else:
            yield OK, "It shows no incidents on ML models, so models will only be tagged."


def _discovery(workspace: Workspace, maps: list[ProtectionMap]) -> Notes:
    with open_estate(workspace) as estate:
        found, _ = preview(workspace, estate)
    maps.append(found)
    if workspace.settings.mlflow.uri:
        yield OK, f"Reached MLflow at {address(workspace.settings.mlflow)}."
    yield from ((FAILED, str(each)) for each in found.lost)
    yield from ((WARNING, note) for note in found.notes)
    if not found.models:
        yield WARNING, "No production model matches. Check [discovery] in the settings."
        return
    yield (OK, f"Production models: {len(found.models)}; tables and views: {len(found.tables)}.")
    if uncovered := {gap.model for gap in found.uncovered}:
        yield WARNING, f"Models with gaps: {len(uncovered)}. `backstay discover` says why."


def _datahub_privileges(workspace: Workspace, found: ProtectionMap) -> Notes:
    def lacks(urn: str, *narrower: str) -> bool:
        granted = catalog.privileges(urn)
        return granted is not None and not granted & {"EDIT_ENTITY", *narrower}

    # What does not exist yet has no owner or domain that a narrower policy could match.
    def denied(purpose: str, grant: str = "Edit Entity on all resources") -> str:
        return f"The token may not {purpose}. In a DataHub policy, grant it {grant}."

    tag = tag_urn(workspace.settings.datahub.tag)
    with workspace.catalog() as catalog:
        if lacks("urn:li:incident:backstay"):
            yield FAILED, denied("write incidents")
        if lacks(tag) and not catalog.read([tag], ["tagProperties"]):
            yield FAILED, denied(f"create the tag {short_name(tag)}")
        if lacks("urn:li:assertion:backstay"):
            yield WARNING, denied("write assertions, which only contracts need")
        if lacks(model := found.models[0].urn, "EDIT_ENTITY_TAGS"):
            yield FAILED, denied(f"tag models (tried {short_name(model)})", "Edit Tags")
        if found.tables and lacks(found.tables[0].urn):
            purpose = f"update an accepted schema (tried {short_name(found.tables[0].urn)})"
            yield FAILED, denied(purpose, "Edit Entity")


def _source(workspace: Workspace, source: Source, maps: list[ProtectionMap]) -> Notes:
    tables = {t.name for found in maps for t in found.tables if t.source == source.name}
    markers = workspace.store.baselines.markers(source.name)
    tables |= {name for name, marker in markers.items() if marker.by_hand and not marker.retired}
    with source.reading() as connection:
        access, trail = read_access(connection, tables), audit.state(connection)
    if access.version < OLDEST_VERSION:
        yield FAILED, f"PostgreSQL {access.version} is older than {OLDEST_VERSION}."
        return
    yield OK, f"Reached PostgreSQL {access.version} as {access.role}."
    if source.settings.repair_url:
        with source.for_repairs.reading() as connection:
            owned = read_ownership(connection, tables)
        if owned.is_replica:
            yield FAILED, "repair_url names a replica. Set it to the primary."
        elif owned.foreign:
            listed = ", ".join(owned.foreign[:20])
            yield (WARNING, f"The role in repair_url cannot repair {listed}: it is not the owner.")
        else:
            yield OK, "The role in repair_url owns every watched table and view."
    if access.is_superuser:
        yield WARNING, "The role is a superuser. Watching needs only a read-only role."
    if access.missing_grants:
        grants = " ".join(access.missing_grants[:20])
        yield WARNING, f"Scans work, but impact cannot be counted until you run: {grants}"
    if hidden := ", ".join(access.row_secured[:20]):
        advice = f"To count the impact there, run: ALTER ROLE {access.role} BYPASSRLS;"
        yield WARNING, f"Row security hides rows of {hidden}. {advice}"
    if trail is audit.AuditState.READY:
        yield OK, "The DDL audit trail is installed."
    else:
        command = f"backstay audit install --source SUPERUSER_URL --reader {access.role}"
        advice = f"To learn who changes what, run: {command}"
        yield WARNING, f"The optional DDL audit trail is {trail}. {advice}"


def _contracts(workspace: Workspace) -> Notes:
    library = ContractFolder(workspace.settings.contracts)
    placed = [p for p in library.placed(workspace.configured) if p.contract.is_in_force]
    if placed:
        library.owners()
    library.suppressions()
    yield OK, f"The contracts are valid. In force: {len(placed):,}."
    for each in placed:
        if each.source:
            tables = [table.table for table in each.contract.tables]
            yield from _unreadable(each.source, tables, each.schema)
        elif not each.skipped:
            yield FAILED, each.homeless


def _pipeline(workspace: Workspace, name: str) -> Notes:
    pipeline = workspace.settings.pipelines[name]
    source = workspace.one_source(pipeline.source, f"source under [pipelines.{name}]")
    tables = [pipeline.input, *filter(None, [pipeline.output])]
    # Only a warning, since a staging table may not exist between loads.
    problems = [(WARNING, why) for _, why in _unreadable(source, tables, "public")]
    yield from problems or [(OK, "Its tables can be read.")]


def _unreadable(source: DataSource, tables: list[str], schema: str) -> Notes:
    with open_reader(source, _SECONDS) as reader:
        for table in tables:
            try:
                reader.readable(table, schema)
            except QueryError as error:
                yield FAILED, f"In {source.name}, {error}."


class _Ready(BaseModel):
    model_config = ConfigDict(extra="forbid")
    ready: bool


def _model(workspace: Workspace) -> Notes:
    if workspace.settings.model.name is None:
        yield WARNING, "No language model is set, so `respond` cannot run. Set name under [model]."
        return
    with open_model(workspace.settings.model, workspace.say) as model:
        model.answer("Reply in JSON.", "ready: true or false.", _Ready, lambda call: None)
        yield OK, f"{model.name} answers in structured output."
        if model.is_small or not workspace.settings.agents.max_tool_calls:
            return
        tool = {"name": "ping", "description": "Checks the connection."}
        errors: list[str | None] = []
        from backstay.tools.llm.tool_loop import ToolLoop

        loop = ToolLoop(
            model,
            "Use the tools that you are given.",
            "Call ping.",
            [tool | {"parameters": {"type": "object", "properties": {}}}],
            lambda call: errors.append(call.error),
        )
        if any(
            call.name == tool["name"] and call.arguments is not None for call in loop.next_calls()
        ):
            yield OK, f"{model.name} calls tools."
            return
        yield (
            WARNING,
            f"The language model was asked to call a tool, but {errors[-1] or 'it called none'}. "
            "The agents will have only the evidence that their code gathers. Set another language "
            "model, or set max_tool_calls = 0 under [agents] to stop asking.",
        )


def _notifications(workspace: Workspace, maps: list[ProtectionMap]) -> Notes:
    settings = workspace.settings.notifications
    if not settings.fallback:
        yield (
            WARNING,
            "No channel is set, so nobody is notified. Set fallback under [notifications].",
        )
        return
    require_channels(settings)
    yield OK, "Every URL is well-formed. `backstay notify --test` sends a message."
    owners = {owner for found in maps for model in found.models for owner in model.owners}
    owners |= {owner for found in maps for table in found.tables for owner in table.owners}
    if names := sorted(owner.name for owner in owners if not own_channels(settings, owner)):
        yield WARNING, f"Only the fallback route reaches {', '.join(names[:20])}."
