"""The tools that every case has. They are bound to its table, and no argument can change that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from backstay.domain.case import Case
from backstay.domain.errors import InputError
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.plan import Plan
from backstay.domain.strategy import Strategy
from backstay.playbooks import hand_over, purpose_of
from backstay.playbooks.costs import priced
from backstay.playbooks.dbt_hazards import with_dbt_hazard
from backstay.playbooks.playbook import Situation
from backstay.settings import AgentSettings
from backstay.tools.data_source import DataSource
from backstay.tools.engines import mover_for
from backstay.tools.for_agents.registry import Parameter, Result, Tool, found
from backstay.tools.for_agents.row_situation import QuarantineCriteria
from backstay.tools.postgres.source import Source
from backstay.tools.rows import mover
from backstay.tools.schema.outcome import Inspection
from backstay.tools.schema.patching import Patcher
from backstay.tools.schema.strategies import StrategyChecker
from backstay.tools.store import Store
from backstay.tools.system.programs import Say

_SIMILAR_CASES = 3
_PLAYBOOK = Parameter("playbook", "The name of a playbook that applies.")


@dataclass(frozen=True)
class UnfitStrategy:
    """Why a strategy does not fit a case."""

    obstacles: Sequence[str]


@dataclass
class CaseTools(ABC):
    _case: Case
    _source: DataSource
    _store: Store
    _criteria: Callable[[], QuarantineCriteria]
    # The time limit of a query on rows.
    _seconds: float
    _say: Say
    # Several cases in one source can share one inspection.
    _inspect_source: Callable[[], Inspection]
    # Adds the predictions that a plan would restore.
    _with_predictions: Callable[[Plan], Plan]
    _proven: dict[str, Plan] = field(default_factory=dict, init=False)

    @classmethod
    def unbound(cls, settings: AgentSettings) -> list[Tool]:
        """Each takes an instance as its first argument."""
        return [
            Tool("describe_table", "The table's columns as they are now.", cls.describe_table),
            Tool("trace_lineage", "The affected models and their owners.", cls.trace_lineage),
            Tool("lineage_paths", "The path from the table to each model.", cls.lineage_paths),
            Tool("past_cases", "Earlier cases on this table.", cls.past_cases),
            Tool("similar_cases", "What people decided in like cases.", cls.similar_cases, None),
            Tool("measure_rows", "Count the rows that are affected.", cls.measure_rows, None),
            Tool("list_playbooks", "The playbooks that apply.", cls.list_playbooks, None),
            Tool("render_fix", "The plan that a playbook gives.", cls.render_fix, (_PLAYBOOK,)),
            Tool("validate_plan", "Validate and rehearse a plan.", cls.validate_plan, None),
        ]

    def registry(self, settings: AgentSettings) -> list[Tool]:
        return [replace(tool, run=partial(tool.run, self)) for tool in self.unbound(settings)]

    @abstractmethod
    def describe_table(self) -> Result: ...

    @abstractmethod
    def measure_rows(self) -> Result: ...

    @abstractmethod
    def recommended(self, *, quarantines_first: bool = False) -> Plan | None:
        """The proven plan that `backstay plan` stores, if there is one worth storing."""

    @abstractmethod
    def _plans(self, *, is_first_round: bool) -> dict[str, Plan]:
        """By name, the recommended one first. One of them is the hand-over."""

    @abstractmethod
    def _by(self, strategy: Strategy) -> list[Plan] | UnfitStrategy:
        """The unproven plans that follow it, the best first."""

    def by_strategy(self, strategy: Strategy) -> Plan:
        """Its best plan, proven, or one that says why it does not fit."""
        found = self._by(strategy)
        if isinstance(found, UnfitStrategy):
            return hand_over.unfit(strategy, self._case, found.obstacles)
        proven = map(self._prove, found)
        return next((plan for plan in proven if not plan.is_manual), self._prove(found[0]))

    def alternatives(self, to: Plan | None, left_out: Collection[Strategy] = ()) -> list[Plan]:
        """The proven plans of each strategy that fits, but for this one."""
        found = (self._by(strategy) for strategy in Strategy if strategy not in left_out)
        plans = [plan for each in found if not isinstance(each, UnfitStrategy) for plan in each]
        others = (plan for plan in plans if not (to and plan.playbooks == to.playbooks))
        return [plan for plan in map(self._prove, others) if not plan.is_manual]

    def _on_offer(self, *, is_first_round: bool) -> dict[str, Plan]:
        """The usual plans, and then those of the other strategies."""
        usual = self._plans(is_first_round=is_first_round)
        found = (self._by(each) for each in (Strategy.REVERT, Strategy.ADAPT, Strategy.ACCEPT))
        others = by_name(
            plan for each in found if not isinstance(each, UnfitStrategy) for plan in each
        )
        return usual | {name: plan for name, plan in others.items() if name not in usual}

    def list_playbooks(self, vetoed: Sequence[str], is_brief: bool = False) -> Result:
        """With `is_brief`, the other strategies are left to a person."""
        plans = (self._plans if is_brief else self._on_offer)(is_first_round=not vetoed)
        offered = [name for name in plans if name not in vetoed or name == hand_over.NAME]
        return Result(offered, [f"{name}: {self._purpose(plans[name])}" for name in offered])

    def render_fix(self, playbook: str) -> Result:
        plans = self._plans(is_first_round=True)
        if playbook not in plans:
            plans = self._on_offer(is_first_round=playbook in self._on_offer(is_first_round=True))
        if not (plan := plans.get(playbook)):
            raise InputError(f"the playbooks that apply are {', '.join(plans)}")
        return Result(plan, [plan.summary, *map(str, plan.hazards)])

    def validate_plan(self, plan: Plan) -> Result:
        """The plan is made again, since a checkpoint may be old and its playbooks outdated."""
        name, plans = "+".join(plan.playbooks), self._plans(is_first_round=not plan.selection)
        plans = plans if name in plans else self._on_offer(is_first_round=True)
        plan = self._prove(plans.get(name, plans[hand_over.NAME]))
        lines = [f"Veto: {violation.message}" for violation in plan.vetoes]
        if not lines:
            lines = ["Validator: passed." if plan.has_sql else "Validator: no SQL to check."]
            lines += ["What it accepts is of low severity, and harmless."] if plan.accepts else []
            lines += [f"Rehearsal: {plan.rehearsal}"] if plan.rehearsal else []
        lines += [f"Hazard {hazard}" for hazard in plan.hazards if not hazard.kind.blocks]
        return Result(plan, lines)

    def _purpose(self, plan: Plan) -> str:
        return purpose_of(plan)

    def _prove(self, plan: Plan) -> Plan:
        if plan.id not in self._proven:
            self._proven[plan.id] = self._counted(plan) if plan.selection else self._rehearsed(plan)
        return self._proven[plan.id]

    def _prover_of(self, situation: Situation) -> StrategyChecker:
        assert isinstance(self._source, Source)

        def finish(plan: Plan, megabytes: float) -> Plan:
            return priced(self._with_predictions(plan), self._case, megabytes)

        return StrategyChecker(self._source, [situation], self._say, finish)

    @property
    def _occasion(self) -> str:
        """Tells a plan from an equal one in another case, or from one that was undone."""
        marker = self._store.baselines.markers(self._source.name).get(self._case.table)
        spent = sum(not repair.is_open for repair in self._store.repairs.of_case(self._case.id))
        return f"{self._case.id} {marker and marker.version} {spent}"

    @property
    def _patcher(self) -> Patcher:
        protection = self._store.protection_map()
        return Patcher(self._case, self._source, protection, self._seconds, self._occasion)

    def _counted(self, plan: Plan) -> Plan:
        counted = mover.prove(mover_for(self._source, self._seconds), plan)
        return priced(with_dbt_hazard(counted, self._case.dataset), self._case)

    @abstractmethod
    def _rehearsed(self, plan: Plan) -> Plan: ...

    def trace_lineage(self) -> Result:
        owners = {model.urn: model.owners for model in self._case.models}
        lines = [
            f"Model {model.name} is {model.certainty.adverb} affected; owner: "
            + (", ".join(owner.name for owner in owners.get(model.urn, ())) or "none")
            for model in self._case.affected
        ]
        return found(self._case.affected, lines, "No production model is known to read this table.")

    def lineage_paths(self) -> Result:
        routes = self._case.dataset.routes if self._case.dataset else ()
        return found(routes, [" -> ".join(route.path) for route in routes], "No lineage.")

    def past_cases(self) -> Result:
        earlier = self._earlier()
        lines = [f"{case.opened_at:%Y-%m-%d}, {case.status}: {case.title}" for case in earlier]
        return found(earlier, lines, "None.")

    def similar_cases(self) -> Result:
        """Its value is the playbooks against which a person had the last word."""
        kinds = {finding.kind for finding in self._case.findings}
        similar = [case for case in self._earlier() if kinds & {f.kind for f in case.findings}]
        similar = similar[:_SIMILAR_CASES]
        is_upheld = {
            playbook: repair.decisions[-1].approved and not repair.undo_decision
            for case in reversed(similar)
            for repair in self._store.repairs.of_case(case.id)
            for playbook in (repair.plan.playbooks if repair.decisions else ())
        }
        refused = {playbook for playbook in is_upheld if not is_upheld[playbook]}
        lines = [
            f"In a similar case on {case.opened_at:%Y-%m-%d} ({case.title}), {lesson}"
            for case in similar
            for lesson in list(self._lessons(case)) or [f"it is {case.status}."]
        ]
        return found(refused, lines)

    def _earlier(self) -> list[Case]:
        cases = self._store.cases.on_table(self._case.source, self._case.table)
        return [case for case in reversed(cases) if case.id != self._case.id]

    def _lessons(self, case: Case) -> Iterator[str]:
        """What people decided, and why."""
        for repair in self._store.repairs.of_case(case.id):
            playbooks = ", ".join(repair.plan.playbooks)
            for decision in repair.decisions:
                verb = "approved" if decision.approved else "rejected"
                yield f"{decision.actor} {verb} {playbooks}: {decision.reason}"
            if undo := repair.undo_decision:
                yield f"{undo.actor} undid {playbooks}: {undo.reason}"
            elif quarantined := self._store.quarantined_rows.find(repair.id):
                yield from map(str, quarantined.transfers[1:])
        if case.status is Status.DISMISSED and case.last_move.actor != BACKSTAY:
            yield f"{case.last_move.actor} dismissed it: {case.last_move.reason}"


def by_name(plans: Iterable[Plan]) -> dict[str, Plan]:
    """Playbooks that apply together are offered as one, so that no finding is passed over."""
    return {"+".join(plan.playbooks): plan for plan in plans}
