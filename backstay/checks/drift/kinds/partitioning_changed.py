"""Drift in a table's partition key."""

from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.checks.drift.rule import Change, TableRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.schema import Relation, text_or_none


def compare(pinned: Relation, live: Relation, known: KnownChanges) -> Change | None:
    old, new = pinned.partitioning, live.partitioning
    if same_meaning(old, new, known, "CREATE TABLE t () PARTITION BY {}"):
        return None
    return Severity.MEDIUM, text_or_none(old), text_or_none(new)


RULE = TableRule(
    "The way in which a table is partitioned changes.",
    compare,
    advice="Create the table with its old key, and copy the rows over.",
    safer=ask_first("queries that name a partition will read other rows"),
)
