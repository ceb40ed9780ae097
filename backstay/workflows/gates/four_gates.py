"""The four gates, on one snapshot of a batch. Each has the figures of those before it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

from backstay.checks.contracts.judge import Judge
from backstay.checks.gates import GatedTable, intake, reconciliation, transformation
from backstay.checks.gates.antipatterns import antipatterns
from backstay.checks.gates.kpi import against_history
from backstay.domain.batch import Batch, GateReport, Profile
from backstay.domain.contract import Move, RowCount, Rule
from backstay.domain.errors import OutOfTimeError, QueryError
from backstay.domain.gate import Gate
from backstay.domain.kind import Kind
from backstay.domain.result import Result
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.settings import PipelineSettings
from backstay.settings.contracts import KpiSettings
from backstay.tools.rows.batch_rows import BatchTable
from backstay.tools.rows.reader import Reader, Rows
from backstay.workflows.contracts.folder import LocatedContract

_OF_SHAPE = (Kind.COLUMN_MISSING, Kind.TYPE_MISMATCH, Kind.DUPLICATE_KEYS)


def named_table(pipeline: PipelineSettings) -> TableName:
    return TableName.parse(pipeline.serves or pipeline.output or pipeline.input, "public")


def unjudged(
    pipeline: PipelineSettings, subject: GatedTable, why: object
) -> tuple[GateReport, ...]:
    result = subject.unknown(Kind.GATE_INCOMPLETE, why)
    return tuple(GateReport(gate, (result,), _advisory(pipeline, gate)) for gate in Gate)


def _advisory(pipeline: PipelineSettings, gate: Gate) -> str | None:
    return None if gate in pipeline.enforce else "the settings do not enforce it"


@dataclass
class Gates:
    reader: Reader
    pipeline: PipelineSettings
    batch: Batch
    contracts: Sequence[LocatedContract]
    # The transformation's SQL, by file.
    scripts: Mapping[str, str]
    # The good batches, newest first.
    history: Sequence[Batch]
    pinned_types: Callable[[TableName], Mapping[str, str] | None]
    samples: int
    # The input's profile, once it has been measured.
    profile: Profile | None = None
    kpis: dict[str, float] = field(default_factory=dict)

    def run(self) -> tuple[GateReport, ...]:
        reports: list[GateReport] = []
        checks = self._intake, self._transformation, self._reconciliation, self._kpi
        for gate, check in zip(Gate, checks, strict=True):
            self.reader.allow(self.pipeline.timeout_seconds)
            results, has_timed_out = list[Result](), False
            try:
                for result in check():
                    results.append(self._fitted(result))
            except QueryError as error:
                has_timed_out = isinstance(error, OutOfTimeError)
                results.append(self.subject.unknown(Kind.GATE_INCOMPLETE, error, name=gate))
            advisory = _advisory(self.pipeline, gate)
            if reports and reports[0].has_timed_out:
                advisory = "intake timed out"
            elif has_timed_out and not reports and self.pipeline.enforce:
                # The timeout makes the later gates advisory, so intake has to hold the batch.
                advisory = None
            reports.append(GateReport(gate, tuple(results), advisory, has_timed_out))
        return tuple(reports)

    @cached_property
    def subject(self) -> GatedTable:
        """The table that readers know the batch by. It may not exist before the first load."""
        name = named_table(self.pipeline)
        with suppress(QueryError):
            name = self.reader.shape(name.name, name.schema).name
        return GatedTable(self.reader.source.name, name)

    def _intake(self) -> Iterator[Result]:
        layer, pipeline = self._input, self.pipeline
        history = [each.profile for each in self.history[: pipeline.history] if each.profile]
        subject, profile = GatedTable(self.subject.source, layer.rows.shape.name), layer.profile
        self.profile = profile
        critical = list(dict.fromkeys(map(layer.name_of, pipeline.critical_columns)))
        before = history[0].types if history else self.pinned_types(subject.table)
        yield from intake.schema_drift(subject, profile, before, critical)
        yield from intake.null_rates(subject, profile, history, pipeline.max_null_rise_points)
        yield intake.volume(subject, profile, history, pipeline.max_volume_change_percent)
        yield from intake.critical_columns(subject, profile, critical)
        yield from layer.results

    def _misplaced(self) -> Iterator[Result]:
        """A contract that names no schema is about `public`, and may have meant this table."""
        table = self.subject.table
        for each in self.contracts:
            if each.governing(TableName(each.schema, table.name)) and not each.governing(table):
                try:
                    self.reader.shape(table.name, each.schema)
                except QueryError as error:
                    why = f"{each.contract.file} is about another schema, and {error}"
                    yield self.subject.unknown(Kind.GATE_INCOMPLETE, why, name=each.key)

    def _transformation(self) -> Iterator[Result]:
        subject, pipeline = self.subject, self.pipeline
        found = [r for script in self.scripts.items() for r in antipatterns(subject, *script)]
        yield from found
        if self.scripts and not found:
            yield subject.passed(Kind.SQL_ANTIPATTERN, "the SQL shows none")
        last = self._output or self._input
        if last.keys:
            most = pipeline.max_duplicate_percent
            yield transformation.duplicate_ratio(subject, last.profile, most)
        else:
            yield subject.not_set_up(Kind.DUPLICATE_RATIO, "the pipeline has no keys")
        if pipeline.serves:
            try:
                served = self.reader.shape(pipeline.serves, "public").fields
                yield from transformation.fits_target(subject, last.rows.shape.types, served)
            except OutOfTimeError:
                raise
            except QueryError as error:
                yield subject.unknown(Kind.SCHEMA_ALIGNMENT, error)
        if self._output is None:
            return
        before, after = self._input.profile, self._output.profile
        if not pipeline.aggregates:
            yield transformation.fan_out(subject, before, after, pipeline.max_fan_out)
            dropped = set(map(self._input.name_of, pipeline.dropped))
            kept = (n for n in pipeline.critical_columns if self._input.name_of(n) not in dropped)
            yield from intake.critical_columns(subject, after, list(map(self._in_output, kept)))
            expected = {self._in_output(n): t for n, t in before.types.items() if n not in dropped}
            yield from transformation.carried_over(subject, expected, after.types)
        yield from (r for r in self._output.results if r.finding.kind in _OF_SHAPE)

    def _reconciliation(self) -> Iterator[Result]:
        subject, pipeline, output = self.subject, self.pipeline, self._output
        if output is None:
            yield subject.not_set_up(Kind.ROWS_LOST, "the pipeline has no output")
            return
        before, after = self._input.profile, output.profile
        if not pipeline.aggregates:
            yield reconciliation.rows_lost(subject, before, after, pipeline.max_loss_percent)
        for name in pipeline.sums:
            sums = before.sums.get(self._input.name_of(name)), after.sums.get(self._in_output(name))
            expected, found = (total and Decimal(total) for total in sums)
            kind, most = Kind.AGGREGATE_DRIFT, pipeline.max_sum_change_percent
            yield reconciliation.agreement(subject, kind, expected, found, most, name)
        if pipeline.watermark and before.rows:
            yield reconciliation.watermark(subject, before, after, pipeline.watermark)
        yield from (r for r in output.results if r.finding.kind is Kind.BROKEN_REFERENCES)
        if not pipeline.keys:
            yield subject.not_set_up(Kind.KEYS_DROPPED, "the pipeline has no keys")
            return
        dropped, samples = self._input.keys_missing_in(output)
        keys, most = before.keys or 0, pipeline.max_loss_percent
        result = reconciliation.keys_dropped(subject, dropped, keys, most)
        yield replace(result, samples=tuple(samples))

    def _kpi(self) -> Iterator[Result]:
        tables = {"input": self._input.rows, "output": self.layers[-1].rows}
        results = [*self._misplaced(), *self._input.query_results()]
        if self._output:
            elsewhere = (*_OF_SHAPE, Kind.BROKEN_REFERENCES)
            results += [r for r in self._output.results if r.finding.kind not in elsewhere]
        yield from results
        yield from self._output.query_results() if self._output else ()
        for kpi in self.pipeline.kpis:
            try:
                yield from self._figure(kpi, tables)
            except OutOfTimeError:
                raise
            except QueryError as error:
                yield self.subject.unknown(Kind.KPI, error, name=kpi.name)
        if not self.pipeline.kpis:
            yield self.subject.not_set_up(Kind.KPI, "the pipeline has no kpis")

    def _figure(self, kpi: KpiSettings, tables: dict[str, Rows]) -> Iterator[Result]:
        reported = self.reader.own_figure(kpi.report, tables, {})
        if kpi.source:
            expected = self.reader.own_figure(kpi.source, tables, {})
            yield reconciliation.agreement(
                self.subject, Kind.KPI, expected, reported, kpi.tolerance_percent, kpi.name
            )
        if isinstance(reported, int | float | Decimal) and math.isfinite(reported):
            value = self.kpis[kpi.name] = float(reported)
            yield against_history(self.subject, kpi.name, value, self.batch, self.history)
        elif not kpi.source:
            raise QueryError("its query gave no number")

    @property
    def layers(self) -> list[BatchTable]:
        return [self._input, *filter(None, [self._output])]

    @cached_property
    def _input(self) -> BatchTable:
        return self._layer(self.pipeline.input, lambda name: name, is_last=not self.pipeline.output)

    @cached_property
    def _output(self) -> BatchTable | None:
        output = self.pipeline.output
        return self._layer(output, self._renamed, is_last=True) if output else None

    def _layer(self, table: str, renamed: Callable[[str], str], *, is_last: bool) -> BatchTable:
        """The last one is held to the contracts of the table that it will become."""
        pipeline, shape = self.pipeline, self.reader.readable(table, "public")
        rows = Rows(shape)
        if pipeline.batch_column:
            if not (found := shape.field(renamed(pipeline.batch_column))):
                raise QueryError(f"{shape.name} has no column {renamed(pipeline.batch_column)}")
            rows = Rows(shape, (found.name, self.batch.id))
        names = dict.fromkeys([shape.name, *([self.subject.table] if is_last else [])])
        governed = [g for each in self.contracts for name in names for g in each.governing(name)]
        # A band for the whole table says nothing about one increment of it.
        is_part = pipeline.incremental or pipeline.batch_column
        rules = [
            r for g in governed for r in g.rules if not (is_part and isinstance(r.test, RowCount))
        ]
        if is_last and pipeline.serves:
            with suppress(QueryError):  # The transformation gate says so.
                served = self.reader.shape(pipeline.serves, "public")
                rules = [rule for rule in rules if not _is_filled_later(rule, shape, served)]
        keys = list(map(renamed, pipeline.keys))
        return BatchTable(
            self.reader,
            rows,
            Judge(self.subject.source, list(names)[-1], self.batch.at),
            rules,
            keys,
            list(map(renamed, pipeline.sums)),
            pipeline.watermark and renamed(pipeline.watermark),
            self.samples,
            next((each.keys for each in governed if each.keys), keys),
        )

    def _renamed(self, name: str) -> str:
        new_names = {old.lower(): new for old, new in self.pipeline.renamed.items()}
        return new_names.get(name.lower(), name)

    def _in_output(self, name: str) -> str:
        return self.layers[-1].name_of(self._renamed(name))

    def _fitted(self, result: Result) -> Result:
        """An unchecked rule asks for a review, and only an idempotent load may be retried."""
        if result.holds is None and result.move.blocks:
            return replace(result, move=Move.REVIEW)
        is_unsafe = result.move is Move.RETRY and not self.pipeline.idempotent
        return replace(result, move=Move.STOP) if is_unsafe else result


def _is_filled_later(rule: Rule, batch: Shape, served: Shape) -> bool:
    """The batch lacks the rule's column, and a default fills it when the batch is published."""
    later = (served.field(name) for name in rule.columns if not batch.field(name))
    return any(each and each.has_default for each in later)
