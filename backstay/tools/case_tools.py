"""The tools for one case. They are bound to its table, so no argument can aim one elsewhere."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial

from backstay.checks.drift import Pair
from backstay.domain.case import Case
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.investigation import Outcome
from backstay.domain.plan import Plan
from backstay.domain.schema import Relation
from backstay.playbooks import hand_over, plans_for, purpose_of
from backstay.playbooks.playbook import Situation
from backstay.settings import AgentSettings
from backstay.tools import impact
from backstay.tools.postgres import audit, rows
from backstay.tools.postgres.source import Source
from backstay.tools.programs import Say
from backstay.tools.registry import Result, Tool
from backstay.tools.rehearsal import prove
from backstay.tools.schema_watch import Inspection, inspect_source
from backstay.tools.situation import situation_of
from backstay.tools.store import Store

_AUDIT_EVENTS = 5


class CaseTools:
    def __init__(self, case: Case, source: Source, store: Store, say: Say) -> None:
        self._case, self._source, self._store, self._say = case, source, store, say
        self._proven: dict[str, Plan] = {}
        self._inspecting = threading.Lock()
        self._inspection: Inspection | None = None

    def registry(self, settings: AgentSettings) -> list[Tool]:
        return [replace(tool, run=partial(tool.run, self)) for tool in unbound_tools(settings)]

    def compare_schema(self) -> Result:
        scan, table = self._inspect().scan, self._case.table
        if (self._source.name, table) not in scan.checked:
            return Result((), ["The table is no longer watched."], Outcome.NO_DATA)
        findings = tuple(finding for finding in scan.findings if finding.table == table)
        return Result(findings, [finding.summary for finding in findings] or ["No drift."])

    def describe_table(self) -> Result:
        live = self._live()
        lines = [f"{c.name} {c.type}{'' if c.nullable else ' not null'}" for c in live.columns]
        return Result(live, lines)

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
        if not events:
            return Result((), ["The audit trail has no DDL on this table."], Outcome.NO_DATA)
        return Result(events, [event.brief for event in events])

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
        cases = self._store.cases.on_table(self._case.source, self._case.table)
        earlier = [case for case in reversed(cases) if case.id != self._case.id]
        lines = [f"{case.opened_at:%Y-%m-%d}, {case.status}: {case.title}" for case in earlier]
        return Result(earlier, lines or ["None."], Outcome.OK if lines else Outcome.NO_DATA)

    def measure_rows(self) -> Result:
        pinned, live = self._sides()
        measured = impact.measure(self._source, self._case.findings, pinned, live)
        outcome = Outcome.ERROR if all(item.error for item in measured) else Outcome.OK
        return Result(measured, list(dict.fromkeys(map(str, measured))), outcome)

    def profile_column(self, column: str) -> Result:
        counts = rows.profile_column(self._source, self._live(column).name, column)
        return Result(counts, ["{}: {:,} rows, {:,} nulls, {:,} distinct".format(column, *counts)])

    def sample(self, column: str) -> Result:
        values = rows.sample_values(self._source, self._live(column).name, column)
        return Result(values, [repr(value) for value in values])

    def list_playbooks(self, vetoed: Sequence[str]) -> Result:
        """Playbooks that apply together are offered as one, so that no finding is passed over."""
        offered = {
            name: plan
            for name, plan in self._plans.items()
            if name not in vetoed or name == hand_over.NAME
        }
        return Result(list(offered), [f"{name}: {purpose_of(p)}" for name, p in offered.items()])

    def render_fix(self, playbook: str) -> Result:
        if playbook not in self._plans:
            raise InputError(f"the playbooks that apply are {', '.join(self._plans)}")
        plan = self._plans[playbook]
        return Result(plan, [plan.summary, *map(str, plan.hazards)])

    def validate_plan(self, plan: Plan) -> Result:
        """The validator, the rehearsal and the scan of the rows."""
        if plan.id not in self._proven:
            # The checkpoint may be old, so the plan is taken from the table as it is now.
            current = self._plans.get("+".join(plan.playbooks), self._plans[hand_over.NAME])
            self._proven[plan.id] = prove(self._source, self._situation, current, self._say)
        plan = self._proven[plan.id]
        lines = [f"Veto: {violation.message}" for violation in plan.vetoes]
        if not lines:
            lines = ["Validator: passed." if plan.statements else "Validator: no SQL to check."]
            lines += [f"Rehearsal: {plan.rehearsal}"] if plan.rehearsal else []
        lines += [f"Hazard {hazard}" for hazard in plan.hazards if not hazard.kind.blocks]
        return Result(plan, lines)

    def _inspect(self) -> Inspection:
        with self._inspecting:
            if self._inspection is None:
                found = inspect_source(self._source, self._store, self._store.protection_map())
                for unchecked in found.scan.unchecked:
                    if unchecked.table == self._case.table:
                        raise UnavailableError(unchecked.reason)
                self._inspection = found
            return self._inspection

    def _sides(self) -> tuple[Relation, Relation | None]:
        pair = self._inspect().pairs.get(self._case.table, Pair(None, None))
        if pair.pinned is None:
            raise UnavailableError("the table has changed again, and the case's drift is gone")
        return pair.pinned, pair.live

    def _live(self, column: str | None = None) -> Relation:
        _, live = self._sides()
        if live is None:
            raise InputError("the table no longer exists")
        if column is not None and live.column(column) is None:
            raise InputError(f"{live.name} has no column {column}")
        return live

    @cached_property
    def _situation(self) -> Situation:
        return situation_of(self._case, self._source, self._store, self._inspect())

    @cached_property
    def _plans(self) -> dict[str, Plan]:
        return {"+".join(plan.playbooks): plan for plan in plans_for(self._situation)}


def unbound_tools(settings: AgentSettings) -> list[Tool]:
    """Each takes a CaseTools as its first argument."""
    on, column, playbook = CaseTools, ("column",), ("playbook",)
    tools = [
        Tool("compare_schema", "The table's drift from its baseline.", on.compare_schema),
        Tool("describe_table", "The table's columns as they are now.", on.describe_table),
        Tool("read_audit_trail", "Who changed the table, and when.", on.read_audit_trail),
        Tool("trace_lineage", "The affected models and their owners.", on.trace_lineage),
        Tool("lineage_paths", "The path from the table to each model.", on.lineage_paths),
        Tool("past_cases", "Earlier cases on this table.", on.past_cases),
        Tool("measure_rows", "Count the rows that the drift touches.", on.measure_rows, None),
        Tool("profile_column", "Count nulls and distinct values.", on.profile_column, column),
        Tool("list_playbooks", "The playbooks that apply.", on.list_playbooks, None),
        Tool("render_fix", "The plan that a playbook gives.", on.render_fix, playbook),
        Tool("validate_plan", "Validate and rehearse a plan.", on.validate_plan, None),
    ]
    if settings.share_row_values:
        tools.append(Tool("sample_values", "Five of a column's values.", on.sample, column))
    return tools
