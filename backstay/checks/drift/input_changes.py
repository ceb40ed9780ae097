"""A finding as it appears to the views and tables that are built from its table."""

from collections.abc import Sequence
from dataclasses import dataclass

from backstay.checks.drift.columns import renamed_labels
from backstay.checks.type_names import is_safe_widening, is_text, length_limit
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Relation, TableName

# Changes that PostgreSQL allows only once the views on top are dropped.
DROPS_VIEWS = {
    Kind.TYPE_CHANGED,
    Kind.COLLATION_CHANGED,
    Kind.ENUM_CHANGED,
    Kind.COLUMN_DROPPED,
    Kind.COLUMN_REPLACED,
    Kind.COLUMN_REWRITTEN,
    Kind.TABLE_DROPPED,
    Kind.TABLE_REPLACED,
}
_SEEN_DOWNSTREAM = DROPS_VIEWS | {Kind.COLUMN_ADDED, Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED}


@dataclass(frozen=True)
class InputChange:
    finding: str
    # The relation in which it shows.
    table: TableName
    kind: Kind
    column: str | None = None
    renamed_to: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    # The column's old type, if a cast to it gives every old value back.
    restorable_as: str | None = None
    # Another column has taken the old name, so SQL that still uses it reads other values.
    is_name_taken: bool = False


def input_changes_of(
    findings: Sequence[Finding], pinned: Relation, live: Relation | None
) -> list[InputChange]:
    input_changes = []
    for finding in findings:
        if finding.kind not in _SEEN_DOWNSTREAM:
            continue
        renamed_to = finding.after if finding.kind is Kind.COLUMN_RENAMED else None
        old = pinned.column(finding.column or "")
        new = live and live.column(finding.column or "")
        labels = tuple(renamed_labels(old, new).items()) if old and new else ()
        is_restorable = finding.kind is Kind.TYPE_CHANGED and _keeps_values(old, finding.after)
        old_type = old.type if old and is_restorable else None
        is_name_taken = bool(renamed_to and new)
        change = finding.kind, finding.column, renamed_to, labels, old_type, is_name_taken
        input_changes.append(InputChange(finding.id, pinned.name, *change))
    return input_changes


def passed_on(pinned: Relation, live: Relation, causes: frozenset[str]) -> list[InputChange]:
    """How a relation's own columns changed because of these findings upstream."""
    before = {column.name: column.type for column in pinned.columns}
    after = {column.name: column.type for column in live.columns}
    changes: list[tuple[Kind, str | None, str | None]] = []
    if pinned.oid != live.oid:  # Dropping it took the views on top with it.
        changes.append((Kind.TABLE_REPLACED, None, None))
    changes += [
        (Kind.TYPE_CHANGED, n, None) for n in before if after.get(n, before[n]) != before[n]
    ]
    if len(before) == len(after):
        moved = zip(before, after, strict=True)
        changes += [(Kind.COLUMN_RENAMED, old, new) for old, new in moved if old not in after]
    else:
        changes += [(Kind.COLUMN_DROPPED, name, None) for name in before if name not in after]
        changes += [(Kind.COLUMN_ADDED, name, None) for name in after if name not in before]
    return [
        InputChange(cause, pinned.name, *change) for cause in sorted(causes) for change in changes
    ]


def _keeps_values(old: Column | None, after: str | None) -> bool:
    if old is None or after is None:
        return False
    is_flag = old.type == "boolean" and after == "integer"
    return (
        is_flag or is_safe_widening(old.type, after) or (is_text(after) and not length_limit(after))
    )
