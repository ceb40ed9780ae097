"""A type repair in stages. It can pause after any of them, and go on or be abandoned from there."""

from dataclasses import replace

from backstay.domain.errors import RefusedError, UnavailableError
from backstay.domain.plan import require_covered
from backstay.domain.repair import Commit, Repair, Stage
from backstay.domain.schema import Relation
from backstay.tools.postgres.executor import STALE
from backstay.tools.postgres.online import StageRunner, require_nothing_new
from backstay.tools.postgres.source import Connection
from backstay.tools.schema.rehearsal import live_hazards
from backstay.workflows.actions.schema_change import SchemaExecutor


class OnlineExecutor(SchemaExecutor):
    """Its undo after the switch is an ordinary one."""

    def attempt(self) -> None:
        repair, repairs = self.repair, self.workspace.store.repairs
        if not repair.is_undoing:
            (table,) = self._require_unchanged(repair.plan, STALE)
            if not repair.is_partly_done:
                self._count_again(table)
                repairs.update(repair.id, lambda now: replace(now, is_partly_done=True))
            try:
                self._runner.run()
            except RefusedError:
                has_begun = self._runner.has_begun()
                repairs.update(repair.id, lambda now: replace(now, is_partly_done=has_begun))
                raise
            except BaseException:
                self.workspace.say(repair.standing)
                raise
            # The trigger alters such values too, and no constraint would stop more of them.
            if repair.plan.may_alter_values(repair.decision.hazards):
                self._count_again(table)
        super().attempt()

    def abandon(self) -> None:
        self._runner.abandon()

    def _count_again(self, table: Relation | None) -> None:
        found = live_hazards(self.source, self.repair.plan, [(table, None)])
        require_covered(found, self.repair.decision.hazards)

    @property
    def _runner(self) -> StageRunner:
        source, say = self.source.for_repairs, self.workspace.say
        return StageRunner(source, self.repair.plan, say, self._pause_if_asked)

    def _pause_if_asked(self) -> None:
        if self.workspace.stopping.is_set():
            raise UnavailableError("Backstay is stopping, so the plan has paused.")
        _unless_rejected(self.workspace.store.repairs.get(self.repair.id))

    def _before_commit(self, commit: Commit) -> None:
        repairs = self.workspace.store.repairs
        repairs.update(self.repair.id, lambda now: _unless_rejected(now).committing(commit))

    def _under_lock(self, connection: Connection, table: Relation) -> None:
        assert self.repair.plan.stages
        if not self.repair.is_undoing:
            require_nothing_new(connection, table, self.repair.plan.stages)


def _unless_rejected(repair: Repair) -> Repair:
    if repair.stage is Stage.REJECTED:
        raise RefusedError(f"{repair.decision.actor} has rejected it. {repair.standing}")
    return repair
