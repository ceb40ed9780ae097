"""Move a baseline on purpose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from backstay.checks.drift.constraints import successor_of
from backstay.checks.foreign_types import STRUCT
from backstay.domain.baseline import SchemaEdit
from backstay.domain.case import Case
from backstay.domain.errors import InputError, RefusedError, UnavailableError
from backstay.domain.finding import Finding, Severity
from backstay.domain.history import Status
from backstay.domain.kind import Kind
from backstay.domain.people import require_reason
from backstay.domain.protection import Level
from backstay.domain.repair import Repair
from backstay.domain.schema import Column, Relation, TableName
from backstay.playbooks import accept_change
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.urns import is_postgres
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.source import Source
from backstay.tools.schema.inspection import inspect_source
from backstay.tools.schema.outcome import Inspection
from backstay.tools.store import Store
from backstay.tools.store.baselines import Pin
from backstay.workflows.cases.drift_cases import reconcile_scan
from backstay.workflows.cases.stale_decisions import ShownState, require_as_seen
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.workspace import Workspace

Edits = list[tuple[str, Column | None]]


@dataclass(frozen=True)
class AcceptResult:
    findings: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    written: WriteBack


@dataclass(frozen=True)
class Acceptance:
    """New baselines, the table's own first, and the edits to its schema in DataHub."""

    pins: tuple[Pin, ...] = ()
    edits: tuple[tuple[str, Column | None], ...] = ()

    def record(
        self, workspace: Workspace, source: str, name: TableName, *, actor: str, reason: str
    ) -> None:
        store = workspace.store
        store.baselines.move(source, self.pins, actor=actor, reason=reason)
        protection = store.protection_map()
        dataset = protection and protection.table(source, name)
        # Elsewhere the connector alone writes the schema, so that its age can be trusted.
        if dataset and self.edits and dataset.level is Level.REPAIR and is_postgres(dataset.urn):
            store.outbox.add_schema_edit(SchemaEdit(dataset.urn, self.edits))
        doubt_column_needs(store, source, self.pins)

    def record_for(
        self, workspace: Workspace, repair: Repair, *, actor: str, reason: str
    ) -> Repair:
        """Gives the repair with what its undo needs to move the baselines back."""
        baselines, names = workspace.store.baselines, [pin.name for pin in self.pins]
        before = baselines.relations(repair.source, names)
        moved = {name: before.get(name) for name in names} | dict(repair.moved)
        self.record(workspace, repair.source, repair.table, actor=actor, reason=reason)
        marker, cases = baselines.markers(repair.source)[repair.table], workspace.store.cases
        if marker.retired:  # No scan looks for a table whose old name is gone for good.
            cases.update(
                repair.case, lambda case: _after_accepting(case, actor, reason, whole=True)
            )
        return replace(repair, baseline_version=marker.version, moved=tuple(moved.items()))


def acceptance_by_plan(workspace: Workspace, source: DataSource, repair: Repair) -> Acceptance:
    """Of the drift that the plan accepts, as far as that is still what the plan saw."""
    seen = {f.signature for f in repair.findings if f.id in repair.plan.accepts and f.kind.is_drift}
    if not seen:
        return Acceptance()
    inspection, findings = inspect_table(workspace, source, repair.table)
    is_on_purpose = repair.plan.adaptation or accept_change.EVERYTHING.name in repair.plan.playbooks
    harmless = {
        f.id for f in findings if f.id in repair.plan.accepts and f.severity is Severity.LOW
    }
    meant = [f for f in findings if f.id in harmless or (is_on_purpose and f.signature in seen)]
    # A column is accepted whole, so one with other open drift has to wait.
    waiting = {finding.column for finding in findings if finding not in meant} - {None}
    taken = [finding for finding in meant if finding.column not in waiting]
    return acceptance_of(inspection, repair.table, taken) if taken else Acceptance()


def doubt_column_needs(store: Store, source: str, pins: Sequence[Pin]) -> None:
    """What a model provably ignores was worked out from definitions that have just moved."""
    if protection := store.protection_map():
        doubted = protection.without_proofs_through(source, {pin.name for pin in pins})
        if doubted != protection:
            store.save_protection_map(doubted)


def accept(
    workspace: Workspace,
    table: str,
    *,
    columns: Sequence[str] = (),
    source: str | None = None,
    actor: str,
    reason: str,
    seen: Sequence[Finding] | None = None,
    case_seen: ShownState | None = None,
) -> AcceptResult:
    """Take the table's drift, or only that of some columns, into the pin and DataHub's schema.

    `seen` is the drift that the person looked at, and `case_seen` is its case as it was then.
    """
    require_reason(reason)
    found_in, name = workspace.pinned_table(table, source)
    store = workspace.store
    for repair in store.repairs.followed(found_in.name):
        if repair.is_partly_done and repair.table == name:
            raise RefusedError(repair.standing)
    inspection, findings = inspect_table(workspace, found_in, name)
    if any(finding.is_of_a_correction for finding in findings):
        raise RefusedError(
            f"A correction of {name} is outdated, and would stay in its views. End it with "
            "`backstay plan`, or take it out by hand."
        )
    if not findings:
        require_as_seen(store, case_seen)  # It names whoever accepted or repaired it first.
        raise RefusedError(f"{name} has no drift of its own to accept. `backstay scan` lists it.")
    if seen is not None and {f.signature for f in findings} - {f.signature for f in seen}:
        raise RefusedError(f"{name} has changed again. Look at it once the next scan has run.")
    if unknown := set(columns) - {finding.column for finding in findings}:
        raise InputError(f"No finding on {name} names the column {', '.join(sorted(unknown))}.")
    if columns and any(finding.diff for finding in findings):
        raise InputError(
            f"{name} is a view, whose definition is accepted whole. Leave out --column."
        )
    taken = [finding for finding in findings if not columns or finding.column in columns]
    acceptance = acceptance_of(inspection, name, taken)
    with store.transaction():
        require_as_seen(store, case_seen)
        acceptance.record(workspace, found_in.name, name, actor=actor, reason=reason)
        if case := store.cases.current(found_in.name).get(name):
            store.cases.save(_after_accepting(case, actor, reason, whole=taken == findings))
    protection, started = store.protection_map(), datetime.now(UTC)
    after = inspect_source(found_in, store, protection).scan
    reconcile_scan(store, found_in.name, after, protection, started)
    remaining = tuple(finding for finding in after.findings if finding.table == name)
    return AcceptResult(tuple(taken), remaining, write_back(workspace))


def effect_of_accepting(table: TableName, findings: Sequence[Finding]) -> str:
    return (
        f"The baseline of {table} would be changed to accept {len(findings):,} "
        f"finding{'s' * (len(findings) != 1)}, which Backstay would then neither report nor "
        "repair."
    )


def inspect_table(
    workspace: Workspace, source: DataSource, name: TableName
) -> tuple[Inspection, list[Finding]]:
    inspection = inspect_source(source, workspace.store, workspace.store.protection_map())
    if reason := inspection.scan.why_unread(name):
        raise UnavailableError(f"{name} could not be checked: {reason}")
    return inspection, [f for f in inspection.scan.all_findings if f.table == name]


def live_table(workspace: Workspace, source: DataSource, name: TableName) -> Relation | None:
    """As a scan would see it now."""
    if isinstance(source, Source):
        with source.reading() as connection:
            return read_relation(connection, name)
    pairs = inspect_table(workspace, source, name)[0].pairs
    return pairs[name].live if name in pairs else None


def acceptance_of(inspection: Inspection, name: TableName, taken: list[Finding]) -> Acceptance:
    findings = [finding for finding in inspection.scan.all_findings if finding.table == name]
    pinned, live = inspection.pairs[name].pinned, inspection.pairs[name].live
    assert pinned
    if live and live.selected and any(finding.is_in_sql for finding in taken):
        live = replace(live, selected=replace(live.selected, is_accepted=True))
    edits = _column_edits([f for f in taken if not f.is_in_sql], findings, live) if live else []
    edits += _member_edits(edits, pinned, live) if live else []
    summaries = tuple(finding.summary for finding in taken)
    if live and len(taken) < len(findings):
        partly = _with_columns(pinned, live, edits)
        if all(finding in taken for finding in findings if finding.is_in_sql):
            partly = replace(partly, selected=live.selected or pinned.selected)
        added = [successor_of(f, live) for f in taken if f.kind is Kind.CONSTRAINT_ADDED]
        partly = replace(partly, constraints=(*partly.constraints, *filter(None, added)))
        pins = [Pin(name, partly, accepted=summaries)]
    else:
        pins = _as_it_is(pinned, live, summaries)
    # Views and child tables that only followed the accepted change move with it.
    others = [finding for finding in inspection.scan.all_findings if finding not in taken]
    still_open = {f.table for f in others} | {e.table for f in others for e in f.effects}
    for follower in {effect.table for finding in taken for effect in finding.effects} - still_open:
        pair = inspection.pairs[follower]
        assert pair.pinned
        pins += _as_it_is(pair.pinned, pair.live, summaries)
    return Acceptance(tuple(pins), tuple(edits))


def _after_accepting(case: Case, actor: str, reason: str, *, whole: bool) -> Case:
    if whole and case.status.is_open:
        case = case.moved(Status.RESOLVED, actor, f"Accepted into the baseline: {reason}")
    else:
        case = case.noting(actor, "accepted", reason)
    return replace(case, current=not whole)


def _as_it_is(pinned: Relation, live: Relation | None, accepted: tuple[str, ...]) -> list[Pin]:
    if live and live.name == pinned.name:
        return [Pin(pinned.name, live, accepted=accepted)]
    renamed = [Pin(live.name, live, accepted=accepted, renamed_from=pinned.name)] if live else []
    return [Pin(pinned.name, None, accepted=accepted), *renamed]


def _column_edits(taken: list[Finding], findings: list[Finding], live: Relation) -> Edits:
    renamed = {f.column: f.after for f in findings if f.kind is Kind.COLUMN_RENAMED}
    edits: Edits = []
    for finding in taken:
        if finding.column and finding.kind is Kind.COLUMN_DROPPED:
            edits.append((finding.column, None))
        elif finding.column and finding.kind is Kind.COLUMN_ADDED:
            edits.append((finding.column, live.column(finding.column)))
        elif finding.column:
            edits.append(
                (finding.column, live.column(renamed.get(finding.column) or finding.column))
            )
    return list(dict.fromkeys(edits))


def _member_edits(edits: Edits, pinned: Relation, live: Relation) -> Edits:
    """The members of a struct that has come, gone or got another name go with it."""
    found: Edits = []
    for name, new in edits:
        old = pinned.column(name)
        was, is_now = (bool(each and STRUCT in each.type) for each in (old, new))
        members = [c for c in pinned.columns if was and c.name.startswith(f"{name}.")]
        if old and new and was and is_now and new.number == old.number:
            # Each stays as it was pinned, so that a change of its own stays open.
            found += [(c.name, replace(c, name=new.name + c.name[len(name) :])) for c in members]
        else:
            own = [c for c in live.columns if new and is_now and c.name.startswith(f"{new.name}.")]
            found += [*((c.name, None) for c in members), *((c.name, c) for c in own)]
    return [edit for edit in found if edit[0] not in dict(edits)]


def _with_columns(pinned: Relation, live: Relation, edits: Edits) -> Relation:
    """The pinned table with some columns, and the constraints on them, as they are now."""
    old_names = {name for name, _ in edits}
    new = [column for _, column in edits if column]
    kept = [column for column in pinned.columns if column.name not in old_names]
    if clashes := {column.name for column in new} & {column.name for column in kept}:
        raise InputError(
            f"The name {min(clashes)} now belongs to another column. Accept that column as well."
        )
    came = {column.name for column in new} - {column.name for column in pinned.columns}
    went = old_names - {column.name for column in new}
    constraints = [c for c in pinned.constraints if not went & set(c.columns)]
    constraints += [c for c in live.constraints if came & set(c.columns)]
    columns = sorted([*kept, *new], key=lambda column: column.number or 0)
    return replace(pinned, columns=tuple(columns), constraints=tuple(constraints))
