"""The protocol that every change to a user's tables follows: attempt it, and then settle it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from backstay.domain.case import Case
from backstay.domain.errors import BackstayError, UnavailableError
from backstay.domain.history import Status
from backstay.domain.plan import Hazard
from backstay.domain.repair import Repair, Stage
from backstay.tools.data_source import DataSource
from backstay.workflows.workspace import Workspace


class Executor(ABC):
    @abstractmethod
    def attempt(self) -> None:
        """Just before it commits, it stores what `settle` needs to recognise that commit."""

    @abstractmethod
    def settle(self) -> bool:
        """Asks the engine whether it took effect, and records that. It is safe after a crash."""

    def carry_out(self) -> None:
        """Raises unless it took effect."""
        failure: BackstayError = UnavailableError(
            "The change did not commit. Nothing was changed; try again."
        )
        try:
            self.attempt()
        except BackstayError as error:
            failure = error
        # Even an error may have come after the commit, so the engine has the last word.
        if not self.settle():
            raise failure


@dataclass(frozen=True)
class PlanExecutor(Executor):
    """Runs a stored plan or its undo, as its stage says. The caller holds the plan's lock."""

    workspace: Workspace
    source: DataSource
    repair: Repair

    @abstractmethod
    def has_committed(self) -> bool: ...

    @abstractmethod
    def finish(self) -> None:
        """Records, in one transaction of the store, that it has taken effect."""

    def effect_of_undo(self) -> str:
        """In words, with counts. It changes nothing."""
        return self.repair.plan.undo_note

    def undo_hazards(self) -> list[Hazard]:
        """Raises if it is too late for an undo."""
        return []

    def abandon(self) -> None:
        """Removes what a plan that is partly done has added."""
        raise NotImplementedError

    def after_refusal(self, case: Case, reason: str) -> Case:
        return case.not_applied(reason)

    def outcome(self, case: Case) -> list[str]:
        """What a person is told after it has run, besides the results of the next check."""
        return []

    def settle(self) -> bool:
        repairs, is_undo = self.workspace.store.repairs, self.repair.is_undoing
        stored = replace(self, repair=repairs.get(self.repair.id))
        if not stored.repair.in_flight:
            return stored.repair.stage is self.repair.finished().stage
        if has_committed := stored.has_committed():
            stored.finish()
        else:
            repairs.save(replace(stored.repair, stage=Stage.APPLIED if is_undo else Stage.APPROVED))
        return has_committed

    def record_on(self, case: Case) -> None:
        repair, cases = self.repair, self.workspace.store.cases
        actor, reason = repair.decision.actor, f"Plan {repair.id}: {repair.plan.summary}"
        if repair.is_undoing:
            reason = f"Plan {repair.id} was undone: {repair.decision.reason}"
            others = cases.current_on(case.source, case.table)
            if any(each.answers_for(case.found_by) and each.id != case.id for each in others):
                case = case.noting(actor, Stage.UNDONE, reason)
            else:  # What the plan answered is back, and no newer case answers for it.
                case = replace(case, current=True, findings=repair.findings, rebuilds=())
                case = case.moved(Status.ESCALATED, actor, reason)
        elif case.status.is_open:
            case = case.moved(Status.APPLIED, actor, reason)
        else:
            case = case.noting(actor, Stage.APPLIED, reason)
        cases.save(case)
