"""A plan's DDL, in one transaction, and the move of the baseline that goes with it."""

import time
from dataclasses import replace
from functools import cached_property

from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.errors import CommittedError, RefusedError, UnavailableError
from backstay.domain.finding import Severity
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.repair import Commit, Repair
from backstay.domain.schema import Relation, TableName
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.executor import STALE, execute, has_committed
from backstay.tools.postgres.source import Source
from backstay.tools.schema.rehearsal import live_hazards
from backstay.tools.store.baselines import Pin
from backstay.workflows.actions.executor import PlanExecutor
from backstay.workflows.approval.authority import has_baseline_moved
from backstay.workflows.baselines.accept import Acceptance, acceptance_of, inspect_table
from backstay.workflows.workspace import Workspace

_PATIENCE_SECONDS = 15
_LOCK_SECONDS = 5


class SchemaExecutor(PlanExecutor):
    source: Source

    def attempt(self) -> None:
        repair = self.repair
        plan = self._undo if repair.is_undoing else repair.plan

        def before_commit(commit: Commit) -> None:
            self.workspace.store.repairs.save(repair.committing(commit))

        if plan.statements:
            hazards = repair.decision.hazards
            execute(self.source.for_repairs, plan, hazards, self._ends_as, before_commit)
        else:
            self._require_unchanged(plan, STALE)
            self._record()

    def has_committed(self) -> bool:
        repair, deadline = self.repair, time.monotonic() + _PATIENCE_SECONDS
        # A transaction is stored before it commits, so one that is not stored never did.
        if not (commit := repair.undo_commit if repair.is_undoing else repair.commit):
            return False
        while (committed := has_committed(self.source, commit, self._ends_as)) is None:
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"The source has not yet seen the end of plan {repair.id}'s transaction. "
                    "The next scan records how it ended."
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

    def effect_of_undo(self) -> str:
        return self.repair.plan.undo_note

    def undo_hazards(self) -> list[Hazard]:
        too_late = "since the plan was applied, so it cannot be undone."
        live = self._require_unchanged(self._undo, f"The table has changed {too_late}")
        if has_baseline_moved(self.workspace, self.repair):
            raise RefusedError(f"The baseline has moved {too_late}")
        return live_hazards(self.source, self._undo, live, None) if self._undo.statements else []

    @property
    def _ends_as(self) -> TableName:
        return self.repair.plan.target.table if self.repair.is_undoing else self.repair.table

    @cached_property
    def _undo(self) -> Plan:
        plan, commit = self.repair.plan, self.repair.commit
        assert plan.undo
        after = commit.fingerprint if commit else plan.target.fingerprint
        return replace(plan.undo, target=replace(plan.undo.target, fingerprint=after))

    def _require_unchanged(self, plan: Plan, otherwise: str) -> Relation | None:
        with self.source.reading() as connection:
            live = read_relation(connection, plan.target.table)
        if fingerprint_of(live) != plan.target.fingerprint:
            raise RefusedError(otherwise)
        return live

    def _record(self) -> None:
        workspace, source, repair = self.workspace, self.source, self.repair
        store, decision, finished = workspace.store, repair.decision, repair.finished()
        if repair.is_undoing:
            change = _baseline_back(repair)
        else:
            change = _baseline_forward(workspace, source, repair)
        with store.transaction():
            reason = f"plan {repair.id} was {finished.stage}"
            change.record(workspace, source.name, repair.table, actor=decision.actor, reason=reason)
            version = store.baselines.markers(source.name)[repair.table].version
            store.repairs.save(replace(finished, baseline_version=version))
            case = store.cases.get(repair.case)
            is_lost = any(each.kind is HazardKind.DATA_NOT_RECOVERABLE for each in decision.hazards)
            if is_lost or repair.plan.may_alter_values(decision.hazards):
                case = replace(case, data_lost=True)
            self.record_on(case)


def _baseline_forward(workspace: Workspace, source: Source, repair: Repair) -> Acceptance:
    plan, change = repair.plan, Acceptance()
    if plan.accepts:
        inspection, findings = inspect_table(workspace, source, repair.table)
        harmless = [f for f in findings if f.id in plan.accepts and f.severity is Severity.LOW]
        # A column is accepted whole, so one with other open drift has to wait.
        waiting = {finding.column for finding in findings if finding not in harmless} - {None}
        if taken := [finding for finding in harmless if finding.column not in waiting]:
            change = acceptance_of(inspection, repair.table, taken)
    if not plan.recreates:
        return change
    stored = workspace.store.baselines.relations(source.name, [repair.table])[repair.table]
    own, *others = change.pins or [Pin(repair.table, stored)]
    assert own.relation
    return replace(
        change, pins=(replace(own, relation=_adopting(own.relation, plan.recreates)), *others)
    )


def _adopting(pinned: Relation, recreated: tuple[str, ...]) -> Relation:
    """The new columns stand for the dropped ones, and are not reported as their replacements."""
    columns = [
        replace(column, number=None, written_by=None, replaced=False)
        if column.name in recreated
        else column
        for column in pinned.columns
    ]
    return replace(pinned, columns=tuple(columns))


def _baseline_back(repair: Repair) -> Acceptance:
    if not (repair.plan.accepts or repair.plan.recreates):
        return Acceptance()
    names = [f.column for f in repair.findings if f.column and f.id in repair.plan.accepts]
    edits = tuple((name, repair.pinned.column(name)) for name in dict.fromkeys(names))
    return Acceptance((Pin(repair.table, repair.pinned),), edits)
