"""Keep a case open until the tables that were built from its wrong values are rebuilt."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from backstay.checks.same_cause import alters_values
from backstay.checks.transactions import TRANSACTION_IDS, is_later
from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Scan
from backstay.domain.history import Status
from backstay.domain.kind import Kind
from backstay.domain.protection import ProtectedTable, ProtectionMap
from backstay.domain.rebuild import Rebuild
from backstay.domain.schema import TableName
from backstay.tools.datahub.urns import is_postgres
from backstay.tools.postgres.source import Source
from backstay.tools.postgres.storage import read_changes, read_storage, was_written_between
from backstay.workflows.cases.reconcile import close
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


def note_drift(workspace: Workspace, source: Source, found: Scan) -> None:
    """Remember when each case's drift began. Its repair erases that from the catalog."""
    store = workspace.store
    harmful = {finding.table for finding in found.findings if alters_values(finding)}
    for case in store.cases.current(source.name).values() if harmful else ():
        is_new = case.table in harmful and not case.drifted_in
        if is_new and _between_it_and_its_models(workspace, case):
            with suppress(UnavailableError):  # The next scan tries again.
                began = _start_of_drift(workspace, source, case)
                store.cases.update(case.id, partial(replace, drifted_in=began))


def _start_of_drift(workspace: Workspace, source: Source, case: Case) -> str | None:
    pinned = workspace.store.baselines.relations(source.name, [case.table]).get(case.table)
    # dbt may have created it again several times since, so only the last clean scan is safe.
    if case.dataset and case.dataset.dbt and pinned and pinned.seen_at:
        return str(int(pinned.seen_at) % TRANSACTION_IDS)
    return next(iter(read_changes(source, case.table)), None)


def built_during_drift(
    workspace: Workspace, source: Source, found: Scan
) -> dict[str, tuple[Rebuild, ...] | None]:
    """For each case whose drift has ended: the tables that hold rows from that time.

    An incremental model keeps its column's type, so its schema shows nothing. None if unknown.
    """
    drifted = {finding.table for finding in found.all_findings}
    waiting: dict[str, tuple[Rebuild, ...] | None] = {}
    for case in workspace.store.cases.current(source.name).values():
        if case.drifted_in and case.status.is_open and case.table not in drifted:
            waiting[case.id] = None
            with suppress(UnavailableError):
                waiting[case.id] = tuple(
                    _not_rebuilt(workspace, source, case)
                    if case.rebuilds
                    else _written_during_drift(workspace, source, case, case.drifted_in)
                )
    return waiting


def _written_during_drift(
    workspace: Workspace, source: Source, case: Case, began: str
) -> Iterator[Rebuild]:
    tables, changes = _between_it_and_its_models(workspace, case), read_changes(source, case.table)
    if not changes:
        return iter(())
    ended: str | None = changes[0]
    # An adaptation ends the drift in the first readers, and leaves no trace in the table.
    for repair in workspace.store.repairs.of_case(case.id):
        if repair.debt and (adaptation := repair.plan.adaptation):
            readers = [*(view.on for view in adaptation.originals), *adaptation.patched]
            ended = next((x for name in readers for x in read_changes(source, name)), ended)
    # Reverting a model's SQL leaves no trace in the catalog, unless its table was created anew.
    if any(finding.is_in_sql for finding in case.findings):
        if not is_later(began, changes[-1]):
            tables = [table for table in tables if table.name != case.table]
        else:
            ended = None
    storage, wrong = read_storage(source, tables), set[TableName]()
    for table in tables:
        if wrong.intersection(table.fed_by) or (
            table.name in storage and was_written_between(source, table.name, began, ended)
        ):
            wrong.add(table.name)
    return _as_rebuilds((table for table in tables if table.name in wrong), storage)


def _as_rebuilds(
    tables: Iterable[ProtectedTable], storage: dict[TableName, int]
) -> Iterator[Rebuild]:
    for table in (each for each in tables if each.name in storage):
        yield Rebuild.of(table, storage[table.name])


def resolve_or_await(workspace: Workspace, case: Case, checker: Checker, reason: str) -> None:
    """For a check of rows that has just found the case's own table right."""
    if checker != case.found_by:
        close(workspace.store, case, checker, Status.RESOLVED, reason)
        return
    if case.is_waiting:
        return
    rebuilds: tuple[Rebuild, ...] = ()
    had_bad_rows = case.quarantines or any(finding.kind in _BAD_ROWS for finding in case.findings)
    if had_bad_rows and (tables := _between_it_and_its_models(workspace, case)):
        try:
            storage = read_storage(workspace.one_source(case.source), tables)
        except UnavailableError:
            return  # The next check tries again.
        rebuilds = tuple(_as_rebuilds(tables, storage))
    if rebuilds:
        workspace.store.cases.save(case.awaiting(rebuilds))
    else:
        close(workspace.store, case, checker, Status.RESOLVED, reason)


def follow_rebuilds(workspace: Workspace, source: Source) -> list[Case]:
    """Gives the cases that it resolved. Those about drift are left to `reconcile_scan`."""
    store, resolved = workspace.store, []
    for case in store.cases.with_status([Status.ESCALATED]):
        if case.rebuilds and case.source == source.name and not case.is_drift:
            with suppress(UnavailableError):  # The scan reports that.
                left = tuple(_not_rebuilt(workspace, source, case))
                with store.transaction():
                    if left == case.rebuilds or store.cases.get(case.id) != case:
                        continue
                    if left:
                        store.cases.save(case.awaiting(left))
                        continue
                    reason = f"The tables that are built from {case.table} have been rebuilt."
                    close(store, case, case.found_by, Status.RESOLVED, reason)
                    resolved.append(store.cases.get(case.id))
    return [case for case in resolved if not case.status.is_open]


def _between_it_and_its_models(workspace: Workspace, case: Case) -> list[ProtectedTable]:
    protection, models = workspace.store.protection_map(), {model.urn for model in case.affected}
    if not (protection and case.status.is_open):
        return []
    tables = (table for table in _filled_by(case, protection) if is_postgres(table.urn))
    return [table for table in tables if any(route.model in models for route in table.routes)]


def _filled_by(case: Case, protection: ProtectionMap) -> list[ProtectedTable]:
    """The tables downstream. Drift in an incremental model's SQL fills its own table too."""
    own = protection.table(case.source, case.table)
    is_filled = any(finding.is_in_sql for finding in case.findings)
    return [*([own] if own and is_filled else []), *protection.downstream(case.source, case.table)]


def _not_rebuilt(workspace: Workspace, source: Source, case: Case) -> Iterator[Rebuild]:
    """A rebuild counts only if it came after those of the tables upstream."""
    protection = workspace.store.protection_map()
    if protection is None:
        return
    waiting = {each.table: each for each in case.rebuilds if each.storage}
    tables = [table for table in _filled_by(case, protection) if table.name in waiting]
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
