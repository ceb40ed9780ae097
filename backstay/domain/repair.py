"""A plan on its way to the database: who decided on it, and what came of it."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from backstay.domain.adaptation import Debt, DebtState
from backstay.domain.finding import Finding, stable_id
from backstay.domain.plan import Hazard, Plan
from backstay.domain.schema import Relation, TableName

# None of these reverses a type, a name or a constraint, on which writers may have come to depend.
UNASKED_PLAYBOOKS = (
    "accept_column",
    "accept_change",
    "restore_default",
    "restore_view",
    "quarantine_rows",
    "quarantine_duplicates",
    "supersede_corrections",
    "quarantine_partition",
    "quarantine_uncastable",
)


class Tier(StrEnum):
    """What may happen to a table without a person, strictest first."""

    OBSERVE = "observe"
    APPROVE = "approve"
    CONTAIN = "contain"
    REMEDIATE = "remediate"


class Stage(StrEnum):
    PROPOSED = "proposed"
    APPROVED = "approved"
    REJECTED = "rejected"
    APPLYING = "applying"
    APPLIED = "applied"
    UNDOING = "undoing"
    UNDONE = "undone"


@dataclass(frozen=True)
class Decision:
    at: datetime
    actor: str
    reason: str
    approved: bool
    # As they were counted then. More such rows need a new approval.
    hazards: tuple[Hazard, ...] = ()
    # The rejection that this approval overruled: who gave it, and why.
    overruled: str | None = None


@dataclass(frozen=True)
class TrackRecord:
    source: str
    table: TableName
    playbook: str
    # Carried out, or rejected.
    actions: int
    upheld: int
    unasked: int


@dataclass(frozen=True)
class Commit:
    """Stored just before COMMIT, so that after a crash PostgreSQL can say how it ended."""

    transaction: str
    # Of the table as the transaction leaves it. Those of several tables are joined by spaces.
    fingerprint: str


@dataclass(frozen=True)
class Repair:
    plan: Plan
    case: str
    source: str
    findings: tuple[Finding, ...]
    # The baseline that the plan was made from, for undo and to tell when it has moved.
    pinned: Relation
    baseline_version: int
    stage: Stage = Stage.PROPOSED
    decisions: tuple[Decision, ...] = ()
    commit: Commit | None = None
    undo_decision: Decision | None = None
    undo_commit: Commit | None = None
    # The graph that is paused until a decision is recorded.
    thread: str | None = None
    # It was made to stand beside the recommended plan, or as a part of a plan of several tables.
    is_alternative: bool = False
    debt: Debt | None = None
    # Some of its stages have run, and the switch has not.
    is_partly_done: bool = False
    # The baselines that moved with it, as they were. None for one that did not exist.
    moved: tuple[tuple[TableName, Relation | None], ...] = ()

    @property
    def is_on_offer(self) -> bool:
        return self.is_alternative and not self.decisions

    @property
    def is_followed(self) -> bool:
        """Each scan looks at it."""
        has_debt = self.debt is not None and self.debt.state is not DebtState.ENDED
        return self.is_partly_done or (has_debt and self.stage is Stage.APPLIED)

    @property
    def id(self) -> str:
        return self.plan.id

    @property
    def table(self) -> TableName:
        return self.pinned.name

    @property
    def whole_id(self) -> str:
        """Of the plan that people decide on, of which this one may be a part."""
        return self.plan.part_of or self.id

    @property
    def tables(self) -> list[TableName]:
        return [self.table, *(part.scope.table for part in self.plan.parts)]

    @property
    def signature(self) -> str:
        """Differs if anything does that a person would have weighed."""
        hazards = list(map(str, self.plan.hazards))
        return stable_id(self.id, self.stage, len(self.decisions), self.plan.rows_moved, hazards)

    @property
    def is_open(self) -> bool:
        return self.stage in (Stage.PROPOSED, Stage.APPROVED, Stage.REJECTED)

    @property
    def in_flight(self) -> bool:
        return self.stage in (Stage.APPLYING, Stage.UNDOING)

    @property
    def is_undoing(self) -> bool:
        return self.stage is Stage.UNDOING

    @property
    def decision(self) -> Decision:
        """The one that gave it its stage."""
        is_undo = self.stage in (Stage.UNDOING, Stage.UNDONE)
        return (is_undo and self.undo_decision) or self.decisions[-1]

    @property
    def standing(self) -> str:
        """Of one that is followed."""
        if not self.debt:
            return (
                f"Plan {self.id} is partly done on {self.table}. To finish it, apply it again "
                "while its case is open. To remove what it has added, run "
                f"`backstay undo {self.id}`."
            )
        debt, place = self.debt, f"The adaptation to {self.table} from plan {self.whole_id}"
        if debt.state is DebtState.PENDING:
            return f"{place} has not taken effect yet. Its owner is {debt.owner}."
        text = f"{place} is {debt.state}. Its owner is {debt.owner}, since {debt.since:%Y-%m-%d}."
        if debt.problem:
            return f"{text} Its rows could not be checked. {debt.problem}."
        rows = f"{debt.null_rows:,} row{'s have' if debt.null_rows != 1 else ' has'}"
        return text + f" {rows} a value that the old type cannot hold, and reads as null." * bool(
            debt.null_rows
        )

    def deciding_for(self, part: "Repair") -> "Repair":
        """A part of a plan of several tables shares all that is decided on the whole."""
        return replace(
            part, stage=self.stage, decisions=self.decisions, undo_decision=self.undo_decision
        )

    def committing(self, commit: Commit) -> "Repair":
        if self.is_undoing:
            return replace(self, undo_commit=commit)
        return replace(self, commit=commit)

    def finished(self) -> "Repair":
        return replace(self, stage=Stage.UNDONE if self.is_undoing else Stage.APPLIED)
