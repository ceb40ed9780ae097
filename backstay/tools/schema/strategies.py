"""Make and prove the plans for the drift of one table, or of several at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from backstay.domain.plan import HazardKind, Plan
from backstay.domain.strategy import Strategy
from backstay.playbooks import plan_by
from backstay.playbooks.online import online_form
from backstay.playbooks.online.facts import OnlineFacts
from backstay.playbooks.playbook import Situation
from backstay.playbooks.restore_type import retyped
from backstay.tools.postgres.online import read_facts
from backstay.tools.postgres.source import Source
from backstay.tools.schema.rehearsal import counted, rehearsed
from backstay.tools.system.programs import Say

# A smaller table is rewritten in about the time that the switch of the online form would take.
_ONLINE_FROM_MEGABYTES = 10


@dataclass
class StrategyChecker:
    source: Source
    situations: Sequence[Situation]
    say: Say
    # Adds the predictions that a plan would restore, and its cost.
    finish: Callable[[Plan, float], Plan]
    _proven: dict[str, Plan] = field(default_factory=dict)
    _facts: list[OnlineFacts] | None = None

    def prove(self, plan: Plan) -> Plan:
        """With its hazards, the outcome of its rehearsal, and any reasons to veto it."""
        if plan.id not in self._proven:
            self._proven[plan.id] = self.finish(self._tried(plan), self._megabytes(plan))
        return self._proven[plan.id]

    def online(self, locking: Plan) -> Plan | list[str]:
        """The unproven online form, or why there is none. With no reason, none is needed."""
        least = min(_ONLINE_FROM_MEGABYTES, self.source.settings.long_lock_megabytes)
        if locking.adaptation or locking.is_manual or self._megabytes(locking) <= least:
            return []
        if locking.parts:
            return ["it is a plan of several tables; plan each table by itself"]
        assert self._facts
        return online_form(self.situations[0], locking, self._facts[0])

    def _tried(self, plan: Plan) -> Plan:
        if not plan.has_sql:
            return plan
        if plan.stages:
            return self._tried_online()
        tables = f"{len(plan.targets):,} tables" if plan.parts else plan.scope.table
        self.say(f"Rehearsing the strategy {plan.strategy} for {tables}")
        with_hazards = counted(self.source, self.situations, plan)
        if any(hazard.kind is HazardKind.VALUES_CHANGE for hazard in with_hazards.hazards):
            cutting = plan_by(plan.strategy, [replace(s, truncates=True) for s in self.situations])
            assert isinstance(cutting, Plan)
            with_hazards = replace(cutting, hazards=with_hazards.hazards)
        return rehearsed(self.source, self.situations, with_hazards, self.say)

    def _tried_online(self) -> Plan:
        """It has the hazards of the locking form, so the rows are counted only once."""
        locking = plan_by(Strategy.REVERT, self.situations)
        assert isinstance(locking, Plan)
        plan = self.online(proven := self.prove(locking))
        if not isinstance(plan, Plan):
            return proven
        self.say(f"Rehearsing the online form for {plan.scope.table}")
        return rehearsed(self.source, self.situations, replace(plan, restores=""), self.say)

    def _megabytes(self, plan: Plan) -> float:
        """Of the tables that it rewrites."""
        if not any(target.casts for target in plan.targets):
            return 0
        if self._facts is None:
            with self.source.reading() as connection:
                self._facts = [
                    read_facts(connection, each.live.oid, {n.name: o.name for o, n in pairs})
                    for each in self.situations
                    if (pairs := retyped(each)) and each.live and each.live.oid
                ]
        return sum(each.megabytes for each in self._facts)
