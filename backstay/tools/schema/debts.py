"""The findings for adaptations that should go, since the producer has taken the change back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from backstay.domain.adaptation import DebtState
from backstay.domain.comparison import Pair
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.repair import Repair
from backstay.domain.schema import TableName


def outdated_corrections(followed: Sequence[Repair]) -> list[Finding]:
    """The rows were looked at before the scan, and what they showed is on record."""
    return [
        _finding(repair, adaptation.correction.column, debt.news)
        for repair in followed
        if (debt := repair.debt) and debt.state is DebtState.OUTDATED
        if (adaptation := repair.plan.adaptation) and adaptation.correction
    ]


def outdated_shapes(
    followed: Sequence[Repair], pairs: Mapping[TableName, Pair]
) -> Iterator[Finding]:
    for repair in followed:
        adaptation, debt = repair.plan.adaptation, repair.debt
        if not (adaptation and debt and debt.state is DebtState.HOLDING):
            continue
        pair = pairs.get(adaptation.table)
        if pair and adaptation.is_taken_back(repair.pinned, pair.live):
            found = _finding(repair, None, "the table has its old shape again")
            yield replace(found, table=adaptation.table)


def _finding(repair: Repair, column: str | None, news: str) -> Finding:
    note = (
        f"{news}. The adaptation is from plan {repair.whole_id}, and `backstay plan` offers to "
        "remove it"
    )
    severity = Severity.HIGH if column else Severity.MEDIUM
    return Finding(Kind.ADAPTATION_OUTDATED, severity, repair.table, column, note=note)
