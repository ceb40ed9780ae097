"""Open, update and resolve cases, so that they say what a scan found."""

import secrets
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from backstay.domain.case import BACKSTAY, OPENED, Case, Status
from backstay.domain.finding import Finding, Kind, Scan, ScanRecord, Suppressed
from backstay.domain.investigation import Investigation
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName
from backstay.tools.store import Store

_LOST = "The schema is clean, but data was lost. Run `backstay cases resolve` once that is settled."


def reconcile(
    store: Store,
    source: str,
    found: Scan,
    protection: ProtectionMap | None,
    started: datetime,
    patience: timedelta = timedelta(0),
) -> list[Case]:
    """Gives the cases that this scan, begun at `started`, resolved.

    A case that is younger than `patience` stays open, since its migration may not be over.
    """
    by_table: dict[TableName, list[Finding]] = defaultdict(list)
    for finding in found.findings:
        by_table[finding.table].append(finding)
    resolved = []
    with store.transaction():
        if not _record_if_latest(store, source, found, started):
            return []
        current = store.cases.current(source)
        if not (by_table or current):
            return []
        # What the scan saw of a table under repair may be from before the commit or after it.
        repaired = {repair.table for repair in store.repairs.running_since(source, started)}
        for table in sorted(current.keys() - by_table.keys() - repaired):
            earlier = current[table]
            is_young = patience and earlier.last_move.at > started - patience
            if (source, table) not in found.checked or (is_young and earlier.status.awaits_agents):
                continue
            case = _without_drift(earlier, found.suppressed_on(table))
            if case != earlier:
                store.cases.save(case)
                if earlier.status.is_open and case.status is Status.RESOLVED:
                    resolved.append(case)
        for table in sorted(by_table.keys() - repaired):
            findings, known = by_table[table], current.get(table)
            if known and not known.status.is_open:
                if {f.signature for f in findings} <= {f.signature for f in known.findings}:
                    continue  # A person has closed the case on exactly this drift.
                store.cases.save(replace(known, current=False))
                known = None
            case = known or _new_case(source, table, findings)
            case = _with_findings(case, findings, found.suppressed_on(table), protection)
            case = _escalated_if_returned(store, case, known)
            if case != known:
                store.cases.save(case)
    return resolved


def _record_if_latest(store: Store, source: str, found: Scan, started: datetime) -> bool:
    """A slow scan must not undo what a later one has seen."""
    last = store.activity.scans().get(source)
    if last and started < last.started_at <= datetime.now(UTC):
        return False
    earlier_success = last.succeeded_at if last else None
    succeeded = started if found.checked else earlier_success
    store.activity.record_scan(ScanRecord(source, started, succeeded, found.unchecked))
    return True


def _without_drift(case: Case, suppressed: tuple[Suppressed, ...]) -> Case:
    if not case.status.is_open:
        return replace(case, current=False)
    if case.data_lost:
        waits = case.status in (Status.APPLIED, Status.ESCALATED)
        return case if waits else case.moved(Status.ESCALATED, BACKSTAY, _LOST)
    if suppressed and case.status is not Status.APPLIED:
        reason = " ".join(line for item in suppressed for line in item.lines)
        return replace(case, current=False).moved(Status.DISMISSED, BACKSTAY, reason)
    return replace(case, current=False).moved(Status.RESOLVED, BACKSTAY, "A rescan found no drift.")


def _new_case(source: str, table: TableName, findings: list[Finding]) -> Case:
    case = Case(secrets.token_hex(6), source, table, datetime.now(UTC), tuple(findings))
    return case.noting(BACKSTAY, OPENED, case.title)


def _with_findings(
    before: Case,
    findings: list[Finding],
    suppressed: tuple[Suppressed, ...],
    protection: ProtectionMap | None,
) -> Case:
    case = replace(before, findings=tuple(findings), suppressed=suppressed)
    if protection:
        models = tuple(protection.model(model.urn) for model in case.affected)
        dataset = protection.table(case.source, case.table) or case.dataset
        case = replace(case, dataset=dataset, models=models)
    # A recreated column lacks these until a person has backfilled it.
    is_bare = all(f.kind in (Kind.NULLABILITY_CHANGED, Kind.CONSTRAINT_DROPPED) for f in findings)
    awaits_backfill = before.status is Status.APPLIED and before.data_lost and is_bare
    if case.signature != before.signature and not awaits_backfill:
        case = replace(case, investigation=Investigation())
        return case.moved(Status.INVESTIGATING, BACKSTAY, f"The drift changed: {case.title}.")
    # A reviewed case may only now have come onto a lineage path.
    is_public = case.incident or (case.status is Status.REVIEWED and case.dataset)
    return case.published() if is_public and case != before else case


def _escalated_if_returned(store: Store, case: Case, known: Case | None) -> Case:
    """Someone wants the change, and repairing it again would start a fight with them."""
    new = {finding.id for finding in case.findings}
    if known and known.status is not Status.APPLIED:
        new -= {finding.id for finding in known.findings}
    for repair in store.repairs.applied_on(case.source, case.table) if new else ():
        if not repair.plan.selection and new & set(repair.plan.findings) - set(repair.plan.accepts):
            reason = f"The drift has returned after plan {repair.id} repaired it."
            case = replace(case, returned=True).moved(Status.ESCALATED, BACKSTAY, reason)
            return case.published() if case.dataset else case
    return case
