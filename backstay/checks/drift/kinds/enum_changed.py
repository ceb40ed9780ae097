"""Drift in the labels of a column's enum."""

from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, ColumnRule
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    if old.labels == new.labels:
        return None
    were, are = old.labels or (), new.labels or ()
    severity = Severity.MEDIUM if set(were) <= set(are) else Severity.HIGH
    return severity, ", ".join(were), ", ".join(are)


RULE = ColumnRule(
    "The labels of a column's enum change, so readers may meet unknown values.",
    compare,
    explained_by=(Kind.TYPE_CHANGED,),
    advice="PostgreSQL cannot remove a label: cast the column to a new enum type.",
    safer="Add new labels and keep the old ones, teach the models both, then backfill the rows.",
)
