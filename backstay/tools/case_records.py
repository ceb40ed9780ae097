"""The tools that any case has: what the store knows of its table."""

from collections.abc import Iterator, Sequence

from backstay.domain.case import BACKSTAY, Case, Status
from backstay.domain.errors import InputError
from backstay.domain.investigation import Outcome
from backstay.domain.plan import Plan
from backstay.domain.quarantine import Way
from backstay.playbooks import hand_over, purpose_of
from backstay.tools.registry import Result, Tool
from backstay.tools.store import Store

_SIMILAR_CASES = 3


class CaseRecords:
    def __init__(self, case: Case, store: Store) -> None:
        self._case, self._store = case, store

    def trace_lineage(self) -> Result:
        owners = {model.urn: model.owners for model in self._case.models}
        lines = [
            f"Model {model.name} is {model.certainty.adverb} affected; owner: "
            + (", ".join(owner.name for owner in owners.get(model.urn, ())) or "none")
            for model in self._case.affected
        ]
        if not lines:
            return Result((), ["No production model is known to read this table."], Outcome.NO_DATA)
        return Result(self._case.affected, lines)

    def lineage_paths(self) -> Result:
        routes = self._case.dataset.routes if self._case.dataset else ()
        lines = [" -> ".join(route.path) for route in routes]
        return Result(routes, lines or ["No lineage."], Outcome.OK if lines else Outcome.NO_DATA)

    def past_cases(self) -> Result:
        earlier = self._earlier()
        lines = [f"{case.opened_at:%Y-%m-%d}, {case.status}: {case.title}" for case in earlier]
        return Result(earlier, lines or ["None."], Outcome.OK if lines else Outcome.NO_DATA)

    def similar_cases(self) -> Result:
        kinds = {finding.kind for finding in self._case.findings}
        similar = [case for case in self._earlier() if kinds & {f.kind for f in case.findings}]
        lines = [
            f"In a similar case on {case.opened_at:%Y-%m-%d} ({case.title}), {lesson}"
            for case in similar[:_SIMILAR_CASES]
            for lesson in list(self._lessons(case)) or [f"it is {case.status}."]
        ]
        return Result(similar, lines, Outcome.OK if lines else Outcome.NO_DATA)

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
            elif holding := self._store.holdings.find(repair.id):
                yield from (str(t) for t in holding.transfers if t.way is not Way.QUARANTINED)
        if case.status is Status.DISMISSED and case.last_move.actor != BACKSTAY:
            yield f"{case.last_move.actor} dismissed it: {case.last_move.reason}"


def offering(plans: dict[str, Plan], vetoed: Sequence[str]) -> Result:
    offered = {n: plan for n, plan in plans.items() if n not in vetoed or n == hand_over.NAME}
    return Result(list(offered), [f"{name}: {purpose_of(plan)}" for name, plan in offered.items()])


def rendered(plans: dict[str, Plan], playbook: str) -> Result:
    if playbook not in plans:
        raise InputError(f"the playbooks that apply are {', '.join(plans)}")
    return Result(plans[playbook], [plans[playbook].summary, *map(str, plans[playbook].hazards)])


def verdict_on(plan: Plan) -> Result:
    lines = [f"Veto: {violation.message}" for violation in plan.vetoes]
    if not lines:
        has_sql = plan.statements or plan.selection
        lines = ["Validator: passed." if has_sql else "Validator: no SQL to check."]
        lines += [f"Rehearsal: {plan.rehearsal}"] if plan.rehearsal else []
    lines += [f"Hazard {hazard}" for hazard in plan.hazards if not hazard.kind.blocks]
    return Result(plan, lines)


def by_name(plans: Sequence[Plan]) -> dict[str, Plan]:
    """Playbooks that apply together are offered as one, so that no finding is passed over."""
    return {"+".join(plan.playbooks): plan for plan in plans}


def record_tools() -> list[Tool]:
    """Each takes a CaseRecords as its first argument."""
    on = CaseRecords
    return [
        Tool("trace_lineage", "The affected models and their owners.", on.trace_lineage),
        Tool("lineage_paths", "The path from the table to each model.", on.lineage_paths),
        Tool("past_cases", "Earlier cases on this table.", on.past_cases),
        Tool("similar_cases", "What people decided in like cases.", on.similar_cases, None),
    ]
