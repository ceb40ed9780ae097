"""The gates' own checks. Each judges figures that it is given."""

from dataclasses import dataclass

from backstay.domain.contract import Move
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.result import Result
from backstay.domain.schema import TableName

_MOVES = {Severity.LOW: Move.RECORD, Severity.MEDIUM: Move.REVIEW}


@dataclass(frozen=True)
class GatedTable:
    """The table that a gate's results are about."""

    source: str
    table: TableName

    def judged(
        self,
        kind: Kind,
        holds: bool | None,
        severity: Severity,
        note: str,
        column: str | None = None,
        name: str | None = None,
    ) -> Result:
        """High blocks, and medium asks for a review. So does anything above low that is unknown."""
        move = _MOVES.get(severity, Move.REVIEW if holds is None else Move.STOP)
        finding = Finding(kind, severity, self.table, column, None, None, name, note, self.source)
        return Result(finding, holds, move)

    def passed(self, kind: Kind, note: str) -> Result:
        return self.judged(kind, True, Severity.LOW, note)

    def not_set_up(self, kind: Kind, why: str, name: str | None = None) -> Result:
        """It holds nothing up, and makes the gate's evidence partial."""
        return self.judged(kind, None, Severity.LOW, f"not checked: {why}", name=name)

    def unknown(
        self, kind: Kind, why: object, column: str | None = None, name: str | None = None
    ) -> Result:
        return self.judged(kind, None, Severity.HIGH, f"not checked: {why}", column, name)
