"""The tools for one case of drift. They are bound to its table, and no argument can change that."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial

from backstay.checks.drift import Pair
from backstay.domain.case import Case
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.investigation import Outcome
from backstay.domain.plan import HazardKind, Plan
from backstay.domain.schema import Relation
from backstay.playbooks import plans_for
from backstay.playbooks.dbt_hazards import with_dbt_hazard
from backstay.playbooks.playbook import Situation
from backstay.playbooks.rows import quarantines_for
from backstay.settings import AgentSettings
from backstay.tools.engines import mover_for
from backstay.tools.for_agents import impact, row_situation
from backstay.tools.for_agents.case_records import CaseRecords, record_tools
from backstay.tools.for_agents.plan_tools import (
    as_it_is_now,
    by_name,
    offering,
    rendered,
    verdict_on,
)
from backstay.tools.for_agents.registry import Result, Tool
from backstay.tools.for_agents.row_situation import QuarantineCriteria
from backstay.tools.postgres import audit, rows
from backstay.tools.postgres.source import Source
from backstay.tools.rows import mover
from backstay.tools.schema.inspection import Inspection, inspect_source
from backstay.tools.schema.rehearsal import prove
from backstay.tools.schema.situation import situation_of
from backstay.tools.store import Store
from backstay.tools.system.programs import Say

_AUDIT_EVENTS = 5


class DriftTools(CaseRecords):
    def __init__(
        self,
        case: Case,
        source: Source,
        store: Store,
        say: Say,
        criteria: Callable[[], QuarantineCriteria],
        with_predictions: Callable[[Plan], Plan],
    ) -> None:
        super().__init__(case, store)
        self._with_predictions = with_predictions
        self._source, self._say, self._criteria = source, say, criteria
        self._seconds = source.settings.query_timeout_seconds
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

    def list_playbooks(self, vetoed: Sequence[str]) -> Result:
        return offering(self._with_quarantine if vetoed else self._plans, vetoed)

    def render_fix(self, playbook: str) -> Result:
        return rendered(self._plans if playbook in self._plans else self._with_quarantine, playbook)

    def validate_plan(self, plan: Plan) -> Result:
        """The validator, the rehearsal and the scan of the rows."""
        plans = self._with_quarantine if plan.selection else self._plans
        return verdict_on(self._prove(as_it_is_now(plans, plan)))

    def quarantine(self) -> Plan | None:
        """Of the rows that the repair cannot cast, if it has such rows."""
        repair = self._prove(next(iter(self._plans.values())))
        if not any(hazard.kind is HazardKind.UNCASTABLE_VALUES for hazard in repair.hazards):
            return None
        table, criteria = repair.target.table, self._criteria()
        found = row_situation.situation_in(
            self._source, table, criteria, self._seconds, ends_now=False
        )
        (plan,) = quarantines_for(replace(found, casts=repair.target.casts))
        return self._prove(replace(plan, steps=("The type can be restored once this has run.",)))

    def _prove(self, plan: Plan) -> Plan:
        if plan.id not in self._proven:
            self._proven[plan.id] = (
                with_dbt_hazard(
                    mover.prove(mover_for(self._source, self._seconds), plan), self._case.dataset
                )
                if plan.selection
                else self._with_predictions(prove(self._source, self._situation, plan, self._say))
            )
        return self._proven[plan.id]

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
        return by_name(plans_for(self._situation))

    @cached_property
    def _with_quarantine(self) -> dict[str, Plan]:
        *repairs, last = self._plans.values()
        return by_name([*repairs, *filter(None, [self.quarantine()]), last])


def unbound_tools(settings: AgentSettings) -> list[Tool]:
    """Each takes a CaseTools as its first argument."""
    on, column, playbook = DriftTools, ("column",), ("playbook",)
    tools = [
        Tool("compare_schema", "The table's drift from its baseline.", on.compare_schema),
        Tool("describe_table", "The table's columns as they are now.", on.describe_table),
        Tool("read_audit_trail", "Who changed the table, and when.", on.read_audit_trail),
        *record_tools(),
        Tool("measure_rows", "Count the rows that the drift touches.", on.measure_rows, None),
        Tool("profile_column", "Count nulls and distinct values.", on.profile_column, column),
        Tool("list_playbooks", "The playbooks that apply.", on.list_playbooks, None),
        Tool("render_fix", "The plan that a playbook gives.", on.render_fix, playbook),
        Tool("validate_plan", "Validate and rehearse a plan.", on.validate_plan, None),
    ]
    if settings.share_row_values:
        tools.append(Tool("sample_values", "Five of a column's values.", on.sample, column))
    return tools
