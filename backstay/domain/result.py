"""The result of one rule of a contract, or one check of a gate, on the real rows."""

from dataclasses import dataclass, field
from enum import StrEnum

from backstay.domain.contract import Clause, Move
from backstay.domain.finding import Finding
from backstay.domain.stored_names import stored_as


class Grade(StrEnum):
    PASS = "PASS"
    WARNING = "WARNING"
    FAIL = "FAIL"
    INSUFFICIENT_DATA = "INSUFFICIENT_DATA"


@dataclass(frozen=True)
class Sample:
    """Row values, never put in a message or incident. Unless shared, an LLM gets only hashes."""

    key: dict[str, str | None]
    values: dict[str, str | None]

    def __str__(self) -> str:
        pairs = (self.key | self.values).items()
        return ", ".join(f"{name}={'NULL' if v is None else repr(v)}" for name, v in pairs)


@dataclass(frozen=True)
class Result:
    # Its note says what was measured, or why nothing was.
    finding: Finding
    # None if it could not be checked.
    holds: bool | None
    move: Move
    clause: Clause | None = None
    # The number of rows that break the rule, and the number of all rows.
    rows: int | None = None
    total: int | None = None
    samples: tuple[Sample, ...] = ()
    # Selects every row that breaks it.
    query: str | None = None
    # What a suppression did to it.
    suppression: str | None = field(default=None, metadata=stored_as("waiver"))
    is_suppressed: bool = False

    @property
    def grade(self) -> Grade:
        if self.holds is None:
            return Grade.INSUFFICIENT_DATA
        return Grade.PASS if self.holds else Grade.FAIL if self.move.blocks else Grade.WARNING

    @property
    def counts(self) -> bool:
        """It did not pass, and no suppression hides that."""
        return not (self.holds or self.is_suppressed)

    @property
    def is_violation(self) -> bool:
        return self.holds is False and not self.is_suppressed

    @property
    def share(self) -> float | None:
        return self.rows / self.total if self.rows is not None and self.total else None

    def __str__(self) -> str:
        return self.finding.summary
