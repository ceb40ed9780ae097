"""The tools for a case of drift outside PostgreSQL, where a fix is a patch for a person."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from backstay.checks.fingerprint import fingerprint_of
from backstay.checks.sql_names import column as column_sql
from backstay.checks.sql_names import composed
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.evidence import RowImpact
from backstay.domain.investigation import Outcome
from backstay.domain.kind import Kind
from backstay.domain.plan import Plan
from backstay.domain.protection import Level
from backstay.domain.strategy import Strategy
from backstay.playbooks import accepting_harmless, hand_over, plan_by
from backstay.playbooks.adapt.as_patch import Restoration, old_shape
from backstay.playbooks.costs import priced
from backstay.playbooks.playbook import Situation
from backstay.tools.engines import open_reader
from backstay.tools.for_agents.case_tools import UnfitStrategy, by_name
from backstay.tools.for_agents.registry import Result
from backstay.tools.for_agents.schema_tools import SchemaTools
from backstay.tools.iceberg.lake import Lake
from backstay.tools.rows import profile
from backstay.tools.rows.reader import Reader, Rows, shown

_NO_ROWS = "Backstay knows the table only from DataHub, and cannot read its rows"


class PatchTools(SchemaTools):
    def read_audit_trail(self) -> Result:
        if isinstance(self._source, Lake):
            lines = [f"{f.place}: {f.note}" for f in self._case.findings if f.note]
            return Result((), [*lines, "Iceberg does not record who changed a schema."])
        line = "This platform has no audit trail here: who changed it, and when, is unknown."
        return Result((), [line], Outcome.NO_DATA)

    def measure_rows(self) -> Result:
        findings = self._case.findings
        try:
            with self._rows() as (reader, rows):
                names = {
                    f.id: f.after if f.kind is Kind.COLUMN_RENAMED else f.column for f in findings
                }
                fields = {key: rows.shape.field(name or "") for key, name in names.items()}
                figures = {key: profile.not_null(own) for key, own in fields.items() if own}
                counts = profile.measure(reader, rows.source, figures | {"": profile.ROW_COUNT})
        except UnavailableError as error:
            failed = [RowImpact(f.id, f.place, error=str(error).rstrip(".")) for f in findings]
            return Result(failed, [*self._case.damage_lines, *map(str, failed)], Outcome.NO_DATA)
        total = counts[""]
        measured = [
            RowImpact(f.id, f.place, total, total - counts[f.id] if f.id in counts else None)
            for f in findings
        ]
        return Result(measured, [*self._case.damage_lines, *dict.fromkeys(map(str, measured))])

    def profile_column(self, column: str) -> Result:
        with self._rows() as (reader, rows):
            field = rows.shape.needed(column)
            figures = profile.ROW_COUNT, profile.not_null(field), profile.distinct_keys([field])
            total, filled, distinct = profile.measure(
                reader, rows.source, dict(enumerate(figures))
            ).values()
        line = f"{column}: {total:,} rows, {total - filled:,} nulls, {distinct:,} distinct"
        return Result((total, total - filled, distinct), [line])

    def sample(self, column: str) -> Result:
        with self._rows() as (reader, rows):
            value = column_sql(rows.shape.needed(column).name)
            template = "SELECT {} FROM {} WHERE {} IS NOT NULL LIMIT 5"
            found = reader.fetch(composed(template, shown(value), rows.source, value))
        return Result([each for (each,) in found], [repr(each) for (each,) in found])

    def recommended(self, *, quarantines_first: bool = False) -> Plan:
        return self._prove(next(iter(self._plans(is_first_round=True).values())))

    def _plans(self, *, is_first_round: bool) -> dict[str, Plan]:
        made = accepting_harmless(self._situation) or self._patch
        if isinstance(made, Plan):
            return by_name([made, hand_over.plan(self._situation, ())])
        return by_name([hand_over.plan(self._situation, made)])

    def _by(self, strategy: Strategy) -> list[Plan] | UnfitStrategy:
        made: Plan | list[str] = ["Backstay changes schemas only on PostgreSQL"]
        if strategy is Strategy.ADAPT:
            made = self._patch
        elif strategy is Strategy.ACCEPT:
            made = plan_by(strategy, [self._situation])
        elif strategy is Strategy.CONTAIN:
            made = ["no row has a value that prevents the drift from being reverted"]
        return [made] if isinstance(made, Plan) else UnfitStrategy(made)

    def _rehearsed(self, plan: Plan) -> Plan:
        return priced(self._with_predictions(plan), self._case)

    @cached_property
    def _situation(self) -> Situation:
        case, (pinned, live) = self._case, self._sides()
        return Situation(
            case.findings,
            pinned,
            live,
            suppressed=tuple(f for item in case.suppressed for f in item.findings),
            occasion=self._occasion,
            owners=case.dataset.owners if case.dataset else (),
            protected=case.dataset,
            is_on_postgres=False,
        )

    @cached_property
    def _patch(self) -> Plan | list[str]:
        if self._source.level is Level.CATALOG:
            return [f"{_NO_ROWS} to try a patch on"]
        pinned, live = self._sides()
        found = old_shape(self._case.findings, pinned, live, self._source.settings.time_zone)
        if not isinstance(found, Restoration):
            return found
        return self._patcher.plan(found, fingerprint_of(live))

    @contextmanager
    def _rows(self) -> Iterator[tuple[Reader, Rows]]:
        if self._source.level is Level.CATALOG:
            raise UnavailableError(f"{_NO_ROWS}.")
        if not (live := self._sides()[1]):
            raise UnavailableError("it no longer exists")
        try:
            with open_reader(self._source, self._seconds) as reader:
                yield reader, Rows(reader.readable(live.name.name, live.name.schema))
        except QueryError as error:
            raise UnavailableError(str(error)) from None
