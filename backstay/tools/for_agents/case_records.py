"""The tools that any case has: what the store knows of its table."""

from collections.abc import Iterator

from backstay.domain.case import BACKSTAY, Case, Status
from backstay.domain.investigation import Outcome
from backstay.domain.quarantine import RowAction
from backstay.tools.for_agents.registry import Result, Tool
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
        return Result(refused, lines, Outcome.OK if lines else Outcome.NO_DATA)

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
                yield from (
                    str(t) for t in quarantined.transfers if t.action is not RowAction.QUARANTINED
                )
        if case.status is Status.DISMISSED and case.last_move.actor != BACKSTAY:
            yield f"{case.last_move.actor} dismissed it: {case.last_move.reason}"


def record_tools() -> list[Tool]:
    """Each takes a CaseRecords as its first argument."""
    on = CaseRecords
    return [
        Tool("trace_lineage", "The affected models and their owners.", on.trace_lineage),
        Tool("lineage_paths", "The path from the table to each model.", on.lineage_paths),
        Tool("past_cases", "Earlier cases on this table.", on.past_cases),
        Tool("similar_cases", "What people decided in like cases.", on.similar_cases, None),
    ]
