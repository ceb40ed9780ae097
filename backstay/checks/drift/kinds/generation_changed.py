"""Drift in the expression of a generated column."""

from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.checks.drift.rule import Change, ColumnRule, add_a_column
from backstay.domain.finding import Severity
from backstay.domain.schema import Column, text_or_none


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    if same_meaning(old.generated, new.generated, known):
        return None
    return Severity.HIGH, text_or_none(old.generated), text_or_none(new.generated)


RULE = ColumnRule(
    "The way in which a column is computed changes.",
    compare,
    advice="Drop the column, and add it with its old expression.",
    safer=add_a_column("with the new definition"),
)
