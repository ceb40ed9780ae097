"""What the audit trail adds to a scan's findings: whether values were computed anew."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from backstay.domain.comparison import Comparison, Pair
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import TableName
from backstay.tools.postgres import audit
from backstay.tools.postgres.source import Source


def audited(
    source: Source, comparison: Comparison, pairs: Mapping[TableName, Pair]
) -> list[Finding]:
    findings = _confirm_rewrites(source, comparison)
    return [
        finding.unabsorbed() if _was_computed(source, finding, pairs[finding.table]) else finding
        for finding in findings
    ]


def _was_computed(source: Source, finding: Finding, pair: Pair) -> bool:
    if finding.kind is not Kind.TYPE_CHANGED or not any(each.absorbs for each in finding.effects):
        return False
    pinned = pair.pinned.column(finding.column or "") if pair.pinned else None
    for column in pair.live.columns if pair.live else ():
        if pinned and column.number == pinned.number and column.written_by:
            with suppress(UnavailableError), source.reading() as connection:
                computed = audit.computed_columns(connection, column.written_by, finding.table)
                return not computed.isdisjoint([column.name, pinned.name])
            return True  # Unknown, so it is not called harmless.
    return False


def _confirm_rewrites(source: Source, comparison: Comparison) -> list[Finding]:
    writers = {
        finding: column.rewritten_by
        for finding in comparison.findings
        if finding.kind is Kind.COLUMN_REWRITTEN
        and (column := comparison.anchored[finding.table].column(finding.column or ""))
        and column.rewritten_by
    }
    if not writers:
        return comparison.findings
    try:
        with source.reading() as connection:
            confirmed = audit.confirmed_rewrites(connection, writers.values())
    except UnavailableError:
        return comparison.findings  # They stay suspected.
    return [
        replace(finding, severity=Severity.HIGH, note="confirmed by the audit trail")
        if writers.get(finding) in confirmed
        else finding
        for finding in comparison.findings
    ]
