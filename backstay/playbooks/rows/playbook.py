"""What a quarantine playbook is given, and what it gives back. Conditions are SQL on `t`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.finding import Finding
from backstay.domain.plan import CastCheck
from backstay.domain.quarantine import SortKey
from backstay.domain.shape import Shape


@dataclass(frozen=True)
class BadRows:
    """Rows that a finding is about, each of which can be told by itself."""

    finding: Finding
    condition: str
    join: str = ""


@dataclass(frozen=True)
class RepeatedKeys:
    finding: Finding
    keys: tuple[str, ...]
    # The same columns as SQL, in the form in which their types compare them.
    key: str
    has_key: str
    # A key is left alone unless this is true of one of its rows.
    is_suspect: str = "true"


@dataclass(frozen=True)
class RowSituation:
    shape: Shape
    findings: tuple[Finding, ...]
    bad_rows: tuple[BadRows, ...] = ()
    repeated: tuple[RepeatedKeys, ...] = ()
    # Whole periods, in which the bad rows cannot be told from the good.
    partitions: tuple[BadRows, ...] = ()
    casts: tuple[CastCheck, ...] = ()
    keep: tuple[SortKey, ...] = ()
    superseded_by: str | None = None
    # No other row is looked at, as in one batch of a staging table.
    within: str = "true"
    protected: str | None = None
    periods: tuple[datetime, ...] = ()
    confidence: float = 1
    # Tells this plan from an equal one in another case, or from one that has run.
    occasion: str = ""

    @property
    def table(self) -> str:
        return f"{identifier(self.shape.name).as_string()} AS t"

    def naming(self, reason: str) -> str:
        """The columns of a selection."""
        part, place = self.shape.engine.row_id
        text = sql.Literal(reason).as_string()
        return f"{part} AS part, {place} AS place, CAST({text} AS text) AS reason"


@dataclass(frozen=True)
class PickedRows:
    """Some of a plan's rows."""

    findings: tuple[Finding, ...]
    # Completes "Quarantine ...".
    summary: str
    # Given a condition that leaves out the rows which earlier picks have taken.
    query: Callable[[str], str]
    # Counts what would still miss the goal.
    check: str
    # What that counts.
    counted: str


@dataclass(frozen=True)
class RowPlaybook:
    name: str
    # Shown to the model, which chooses by it.
    purpose: str
    picks: Callable[[RowSituation], list[PickedRows]]


def each_row(situation: RowSituation, rows: BadRows, summary: str) -> PickedRows:
    found = f"FROM {situation.table} {rows.join} WHERE {rows.condition}"
    columns = situation.naming(reason_for(rows.finding))
    return PickedRows(
        (rows.finding,),
        summary,
        lambda is_left: f"SELECT {columns} {found} AND {is_left}",
        f"SELECT count(*) {found} AND {situation.within}",
        f"the rows found by {reason_for(rows.finding)}",
    )


def reason_for(finding: Finding) -> str:
    column = f" of {finding.column}" if finding.column else ""
    return finding.kind.replace("_", " ") + column


def column(name: str) -> str:
    return sql.Identifier("t", name).as_string()
