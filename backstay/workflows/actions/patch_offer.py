"""A plan that only writes a patch, for a platform on which Backstay changes nothing."""

from dataclasses import replace

from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.tools.postgres.executor import STALE
from backstay.workflows.actions.executor import PlanExecutor
from backstay.workflows.adaptations.pull_request import patch_file, write_patch
from backstay.workflows.baselines.accept import live_table


class PatchExecutor(PlanExecutor):
    def attempt(self) -> None:
        workspace, plan = self.workspace, self.repair.plan
        if not self.repair.is_undoing:
            if (expected := plan.target.fingerprint) and expected != fingerprint_of(
                live_table(workspace, self.source, plan.target.table)
            ):
                raise RefusedError(STALE)
            write_patch(workspace.settings.home, plan, workspace.store.cases.get(self.repair.case))
        self.finish()

    def has_committed(self) -> bool:
        return False  # Nothing but the store records it, and a file can be written again.

    def finish(self) -> None:
        store, repair = self.workspace.store, self.repair
        file = patch_file(self.workspace.settings.home, repair.plan)
        to_do = " ".join([f"The patch is in {file}.", *repair.plan.steps])
        with store.transaction():
            store.repairs.save(repair.finished())
            self.record_on(store.cases.get(repair.case))
            if not repair.is_undoing:
                store.cases.update(repair.case, lambda case: replace(case, left_to_do=to_do))

    def outcome(self, case: Case) -> list[str]:
        return [case.left_to_do or self.repair.plan.undo_note]
