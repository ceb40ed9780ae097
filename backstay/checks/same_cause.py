"""Which findings on a table are only symptoms of others, and so belong in their case."""

from collections.abc import Sequence

from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Check, Kind

# A dropped NOT NULL or key is left out. The rows that it let in need a quarantine of their own
# before it can be restored.
_ALTER_VALUES = {
    Kind.TYPE_CHANGED,
    Kind.COLUMN_DROPPED,
    Kind.COLUMN_RENAMED,
    Kind.COLUMN_REPLACED,
    Kind.COLUMN_REWRITTEN,
    Kind.GENERATION_CHANGED,
    Kind.VIEW_CHANGED,
    Kind.FOREIGN_TARGET_CHANGED,
}
# A contract's rule and a goal that see the same fault.
_SAME_FAULT = (
    {Kind.NULL_VALUES, Kind.COMPLETENESS},
    {Kind.DUPLICATE_KEYS, Kind.UNIQUENESS},
    {Kind.BROKEN_REFERENCES, Kind.CONSISTENCY},
)
_SAME_FAULT_OF_A_TABLE = ({Kind.LATE, Kind.FRESHNESS}, {Kind.ROW_COUNT, Kind.STABLE_VOLUME})


def alters_values(finding: Finding) -> bool:
    return finding.kind in _ALTER_VALUES and finding.severity is not Severity.LOW


def explain_all(causes: Sequence[Finding], symptoms: Sequence[Finding]) -> bool:
    return all(any(_explains(cause, each) for cause in causes) for each in symptoms)


def _explains(cause: Finding, symptom: Finding) -> bool:
    if symptom.kind.check not in (Check.CONTRACT, Check.GOAL):
        return False
    if alters_values(cause) or cause.kind in (Kind.COLUMN_MISSING, Kind.TYPE_MISMATCH):
        return cause.column is None or _columns(cause) <= _columns(symptom)
    kinds = {cause.kind, symptom.kind}
    return kinds in _SAME_FAULT_OF_A_TABLE or (
        kinds in _SAME_FAULT and _columns(cause) == _columns(symptom)
    )


def _columns(finding: Finding) -> set[str]:
    """A contract spells a name as it likes, and lists those of a key together."""
    return set((finding.column or "").replace('"', "").lower().split(", "))
