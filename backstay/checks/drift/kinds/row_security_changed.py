"""Drift in a table's row security, and in the policies that decide which rows a reader gets."""

from backstay.checks.drift.meaning import KnownChanges, same_items, same_meaning
from backstay.checks.drift.rule import Change, TableRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.schema import Policy, Relation


def compare(pinned: Relation, live: Relation, known: KnownChanges) -> Change | None:
    def same_policy(old: Policy, new: Policy) -> bool:
        same_roles = old.applies_to == new.applies_to
        return same_roles and same_meaning(old.condition, new.condition, known)

    if pinned.row_security == live.row_security and (
        live.row_security == "off" or same_items(pinned.policies, live.policies, same_policy)
    ):
        return None
    return Severity.HIGH, _row_security(pinned), _row_security(live)


def _row_security(table: Relation) -> str:
    if table.row_security == "off":
        return "off"
    policies = "; ".join(f"{p.applies_to} using {p.condition.text}" for p in table.policies)
    return f"{table.row_security} ({policies or 'no policy lets rows be read'})"


RULE = TableRule(
    "A table's row security changes, so readers may see other rows.",
    compare,
    advice="Have the policies checked, and which rows the models' role can read.",
    safer=ask_first("their roles may get fewer rows, with no error"),
)
