"""The tools for a case of drift."""

import shlex
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from backstay.checks.drift import Pair
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.investigation import Outcome
from backstay.domain.plan import HazardKind, Plan
from backstay.domain.schema import Relation
from backstay.domain.strategy import Strategy
from backstay.playbooks import plan_by, plans_for
from backstay.playbooks.playbook import Situation
from backstay.playbooks.rows import quarantines_for
from backstay.settings import AgentSettings
from backstay.tools.for_agents import impact
from backstay.tools.for_agents.case_tools import CaseTools, Unfit, by_name
from backstay.tools.for_agents.registry import Parameter, Result, Tool, found
from backstay.tools.for_agents.row_situation import situation_in
from backstay.tools.postgres import audit, rows
from backstay.tools.postgres.source import Source
from backstay.tools.schema.inspection import Inspection
from backstay.tools.schema.situation import situation_of
from backstay.tools.schema.strategies import Prover

_AUDIT_EVENTS = 5


@dataclass
class DriftTools(CaseTools):
    _source: Source
    _inspecting: AbstractContextManager[bool] = field(default_factory=threading.Lock, init=False)
    _by_strategy: dict[Strategy, Plan | list[str]] = field(default_factory=dict, init=False)

    @classmethod
    def unbound(cls, settings: AgentSettings) -> list[Tool]:
        column = (Parameter("column", "The name of one of the table's columns."),)
        tools = [
            Tool("compare_schema", "The table's drift from its baseline.", cls.compare_schema),
            Tool("read_audit_trail", "Who changed the table, and when.", cls.read_audit_trail),
            Tool("profile_column", "Count nulls and distinct values.", cls.profile_column, column),
            *super().unbound(settings),
        ]
        if settings.share_row_values:
            tools.append(Tool("sample_values", "Five of a column's values.", cls.sample, column))
        return tools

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
        word = f"For a form that keeps no writer waiting, run: {command}"
        if not isinstance(online, Plan):
            word = f"It cannot be done online, because {'; '.join(online)}." if online else ""
        return replace(locking, steps=(word, *locking.steps)) if word else locking

    def _by(self, strategy: Strategy) -> list[Plan] | Unfit:
        if strategy is Strategy.CONTAIN:
            why = "no row has a value that keeps the drift from being taken back"
            return [self._quarantine] if self._quarantine else Unfit([why])
        usual = next(iter(self._repairs.values()))
        is_usual = usual.strategy is strategy and not usual.is_manual
        plan = usual if is_usual else self._made(strategy)
        if not isinstance(plan, Plan):
            return Unfit(plan)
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

    def _inspect(self) -> Inspection:
        with self._inspecting:
            inspection = self._inspect_source()
        for unchecked in inspection.scan.unchecked:
            if unchecked.table == self._case.table:
                raise UnavailableError(unchecked.reason)
        return inspection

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
    def _prover(self) -> Prover:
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
