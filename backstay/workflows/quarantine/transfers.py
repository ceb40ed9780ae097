"""Move a batch's rows exactly once, and bring the store into line with it, also after a crash."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from backstay.checks.goals import verdicts
from backstay.domain.errors import BackstayError, BusyError, RefusedError, UnavailableError
from backstay.domain.finding import stable_id
from backstay.domain.plan import Hazard, Plan
from backstay.domain.quarantine import QuarantinedRows, QuarantinePolicy, RowAction, Transfer
from backstay.domain.ranges import ranges_of
from backstay.domain.schema import TableName
from backstay.tools.engines import mover_for
from backstay.tools.origin import Origin
from backstay.tools.rows.mover import Mover, Record
from backstay.workflows.workspace import Workspace


def rows_lock(
    workspace: Workspace, source: str, table: TableName, *, wait: bool = True
) -> AbstractContextManager[None]:
    """Held while a table's rows move, or are profiled."""
    return workspace.store.lock(f"rows-{stable_id(source, str(table).lower())}", wait=wait)


def new_transfer(action: RowAction, actor: str, reason: str) -> Transfer:
    return Transfer(secrets.token_hex(6), action, datetime.now(UTC), actor, reason)


def new_quarantine(
    origin: Origin,
    table: TableName,
    plan: Plan,
    handling: QuarantinePolicy,
    actor: str,
    reason: str,
) -> QuarantinedRows:
    assert plan.selection
    transfer = new_transfer(RowAction.QUARANTINED, actor, reason)
    return QuarantinedRows(
        plan.id,
        origin.name,
        table,
        "+".join(plan.playbooks),
        plan.selection.detector,
        transfer.at + handling.review_time,
        (transfer,),
        periods=plan.selection.periods,
    )


def set_aside(
    workspace: Workspace,
    origin: Origin,
    quarantined: QuarantinedRows,
    plan: Plan,
    accepted: Sequence[Hazard],
) -> QuarantinedRows:
    """Raises unless it took effect."""
    selection = plan.selection
    assert selection
    with rows_lock(workspace, origin.name, quarantined.table):
        _settle_table(workspace, origin, quarantined.table)
        return _carry_out(
            workspace,
            origin,
            quarantined,
            lambda mover, record: mover.set_aside(quarantined, selection, accepted, record),
        )


def take_out(
    workspace: Workspace,
    origin: Origin,
    quarantine_id: str,
    transfer: Transfer,
    corrections: Sequence[str] = (),
    seen: str | None = None,
) -> QuarantinedRows:
    """Reinstate rows, or dispose of them. Raises unless it took effect.

    `seen` is the id of the batch's last transfer when the person decided.
    """
    quarantined_rows = workspace.store.quarantined_rows
    with rows_lock(workspace, origin.name, table := quarantined_rows.get(quarantine_id).table):
        _settle_table(workspace, origin, table)
        quarantined = quarantined_rows.get(quarantine_id)
        if not quarantined.held:
            raise RefusedError(f"Batch {quarantined.id} is already {quarantined.state}.")
        if seen not in (None, (last := quarantined.transfers[-1]).id):
            raise RefusedError(
                f"Batch {quarantined.id} has changed since you looked, so nothing was done. "
                f"{last} Look at its rows again, and then decide."
            )
        ranges = (
            quarantined.held_ranges if transfer.numbers is None else ranges_of(transfer.numbers)
        )
        quarantined = replace(
            quarantined, transfers=(*quarantined.transfers, replace(transfer, ranges=ranges))
        )

        def act(mover: Mover, record: Record) -> None:
            if transfer.action is RowAction.DISPOSED:
                mover.dispose(quarantined, record)
            else:
                mover.bring_back(quarantined, corrections, record)

        return _carry_out(workspace, origin, quarantined, act)


def settle_table(workspace: Workspace, origin: Origin, table: TableName) -> None:
    with rows_lock(workspace, origin.name, table):
        _settle_table(workspace, origin, table)


def settle_transfers(workspace: Workspace, origins: Sequence[Origin]) -> list[str]:
    """Those whose process is gone. Gives why any has to be left for the next run."""
    named, problems = {origin.name: origin for origin in origins}, []
    for quarantined in workspace.store.quarantined_rows.unsettled():
        if origin := named.get(quarantined.source):
            try:
                with (
                    suppress(BusyError),
                    rows_lock(workspace, origin.name, quarantined.table, wait=False),
                ):
                    _settle_table(workspace, origin, quarantined.table)
            except BackstayError as error:
                problems.append(f"Batch {quarantined.id} is unsettled. {error}")
    return problems


def _carry_out(
    workspace: Workspace,
    origin: Origin,
    quarantined: QuarantinedRows,
    act: Callable[[Mover, Record], None],
) -> QuarantinedRows:
    quarantined_rows, mover = workspace.store.quarantined_rows, _mover(workspace, origin)
    failure: BackstayError = UnavailableError("The rows were not moved, and nothing was changed.")
    quarantined_rows.save(quarantined)
    try:
        act(mover, quarantined_rows.save)
    except BackstayError as error:
        failure = error
    # Even an error may have come after the commit, so the back end has the last word.
    try:
        is_done = _settle(workspace, mover, quarantined_rows.get(quarantined.id))
    except BackstayError as error:
        raise UnavailableError(
            f"It is not known yet whether the rows of batch {quarantined.id} moved. No row is "
            "lost, and the next `backstay sense` or `backstay quarantine` finds out and records "
            f"it. {error}"
        ) from error
    if not is_done:
        raise failure
    return quarantined_rows.get(quarantined.id)


def _settle_table(workspace: Workspace, origin: Origin, table: TableName) -> None:
    for quarantined in workspace.store.quarantined_rows.unsettled():
        if (quarantined.source, quarantined.table) == (origin.name, table):
            _settle(workspace, _mover(workspace, origin), quarantined)


def _settle(workspace: Workspace, mover: Mover, quarantined: QuarantinedRows) -> bool:
    store, transfer, is_done = workspace.store, quarantined.transfers[-1], mover.settle(quarantined)
    with store.transaction():
        if is_done:
            transfer = quarantined.with_last(replace(transfer, is_done=True)).history[-1]
            store.quarantined_rows.save(quarantined.with_last(replace(transfer, numbers=None)))
            _note(workspace, quarantined, transfer)
        elif quarantined.transfers[1:]:
            store.quarantined_rows.save(replace(quarantined, transfers=quarantined.transfers[:-1]))
        else:
            store.quarantined_rows.forget(quarantined)
    return is_done


def _note(workspace: Workspace, quarantined: QuarantinedRows, transfer: Transfer) -> None:
    """On the case, and so that what the transfer does to the table opens no new one."""
    store = workspace.store
    if quarantined.case:
        case = store.cases.get(quarantined.case)
        case = case.noting(transfer.actor, transfer.action, f"Batch {quarantined.id}: {transfer}")
        case = replace(
            case,
            moves=(*case.moves, f"Batch {quarantined.id} in {quarantined.sibling}: {transfer}"),
        )
        store.cases.save(case.published() if case.incident else case)
    if health := store.goals.health(quarantined.source, quarantined.table):
        series, goals = (
            store.goals.series(quarantined.source, quarantined.table),
            [g.goal for g in health.goals],
        )
        store.goals.save(health, verdicts.after_transfer(series, goals, quarantined, transfer))


def _mover(workspace: Workspace, origin: Origin) -> Mover:
    return mover_for(origin, workspace.settings.contracts.timeout_seconds)
