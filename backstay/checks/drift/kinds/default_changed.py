"""Drift in a column's default."""

from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.checks.drift.rule import Change, ColumnRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, text_or_none


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    # A table built anew has a sequence of its own, under whatever name was free.
    has_new_sequence = not known.trust_stamps and old.is_serial and new.is_serial
    if has_new_sequence or same_meaning(old.default, new.default, known):
        return None
    return Severity.MEDIUM, text_or_none(old.default), text_or_none(new.default)


RULE = ColumnRule(
    "A column's default changes, so new rows may differ from the old ones.",
    compare,
    # Moving between serial and identity drops or adds a default too.
    explained_by=(Kind.GENERATION_CHANGED, Kind.IDENTITY_CHANGED),
    safer=ask_first("new rows will differ from those that the models were trained on"),
)
