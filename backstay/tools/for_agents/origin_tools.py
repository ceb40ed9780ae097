"""The tools that look into a case's cause. They only read, and only upstream of its table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from pydantic import Field

from backstay.checks.cause.joins import unmatched_shares
from backstay.domain.case import Case
from backstay.domain.damage import as_percent
from backstay.domain.errors import InputError
from backstay.domain.origin import Origin
from backstay.domain.schema import ColumnUse, TableName
from backstay.settings import AgentSettings
from backstay.tools.cause.tracer import Tracer, tracer_for
from backstay.tools.data_source import DataSource
from backstay.tools.for_agents.registry import Parameter, Result, Tool, found
from backstay.tools.store import Store

_TABLE = Parameter("table", "As SCHEMA.TABLE: the case's table, or one upstream of it.")
_COLUMN = Parameter("column", "The name of one of that table's columns.")
_HOURS = Parameter(
    "hours",
    "How far back from the start of the change to look. By default, 72.",
    Annotated[int, Field(ge=1, le=24 * 60)],
    is_optional=True,
)


@dataclass(frozen=True)
class OriginTools:
    case: Case
    source: DataSource
    store: Store
    settings: AgentSettings
    seconds: float
    # Searches again for an origin's clues, over so many hours.
    with_clues: Callable[[Origin, int], Origin]

    @classmethod
    def unbound(cls) -> list[Tool]:
        """Each takes an instance as its first argument."""
        place, then = (_TABLE, _COLUMN), "the DDL, migrations, dbt runs, promotions and commits"
        return [
            Tool("find_origin", "Where the change starts, in which rows, and when.", cls.origin),
            Tool("nearby_changes", f"Ranks {then} near that time.", cls.events, (_HOURS,)),
            Tool("read_intent", "Comments, deprecations and earlier decisions on it.", cls.intent),
            Tool("list_inputs", "The columns that a column is computed from.", cls.inputs, place),
            Tool(
                "check_joins", "Whether the joins that build a table match.", cls.joins, (_TABLE,)
            ),
            Tool(
                "examine_column",
                "Compares a column's rows with those from before: whether it has changed, of what "
                "kind the change is, which segment holds it, and with which load it began.",
                cls.examine,
                place,
            ),
        ]

    def registry(self) -> list[Tool]:
        return [replace(tool, run=partial(tool.run, self)) for tool in self.unbound()]

    def origin(self) -> Result:
        lines: list[str] = []
        for origin in self.case.origins:
            lines += [" ".join([*origin.where, self._rows_and_time(origin)]), *origin.gaps]
            lines += [f"Its SQL changed: {origin.diff}"] if origin.diff else []
        return found(self.case.origins, lines, "Backstay has not traced this case upstream.")

    def events(self, hours: int | None = None) -> Result:
        origins = self.case.origins
        origins = [self.with_clues(each, hours) for each in origins] if hours else origins
        lines = list(dict.fromkeys(line for each in origins for line in each.events))
        return found(origins, lines, "Nothing that Backstay can see happened at about that time.")

    def intent(self) -> Result:
        lines = list(dict.fromkeys(line for each in self.case.origins for line in each.intent))
        return found(lines, lines, "No comment, deprecation or earlier decision is about it.")

    def inputs(self, table: str, column: str) -> Result:
        with self._tracing() as tracer:
            use = self._column(tracer, table, column)
            inputs = [f"{each.table}.{each.column}" for each in tracer.upstream.inputs(use)]
        lines = [f"{use.table}.{use.column} is computed from {', '.join(inputs)}."] * bool(inputs)
        return found(inputs, lines, f"Nothing is known to be upstream of {use.table}.{use.column}.")

    def examine(self, table: str, column: str) -> Result:
        with self._tracing() as tracer:
            use = self._column(tracer, table, column)
            if tracer.is_time(use):
                raise InputError(f"{column} holds times, which always differ from earlier ones")
            own, change = tracer.examined(use)
        if change.strength <= 1:
            return Result(
                None, [f"{own.place} differs no more than one period does from the next."]
            )
        return Result(own, [f"{own.place} has changed: {own.change}. {self._rows_and_time(own)}"])

    def joins(self, table: str) -> Result:
        lines = []
        with self._tracing() as tracer:
            joins = tracer.upstream.joins(self._table(tracer, table))
            for join in (side for each in joins for side in (each, each.reversed)):
                if unmatched := tracer.unmatched(join):
                    before, now = unmatched_shares(unmatched[1])
                    lines.append(
                        f"On {join}, {as_percent(now)} of the rows of {join.left} find no partner, "
                        f"against {as_percent(before)} before."
                    )
        return found(lines, lines, "No join of rows with a time is known to build that table.")

    def _rows_and_time(self, origin: Origin) -> str:
        rows = origin.which_rows(with_values=self.settings.share_row_values)
        return f"{rows} {origin.since_when}" if origin.segment is not None else origin.since_when

    @contextmanager
    def _tracing(self) -> Iterator[Tracer]:
        missed_periods = next(
            (each.missed_periods for each in self.case.origins if each.missed_periods), None
        )
        if not (missed_periods and missed_periods.time_column and missed_periods.starts):
            raise InputError("this case has no periods whose rows could be compared")
        with tracer_for(
            self.source, missed_periods, self.store.protection_map(), self.seconds
        ) as tracer:
            yield tracer

    def _table(self, tracer: Tracer, name: str) -> TableName:
        known = tracer.upstream.all_tables(self.case.table)
        fitting = [each for each in known if each.is_called(name.strip())]
        if len(fitting) == 1:
            return fitting[0]
        problem = "could be any" if fitting else "is none"
        raise InputError(
            f"{name} {problem} of these tables: {', '.join(map(str, fitting or known))}"
        )

    def _column(self, tracer: Tracer, table: str, column: str) -> ColumnUse:
        shape = tracer.windows.shape(self._table(tracer, table))
        if field := shape.field(column.strip()):
            return ColumnUse(shape.name, field.name)
        raise InputError(f"{shape.name} has no column {column}. It has: {', '.join(shape.types)}")
