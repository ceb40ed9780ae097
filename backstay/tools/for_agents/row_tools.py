"""The tools for one case about rows. They are bound to its table, as those for drift are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from backstay.domain.case import Case
from backstay.domain.evidence import RowImpact
from backstay.domain.investigation import Outcome
from backstay.domain.plan import Plan
from backstay.playbooks.dbt_hazards import with_dbt_hazard
from backstay.playbooks.rows import handing_over, quarantines_for
from backstay.playbooks.rows.playbook import RowSituation
from backstay.tools.engines import mover_for
from backstay.tools.for_agents.case_records import CaseRecords, record_tools
from backstay.tools.for_agents.plan_tools import (
    as_it_is_now,
    by_name,
    offering,
    rendered,
    verdict_on,
)
from backstay.tools.for_agents.registry import Result, Tool
from backstay.tools.for_agents.row_situation import QuarantineCriteria, situation_in
from backstay.tools.origin import Origin
from backstay.tools.rows.mover import prove
from backstay.tools.store import Store


class RowTools(CaseRecords):
    def __init__(
        self,
        case: Case,
        origin: Origin,
        store: Store,
        criteria: Callable[[], QuarantineCriteria],
        seconds: float,
    ) -> None:
        super().__init__(case, store)
        self._origin, self._criteria, self._seconds = origin, criteria, seconds
        self._proven: dict[str, Plan] = {}

    def registry(self) -> list[Tool]:
        tools = [
            Tool("read_signals", "What metadata and profiles show.", self.read_signals),
            Tool("describe_table", "The table's columns as they are now.", self.describe_table),
            Tool("measure_rows", "Count the suspect rows.", self.measure_rows, None),
            Tool("list_playbooks", "The playbooks that apply.", self.list_playbooks, None),
            Tool("render_fix", "The plan that a playbook gives.", self.render_fix, ("playbook",)),
            Tool("validate_plan", "Validate a plan, and count its rows.", self.validate_plan, None),
        ]
        return tools + [replace(tool, run=partial(tool.run, self)) for tool in record_tools()]

    def read_signals(self) -> Result:
        """The findings tell of the goals that are missed, and this of the rest."""
        health = self._store.goals.health(self._case.source, self._case.table)
        met = [each.goal.name for each in health.goals if each.standing == "met"] if health else []
        lines = [f"Still as usual: {', '.join(met[:40])}."] if met else []
        lines += [f"Metadata: {hint.signal.text}." for hint in health.hints] if health else []
        return Result(
            health, lines or ["No other signal."], Outcome.OK if lines else Outcome.NO_DATA
        )

    def describe_table(self) -> Result:
        shape = self._situation.shape
        return Result(shape, [f"{field.name} {field.type}" for field in shape.fields])

    def measure_rows(self) -> Result:
        selection, place = self.recommended().selection, str(self._case.table)
        damage = self._case.damage_lines
        if not (selection and selection.rows):
            lines = [*damage, "Backstay cannot tell which rows are bad."]
            return Result((), lines, Outcome.OK if damage else Outcome.NO_DATA)
        impact = RowImpact(
            self._case.findings[0].id, place, selection.total, suspect=selection.rows
        )
        return Result([impact], [*damage, str(impact)])

    def list_playbooks(self, vetoed: Sequence[str]) -> Result:
        return offering(self._plans, vetoed)

    def render_fix(self, playbook: str) -> Result:
        return rendered(self._plans, playbook)

    def validate_plan(self, plan: Plan) -> Result:
        return verdict_on(self._prove(as_it_is_now(self._plans, plan)))

    def recommended(self) -> Plan:
        return self._prove(next(iter(self._plans.values())))

    def _prove(self, plan: Plan) -> Plan:
        if plan.id not in self._proven:
            proven = prove(mover_for(self._origin, self._seconds), plan)
            self._proven[plan.id] = with_dbt_hazard(proven, self._case.dataset)
        return self._proven[plan.id]

    @cached_property
    def _situation(self) -> RowSituation:
        table, criteria = self._case.table, self._criteria()
        return situation_in(self._origin, table, criteria, self._seconds, ends_now=True)

    @cached_property
    def _plans(self) -> dict[str, Plan]:
        situation = self._situation
        return by_name([*quarantines_for(situation), handing_over(situation, self._case.next_step)])
