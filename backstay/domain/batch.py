"""One load, and what the four gates made of it."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from urllib.parse import urlencode

from backstay.domain.contract import Move
from backstay.domain.finding import Severity, stable_id
from backstay.domain.gate import Gate
from backstay.domain.history import Entry
from backstay.domain.notification import DeliveryRecord
from backstay.domain.result import Grade, Result


class EvidenceLevel(StrEnum):
    SUFFICIENT = "sufficient"
    PARTIAL = "partial"
    INSUFFICIENT = "insufficient"


class BatchVerdict(StrEnum):
    RELEASED = "RELEASED"
    PENDING_REVIEW = "PENDING_REVIEW"
    QUARANTINED = "QUARANTINED"


def verdict_on(results: list[Result]) -> BatchVerdict:
    moves = {result.move for result in results if result.counts}
    if any(move.blocks for move in moves):
        return BatchVerdict.QUARANTINED
    return BatchVerdict.PENDING_REVIEW if Move.REVIEW in moves else BatchVerdict.RELEASED


@dataclass(frozen=True)
class GateReport:
    gate: Gate
    results: tuple[Result, ...]
    # Why it stops nothing. None if it is enforced.
    advisory: str | None = None
    has_timed_out: bool = False

    @property
    def open(self) -> list[Result]:
        """The results that did not pass, worst first."""
        found = [result for result in self.results if result.counts]
        return sorted(found, key=lambda r: (list(Move).index(r.move), -r.finding.severity.rank))

    @property
    def grade(self) -> Grade:
        grades = {result.grade for result in self.open}
        if Grade.FAIL in grades:
            return Grade.FAIL
        is_blind = any(r.holds is None and r.move is Move.REVIEW for r in self.open)
        if is_blind or self.evidence is EvidenceLevel.INSUFFICIENT:
            return Grade.INSUFFICIENT_DATA
        return Grade.WARNING if Grade.WARNING in grades else Grade.PASS

    @property
    def severity(self) -> Severity:
        severities = (result.finding.severity for result in self.open)
        return max(severities, key=lambda severity: severity.rank, default=Severity.LOW)

    @property
    def evidence(self) -> EvidenceLevel:
        known = [result.holds is not None for result in self.results]
        if self.has_timed_out or not any(known):
            return EvidenceLevel.INSUFFICIENT
        return EvidenceLevel.SUFFICIENT if all(known) else EvidenceLevel.PARTIAL


@dataclass(frozen=True)
class Profile:
    """The figures of a batch's rows in one table. Any that was not measured is left out."""

    rows: int
    # By column.
    types: dict[str, str]
    nulls: dict[str, int] = field(default_factory=dict)
    sums: dict[str, str] = field(default_factory=dict)
    # The number of rows that have a key, and the number of distinct keys.
    keyed: int | None = None
    keys: int | None = None
    watermark: str | None = None


@dataclass(frozen=True)
class Explanation:
    model: str
    text: str
    # The results that it cites.
    evidence: tuple[str, ...]
    unsupported_figures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Batch:
    pipeline: str
    id: str
    first_at: datetime
    at: datetime
    gates: tuple[GateReport, ...]
    runs: int = 1
    # Later batches are compared with it.
    profile: Profile | None = None
    # A person's release, which stands for as long as the gates' results stay the same.
    release: Entry | None = None
    explanation: Explanation | None = None
    notes: tuple[str, ...] = ()
    deliveries: tuple[int, ...] = ()
    told: tuple[DeliveryRecord, ...] = ()
    case: str | None = None
    kpis: dict[str, float] = field(default_factory=dict)
    # The batch in quarantine that has its bad rows, and a digest of the rows that were left.
    quarantine: str | None = None
    remainder: str | None = None
    # The batches in quarantine that earlier runs made.
    earlier_quarantines: tuple[str, ...] = ()
    # Set while the gates cannot run: their last answer, which holds again once they can.
    last_judged: "Batch | None" = None

    @property
    def name(self) -> str:
        return f"{self.pipeline}/{self.id}"

    @property
    def query(self) -> str:
        """For the address of its page."""
        return urlencode({"pipeline": self.pipeline, "id": self.id})

    @property
    def open(self) -> list[Result]:
        return [result for gate in self.gates for result in gate.open]

    @property
    def enforced(self) -> list[Result]:
        return [result for gate in self.gates if not gate.advisory for result in gate.open]

    @property
    def blocking(self) -> list[Result]:
        """The results that keep it back."""
        found = [r for r in self.enforced if r.move.blocks or r.move is Move.REVIEW]
        return [] if self.release else found

    @property
    def verdict(self) -> BatchVerdict:
        return verdict_on(self.blocking)

    @property
    def verdict_if_enforced(self) -> BatchVerdict:
        return verdict_on(self.open)

    @property
    def is_sound(self) -> bool:
        """Later batches may be compared with it, as an example of a normal one."""
        allowed = (
            BatchVerdict.RELEASED,
            BatchVerdict.PENDING_REVIEW if self.release else BatchVerdict.RELEASED,
        )
        return self.profile is not None and self.verdict_if_enforced in allowed

    @property
    def wants_retry(self) -> bool:
        return {result.move for result in self.blocking if result.move.blocks} == {Move.RETRY}

    @property
    def signature(self) -> str:
        """Changes with any result that a reviewer would have looked at, and so with its wording."""
        weighed = (r for r in self.open if r.move is not Move.RECORD)
        return stable_id(*sorted((r.finding.id, r.move, str(r)) for r in weighed))

    @property
    def exit_code(self) -> int:
        if not self.blocking:
            return 0
        return 1 if any(result.holds is False for result in self.blocking) else 3

    @property
    def headline(self) -> str:
        text = f"Batch {self.name} is {self.verdict}"
        if self.release:
            return f"{text} by {self.release.actor}: {self.release.reason}"
        if self.verdict_if_enforced is not self.verdict:
            return f"{text}. With every gate enforced, it would be {self.verdict_if_enforced}."
        return f"{text}. Run the load again later." if self.wants_retry else f"{text}."
