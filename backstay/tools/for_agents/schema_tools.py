"""The tools for a case of drift that are the same on every platform."""

import threading
from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from backstay.domain.comparison import Pair
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.investigation import Outcome
from backstay.domain.schema import Relation
from backstay.settings import AgentSettings
from backstay.tools.for_agents.case_tools import CaseTools
from backstay.tools.for_agents.registry import Parameter, Result, Tool
from backstay.tools.schema.outcome import Inspection


@dataclass
class SchemaTools(CaseTools):
    _inspecting: AbstractContextManager[bool] = field(default_factory=threading.Lock, init=False)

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

    @abstractmethod
    def read_audit_trail(self) -> Result: ...

    @abstractmethod
    def profile_column(self, column: str) -> Result: ...

    @abstractmethod
    def sample(self, column: str) -> Result: ...

    def _inspect(self) -> Inspection:
        with self._inspecting:
            inspection = self._inspect_source()
        if reason := inspection.scan.why_unread(self._case.table):
            raise UnavailableError(reason)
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
