"""Move rows into quarantine or out of it, whoever asked: a plan, a person or a gate."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import datetime

from backstay.checks.goals import verdicts
from backstay.domain.action import Dispose, PutBack, RowMove, SetAside
from backstay.domain.case import Case
from backstay.domain.errors import BackstayError, BusyError, RefusedError, UnavailableError
from backstay.domain.finding import stable_id
from backstay.domain.plan import Plan
from backstay.domain.quarantine import QuarantinedRows, QuarantinePolicy, RowAction, Transfer
from backstay.domain.ranges import ranges_of
from backstay.domain.repair import Decision
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.engines import mover_for
from backstay.tools.rows.mover import Mover
from backstay.workflows.actions.executor import Executor
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class _RowExecutor(Executor):
    """Carries out a quarantine batch's last transfer. The caller holds the table's `rows_lock`."""

    workspace: Workspace
    mover: Mover
    quarantined: QuarantinedRows
    move: RowMove

    def attempt(self) -> None:
        record = self.workspace.store.quarantined_rows.save
        match self.move:
            case SetAside(selection, accepted):
                self.mover.set_aside(self.quarantined, selection, accepted, record)
            case PutBack(corrections):
                self.mover.bring_back(self.quarantined, corrections, record)
            case Dispose():
                self.mover.dispose(self.quarantined, record)

    def settle(self) -> bool:
        workspace, batch = self.workspace, self.quarantined.id
        try:
            return _settle(workspace, self.mover, workspace.store.quarantined_rows.get(batch))
        except BackstayError as error:
            raise UnavailableError(
                f"It is not known yet whether the rows of quarantine batch {batch} moved. No row "
                "is lost, and the next `backstay sense` or `backstay quarantine` finds out and "
                f"records it. {error}"
            ) from error


def rows_lock(
    workspace: Workspace, source: str, table: TableName, *, wait: bool = True
) -> AbstractContextManager[None]:
    """Held while a table's rows move, or are profiled."""
    return workspace.store.lock(f"rows-{stable_id(source, str(table).lower())}", wait=wait)


def set_aside(
    workspace: Workspace,
    source: DataSource,
    plan: Plan,
    decision: Decision,
    policy: QuarantinePolicy,
    *,
    home: TableName | None = None,
    case: Case | None = None,
    found_at: datetime | None = None,
) -> QuarantinedRows:
    """Raises unless it took effect. `home` is where rows from a staging table belong."""
    selection, transfer = plan.selection, Transfer.of(RowAction.QUARANTINED, decision)
    assert selection
    quarantined = QuarantinedRows(
        plan.id,
        source.name,
        home or selection.table,
        "+".join(plan.playbooks),
        selection.detector,
        transfer.at + policy.review_time,
        (transfer,),
        case.id if case else None,
        case.opened_at if case else found_at,
        selection.periods,
    )
    with rows_lock(workspace, source.name, quarantined.table):
        _settle_table(workspace, source, quarantined.table)
        return _carry_out(workspace, source, quarantined, SetAside(selection, decision.hazards))


def take_out(
    workspace: Workspace,
    source: DataSource,
    batch: str,
    move: PutBack | Dispose,
    transfer: Transfer,
    seen: str | None = None,
) -> QuarantinedRows:
    """Raises unless it took effect. `seen` is the id of the last transfer that the person saw."""
    table = workspace.store.quarantined_rows.get(batch).table
    with rows_lock(workspace, source.name, table):
        _settle_table(workspace, source, table)
        quarantined = still_held(workspace, batch)
        if seen not in (None, (last := quarantined.transfers[-1]).id):
            raise RefusedError(
                f"Quarantine batch {quarantined.id} has changed since you looked, so nothing was "
                f"done. {last} Look at its rows again, and then decide."
            )
        is_all = transfer.numbers is None
        ranges = quarantined.held_ranges if is_all else ranges_of(transfer.numbers or ())
        transfers = *quarantined.transfers, replace(transfer, ranges=ranges)
        return _carry_out(workspace, source, replace(quarantined, transfers=transfers), move)


def still_held(workspace: Workspace, batch: str) -> QuarantinedRows:
    quarantined = workspace.store.quarantined_rows.get(batch)
    if not quarantined.held:
        raise RefusedError(f"Quarantine batch {quarantined.id} is already {quarantined.state}.")
    return quarantined


def settle_table(workspace: Workspace, source: DataSource, table: TableName) -> None:
    with rows_lock(workspace, source.name, table):
        _settle_table(workspace, source, table)


def settle_transfers(workspace: Workspace, sources: Sequence[DataSource]) -> list[str]:
    """Those whose process is gone. Gives why any has to be left for the next run."""
    named, problems = {source.name: source for source in sources}, []
    for quarantined in workspace.store.quarantined_rows.unsettled():
        if source := named.get(quarantined.source):
            try:
                with (
                    suppress(BusyError),
                    rows_lock(workspace, source.name, quarantined.table, wait=False),
                ):
                    _settle_table(workspace, source, quarantined.table)
            except BackstayError as error:
                problems.append(
                    f"It is not known yet whether the rows of quarantine batch {quarantined.id} "
                    f"moved. {error}"
                )
    return problems


def _carry_out(
    workspace: Workspace, source: DataSource, quarantined: QuarantinedRows, move: RowMove
) -> QuarantinedRows:
    executor = _RowExecutor(workspace, mover_of(workspace, source), quarantined, move)
    workspace.store.quarantined_rows.save(quarantined)
    executor.carry_out()
    return workspace.store.quarantined_rows.get(quarantined.id)


def _settle_table(workspace: Workspace, source: DataSource, table: TableName) -> None:
    for quarantined in workspace.store.quarantined_rows.unsettled():
        if (quarantined.source, quarantined.table) == (source.name, table):
            _settle(workspace, mover_of(workspace, source), quarantined)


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
    """It goes on the case, and the goals learn of it, so that it opens no new case."""
    store, place = workspace.store, (quarantined.source, quarantined.table)
    if quarantined.case:
        case, batch = store.cases.get(quarantined.case), f"Quarantine batch {quarantined.id}"
        case = case.noting(transfer.actor, transfer.action, f"{batch}: {transfer}")
        moves = *case.moves, f"{batch} in {quarantined.quarantine_table}: {transfer}"
        store.cases.save(replace(case, moves=moves).republished())
    if health := store.goals.health(*place):
        series, goals = store.goals.series(*place), [each.goal for each in health.goals]
        store.goals.save(health, verdicts.after_transfer(series, goals, quarantined, transfer))


def mover_of(workspace: Workspace, source: DataSource) -> Mover:
    return mover_for(source, workspace.settings.contracts.timeout_seconds)
