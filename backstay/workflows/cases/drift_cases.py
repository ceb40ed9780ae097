"""When the case of a drifted table opens again, escalates and closes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from backstay.domain.action import action_of
from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.finding import Finding, Scan, ScanRecord, Severity, Suppressed
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.investigation import Investigation
from backstay.domain.kind import Check, Kind
from backstay.domain.protection import ProtectionMap
from backstay.domain.rebuild import Rebuild
from backstay.domain.schema import TableName
from backstay.tools.store import Store
from backstay.workflows.cases.reconcile import reconcile
from backstay.workflows.cases.widespread import set_widespread_apart

_SCAN = Checker(Check.SCHEMA)
_LOST = (
    "The schema is clean, but data may have been lost. Check that, and then run "
    "`backstay cases resolve`."
)


def reconcile_scan(
    store: Store,
    source: str,
    found: Scan,
    protection: ProtectionMap | None,
    started: datetime,
    patience: timedelta = timedelta(0),
    built_during_drift: Mapping[str, tuple[Rebuild, ...] | None] | None = None,
) -> list[Case]:
    """Gives the cases that this scan, begun at `started`, resolved.

    A case that is younger than `patience` stays open, since its migration may not be over.
    """
    by_table: dict[TableName, list[Finding]] = defaultdict(list)
    for finding in found.findings:
        by_table[finding.table].append(finding)
    resolved = []
    with store.transaction():
        last = store.activity.scans().get(source)
        if not _record_if_latest(store, last, source, found, started):
            return []
        current = store.cases.current(source)
        if not (by_table or current):
            return []
        # What the scan saw of a table under repair may be from before the commit or after it.
        running = store.repairs.running_since(source, started)
        repaired = {table for repair in running for table in repair.tables}
        unchecked = {item.table for item in found.unchecked}
        for table in sorted(current.keys() - by_table.keys() - repaired):
            earlier = current[table]
            is_young = patience and earlier.last_move.at > started - patience
            if earlier.awaits_checks:
                continue
            if (source, table) not in found.checked or (is_young and earlier.status.awaits_agents):
                continue
            built = (built_during_drift or {}).get(earlier.id, None if earlier.drifted_in else ())
            if earlier.status.is_open and (built is None or _effects_on(earlier) & unchecked):
                continue  # It is not known yet whether what was built from the table is right.
            stale = protection and _still_wrong(earlier, protection, by_table, current, built or ())
            if stale:
                case = earlier.awaiting(stale)
            else:
                case = _without_drift(earlier, found.suppressed_on(table))
            if case != earlier:
                store.cases.save(case)
                if earlier.status.is_open and case.status is Status.RESOLVED:
                    resolved.append(case)
        for table in sorted(by_table.keys() - repaired):
            if findings := by_table[table]:
                advance = partial(_advance, store, found.suppressed_on(table))
                # A table that had drift at the last scan, or was not checked, may have had this.
                is_new = last and table not in {*current, *(u.table for u in last.unchecked)}
                place, since = (source, table), last.succeeded_at if last and is_new else None
                reconcile(store, place, _SCAN, findings, protection, advance, not_before=since)
        set_widespread_apart(store, source, started, patience)
    return resolved


def _record_if_latest(
    store: Store, last: ScanRecord | None, source: str, found: Scan, started: datetime
) -> bool:
    """A slow scan must not undo what a later one has seen."""
    if last and started < last.started_at <= datetime.now(UTC):
        return False
    earlier_success = last.succeeded_at if last else None
    succeeded = started if found.checked else earlier_success
    store.activity.record_scan(ScanRecord(source, started, succeeded, found.unchecked))
    return True


def _effects_on(case: Case) -> set[TableName]:
    return {effect.table for finding in case.findings for effect in finding.effects}


def _still_wrong(
    case: Case,
    protection: ProtectionMap,
    by_table: dict[TableName, list[Finding]],
    current: Mapping[TableName, Case],
    with_wrong_rows: tuple[Rebuild, ...],
) -> tuple[Rebuild, ...]:
    """The tables and views downstream that have kept the drift, or rows from that time.

    A derived table's findings are taken out of `by_table`, since this case answers for them. A
    view keeps its own, so that it can be given a plan.
    """
    if not case.status.is_open:
        return ()
    places = {(e.table, e.column) for finding in case.findings for e in finding.effects}
    types = {finding.after for finding in case.findings if finding.kind is Kind.TYPE_CHANGED}
    rebuilds = [each for each in with_wrong_rows if each.table == case.table]
    followers = set[TableName]()
    for table in protection.downstream(case.source, case.table):
        kept = [
            finding
            for finding in by_table.get(table.name, ())
            if (table.name, finding.column) in places
            # A view's effect names no column. An edit of its rows or values is a change of its own.
            or (
                (table.name, None) in places
                and not (finding.diff and finding.kind is Kind.VIEW_CHANGED)
            )
            or (finding.kind is Kind.TYPE_CHANGED and finding.after in types)
        ]
        if any(finding.severity is not Severity.LOW for finding in kept):
            followers |= {table.name, *(e.table for finding in kept for e in finding.effects)}
            if not table.is_view and table.name not in current:
                by_table[table.name] = [f for f in by_table[table.name] if f not in kept]
        if own := [each for each in with_wrong_rows if each.table == table.name]:
            rebuilds += own
        elif table.name in followers:
            rebuilds.append(Rebuild.of(table))
    return tuple(rebuilds)


def _without_drift(case: Case, suppressed: tuple[Suppressed, ...]) -> Case:
    if not case.status.is_open:
        return replace(case, current=False)
    if case.rebuilds and case.data_lost:
        return replace(case, rebuilds=()).moved(Status.ESCALATED, BACKSTAY, _LOST)
    if case.data_lost:
        waits = case.status in (Status.APPLIED, Status.ESCALATED)
        return case if waits else case.moved(Status.ESCALATED, BACKSTAY, _LOST)
    if suppressed and case.status is not Status.APPLIED:
        reason = " ".join(line for item in suppressed for line in item.lines)
        return replace(case, suppressed=suppressed).with_findings_waived(reason)
    return case.with_findings_gone("A rescan found no drift.")


def _advance(
    store: Store, suppressed: tuple[Suppressed, ...], known: Case | None, case: Case
) -> Case:
    case = replace(case, suppressed=suppressed)
    return _escalated_if_returned(store, _with_status(known, case) if known else case, known)


def _with_status(before: Case, case: Case) -> Case:
    # A recreated column lacks these until a person has backfilled it.
    kinds = {finding.kind for finding in case.findings}
    is_bare = kinds <= {Kind.NULLABILITY_CHANGED, Kind.CONSTRAINT_DROPPED}
    awaits_backfill = before.status is Status.APPLIED and before.data_lost and is_bare
    is_new = case.signature != before.signature or before.is_waiting
    if is_new and not awaits_backfill:
        what = "The drift changed" if before.found_by == _SCAN else "A scan found its cause"
        case = replace(case, drift_damage=(), damage_left=(), drift_origin=None)
        case = replace(case, investigation=Investigation())
        return case.moved(Status.INVESTIGATING, BACKSTAY, f"{what}: {case.title}.")
    return case.published() if case.is_public and case != before else case


def _escalated_if_returned(store: Store, case: Case, known: Case | None) -> Case:
    """Someone wants the change, and repairing it again would start a fight with them."""

    def drift(findings: Iterable[Finding]) -> set[str]:
        # All edits of a view's rows have one id, so only the same edit counts as the same drift.
        return {f.signature if f.kind is Kind.VIEW_CHANGED else f.id for f in findings}

    new = drift(case.findings)
    if known and known.status is not Status.APPLIED and not (known.is_waiting):
        new -= drift(known.findings)
    for repair in store.repairs.applied_on(case.source, case.table) if new else ():
        reversed_ids = set(repair.plan.findings) - set(repair.plan.accepts)
        repaired = drift(finding for finding in repair.findings if finding.id in reversed_ids)
        if action_of(repair.plan).rests_on_baseline and new & repaired:
            reason = f"The drift has returned after plan {repair.id} repaired it."
            case = replace(case, returned=True).moved(Status.ESCALATED, BACKSTAY, reason)
            return case.published()
    return case
