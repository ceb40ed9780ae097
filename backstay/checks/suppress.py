"""Set aside the findings that a suppression names."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from backstay.domain.finding import Finding, Kind, Scan, Severity, Suppressed
from backstay.domain.suppression import Suppression, SuppressionState


def apply_suppressions(scan: Scan, suppressions: Sequence[Suppression], today: date) -> Scan:
    """Every suppression is reported with what became of it, so that none is forgotten."""
    left, outcomes = list(scan.findings), []
    for suppression in suppressions:
        named = _named(suppression, left)
        hidden = tuple(finding for finding in named if finding.severity is not Severity.CRITICAL)
        if suppression.until < today:
            outcomes.append(Suppressed(suppression, SuppressionState.EXPIRED))
        elif hidden:
            outcomes.append(Suppressed(suppression, SuppressionState.ACTIVE, hidden))
            left = [finding for finding in left if finding not in hidden]
        else:
            state = SuppressionState.OVERRULED if named else SuppressionState.UNUSED
            outcomes.append(Suppressed(suppression, state))
    return replace(scan, findings=tuple(left), suppressed=tuple(outcomes))


def _named(suppression: Suppression, findings: Sequence[Finding]) -> list[Finding]:
    """A name may be given as a scan prints it, or as in SQL: quoted, or folded to lower case."""

    def fits(given: str | None, name: str | None) -> bool:
        if given is None or name is None:
            return given is name
        if '"' in given:
            return name in (given, given.replace('"', ""))
        return name in (given, given.lower())

    def is_named(finding: Finding) -> bool:
        if suppression.kind is Kind.VIEW_CHANGED:  # Whatever the edit does to the view's columns.
            return finding.kind is Kind.VIEW_CHANGED or finding.diff is not None
        return finding.kind == suppression.kind and fits(suppression.column, finding.column)

    return [f for f in findings if fits(suppression.table, str(f.table)) and is_named(f)]
