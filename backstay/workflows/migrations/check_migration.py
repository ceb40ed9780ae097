"""Run migrations on a copy of the structure, and report what a scan would find afterwards."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from backstay.checks.drift import compare
from backstay.checks.migration_files import Migration
from backstay.checks.reach import with_reach
from backstay.checks.safer_migration import safer_way
from backstay.checks.suppress import suppress_drift
from backstay.domain.comparison import Pair
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.finding import Finding, Scan, Severity, Unchecked
from backstay.domain.kind import Kind
from backstay.domain.migration import MigrationReport, Place, Prediction, Reach, ShippedAdaptation
from backstay.domain.protection import Owner, ProtectionMap
from backstay.domain.schema import Relation, TableName
from backstay.settings import SourceSettings
from backstay.tools.dbt.project import nodes_of
from backstay.tools.map_file import MapFile, part_for, read_map
from backstay.tools.postgres.replay import Replay
from backstay.tools.postgres.sandbox import Sandbox, sandbox_of
from backstay.tools.postgres.source import Source
from backstay.tools.postgres.structure import from_dump, from_source
from backstay.tools.schema.forecast import ExpectedDrift, Forecast
from backstay.tools.schema.outcome import watched_markers
from backstay.workflows.lineage.current_map import current_map
from backstay.workflows.migrations.adaptation import Adapter
from backstay.workflows.migrations.migration_files import Proposal
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.workflows.migrations.dbt_change import DbtChange
    from backstay.workflows.migrations.sampled_rows import SampledRows


@dataclass(frozen=True)
class Options:
    source: str | None = None
    # In place of the source's structure, and of the stored map.
    schema: Path | None = None
    map: Path | None = None
    fail_on: Severity = Severity.HIGH
    timeout_seconds: float = 60
    search_path: str | None = None
    postgres_version: int | None = None
    # This many of each table's rows may go into the copy.
    sample: int = 0


@dataclass(frozen=True)
class _Scope:
    """What a scan of the source would look at."""

    name: str
    protection: ProtectionMap | None
    # Empty where nothing is known. Then every table counts.
    watched: Collection[TableName]
    notes: tuple[str, ...]


def check_migration(workspace: Workspace, proposal: Proposal, options: Options) -> MigrationReport:
    source = _source(workspace, options)
    scope, dbt = _scope(workspace, source, options), _dbt_change(proposal, source)
    if options.sample and (options.schema or not scope.protection):
        raise InputError(
            "--sample needs the source's rows and a protected model. Leave out --dump, and run "
            "`backstay protect`."
        )
    pending, notes = proposal.pending({})
    if not (pending or dbt):
        return MigrationReport(options.fail_on, notes=tuple(notes))
    where = options.search_path, options.postgres_version
    structure = from_dump(options.schema, *where) if options.schema else from_source(source, *where)
    database = dbt.database if dbt else _dbt_database(source)
    with sandbox_of(structure, pending, workspace.say, database) as sandbox:
        pending, notes = proposal.pending(sandbox.ledgers)
        if not (pending or dbt):
            return MigrationReport(options.fail_on, notes=tuple(notes))
        notes += [*scope.notes, *(f"Missing from the copy: {why}." for why in sandbox.missing[:10])]
        if structure.version is None:
            notes.append(
                f"The dump names no version, so PostgreSQL {sandbox.version} was used. "
                "--postgres-version sets it."
            )
        report = _Trial(workspace, source, scope, options, sandbox).report(pending, dbt)
    return replace(report, notes=tuple(dict.fromkeys([*notes, *report.notes])))


@dataclass(frozen=True)
class _Trial:
    workspace: Workspace
    source: Source
    scope: _Scope
    options: Options
    sandbox: Sandbox

    def report(self, pending: list[Migration], dbt: "DbtChange | None") -> MigrationReport:
        scope, sandbox, notes = self.scope, self.sandbox, []
        protected = scope.protection.tables_in(scope.name) if scope.protection else {}
        rows = self._sampled(pending, dbt, protected)
        forecast = Forecast(sandbox, scope.watched, protected, self.source.expects_swaps)
        forecast.sampled = rows.copied if rows else ()
        adapter = Adapter(sandbox, self.source, scope.name, scope.protection, pending)
        adapter.remember(forecast.before)
        replay, in_sql = Replay(sandbox, forecast), dict[Finding, Place]()
        failure = replay.run(pending, self.options.timeout_seconds)
        if dbt and not failure:
            self.workspace.say(f"Building what has changed in {dbt.project} on the copy")
            failure, in_sql = dbt.run(sandbox, forecast, protected)
        places = {
            with_reach(replace(finding, source=scope.name), scope.protection): place
            for finding, place in {**forecast.expected.findings, **in_sql}.items()
        }
        if self.workspace.has_store:
            for finding in _restoring(self.workspace, scope.name, places, forecast.expected):
                notes.append(f"{places.pop(finding)} brings {finding.place} back to its baseline.")
        files = [migration.file for migration in pending] + ([str(dbt.project)] if dbt else [])
        order = {file: number for number, file in enumerate(files)}
        findings = sorted(
            places, key=lambda f: (order.get(places[f].file, len(files)), places[f].line)
        )
        scan = suppress_drift(
            Scan(tuple(findings)), self.source.suppressions, datetime.now(UTC).date()
        )
        damage = rows.damage() if rows and not failure else ()
        # A change of a dbt project is its own place to keep the old shape.
        adaptation = None
        if not (failure or dbt):
            adaptation = adapter.adaptation(scan.findings, forecast.expected.pairs, forecast.before)
        predictions = (_prediction(f, places[f], scope.protection) for f in scan.findings)
        return MigrationReport(
            self.options.fail_on,
            tuple(files),
            tuple(_with_adaptation(each, adaptation, adapter.obstacles) for each in predictions),
            failure,
            len(forecast.checked),
            _unchecked(sandbox, scope, forecast.checked),
            tuple(item for item in scan.suppressed if item.findings),
            (*notes, *replay.notes, *forecast.notes),
            adaptation,
            damage,
            rows.damage() if rows and adaptation else (),
        )

    def _sampled(
        self, pending: list[Migration], dbt: "DbtChange | None", protected: Collection[TableName]
    ) -> "SampledRows | None":
        if not (self.options.sample and self.scope.protection):
            return None
        from backstay.workflows.migrations.sampled_rows import SampledRows

        text = " ".join(each.script for each in pending).lower()
        changing = {name for name in protected if name.name.lower() in text or "alter type" in text}
        rows = SampledRows(self.workspace, self.sandbox, self.source, self.scope.protection)
        self.workspace.say(f"Copying up to {self.options.sample:,} rows of each table")
        rows.take(changing | (dbt.edited if dbt else set()), self.options.sample)
        return rows


def _dbt_change(proposal: Proposal, source: Source) -> "DbtChange | None":
    if not (project := proposal.dbt_project):
        return None
    from backstay.workflows.migrations.dbt_change import DbtChange

    return DbtChange(project, source.settings.dbt_manifest or project / "target/manifest.json")


def _dbt_database(source: Source) -> str | None:
    """In case the adaptation is a patch, which dbt then runs on the copy."""
    try:
        return next((node.database for node in nodes_of(source).values() if node.model), None)
    except InputError:
        return None


def _with_adaptation(
    item: Prediction, adaptation: ShippedAdaptation | None, obstacles: Mapping[TableName, str]
) -> Prediction:
    table = item.finding.table
    if item.finding.severity is Severity.LOW:
        return item
    if adaptation and table in adaptation.summaries:
        return replace(item, adaptation=adaptation.summaries[table], is_adapted=True)
    return replace(item, adaptation=f"{obstacles[table]}.") if table in obstacles else item


def export_map(workspace: Workspace, source: str | None) -> MapFile:
    name, protection = workspace.one_source(source).name, current_map(workspace)
    if protection is None:
        raise InputError(
            "There is no protection map. Set MLflow or DataHub, and run `backstay discover`."
        )
    return part_for(name, protection)


def _source(workspace: Workspace, options: Options) -> Source:
    """With a dump, the source is never connected to, but its name and suppressions still apply."""
    configured = workspace.settings.sources
    if options.source or len(configured) == 1 or (configured and not options.map):
        return workspace.one_source(options.source)
    if not options.schema:
        raise InputError("Name the database with --source URL, or give its dump with --dump.")
    unconnected = SourceSettings.model_validate({"url": ""})
    return Source(options.schema.name, unconnected, workspace.settings.contracts)


def _scope(workspace: Workspace, source: Source, options: Options) -> _Scope:
    if options.map:
        file = read_map(options.map)
        note = f"The protection map is from {file.protection.discovered_at:%Y-%m-%d}."
        return _Scope(file.source, file.protection, file.protection.tables_in(file.source), (note,))
    protection, watched, notes = None, set[TableName](), []
    # A check in someone's checkout is not to leave a store behind.
    if workspace.has_store or workspace.has_catalog:
        try:
            protection = current_map(workspace)
        except UnavailableError as error:
            protection = workspace.store.protection_map()
            if protection is None:
                raise
            notes.append(f"{error} The last protection map was used.")
        protected = protection.tables_in(source.name) if protection else {}
        watched = protected.keys() | watched_markers(workspace.store, source.name, protected).keys()
    if not (protection and protection.tables_in(source.name)):
        scope = "pinned table" if watched else "table"
        notes.append(
            f"No model is known to read {source.name}, so every {scope} is treated as equally "
            "important."
        )
    return _Scope(source.name, protection, watched, tuple(notes))


def _restoring(
    workspace: Workspace, source: str, findings: Collection[Finding], expected: ExpectedDrift
) -> list[Finding]:
    """The findings that undo drift which the source has now. A scan would not report them."""
    pinned = workspace.store.baselines.relations(source, {finding.table for finding in findings})

    def drifted(baseline: Relation, live: Relation | None) -> set[object]:
        found = compare({baseline.name: Pair(baseline, live)}).findings
        return {(finding.column, finding.constraint) for finding in found}

    mended = {
        name: drifted(baseline, pair.pinned) - drifted(baseline, pair.live)
        for name, baseline in pinned.items()
        if (pair := expected.pairs.get(name))
    }
    # A column that comes back is empty, and a rewrite is one whatever it follows.
    lasting = Kind.COLUMN_ADDED, Kind.COLUMN_REPLACED, Kind.COLUMN_REWRITTEN, Kind.TABLE_REPLACED
    return [
        finding
        for finding in findings
        if (finding.column, finding.constraint) in mended.get(finding.table, ())
        and finding.kind not in lasting
    ]


def _unchecked(
    sandbox: Sandbox, scope: _Scope, checked: Collection[TableName]
) -> tuple[Unchecked, ...]:
    def reason(name: TableName) -> str:
        why = sandbox.failed_tables.get(name)
        return f"it could not be copied: {why}" if why else "the schema has no such table or view"

    names = sorted(name for name in scope.watched or sandbox.failed_tables if name not in checked)
    return tuple(Unchecked(scope.name, name, reason(name)) for name in names)


def _prediction(finding: Finding, place: Place, protection: ProtectionMap | None) -> Prediction:
    reach, owners = list[Reach](), tuple[Owner, ...]()
    if protection:
        names = (*(effect.table for effect in finding.effects), finding.table)
        tables = [protection.table(finding.source, name) for name in names]
        paths = {route.model: route.path for table in tables if table for route in table.routes}
        reach = [Reach(m, protection.model(m.urn).owners, paths[m.urn]) for m in finding.models]
        owners = tables[-1].owners if tables[-1] else ()
    return Prediction(finding, place, tuple(reach), owners, safer_way(finding))
