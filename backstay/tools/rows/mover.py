"""Moving rows into quarantine and out of it: stage, verify, publish."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from psycopg import sql

from backstay.checks.quarantine import UnverifiedError
from backstay.checks.sql_names import identifier
from backstay.checks.user_sql import only_reading
from backstay.domain.errors import QueryError, RefusedError, UnavailableError
from backstay.domain.plan import Hazard, HazardKind, Plan, Selection
from backstay.domain.quarantine import BOOKKEEPING, QuarantinedRows, quarantine_table_of
from backstay.domain.scope import Violation
from backstay.domain.shape import Shape
from backstay.tools.rows.reader import SAMPLE_CHARACTERS, Reader

R = TypeVar("R", bound=Reader)
Fetch = Callable[[sql.Composed], list[tuple[Any, ...]]]
# Stores the batch with its pending transfer, just before that is published.
Record = Callable[[QuarantinedRows], None]


@dataclass(frozen=True)
class HeldRow:
    number: int
    reason: str
    values: dict[str, str | None]

    @classmethod
    def of(cls, number: int, reason: str, values: Mapping[str, object]) -> "HeldRow":
        """A long value is cut, and then ends in an ellipsis."""

        def cut(text: str) -> str:
            return text[:SAMPLE_CHARACTERS] + "…" * (len(text) > SAMPLE_CHARACTERS)

        return cls(number, reason, {k: v if v is None else cut(str(v)) for k, v in values.items()})


@dataclass(frozen=True)
class Preview:
    # With its counts.
    selection: Selection
    hazards: tuple[Hazard, ...]


class Mover(ABC):
    """Each change is the batch's pending transfer. Whatever happens, `settle` must follow it."""

    @abstractmethod
    def preview(self, selection: Selection) -> Preview:
        """Only reads."""

    @abstractmethod
    def set_aside(
        self,
        quarantined: QuarantinedRows,
        selection: Selection,
        accepted: Sequence[Hazard],
        record: Record,
    ) -> None: ...

    @abstractmethod
    def bring_back(
        self, quarantined: QuarantinedRows, corrections: Sequence[str], record: Record
    ) -> None: ...

    @abstractmethod
    def dispose(self, quarantined: QuarantinedRows, record: Record) -> None: ...

    @abstractmethod
    def settle(self, quarantined: QuarantinedRows) -> bool:
        """Whether the transfer took effect. Afterwards it has wholly, or it never will."""

    @abstractmethod
    def held_rows(self, quarantined: QuarantinedRows, most: int, skip: int) -> list[HeldRow]: ...


@contextmanager
def reading(opening: AbstractContextManager[R]) -> Iterator[R]:
    try:
        with opening as reader:
            yield reader
    except QueryError as error:
        raise UnavailableError(f"The rows could not be read: {error}.") from error


def previewed(fetch: Fetch, shape: Shape, selection: Selection, picked: str) -> Preview:
    """`picked` is the selection's query in parentheses, or a table that holds its result."""
    if not shape.is_table:
        raise RefusedError(f"{shape.name} is not a table, so rows cannot be taken out of it.")
    require_own_names(shape)
    query = sql.SQL(
        "SELECT (SELECT count(*) FROM {0}), count(*), count(*) FILTER (WHERE {1}) "
        "FROM {0} AS t JOIN {2} AS picked ON {3}"
    ).format(
        identifier(shape.name),
        *map(sql.SQL, (selection.protected or "false", picked, shape.engine.is_row("picked"))),
    )
    ((total, rows, protected),) = fetch(query)
    message = "They are in a partition that the contract protects."
    hazards = (Hazard(HazardKind.PROTECTED_PARTITION, message, protected),) if protected else ()
    return Preview(replace(selection, rows=rows, total=total), hazards)


def require_own_names(shape: Shape) -> None:
    if taken := {field.name for field in shape.fields} & set(BOOKKEEPING):
        raise RefusedError(f"{shape.name} has a column {min(taken)}, a name that Backstay needs.")


def vetted(selection: Selection) -> str:
    """Its query in parentheses. The validator lets a selection do nothing but read."""
    try:
        for query in (*(check for _, check in selection.checks), selection.query):
            only_reading(query)
    except QueryError as error:
        raise RefusedError(f"The validator vetoes the selection: {error}.") from None
    return f"({selection.query})"


def require_goals_met(fetch: Fetch, selection: Selection) -> None:
    for meaning, query in selection.checks:
        ((left,),) = fetch(sql.Composed([sql.SQL(query)]))
        if left:
            raise UnverifiedError(f"{left:,} would be left of {meaning}")


def ready(
    quarantined: QuarantinedRows, rows: int, left: int, snapshot: int | None = None
) -> QuarantinedRows:
    return quarantined.with_last(
        replace(
            quarantined.transfers[-1],
            rows=rows,
            left=left,
            snapshot=snapshot,
            staged_at=datetime.now(UTC),
        )
    )


def prove(mover: Mover, plan: Plan) -> Plan:
    """The plan with its rows counted, its hazards, and any reason to veto it."""
    if not plan.selection:
        return plan
    try:
        found = mover.preview(plan.selection)
    except RefusedError as error:
        return replace(plan, violations=(Violation("selection", str(error)),))
    selection = found.selection
    if not selection.rows:
        return replace(plan, violations=(Violation("no_rows", "There is no row to move."),))
    rehearsal = (
        f"Counted on the live table: {selection.rows:,} of {selection.total:,} rows would move to "
        f"{quarantine_table_of(selection.table)}."
    )
    hazards = tuple(
        dict.fromkeys(
            [*(h for h in plan.hazards if h.kind is HazardKind.NOT_PROVEN_BAD), *found.hazards]
        )
    )
    return replace(plan, selection=selection, hazards=hazards, rehearsal=rehearsal)
