"""A plan that accepts changed values. The case is dismissed, and its goals learn from that."""

from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.history import Status
from backstay.domain.plan import Hazard
from backstay.workflows.actions.executor import PlanExecutor


class LearningExecutor(PlanExecutor):
    def attempt(self) -> None:
        self.finish()

    def has_committed(self) -> bool:
        return False  # It has no effect outside the store, where it is one transaction.

    def finish(self) -> None:
        store, repair = self.workspace.store, self.repair
        reason = f"Plan {repair.id}: {repair.plan.summary} {repair.decision.reason}"
        with store.transaction():
            store.repairs.save(repair.finished())
            case = store.cases.get(repair.case)
            store.cases.save(case.moved(Status.DISMISSED, repair.decision.actor, reason))

    def undo_hazards(self) -> list[Hazard]:
        raise RefusedError(self.repair.plan.undo_note)

    def outcome(self, case: Case) -> list[str]:
        return list(self.repair.plan.steps)
