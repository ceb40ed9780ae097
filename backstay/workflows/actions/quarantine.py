"""A case's plan to set rows aside. Its undo puts them back."""

from dataclasses import replace

from backstay.domain.action import PutBack
from backstay.domain.case import Case
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.investigation import Investigation
from backstay.domain.quarantine import RowAction, Transfer
from backstay.workflows.actions import row_moves
from backstay.workflows.actions.executor import PlanExecutor
from backstay.workflows.actions.row_choice import choose
from backstay.workflows.contracts.table_policy import handling_of

_UNBLOCKED = "The rows that blocked the repair are in quarantine, so a repair can be planned."


class QuarantineExecutor(PlanExecutor):
    """The plan's quarantine batch has the plan's id, and is on record only if its rows moved."""

    def attempt(self) -> None:
        workspace, source, repair = self.workspace, self.source, self.repair
        if repair.is_undoing:
            transfer = replace(Transfer.of(RowAction.REINSTATED, repair.decision), is_undo=True)
            row_moves.take_out(workspace, source, repair.id, PutBack(), transfer)
            return
        case = workspace.store.cases.get(repair.case)
        policy = handling_of(workspace, source.name, repair.table)
        row_moves.set_aside(workspace, source, repair.plan, repair.decision, policy, case=case)

    def has_committed(self) -> bool:
        row_moves.settle_table(self.workspace, self.source, self.repair.table)
        quarantined = self.workspace.store.quarantined_rows.find(self.repair.id)
        return bool(quarantined and quarantined.transfers[-1].is_undo == self.repair.is_undoing)

    def finish(self) -> None:
        store = self.workspace.store
        with store.transaction():
            store.repairs.save(self.repair.finished())
            case = store.cases.get(self.repair.case)
            if not case.is_drift:
                self.record_on(case)
            elif case.status.is_open and not self.repair.is_undoing:
                case = replace(case, investigation=Investigation())
                store.cases.save(case.moved(Status.INVESTIGATING, BACKSTAY, _UNBLOCKED))

    def effect_of_undo(self) -> str:
        quarantined = self.workspace.store.quarantined_rows.get(self.repair.id)
        return choose(self.workspace, self.source, quarantined).reinstating(is_corrected=False)

    def after_refusal(self, case: Case, reason: str) -> Case:
        """The agents would only propose the same rows again."""
        if case.status.is_open:
            return case.moved(Status.ESCALATED, BACKSTAY, reason)
        return case.not_applied(reason)

    def outcome(self, case: Case) -> list[str]:
        return [*case.moves[-1:], *([case.next_step] if case.rebuilds else [])]
