"""The watchdog's report, and what it remembers between runs."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from backstay.domain.contract import Clause
from backstay.domain.finding import stable_id
from backstay.domain.notification import DeliveryRecord
from backstay.domain.result import Result
from backstay.domain.stored_names import stored_as


class ContractStanding(StrEnum):
    VIOLATED = "violated"
    SKIPPED = "skipped"
    CLEAN = "clean"


@dataclass(frozen=True)
class Violation:
    result: Result
    was_in_last_report: bool = False
    runs: int = 1
    # Why the committee is told of it, instead of the owner.
    referral: str | None = None
    told: tuple[DeliveryRecord, ...] = ()
    case: str | None = None
    # The first of those runs. None if an earlier release made that run.
    since: datetime | None = None

    @property
    def duration(self) -> str:
        if self.runs == 1:
            return "This is the first run in which it has failed."
        since = f" since {self.since:%Y-%m-%d %H:%M} UTC," if self.since else ""
        return f"It has failed{since} in {self.runs:,} runs."

    @property
    def id(self) -> str:
        return self.result.finding.id


class ProblemKind(StrEnum):
    AMBIGUOUS_CLAUSE = "ambiguous_clause"
    REVIEW_OVERDUE = "review_overdue"
    RULES_CONFLICT = "rules_conflict"
    OWNERS_DISAGREE = "owners_disagree"
    RULE_UNCHECKED = "rule_unchecked"


@dataclass(frozen=True)
class ContractProblem:
    """Something about the contract itself, which the committee has to settle."""

    kind: ProblemKind
    clause: Clause
    message: str
    # Tells apart the rules whose clauses read the same.
    subject: str = ""
    told: tuple[DeliveryRecord, ...] = ()

    @property
    def id(self) -> str:
        """Without the line, which any edit above it moves."""
        return stable_id(self.kind, self.clause.text, self.subject)

    def __str__(self) -> str:
        return f"{self.clause}: {self.message}"


@dataclass(frozen=True)
class ContractReport:
    # The file's path within the contracts' folder, under which the store remembers it.
    key: str
    name: str
    owner: str | None = None
    # Why none of its rules was run.
    skipped: str | None = None
    violations: tuple[Violation, ...] = ()
    # The other results: passed, suppressed or unchecked.
    others: tuple[Result, ...] = ()
    problems: tuple[ContractProblem, ...] = field(default=(), metadata=stored_as("matters"))
    # The contract's own, by which it is recognised in a renamed file.
    id: str = ""
    # What its assertions in DataHub are named after, if that is not `key`.
    first_key: str = ""

    @property
    def results(self) -> list[Result]:
        return [*(violation.result for violation in self.violations), *self.others]

    @property
    def unchecked(self) -> list[Result]:
        return [result for result in self.others if result.counts]

    @property
    def set_aside(self) -> list[Result]:
        """Suppressed or unchecked, and not already among the contract's problems."""
        raised = {problem.subject for problem in self.problems}
        return [each for each in self.others if not each.holds and each.finding.id not in raised]

    @property
    def standing(self) -> ContractStanding:
        """One that was checked only in part is never clean."""
        if self.violations:
            return ContractStanding.VIOLATED
        return (
            ContractStanding.SKIPPED if self.skipped or self.unchecked else ContractStanding.CLEAN
        )


@dataclass(frozen=True)
class StopReason:
    reason: str
    exit_code: int


@dataclass(frozen=True)
class Report:
    id: str
    at: datetime
    contracts: tuple[ContractReport, ...] = ()
    notes: tuple[str, ...] = ()
    stop: StopReason | None = None
    is_scheduled: bool = False

    def count(self, standing: ContractStanding) -> int:
        return sum(contract.standing is standing for contract in self.contracts)

    @property
    def headline(self) -> str:
        if self.stop:
            return f"Stopped: {self.stop.reason}"
        order = ContractStanding.CLEAN, ContractStanding.VIOLATED, ContractStanding.SKIPPED
        counts = ", ".join(f"{self.count(standing):,} {standing}" for standing in order)
        return f"Contracts: {len(self.contracts):,} checked, {counts}."

    @property
    def exit_code(self) -> int:
        if self.stop:
            return self.stop.exit_code
        kinds = {problem.kind for contract in self.contracts for problem in contract.problems}
        if self.count(ContractStanding.VIOLATED) or kinds - {ProblemKind.RULE_UNCHECKED}:
            return 1
        is_whole = not any(contract.unchecked for contract in self.contracts)
        return 0 if is_whole and self.count(ContractStanding.CLEAN) else 3


@dataclass(frozen=True)
class Streak:
    """A violation or a problem, from the run that found it until one finds it gone."""

    runs: int = 0
    # The numbers of the deliveries that told of it.
    deliveries: tuple[int, ...] = ()
    since: datetime | None = None


@dataclass(frozen=True)
class Assertion:
    """A rule's latest result, as DataHub shows it."""

    id: str
    report: str
    at: datetime
    result: Result
    # The contract no longer has the rule.
    is_retired: bool = False
