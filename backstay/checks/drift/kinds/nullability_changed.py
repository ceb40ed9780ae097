"""Drift in whether a column allows nulls."""

from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, ColumnRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.schema import Column


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    if old.nullable == new.nullable:
        return None
    if new.nullable:
        return Severity.MEDIUM, "not null", "nullable"
    return Severity.LOW, "nullable", "not null"


RULE = ColumnRule(
    "A column starts or stops allowing nulls.",
    compare,
    is_in_datahub=True,
    safer=ask_first("{column} may now be null"),
)
