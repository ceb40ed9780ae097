"""Drift in whether a column is an identity column."""

from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, ColumnRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    if old.identity == new.identity:
        return None
    severity = Severity.LOW if new.identity or new.is_serial else Severity.MEDIUM
    return severity, old.identity or "none", new.identity or "none"


RULE = ColumnRule(
    "The way in which a column numbers new rows changes.",
    compare,
    explained_by=(Kind.GENERATION_CHANGED,),
    advice="Add the identity again, and restart it above the highest value.",
    safer=ask_first("{column} will no longer be numbered by itself"),
)
