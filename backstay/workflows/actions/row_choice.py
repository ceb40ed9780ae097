"""Count the rows that a decision would take out of quarantine, before a person confirms it."""

import re
from dataclasses import dataclass

from psycopg import sql

from backstay.checks.quarantine import not_all_in
from backstay.checks.sql_names import column
from backstay.domain.errors import InputError, QueryError
from backstay.domain.quarantine import BATCH, NUMBER, QuarantinedRows
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.rows.reader import Rows
from backstay.workflows.actions import row_moves
from backstay.workflows.approval.authority import live_tiers, require_changeable
from backstay.workflows.workspace import Workspace

MAX_ROWS_NAMED = 100_000


@dataclass(frozen=True)
class Choice:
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
        text = f"{which} of quarantine batch {self.quarantined.id} would {fate}."
        if self.uncounted:
            text += f" That count is from the record: {self.uncounted}."
        return text


def choose(
    workspace: Workspace,
    source: DataSource,
    quarantined: QuarantinedRows,
    numbers: tuple[int, ...] | None = None,
) -> Choice:
    """Counts those rows, or all, in the quarantine table itself."""
    require_changeable(live_tiers(workspace, source, quarantined.table))
    row_moves.settle_table(workspace, source, quarantined.table)
    quarantined = row_moves.still_held(workspace, quarantined.id)
    is_named: sql.Composable = sql.SQL("true")
    if numbers:
        listed = sql.SQL(", ").join(map(sql.Literal, numbers))
        is_named = sql.SQL("{} IN ({})").format(column(NUMBER), listed)
    query = sql.SQL("SELECT count(*) FILTER (WHERE {}), count(*) FROM {}")
    try:
        with open_reader(source, workspace.settings.contracts.timeout_seconds) as reader:
            shape = reader.readable(
                quarantined.quarantine_table.name, quarantined.quarantine_table.schema
            )
            batch = Rows(shape, (BATCH, quarantined.id))
            ((named, held),) = reader.fetch(query.format(is_named, batch.source))
    except QueryError as error:  # A batch whose quarantine table is gone must still be able to end.
        named = len(numbers) if numbers else quarantined.held
        return Choice(quarantined, named, quarantined.held, str(error))
    if numbers and named != len(numbers):
        raise not_all_in(quarantined.id, named, len(numbers))
    return Choice(quarantined, named, held)


def row_numbers(text: str | None) -> tuple[int, ...] | None:
    """As people write them: `1, 4, 7-9`. None stands for all the rows."""
    if text is None:
        return None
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
    return tuple(sorted(numbers))
