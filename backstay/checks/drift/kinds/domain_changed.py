"""Drift in the domain that a column has as its type."""

from dataclasses import replace

from backstay.checks.drift.meaning import KnownChanges, same_items, same_meaning
from backstay.checks.drift.rule import Change, ColumnRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Domain, Expression


def compare(old: Column, new: Column, known: KnownChanges) -> Change | None:
    if not (old.domain and new.domain) or _is_same(old.domain, new.domain):
        return None
    return Severity.MEDIUM, _domain(old.domain), _domain(new.domain)


def _is_same(old: Domain, new: Domain) -> bool:
    def same_check(a: str, b: str) -> bool:
        return same_meaning(Expression(a), Expression(b), KnownChanges(), "ALTER DOMAIN d ADD {}")

    same_otherwise = replace(old, checks=new.checks) == new
    return old == new or (same_otherwise and same_items(old.checks, new.checks, same_check))


def _domain(domain: Domain) -> str:
    clauses = [domain.base_type, *domain.checks]
    clauses += ["NOT NULL"] if domain.not_null else []
    clauses += [f"DEFAULT {domain.default}"] if domain.default else []
    return " ".join(clauses)


RULE = ColumnRule(
    "The domain behind a column changes, and with it what the column allows.",
    compare,
    explained_by=(Kind.TYPE_CHANGED, Kind.ENUM_CHANGED),
    advice="Restore it with ALTER DOMAIN, which checks every table that uses it.",
    safer=ask_first("other values will be let into {column}"),
)
