"""Make, prove and store the plans for each case that can have one. Needs no LLM."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from backstay.domain.action import action_of
from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Unchecked
from backstay.domain.plan import HazardKind, Plan, unaccepted
from backstay.domain.repair import Repair, Stage
from backstay.domain.schema import Relation
from backstay.domain.strategy import Strategy
from backstay.tools.data_source import DataSource
from backstay.tools.postgres.source import Source
from backstay.tools.schema.outcome import Inspection
from backstay.tools.store import Store
from backstay.workflows.damage.drift_damage import with_damage
from backstay.workflows.drift.scan import check_drift
from backstay.workflows.repairs.joint_plan import changed_together, joint_plans
from backstay.workflows.repairs.tools_for_case import case_tools, inspector
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class PlanResult:
    repairs: tuple[Repair, ...]
    unchecked: tuple[Unchecked, ...]
    # The plans of the other strategies, and those for several tables at once.
    alternatives: tuple[Repair, ...] = ()


def make_plans(
    workspace: Workspace,
    source: str | None = None,
    table: str | None = None,
    *,
    quarantines: bool = False,
    strategy: Strategy | None = None,
) -> PlanResult:
    """With `quarantines`, rows that keep a type from being restored are to be set aside first."""
    sources, store = workspace.scanned(source), workspace.store
    found = check_drift(workspace, sources, discovers=source is None).scan
    drifted = {(finding.source, finding.table) for finding in found.findings}
    cases = [
        case
        for case in sorted(store.cases.open(), key=lambda case: -case.severity.rank)
        if ((case.source, case.table) in drifted if case.is_drift else not case.is_waiting)
        and case.traits.planning
    ]
    if table is not None:
        cases = _on_table(workspace, cases, table, source)
    planners = [_Planner(workspace, each, inspector(store, each)) for each in sources]
    for planner in planners:
        own = [case for case in cases if case.source == planner.source.name and not case.left_to_do]
        planner.plan(own, strategy, quarantines)
    return PlanResult(
        tuple(each for planner in planners for each in planner.repairs),
        found.unchecked + tuple(each for planner in planners for each in planner.unchecked),
        tuple(each for planner in planners for each in planner.alternatives),
    )


@dataclass
class _Planner:
    workspace: Workspace
    source: DataSource
    inspect: Callable[[], Inspection]
    repairs: list[Repair] = field(default_factory=list)
    alternatives: list[Repair] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    def plan(self, cases: list[Case], strategy: Strategy | None, quarantines: bool) -> None:
        """With a strategy, tables that changed together get one plan in place of their own."""
        cases = [with_damage(self.workspace, self.source, case) for case in cases]
        joint: list[Repair] = []
        for group in changed_together(cases) if isinstance(self.source, Source) else ():
            with self._noting_trouble(group[0]):
                joint += self._together(group, [strategy] if strategy else list(Strategy))
        self.repairs += joint if strategy else []
        for case in cases:
            shared = {r.plan.strategy for r in joint if case.is_drift and case.table in r.tables}
            with self._noting_trouble(case):
                if strategy not in shared:
                    self._alone(case, strategy, quarantines, shared)
        self.alternatives += [] if strategy else joint

    def _alone(
        self, case: Case, strategy: Strategy | None, quarantines: bool, shared: set[Strategy]
    ) -> None:
        store, tools = (
            self.workspace.store,
            case_tools(self.workspace, self.source, case, self.inspect),
        )
        if strategy:
            self.repairs.append(record(store, case, tools.by_strategy(strategy)))
            return
        if plan := tools.recommended(quarantines_first=quarantines):
            self.repairs.append(record(store, case, plan))
        if not case.is_minor:
            others = tools.alternatives(plan, shared)
            self.alternatives += [record(store, case, each, is_alternative=True) for each in others]

    def _together(self, cases: list[Case], strategies: list[Strategy]) -> Iterator[Repair]:
        assert isinstance(self.source, Source)
        store, by_table = self.workspace.store, {case.table: case for case in cases}
        for plan in joint_plans(self.workspace, self.source, cases, strategies, self.inspect):
            with store.transaction():
                whole, *_ = [
                    record(store, by_table[each.scope.table], each, is_alternative=True)
                    for each in (plan, *plan.parts)
                ]
            yield whole

    @contextmanager
    def _noting_trouble(self, case: Case) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self.unchecked.append(Unchecked(self.source.name, case.table, str(error)))


def record(
    store: Store, case: Case, plan: Plan, thread: str | None = None, *, is_alternative: bool = False
) -> Repair:
    """The same plan, made again, keeps its decisions. An approval lapses if it would do more."""
    with store.transaction():
        repair, table = store.repairs.find(plan.id), plan.scope.table
        if repair is None:
            has_baseline = action_of(plan).rests_on_baseline and (case.is_drift or plan.adaptation)
            pinned, version = Relation(case.table), 0
            if has_baseline:
                pinned = store.baselines.relations(case.source, [table])[table]
                version = store.baselines.markers(case.source)[table].version
            repair = Repair(plan, case.id, case.source, case.findings, pinned, version)
            repair = replace(repair, is_alternative=is_alternative)
        if not repair.is_open:
            return repair
        has_grown = plan.rows_moved > repair.plan.rows_moved
        # The stages that have run are those of the plan as it was.
        plan = replace(repair.plan, hazards=plan.hazards) if repair.is_partly_done else plan
        repair = replace(repair, plan=plan, thread=thread or repair.thread)
        repair = replace(repair, is_alternative=repair.is_alternative and is_alternative)
        if repair.stage is Stage.APPROVED and (
            has_grown or plan.vetoes or unaccepted(plan.hazards, repair.decisions[-1].hazards)
        ):
            repair = replace(repair, stage=Stage.PROPOSED)
        store.repairs.save(repair)
        # What dbt builds, it can build again.
        is_rebuilt = case.dataset and case.dataset.dbt
        is_lost = any(h.kind is HazardKind.DATA_NOT_RECOVERABLE for h in plan.hazards)
        if is_lost and not (is_rebuilt or plan.parts):
            store.cases.update(case.id, lambda now: replace(now, data_lost=True))
        return repair


def _on_table(workspace: Workspace, cases: list[Case], text: str, source: str | None) -> list[Case]:
    """Only drift needs the table to be pinned."""
    named = [case for case in cases if case.table.is_called(text)]
    if any(not case.is_drift for case in named):
        return named
    found, table = workspace.pinned_table(text, source)
    return [case for case in cases if (case.source, case.table) == (found.name, table)]
