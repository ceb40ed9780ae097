"""Drift in a column's collation."""

from backstay.checks.drift.kinds.type_changed import is_retyped
from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, ColumnRule, add_a_column
from backstay.checks.type_names import is_text
from backstay.domain.finding import Severity
from backstay.domain.schema import Column


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    # ALTER ... TYPE resets the collation unless it names one, which is easily missed.
    is_relevant = not is_retyped(old, new, known) or (_holds_text(old) and _holds_text(new))
    if old.collation == new.collation or not is_relevant:
        return None
    return Severity.MEDIUM, old.collation or "default", new.collation or "default"


def _holds_text(column: Column) -> bool:
    return column.collation is not None or is_text(column.base_type.removesuffix("[]"))


RULE = ColumnRule(
    "A column's text will sort and compare differently.",
    compare,
    safer=add_a_column("with the collation {after}"),
)
