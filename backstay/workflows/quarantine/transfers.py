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
from backstay.domain.quarantine import Handling, Holding, Transfer, Way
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


def new_transfer(way: Way, actor: str, reason: str) -> Transfer:
    return Transfer(secrets.token_hex(6), way, datetime.now(UTC), actor, reason)


def new_holding(
    origin: Origin, table: TableName, plan: Plan, handling: Handling, actor: str, reason: str
) -> Holding:
    assert plan.selection
    transfer = new_transfer(Way.QUARANTINED, actor, reason)
    return Holding(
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
    workspace: Workspace, origin: Origin, holding: Holding, plan: Plan, accepted: Sequence[Hazard]
) -> Holding:
    """Raises unless it took effect."""
    selection = plan.selection
    assert selection
    with rows_lock(workspace, origin.name, holding.table):
        _settle_table(workspace, origin, holding.table)
        return _carry_out(
            workspace,
            origin,
            holding,
            lambda mover, record: mover.set_aside(holding, selection, accepted, record),
        )


def take_out(
    workspace: Workspace,
    origin: Origin,
    holding_id: str,
    transfer: Transfer,
    corrections: Sequence[str] = (),
    seen: str | None = None,
) -> Holding:
    """Reinstate rows, or dispose of them. Raises unless it took effect.

    `seen` is the id of the batch's last transfer when the person decided.
    """
    holdings = workspace.store.holdings
    with rows_lock(workspace, origin.name, table := holdings.get(holding_id).table):
        _settle_table(workspace, origin, table)
        holding = holdings.get(holding_id)
        if not holding.held:
            raise RefusedError(f"Batch {holding.id} is already {holding.state}.")
        if seen not in (None, (last := holding.transfers[-1]).id):
            raise RefusedError(
                f"Batch {holding.id} has changed since you looked, so nothing was done. {last} "
                "Look at its rows again, and decide anew."
            )
        ranges = holding.held_ranges if transfer.numbers is None else ranges_of(transfer.numbers)
        holding = replace(holding, transfers=(*holding.transfers, replace(transfer, ranges=ranges)))

        def act(mover: Mover, record: Record) -> None:
            if transfer.way is Way.DISPOSED:
                mover.dispose(holding, record)
            else:
                mover.bring_back(holding, corrections, record)

        return _carry_out(workspace, origin, holding, act)


def settle_table(workspace: Workspace, origin: Origin, table: TableName) -> None:
    with rows_lock(workspace, origin.name, table):
        _settle_table(workspace, origin, table)


def settle_transfers(workspace: Workspace, origins: Sequence[Origin]) -> list[str]:
    """Those whose process is gone. Gives why any has to be left for the next run."""
    named, problems = {origin.name: origin for origin in origins}, []
    for holding in workspace.store.holdings.unsettled():
        if origin := named.get(holding.source):
            try:
                with (
                    suppress(BusyError),
                    rows_lock(workspace, origin.name, holding.table, wait=False),
                ):
                    _settle_table(workspace, origin, holding.table)
            except BackstayError as error:
                problems.append(f"Batch {holding.id} is unsettled. {error}")
    return problems


def _carry_out(
    workspace: Workspace, origin: Origin, holding: Holding, act: Callable[[Mover, Record], None]
) -> Holding:
    holdings, mover = workspace.store.holdings, _mover(workspace, origin)
    failure: BackstayError = UnavailableError("It was not published, and nothing was changed.")
    holdings.save(holding)
    try:
        act(mover, holdings.save)
    except BackstayError as error:
        failure = error
    # Even an error may have come after the commit, so the back end has the last word.
    try:
        is_done = _settle(workspace, mover, holdings.get(holding.id))
    except BackstayError as error:
        raise UnavailableError(
            f"It is not known yet whether the rows of batch {holding.id} moved. No row is lost, "
            f"and the next `backstay sense` or `backstay quarantine` settles it. {error}"
        ) from error
    if not is_done:
        raise failure
    return holdings.get(holding.id)


def _settle_table(workspace: Workspace, origin: Origin, table: TableName) -> None:
    for holding in workspace.store.holdings.unsettled():
        if (holding.source, holding.table) == (origin.name, table):
            _settle(workspace, _mover(workspace, origin), holding)


def _settle(workspace: Workspace, mover: Mover, holding: Holding) -> bool:
    store, transfer, is_done = workspace.store, holding.transfers[-1], mover.settle(holding)
    with store.transaction():
        if is_done:
            transfer = holding.with_last(replace(transfer, is_done=True)).history[-1]
            store.holdings.save(holding.with_last(replace(transfer, numbers=None)))
            _note(workspace, holding, transfer)
        elif holding.transfers[1:]:
            store.holdings.save(replace(holding, transfers=holding.transfers[:-1]))
        else:
            store.holdings.forget(holding)
    return is_done


def _note(workspace: Workspace, holding: Holding, transfer: Transfer) -> None:
    """On the case, and so that what the transfer does to the table opens no new one."""
    store = workspace.store
    if holding.case:
        case = store.cases.get(holding.case)
        case = case.noting(transfer.actor, transfer.way, f"Batch {holding.id}: {transfer}")
        case = replace(
            case, moves=(*case.moves, f"Batch {holding.id} in {holding.sibling}: {transfer}")
        )
        store.cases.save(case.published() if case.incident else case)
    if health := store.goals.health(holding.source, holding.table):
        series, goals = (
            store.goals.series(holding.source, holding.table),
            [g.goal for g in health.goals],
        )
        store.goals.save(health, verdicts.after_transfer(series, goals, holding, transfer))


def _mover(workspace: Workspace, origin: Origin) -> Mover:
    return mover_for(origin, workspace.settings.contracts.timeout_seconds)
