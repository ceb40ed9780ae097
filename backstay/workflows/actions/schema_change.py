"""A plan's DDL, in one transaction, and the move of the baselines that goes with it."""

import time
from dataclasses import replace
from functools import cached_property

from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.adaptation import DebtState
from backstay.domain.case import Case
from backstay.domain.errors import CommittedError, RefusedError, UnavailableError
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.repair import Commit, Repair, Stage
from backstay.domain.schema import Relation, TableName
from backstay.domain.strategy import Strategy
from backstay.tools.postgres.executor import STALE, execute, has_committed
from backstay.tools.postgres.source import Connection, Source
from backstay.tools.schema.rehearsal import live_hazards
from backstay.workflows.actions.baseline_moves import move_for
from backstay.workflows.actions.executor import PlanExecutor
from backstay.workflows.adaptations.pull_request import write_patch
from backstay.workflows.adaptations.take_effect import left_to_do
from backstay.workflows.approval.authority import has_baseline_moved
from backstay.workflows.baselines.accept import live_table

_PATIENCE_SECONDS = 15
_LOCK_SECONDS = 5


class SchemaExecutor(PlanExecutor):
    source: Source

    def attempt(self) -> None:
        repair, store = self.repair, self.workspace.store
        plan = self._undo if repair.is_undoing else repair.plan
        if not plan.statements:
            self._require_unchanged(plan, STALE)
        if plan.patch:
            write_patch(self.workspace.settings.home, plan, store.cases.get(repair.case))
        if plan.statements:
            hazards, source = repair.decision.hazards, self.source.for_repairs
            execute(source, plan, hazards, self._ends_as, self._before_commit, self._under_lock)
        else:
            self._record()

    def has_committed(self) -> bool:
        repair, deadline = self.repair, time.monotonic() + _PATIENCE_SECONDS
        # A transaction is stored before it commits, so one that is not stored never did.
        if not (commit := repair.undo_commit if repair.is_undoing else repair.commit):
            return False
        while (committed := has_committed(self.source, commit, self._ends_as[0])) is None:
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The transaction of plan {repair.id} has not ended on the server yet. The "
                    "next scan records how it ended."
                )
            time.sleep(0.1)
        return committed

    def finish(self) -> None:
        """Whoever waited behind the repair has the table's lock in the moment after its commit."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                return self._record()
            except UnavailableError as error:
                if time.monotonic() > deadline:
                    raise CommittedError(
                        f"Plan {self.repair.id}'s transaction has committed, and the next scan "
                        f"records that. {error}"
                    ) from error
                time.sleep(0.1)

    def undo_hazards(self) -> list[Hazard]:
        too_late = "since the plan was applied, so it cannot be undone."
        tables = self._require_unchanged(self._undo, f"The table has changed {too_late}")
        members = self.workspace.store.repairs.members_of(self.repair)
        if any(has_baseline_moved(self.workspace, member) for member in members):
            raise RefusedError(f"The baseline has moved {too_late}")
        sides = [(live, None) for live in tables]
        return live_hazards(self.source, self._undo, sides) if self._undo.statements else []

    def outcome(self, case: Case) -> list[str]:
        plan, is_applied = self.repair.plan, self.repair.stage is Stage.APPLIED
        if case.left_to_do or not is_applied:
            return [case.left_to_do] if case.left_to_do else []
        return list(plan.steps) if plan.strategy is not Strategy.REVERT else []

    def _before_commit(self, commit: Commit) -> None:
        self.workspace.store.repairs.update(self.repair.id, lambda now: now.committing(commit))

    def _under_lock(self, connection: Connection, table: Relation) -> None:
        """A last look, besides that at the schema and the hazards."""

    @property
    def _ends_as(self) -> list[TableName]:
        plan = self.repair.plan if self.repair.is_undoing else self.repair.plan.undo
        assert plan
        return [target.table for target in plan.targets]

    @cached_property
    def _undo(self) -> Plan:
        plan, commit = self.repair.plan, self.repair.commit
        assert plan.undo
        after = commit.fingerprint.split() if commit else [t.fingerprint for t in plan.targets]
        undo, *parts = (
            replace(each, target=replace(each.target, fingerprint=fingerprint))
            for each, fingerprint in zip((plan.undo, *plan.undo.parts), after, strict=True)
        )
        return replace(undo, parts=tuple(parts))

    def _require_unchanged(self, plan: Plan, otherwise: str) -> list[Relation | None]:
        tables = [live_table(self.workspace, self.source, each.table) for each in plan.targets]
        if list(map(fingerprint_of, tables)) != [target.fingerprint for target in plan.targets]:
            raise RefusedError(otherwise)
        return tables

    def _record(self) -> None:
        workspace, store, whole = self.workspace, self.workspace.store, self.repair
        members = [whole, *map(whole.deciding_for, store.repairs.members_of(whole)[1:])]
        # Two tables may have moved the baseline of one view, and the first knows what it was.
        members = members[::-1] if whole.is_undoing else members
        moves = [move_for(workspace, self.source, member, whole.plan) for member in members]
        kinds = {hazard.kind for hazard in whole.decision.hazards}
        is_lost = HazardKind.DATA_NOT_RECOVERABLE in kinds
        is_lost = is_lost or whole.plan.may_alter_values(whole.decision.hazards)
        with store.transaction():
            for member, move in zip(members, moves, strict=True):
                move.record(workspace, member)
                case = store.cases.get(member.case)
                replace(self, repair=member).record_on(
                    replace(case, data_lost=case.data_lost or is_lost)
                )
                if move.debt and member.plan.adaptation:
                    self._note_what_is_left(member, move.debt.state is DebtState.PENDING)

    def _note_what_is_left(self, member: Repair, is_pending: bool) -> None:
        adaptation, cases = member.plan.adaptation, self.workspace.store.cases
        assert adaptation
        text = left_to_do(self.workspace, self.repair.plan, adaptation) if is_pending else ""
        protection, case = self.workspace.store.protection_map(), cases.get(member.case)
        later = protection.downstream(case.source, member.table) if protection else ()
        if not case.is_drift and (built := [str(t.name) for t in later if not t.is_view]):
            text += f" Rebuild {', then '.join(built)}, so that the older rows are corrected too."
        if text and case.status.is_open:
            cases.save(replace(case, left_to_do=text.strip()))
