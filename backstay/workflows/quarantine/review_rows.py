"""What a person does with rows in quarantine, and the reminder when nobody has."""

import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from psycopg import sql

from backstay.checks.own_query import corrections_in
from backstay.checks.sql_names import column
from backstay.domain.errors import InputError, QueryError, RefusedError, UnreadableError
from backstay.domain.finding import Finding, Kind, Severity
from backstay.domain.notification import Notification
from backstay.domain.people import require_reason
from backstay.domain.plan import Plan
from backstay.domain.quarantine import (
    BATCH,
    NUMBER,
    Partition,
    QuarantinedRows,
    RowAction,
    Transfer,
)
from backstay.playbooks.rows import quarantines_for
from backstay.playbooks.rows.playbook import BadRows
from backstay.settings.files import MAX_FILE_BYTES
from backstay.tools.engines import mover_for, open_reader
from backstay.tools.for_agents.row_situation import QuarantineCriteria, in_partition, situation_of
from backstay.tools.origin import Origin
from backstay.tools.rows.mover import HeldRow, prove
from backstay.tools.rows.reader import Rows
from backstay.workflows.approval import by_person
from backstay.workflows.contracts.table_policy import (
    handling_of,
    owners_of_table,
    require_changeable,
)
from backstay.workflows.publishing import recipients
from backstay.workflows.quarantine import transfers
from backstay.workflows.workspace import Workspace

MAX_ROWS_NAMED = 100_000


@dataclass(frozen=True)
class Choice:
    """The rows that a decision would take out of quarantine, for the person to confirm."""

    quarantined: QuarantinedRows
    rows: int
    held: int
    # Why the counts are those on record, and not those of the quarantine table.
    uncounted: str | None = None

    @property
    def seen(self) -> str:
        return self.quarantined.transfers[-1].id

    def reinstating(self, *, is_corrected: bool) -> str:
        return self._would(f"go back into {self.quarantined.table}{', corrected' * is_corrected}")

    def disposing(self) -> str:
        return self._would("be deleted for good")

    def _would(self, fate: str) -> str:
        which = f"{self.rows:,} of the {self.held:,} rows"
        if self.rows == self.held:
            which = "The only row" if self.held == 1 else f"All {self.held:,} rows"
        text = f"{which} of batch {self.quarantined.id} would {fate}."
        return (
            f"{text} That count is from the record: {self.uncounted}." if self.uncounted else text
        )


def plan_partition(workspace: Workspace, origin: Origin, table: str, partition: Partition) -> Plan:
    """Counts the rows, and changes nothing."""
    seconds = workspace.settings.contracts.timeout_seconds
    try:
        with open_reader(origin, seconds) as reader:
            shape = reader.readable(table, "public")
            condition = in_partition(reader, shape, partition).as_string()
            criteria = QuarantineCriteria((), handling_of(workspace, origin.name, shape.name))
            situation = situation_of(reader, Rows(shape), criteria)
    except UnreadableError as error:
        raise InputError(f"{error}. `backstay doctor` checks the rights to read.") from None
    except QueryError as error:
        raise InputError(f"That names no partition: {error}.") from None
    finding = Finding(Kind.SUSPECT_PARTITION, Severity.HIGH, shape.name, partition.column)
    rows = BadRows(finding, condition)
    (plan,) = quarantines_for(replace(situation, partitions=(rows,), occasion=secrets.token_hex()))
    summary = f"Quarantine the rows of {shape.name} in which {partition}."
    return prove(mover_for(origin, seconds), replace(plan, summary=summary))


def set_aside(
    workspace: Workspace,
    origin: Origin,
    plan: Plan,
    *,
    accept: Collection[str] = (),
    actor: str,
    reason: str,
) -> QuarantinedRows:
    require_reason(reason)
    table = plan.target.table
    require_changeable(workspace, origin, table)
    if plan.vetoes:
        raise RefusedError(plan.vetoes[0].message)
    by_person.require_accepted(plan.hazards, by_person.hazard_kinds(accept))
    handling = handling_of(workspace, origin.name, table)
    quarantined = transfers.new_quarantine(origin, table, plan, handling, actor, reason)
    return transfers.set_aside(workspace, origin, quarantined, plan, plan.hazards)


def choose(
    workspace: Workspace, quarantined: QuarantinedRows, source: str | None, rows: str | None
) -> Choice:
    """Counts those rows, or all, in the quarantine table itself."""
    numbers = None if rows is None else sorted(_row_numbers(rows))
    origin = workspace.source_of(quarantined, source)
    require_changeable(workspace, origin, quarantined.table)
    transfers.settle_table(workspace, origin, quarantined.table)
    quarantined = workspace.store.quarantined_rows.get(quarantined.id)
    if not quarantined.held:
        raise RefusedError(f"Batch {quarantined.id} is already {quarantined.state}.")
    is_named: sql.Composable = sql.SQL("true")
    if numbers:
        listed = sql.SQL(", ").join(map(sql.Literal, numbers))
        is_named = sql.SQL("{} IN ({})").format(column(NUMBER), listed)
    query = sql.SQL("SELECT count(*) FILTER (WHERE {}), count(*) FROM {}")
    try:
        with open_reader(origin, workspace.settings.contracts.timeout_seconds) as reader:
            shape = reader.readable(quarantined.sibling.name, quarantined.sibling.schema)
            batch = Rows(shape, (BATCH, quarantined.id))
            ((named, held),) = reader.fetch(query.format(is_named, batch.source))
    except QueryError as error:  # A batch whose quarantine table is gone must still be able to end.
        return Choice(
            quarantined, len(numbers) if numbers else quarantined.held, quarantined.held, str(error)
        )
    if numbers and named != len(numbers):
        raise RefusedError(
            f"Only {named:,} of those {len(numbers):,} rows are in the batch. "
            f"`backstay quarantine show {quarantined.id}` lists its rows."
        )
    return Choice(quarantined, named, held)


def reinstate(
    workspace: Workspace,
    batch: str,
    source: str | None = None,
    *,
    rows: str | None = None,
    correction: str | None = None,
    actor: str,
    reason: str,
    seen: str | None = None,
) -> QuarantinedRows:
    """`correction` holds UPDATEs, which run on a copy of those rows first."""
    quarantined, updates = workspace.store.quarantined_rows.get(batch), []
    if correction is not None:
        if len(correction.encode()) > MAX_FILE_BYTES:
            raise InputError(f"The correction is past the limit of {MAX_FILE_BYTES:,} bytes.")
        try:
            updates = corrections_in(correction, quarantined.table.name, [NUMBER])
        except QueryError as error:
            raise InputError(f"The correction was not run: {error}.") from None
    transfer = transfers.new_transfer(
        RowAction.CORRECTED if updates else RowAction.REINSTATED, actor, reason
    )
    transfer = replace(transfer, correction=correction)
    return _take_out(workspace, quarantined, source, transfer, rows, updates, seen)


def dispose(
    workspace: Workspace,
    batch: str,
    source: str | None = None,
    *,
    rows: str | None = None,
    actor: str,
    reason: str,
    seen: str | None = None,
) -> QuarantinedRows:
    quarantined = workspace.store.quarantined_rows.get(batch)
    transfer = transfers.new_transfer(RowAction.DISPOSED, actor, reason)
    return _take_out(workspace, quarantined, source, transfer, rows, [], seen)


def held_rows(
    workspace: Workspace, quarantined: QuarantinedRows, source: str | None, most: int, skip: int = 0
) -> list[HeldRow]:
    if not quarantined.held:
        return []
    mover = mover_for(
        workspace.source_of(quarantined, source), workspace.settings.contracts.timeout_seconds
    )
    return mover.held_rows(quarantined, most, skip)


def alert_overdue(workspace: Workspace) -> list[QuarantinedRows]:
    """Gives all that are overdue. Each is told of once, when there is someone to tell."""
    store, now = workspace.store, datetime.now(UTC)
    overdue = [
        quarantined for quarantined in store.quarantined_rows.open() if quarantined.is_overdue(now)
    ]
    for due in overdue if workspace.settings.notifications.fallback else ():
        if due.has_alerted:
            continue
        people = owners_of_table(workspace, due.source, due.table)
        with transfers.rows_lock(workspace, due.source, due.table), store.transaction():
            if not (quarantined := store.quarantined_rows.get(due.id)).has_alerted:
                recipients.post(
                    workspace, f"review-{quarantined.id}", people, _reminder(quarantined)
                )
                store.quarantined_rows.save(replace(quarantined, has_alerted=True))
    return overdue


def _reminder(quarantined: QuarantinedRows) -> Notification:
    return Notification(
        f"Overdue in quarantine: {quarantined.held:,} rows of {quarantined.table}",
        (
            f"Batch {quarantined.id} was to be reviewed by {quarantined.review_by:%Y-%m-%d %H:%M} "
            "UTC.",
            "Reinstate its rows, correct them, or dispose of them.",
        ),
        page=f"held?id={quarantined.id}",
        command=f"backstay quarantine show {quarantined.id}",
    )


def _take_out(
    workspace: Workspace,
    quarantined: QuarantinedRows,
    source: str | None,
    transfer: Transfer,
    rows: str | None,
    corrections: list[str],
    seen: str | None,
) -> QuarantinedRows:
    require_reason(transfer.reason)
    origin = workspace.source_of(quarantined, source)
    require_changeable(workspace, origin, quarantined.table)
    if rows is not None:
        transfer = replace(transfer, numbers=tuple(sorted(_row_numbers(rows))))
    return transfers.take_out(workspace, origin, quarantined.id, transfer, corrections, seen)


def _row_numbers(text: str) -> set[int]:
    """As people write them: `1, 4, 7-9`."""
    numbers: set[int] = set()
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        if not (span := re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", part)):
            raise InputError(f"{part!r} is not a row number. Write row numbers as in 1,4,7-9.")
        first, last = sorted((int(span[1]), int(span[2] or span[1])))
        if len(numbers) + last - first >= MAX_ROWS_NAMED:
            raise InputError(f"Name at most {MAX_ROWS_NAMED:,} rows at a time.")
        numbers.update(range(first, last + 1))
    if not numbers:
        raise InputError("No row is named. Write their numbers as in 1,4,7-9.")
    return numbers
