"""Drift in a column's type. Renaming an enum, a domain or a composite type is no drift."""

from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, ColumnRule, add_a_column
from backstay.checks.type_names import is_safe_widening
from backstay.domain.finding import Severity
from backstay.domain.schema import Column


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    if not is_retyped(old, new, known):
        return None
    severity = Severity.LOW if is_safe_widening(old.type, new.type) else Severity.HIGH
    return severity, _type(old), _type(new)


def is_retyped(old: Column, new: Column, known: KnownChanges) -> bool:
    is_own_type = old.labels is not None or old.domain is not None or old.fields is not None
    only_renamed = known.trust_stamps and is_own_type and old.type_oid == new.type_oid
    same_family = (old.labels is None, old.domain is None) == (
        new.labels is None,
        new.domain is None,
    )
    return (old.type != new.type and not only_renamed) or (
        old.declared is None and (old.fields != new.fields or not same_family)
    )


def _type(column: Column) -> str:
    return f"{column.type} ({', '.join(column.fields)})" if column.fields else column.type


RULE = ColumnRule(
    "A column gets another type, so its values may be read or sorted otherwise.",
    compare,
    is_in_datahub=True,
    advice="Correct the rows or remove what is in the way, then plan again.",
    safer=add_a_column("of type {after}"),
)
