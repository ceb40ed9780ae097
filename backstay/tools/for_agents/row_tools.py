"""The tools for a case about rows."""

from functools import cached_property

from backstay.domain.comparison import Pair
from backstay.domain.errors import QueryError
from backstay.domain.evidence import RowImpact
from backstay.domain.investigation import Outcome
from backstay.domain.plan import Plan
from backstay.domain.protection import Level
from backstay.domain.quarantine import QuarantinePolicy
from backstay.domain.strategy import Strategy
from backstay.playbooks import plan_by
from backstay.playbooks.adapt.as_patch import Restoration, old_values
from backstay.playbooks.costs import priced
from backstay.playbooks.playbook import Situation
from backstay.playbooks.rows import quarantines_for
from backstay.playbooks.rows.leave_rows import PURPOSES, plans_leaving_rows
from backstay.playbooks.rows.playbook import RowSituation
from backstay.settings import AgentSettings
from backstay.tools.for_agents.case_tools import CaseTools, UnfitStrategy, by_name
from backstay.tools.for_agents.correcting import correcting, invertible_origin
from backstay.tools.for_agents.registry import Result, Tool, found
from backstay.tools.for_agents.row_situation import QuarantineCriteria, situation_in
from backstay.tools.postgres.source import Source
from backstay.tools.schema.strategies import StrategyChecker


class RowTools(CaseTools):
    @classmethod
    def unbound(cls, settings: AgentSettings) -> list[Tool]:
        signals = Tool("read_signals", "What metadata and profiles show.", cls.read_signals)
        return [signals, *super().unbound(settings)]

    def read_signals(self) -> Result:
        """The findings name the goals that are missed. This gives the others, and the metadata."""
        health = self._store.goals.health(self._case.source, self._case.table)
        met = [each.goal.name for each in health.goals if each.standing == "met"] if health else []
        lines = [f"Still as usual: {', '.join(met[:40])}."] if met else []
        lines += [f"Metadata: {hint.signal.text}." for hint in health.hints] if health else []
        return found(health, lines, "No other signal.")

    def describe_table(self) -> Result:
        shape = self._situation.shape
        return Result(shape, [f"{field.name} {field.type}" for field in shape.fields])

    def measure_rows(self) -> Result:
        case, plan = self._case, self.recommended()
        if not (plan and plan.selection and plan.rows_moved):
            lines = [*case.damage_lines, "Backstay cannot tell which rows are bad."]
            return Result((), lines, Outcome.OK if case.damage_lines else Outcome.NO_DATA)
        total, suspect = plan.selection.total, plan.rows_moved
        impact = RowImpact(case.findings[0].id, str(case.table), total, suspect=suspect)
        return Result([impact], [*case.damage_lines, str(impact)])

    def recommended(self, *, quarantines_first: bool = False) -> Plan | None:
        return next(map(self._prove, quarantines_for(self._situation)), None)

    def _plans(self, *, is_first_round: bool) -> dict[str, Plan]:
        situation = self._situation
        return by_name([*quarantines_for(situation), *plans_leaving_rows(situation, self._case)])

    def _by(self, strategy: Strategy) -> list[Plan] | UnfitStrategy:
        if strategy is Strategy.ADAPT:
            found = self._corrected if isinstance(self._source, Source) else self._patch
            plan = plan_by(strategy, [found]) if isinstance(found, Situation) else found
            return [plan] if isinstance(plan, Plan) else UnfitStrategy(plan)
        plans = [p for p in self._plans(is_first_round=True).values() if p.strategy is strategy]
        why = {
            Strategy.CONTAIN: "Backstay cannot tell which rows are bad",
            Strategy.ACCEPT: "a rule of the contract is broken, so edit the contract instead",
        }
        if self._source.level is not Level.REPAIR:
            why[Strategy.CONTAIN] = f"Backstay only reads {self._source.name}"
        return plans or UnfitStrategy([why[strategy]])

    def _rehearsed(self, plan: Plan) -> Plan:
        if plan.adaptation and self._prover:
            return self._prover.prove(plan)
        return priced(self._with_predictions(plan) if plan.patch else plan, self._case)

    @cached_property
    def _corrected(self) -> Situation | list[str]:
        """The table in which the change starts, or why it cannot be corrected for."""
        assert isinstance(self._source, Source)
        try:
            return correcting(self._case, self._source, self._store, self._inspect_source)
        except QueryError as error:
            return [str(error)]

    @cached_property
    def _patch(self) -> Plan | list[str]:
        try:
            origin = invertible_origin(self._case)
        except QueryError as error:
            return [str(error)]
        inspection, zone = self._inspect_source(), self._source.settings.time_zone
        if not (live := inspection.pairs.get(origin.table, Pair(None, None)).live):
            return [f"{origin.table} is not watched, or could not be checked"]
        found = old_values(origin, live, zone)
        return self._patcher.plan(found) if isinstance(found, Restoration) else found

    @cached_property
    def _prover(self) -> StrategyChecker | None:
        return self._prover_of(self._corrected) if isinstance(self._corrected, Situation) else None

    def _purpose(self, plan: Plan) -> str:
        return PURPOSES.get(plan.playbooks[0]) or super()._purpose(plan)

    @cached_property
    def _situation(self) -> RowSituation:
        table, criteria = self._case.table, self._criteria()
        if self._source.level is not Level.REPAIR:  # No rule can ask for rows to be moved there.
            criteria = QuarantineCriteria(
                criteria.findings, QuarantinePolicy(), (), (), criteria.occasion
            )
        return situation_in(self._source, table, criteria, self._seconds, ends_now=True)
