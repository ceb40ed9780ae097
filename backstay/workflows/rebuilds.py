"""Keep a case about bad rows open until the tables that were built from them are rebuilt."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from backstay.domain.case import BACKSTAY, Case, Check, Rebuild, Status
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Kind
from backstay.domain.protection import ProtectedTable
from backstay.tools.postgres.source import Source
from backstay.tools.postgres.storage import read_storage
from backstay.workflows import data_cases
from backstay.workflows.workspace import Workspace

# A late or a small load leaves nothing behind that the next run downstream would not make good.
_BAD_ROWS = {
    Kind.NULL_VALUES,
    Kind.BLANK_VALUES,
    Kind.INVALID_VALUES,
    Kind.OUT_OF_RANGE,
    Kind.DUPLICATE_KEYS,
    Kind.BROKEN_REFERENCES,
    Kind.COMPLETENESS,
    Kind.UNIQUENESS,
    Kind.CONSISTENCY,
}


def resolve_or_await(workspace: Workspace, case: Case, reason: str) -> None:
    """For a case whose own table has just been found right."""
    if case.rebuilds:
        return
    rebuilds: tuple[Rebuild, ...] = ()
    if tables := _between_it_and_its_models(workspace, case):
        try:
            storage = read_storage(workspace.one_source(case.source), tables)
        except UnavailableError:
            return  # The next check tries again.
        rebuilds = tuple(
            Rebuild(table.name, table.dbt.name if table.dbt else None, storage[table.name])
            for table in tables
            if table.name in storage
        )
    if rebuilds:
        workspace.store.cases.save(case.awaiting(rebuilds))
    else:
        data_cases.close(workspace.store, case, Status.RESOLVED, BACKSTAY, reason)


def follow_rebuilds(workspace: Workspace, source: Source) -> list[Case]:
    """Gives the cases that it resolved. A scan judges those about drift by the schemas."""
    store, resolved = workspace.store, []
    for case in store.cases.with_status([Status.ESCALATED]):
        if case.rebuilds and case.source == source.name and case.check is not Check.SCHEMA:
            with suppress(UnavailableError):  # The scan reports that.
                left = tuple(_not_rebuilt(workspace, source, case))
                with store.transaction():
                    if left == case.rebuilds or store.cases.get(case.id) != case:
                        continue
                    if left:
                        store.cases.save(case.awaiting(left))
                        continue
                    reason = f"The tables that are built from {case.table} have been rebuilt."
                    data_cases.close(store, case, Status.RESOLVED, BACKSTAY, reason)
                    resolved.append(store.cases.get(case.id))
    return resolved


def _between_it_and_its_models(workspace: Workspace, case: Case) -> list[ProtectedTable]:
    protection, models = workspace.store.protection_map(), {model.urn for model in case.affected}
    had_bad_rows = case.quarantines or any(finding.kind in _BAD_ROWS for finding in case.findings)
    if not (protection and case.status.is_open and had_bad_rows):
        return []
    tables = protection.downstream(case.source, case.table)
    return [table for table in tables if any(route.model in models for route in table.routes)]


def _not_rebuilt(workspace: Workspace, source: Source, case: Case) -> Iterator[Rebuild]:
    """A rebuild counts only if it came after those of the tables upstream."""
    protection = workspace.store.protection_map()
    if protection is None:
        return
    waiting = {each.table: each for each in case.rebuilds}
    tables = [t for t in protection.downstream(case.source, case.table) if t.name in waiting]
    storage = read_storage(source, tables)
    blocked = set()
    for table in tables:
        own = waiting[table.name]
        later = {each.name for each in protection.downstream(case.source, table.name)}
        if table.name in blocked or storage.get(table.name, 0) <= (own.storage or 0):
            blocked |= later
            yield own
            continue
        for name in later & waiting.keys():
            newest = max(waiting[name].storage or 0, storage[table.name])
            waiting[name] = replace(waiting[name], storage=newest)
