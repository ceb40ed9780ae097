"""What a finding means in rows."""

import re

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.type_names import is_fractional, is_integer
from backstay.domain.errors import BackstayError
from backstay.domain.evidence import RowImpact
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, ConstraintKind, Relation
from backstay.tools.postgres import rows
from backstay.tools.postgres.source import Source

_IDENTIFIER = re.compile(r"(?i:(^|_)(id|key|code|no|number|year|zip|status|type))$|[a-z]I[dD]$")


def measure(
    source: Source, findings: tuple[Finding, ...], pinned: Relation, live: Relation | None
) -> tuple[RowImpact, ...]:
    """One query for each column, and one for the table, however many findings share them."""
    renamed = {f.column: f.after for f in findings if f.kind is Kind.COLUMN_RENAMED}
    retyped = {finding.column for finding in findings if finding.kind is Kind.TYPE_CHANGED}
    counted: dict[tuple[Column | None, Column | None], rows.Counts | str] = {}
    impacts = []
    for finding in findings:
        old = new = None
        if live and finding.column and finding.kind is Kind.COLUMN_ADDED:
            new = live.column(finding.column)
        elif live and finding.column and finding.kind is not Kind.COLUMN_DROPPED:
            old = pinned.column(finding.column)
            new = live.column(renamed.get(finding.column) or finding.column)
        key = (old, new)
        if key not in counted:
            counted[key] = _count(source, pinned, live, old, new, finding.column in retyped)
        counts = counted[key]
        if isinstance(counts, str):
            impacts.append(RowImpact(finding.id, finding.place, error=counts))
            continue
        total = None if counts.total is None else f"{counts.total:,.2f}"
        impacts.append(
            RowImpact(
                finding.id, finding.place, counts.rows, counts.nulls, counts.uncastable, total
            )
        )
    return tuple(impacts)


def is_measure(column: Column, table: Relation) -> bool:
    """A number that it makes sense to add up, as opposed to one that names something."""
    is_key = any(
        column.name in constraint.columns
        for constraint in table.constraints
        if constraint.kind is not ConstraintKind.CHECK
    )
    if is_key or column.identity or _IDENTIFIER.search(column.name):
        return False
    return is_fractional(column.base_type) or is_integer(column.base_type)


def _count(
    source: Source,
    pinned: Relation,
    live: Relation | None,
    old: Column | None,
    new: Column | None,
    is_retyped: bool,
) -> rows.Counts | str:
    if live is None:
        return "it no longer exists"
    try:
        if new is None:
            return rows.count_rows(source, live.name)
        cast_to = old.type if old and is_retyped and old.type != UNKNOWN_TYPE else None
        summed = is_measure(old, pinned) if old and cast_to else is_measure(new, live)
        return rows.count_column(
            source, live.name, new.name, current_type=new.type, cast_to=cast_to, is_measure=summed
        )
    except BackstayError as error:
        return str(error)
