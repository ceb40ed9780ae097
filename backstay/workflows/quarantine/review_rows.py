"""What a person does with rows in quarantine, and the reminder when nobody has."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from backstay.checks.user_sql import corrections_in
from backstay.domain.action import Dispose, PutBack
from backstay.domain.errors import InputError, QueryError, UnreadableError
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.notification import Notification
from backstay.domain.plan import Plan
from backstay.domain.quarantine import NUMBER, Partition, QuarantinedRows, RowAction, Transfer
from backstay.domain.schema import TableName
from backstay.playbooks.rows import quarantines_for
from backstay.playbooks.rows.playbook import BadRows
from backstay.settings.files import MAX_FILE_BYTES
from backstay.tools.data_source import DataSource
from backstay.tools.engines import mover_for, open_reader
from backstay.tools.for_agents.row_situation import QuarantineCriteria, in_partition, situation_of
from backstay.tools.rows.mover import HeldRow, prove
from backstay.tools.rows.reader import Rows
from backstay.workflows.actions import row_choice, row_moves
from backstay.workflows.actions.row_choice import Choice, row_numbers
from backstay.workflows.approval.authority import authorise, live_tiers
from backstay.workflows.contracts.table_policy import handling_of, owners_of_table
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace


def plan_partition(
    workspace: Workspace, source: DataSource, table: str, partition: Partition
) -> Plan:
    """Counts the rows, and changes nothing."""
    seconds = workspace.settings.contracts.timeout_seconds
    try:
        with open_reader(source, seconds) as reader:
            shape = reader.readable(table, "public")
            condition = in_partition(reader, shape, partition).as_string()
            criteria = QuarantineCriteria((), handling_of(workspace, source.name, shape.name))
            situation = situation_of(reader, Rows(shape), criteria)
    except UnreadableError as error:
        raise InputError(f"{error}. `backstay doctor` checks that the role may read it.") from None
    except QueryError as error:
        raise InputError(f"That names no partition: {error}.") from None
    finding = Finding(Kind.SUSPECT_PARTITION, Severity.HIGH, shape.name, partition.column)
    rows = BadRows(finding, condition)
    (plan,) = quarantines_for(replace(situation, partitions=(rows,), occasion=secrets.token_hex()))
    summary = f"Quarantine the rows of {shape.name} in which {partition}."
    return prove(mover_for(source, seconds), replace(plan, summary=summary))


def set_aside(
    workspace: Workspace,
    source: DataSource,
    plan: Plan,
    *,
    accept: Collection[str] = (),
    actor: str,
    reason: str,
) -> QuarantinedRows:
    table = plan.target.table
    tiers = live_tiers(workspace, source, table)
    decision = authorise(tiers, plan.vetoes, plan.hazards, accept, actor, reason)
    policy = handling_of(workspace, source.name, table)
    return row_moves.set_aside(workspace, source, plan, decision, policy)


def choose(
    workspace: Workspace, quarantined: QuarantinedRows, source: str | None, rows: str | None
) -> Choice:
    numbers = row_numbers(rows)
    data_source = workspace.source_of(quarantined, source)
    return row_choice.choose(workspace, data_source, quarantined, numbers)


def take_out(
    workspace: Workspace,
    batch: str,
    source: str | None = None,
    *,
    disposes: bool = False,
    rows: str | None = None,
    correction: str | None = None,
    actor: str,
    reason: str,
    seen: str | None = None,
) -> QuarantinedRows:
    """Puts rows back, or deletes them. `correction` holds UPDATEs, which run on a copy first."""
    quarantined = workspace.store.quarantined_rows.get(batch)
    updates = () if correction is None else _updates_in(correction, quarantined.table)
    data_source = workspace.source_of(quarantined, source)
    tiers = live_tiers(workspace, data_source, quarantined.table)
    decision = authorise(tiers, (), (), (), actor, reason)
    move: PutBack | Dispose = PutBack(updates)
    action = RowAction.CORRECTED if updates else RowAction.REINSTATED
    if disposes:
        move, action = Dispose(), RowAction.DISPOSED
    transfer = Transfer.of(action, decision)
    transfer = replace(transfer, numbers=row_numbers(rows), correction=correction)
    return row_moves.take_out(workspace, data_source, quarantined.id, move, transfer, seen)


reinstate = partial(take_out, disposes=False)
dispose = partial(take_out, disposes=True)


def _updates_in(correction: str, table: TableName) -> tuple[str, ...]:
    if len(correction.encode()) > MAX_FILE_BYTES:
        raise InputError(f"The correction is past the limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        return tuple(corrections_in(correction, table.name, [NUMBER]))
    except QueryError as error:
        raise InputError(f"The correction was not run: {error}.") from None


def held_rows(
    workspace: Workspace, quarantined: QuarantinedRows, source: str | None, most: int, skip: int = 0
) -> list[HeldRow]:
    if not quarantined.held:
        return []
    data_source = workspace.source_of(quarantined, source)
    return row_moves.mover_of(workspace, data_source).held_rows(quarantined, most, skip)


def alert_overdue(workspace: Workspace) -> list[QuarantinedRows]:
    """Gives all the overdue batches. Owners are told of each once, if notifications are set."""
    store, now = workspace.store, datetime.now(UTC)
    overdue = [each for each in store.quarantined_rows.open() if each.is_overdue(now)]
    for due in overdue if workspace.settings.notifications.fallback else ():
        if due.has_alerted:
            continue
        people = owners_of_table(workspace, due.source, due.table)
        with row_moves.rows_lock(workspace, due.source, due.table), store.transaction():
            if not (batch := store.quarantined_rows.get(due.id)).has_alerted:
                recipients.post(workspace, f"review-{batch.id}", people, _reminder(batch))
                store.quarantined_rows.save(replace(batch, has_alerted=True))
    return overdue


def _reminder(batch: QuarantinedRows) -> Notification:
    return Notification(
        f"Overdue in quarantine: {batch.held:,} rows of {batch.table}",
        (
            f"Quarantine batch {batch.id} should have been reviewed by "
            f"{batch.review_by:%Y-%m-%d %H:%M} UTC.",
            "Reinstate its rows, correct them, or dispose of them.",
        ),
        page=f"held?id={batch.id}",
        command=f"backstay quarantine show {batch.id}",
    )
