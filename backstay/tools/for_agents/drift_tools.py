"""The tools for a case of drift on PostgreSQL."""

import shlex
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from backstay.domain.errors import InputError
from backstay.domain.investigation import Outcome
from backstay.domain.plan import HazardKind, Plan
from backstay.domain.strategy import Strategy
from backstay.playbooks import plan_by, plans_for
from backstay.playbooks.playbook import Situation
from backstay.playbooks.rows import quarantines_for
from backstay.tools.for_agents import impact
from backstay.tools.for_agents.case_tools import UnfitStrategy, by_name
from backstay.tools.for_agents.registry import Result, found
from backstay.tools.for_agents.row_situation import situation_in
from backstay.tools.for_agents.schema_tools import SchemaTools
from backstay.tools.postgres import audit, rows
from backstay.tools.postgres.source import Source
from backstay.tools.schema.situation import situation_of
from backstay.tools.schema.strategies import StrategyChecker

_AUDIT_EVENTS = 5


@dataclass
class DriftTools(SchemaTools):
    _source: Source
    _by_strategy: dict[Strategy, Plan | list[str]] = field(default_factory=dict, init=False)

    def read_audit_trail(self) -> Result:
        table = self._case.table
        marker = self._store.baselines.markers(self._source.name).get(table)
        if marker is None:
            raise InputError("the table is no longer watched")
        since = datetime.fromisoformat(marker.clean_at) if marker.clean_at else None
        with self._source.reading() as connection:
            if (state := audit.state(connection)) is not audit.AuditState.READY:
                line = f"The audit trail is {state}: who changed it, and when, is unknown."
                return Result((), [line], Outcome.NO_DATA)
            events = audit.read_trail(connection, table, marker.oid, since, _AUDIT_EVENTS)
        lines = [event.brief for event in events]
        return found(events, lines, "The audit trail has no DDL on this table.")

    def measure_rows(self) -> Result:
        pinned, live = self._sides()
        measured = impact.measure(self._source, self._case.findings, pinned, live)
        outcome = Outcome.ERROR if all(item.error for item in measured) else Outcome.OK
        lines = [*self._case.damage_lines, *dict.fromkeys(map(str, measured))]
        return Result(measured, lines, outcome)

    def profile_column(self, column: str) -> Result:
        counts = rows.profile_column(self._source, self._live(column).name, column)
        return Result(counts, ["{}: {:,} rows, {:,} nulls, {:,} distinct".format(column, *counts)])

    def sample(self, column: str) -> Result:
        values = rows.sample_values(self._source, self._live(column).name, column)
        return Result(values, [repr(value) for value in values])

    def recommended(self, *, quarantines_first: bool = False) -> Plan:
        if quarantines_first and self._quarantine:
            return self._quarantine
        plans = list(self._repairs.values())
        plan = self._prove(plans[0])
        if plan.violations:
            return replace(plan, steps=plans[-1].steps)
        is_long = any(hazard.kind is HazardKind.LONG_LOCK for hazard in plan.hazards)
        return self._with_word_on_online(plan) if is_long else plan

    def by_strategy(self, strategy: Strategy) -> Plan:
        plan = super().by_strategy(strategy)
        return self._with_word_on_online(plan) if plan.statements and not plan.stages else plan

    def _with_word_on_online(self, locking: Plan) -> Plan:
        online = self._prover.online(locking)
        if isinstance(online, Plan) and (online := self._prove(online)).violations:
            online = [f"its checks veto it. {online.violations[0].message.rstrip('.')}"]
        command = shlex.join(["backstay", "plan", str(self._case.table), "--strategy=revert"])
        word = f"For an online repair, which does not block writers, run: {command}"
        if not isinstance(online, Plan):
            word = f"It cannot be done online, because {'; '.join(online)}." if online else ""
        return replace(locking, steps=(word, *locking.steps)) if word else locking

    def _by(self, strategy: Strategy) -> list[Plan] | UnfitStrategy:
        if strategy is Strategy.CONTAIN:
            why = "no row has a value that prevents the drift from being reverted"
            return [self._quarantine] if self._quarantine else UnfitStrategy([why])
        usual = next(iter(self._repairs.values()))
        is_usual = usual.strategy is strategy and not usual.is_manual
        plan = usual if is_usual else self._made(strategy)
        if not isinstance(plan, Plan):
            return UnfitStrategy(plan)
        online = self._prover.online(plan)
        return [online, plan] if isinstance(online, Plan) else [plan]

    def _made(self, strategy: Strategy) -> Plan | list[str]:
        if strategy not in self._by_strategy:
            self._by_strategy[strategy] = plan_by(strategy, [self._situation])
        return self._by_strategy[strategy]

    def _plans(self, *, is_first_round: bool) -> dict[str, Plan]:
        """A quarantine is offered only once the repair has been vetoed."""
        if is_first_round or not self._quarantine:
            return self._repairs
        *repairs, last = self._repairs.values()
        return by_name([*repairs, self._quarantine, last])

    def _rehearsed(self, plan: Plan) -> Plan:
        return self._prover.prove(plan)

    @cached_property
    def _situation(self) -> Situation:
        return situation_of(self._case, self._source, self._store, self._inspect())

    @cached_property
    def _prover(self) -> StrategyChecker:
        return self._prover_of(self._situation)

    @cached_property
    def _repairs(self) -> dict[str, Plan]:
        return by_name(plans_for(self._situation))

    @cached_property
    def _quarantine(self) -> Plan | None:
        """Of the rows that the repair cannot cast, if it has such rows."""
        repair = self._prove(next(iter(self._repairs.values())))
        if not any(hazard.kind is HazardKind.UNCASTABLE_VALUES for hazard in repair.hazards):
            return None
        table, criteria = repair.target.table, self._criteria()
        rows = situation_in(self._source, table, criteria, self._seconds, ends_now=False)
        (plan,) = quarantines_for(replace(rows, casts=repair.target.casts))
        return self._prove(replace(plan, steps=("The type can be restored once this has run.",)))
