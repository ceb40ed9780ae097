"""Checks a table's rules in one pass over its rows, then samples the rows that break them."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from psycopg import sql

from backstay.checks.contracts.judge import Judge
from backstay.checks.sql_names import column, composed, joined
from backstay.checks.user_sql import filled_in, placeholders_in, tables_in
from backstay.domain.contract import (
    ColumnExists,
    OfType,
    Query,
    References,
    RowCount,
    Rule,
    Timing,
    Unique,
)
from backstay.domain.errors import OutOfTimeError, QueryError
from backstay.domain.result import Result, Sample
from backstay.domain.shape import Field
from backstay.tools.rows import profile, rule_sql
from backstay.tools.rows.reader import Aggregate, Reader, Rows, sample_of, shown
from backstay.tools.rows.rule_sql import Breach

TOTAL = "rows"

# Rules with no more failing rows than this share one search for their samples.
_FEW = 1000
_MAX_QUERY = 4000


@dataclass
class RuleCheck:
    reader: Reader
    rows: Rows
    # Its table is the one that the rules are about, which a gate's rows have yet to reach.
    judge: Judge
    keys: Sequence[str]
    samples: int
    # Holds the values of `extra` afterwards.
    figures: dict[Hashable, Any] = field(default_factory=dict)
    _results: dict[Rule, Result] = field(default_factory=dict)
    # As `rule_sql.fitted` gives them.
    _fitted: dict[Rule, Rule] = field(default_factory=dict)
    _breaches: dict[Rule, Breach] = field(default_factory=dict)

    def run(self, rules: Sequence[Rule], extra: Mapping[Hashable, Aggregate]) -> list[Result]:
        """Raises UnreadableError if the pass cannot be made. Queries are left to `query`."""
        wanted: dict[Hashable, Aggregate] = {TOTAL: profile.ROW_COUNT, **extra}
        for rule in rules:
            try:
                if aggregate := self._prepare(rule):
                    wanted[rule] = aggregate
            except OutOfTimeError:
                raise
            except QueryError as error:
                self._results[rule] = self.judge.unchecked(rule, error)
        self.figures = profile.measure_each(self.reader, self.rows, wanted)
        for rule in rules:
            if rule not in self._results:
                self._results[rule] = self._judged(rule)
        results = self._results
        self._add_samples([r for r in rules if results[r].holds is False and results[r].rows])
        return [results[rule] for rule in rules]

    def query(self, rule: Rule) -> Result:
        assert isinstance(rule.test, Query)
        text, governed = rule.test.sql, self.judge.table
        tables = dict.fromkeys(sorted(placeholders_in(text) & {"object", "table"}), self.rows)
        try:
            names = {key: f.name for f in self._fields(rule) for key in ("property", "column")}
            is_elsewhere = self.rows.batch or self.rows.shape.name != governed
            if is_elsewhere and not tables and governed.name in tables_in(filled_in(text, names)):
                advice = f"write {{object}} for {governed.name}, so that it reads the batch"
                raise QueryError(advice)
            figure = self.reader.own_figure(text, tables or {"object": self.rows}, names)
        except OutOfTimeError:
            raise
        except QueryError as error:
            return self.judge.unchecked(rule, error)
        return self.judge.figure(rule, figure)

    def _prepare(self, rule: Rule) -> Aggregate | None:
        """The aggregate that the rule needs, or None if the catalog or the row count is enough."""
        test, shape = rule.test, self.rows.shape
        if isinstance(test, ColumnExists):
            is_there = shape.field(rule.columns[0]) is not None
            note = "it is there" if is_there else "the table has no such column"
            self._results[rule] = self.judge.result(rule, is_there, note)
            return None
        fields = self._fields(rule)
        if isinstance(test, OfType):
            physical = self.reader.type_named(test.physical) if test.physical else None
            self._results[rule] = self.judge.type(rule, test, fields[0], physical)
            return None
        if isinstance(test, RowCount):
            return None
        if isinstance(test, Timing):
            zone = self.reader.source.settings.time_zone
            return rule_sql.arrival(test, fields[0], zone, self.judge.now)
        fitted = self._fitted[rule] = rule_sql.fitted(self.reader, self.rows, rule)
        if isinstance(test, Unique):
            is_proven = shape.is_unique_on(fields)
            return None if is_proven else rule_sql.surplus_rows(fitted, fields)
        if isinstance(test, References):
            parents = self.reader.parents(test.table, self.judge.table, shape)
            alias = f"parent{len(self._breaches)}"
            breach = rule_sql.orphans(fitted, fields, parents, list(test.columns), alias)
        else:
            breach = rule_sql.breach_of(fitted, fields[0])
        self._breaches[rule] = breach
        return breach.count

    def _fields(self, rule: Rule) -> list[Field]:
        return list(map(self.rows.shape.needed, rule.columns))

    def _judged(self, rule: Rule) -> Result:
        total, figure = self.figures[TOTAL], self.figures.get(rule, 0)
        if error := next((e for e in (total, figure) if isinstance(e, QueryError)), None):
            return self.judge.unchecked(rule, error)
        return self.judge.measured(rule, figure, total)

    def _add_samples(self, broken: list[Rule]) -> None:
        """A violation stands even if its samples cannot be had."""
        found: dict[Rule, list[Sample]] = {rule: [] for rule in broken}
        by_row = [rule for rule in broken if rule in self._breaches]
        rare = [rule for rule in by_row if self.figures[rule] <= _FEW]
        groups = [rare, *([rule] for rule in broken if rule not in rare)]
        for group in filter(None, groups if self.samples else ()):
            with suppress(QueryError):
                is_by_row = group[0] in self._breaches
                found |= self._failing_rows(group) if is_by_row else self._repeated_keys(group[0])
        for rule, samples in found.items():
            query = self.reader.for_people(self._all_failing_rows(rule))
            self._results[rule] = replace(
                self._results[rule],
                samples=tuple(samples[: self.samples]),
                query=query if len(query) <= _MAX_QUERY else None,
            )

    def _failing_rows(self, rules: list[Rule]) -> dict[Rule, list[Sample]]:
        given = [found.name for found in map(self.rows.shape.field, self.keys) if found]
        keys = given or list(self.rows.shape.primary_key)
        own = {rule: [f.name for f in self._fields(rule) if f.name not in keys] for rule in rules}
        names = list(dict.fromkeys([*keys, *(name for each in own.values() for name in each)]))
        breaches = [self._breaches[rule] for rule in rules]
        most = sum(self.figures[rule] for rule in rules)
        query = composed(
            "SELECT {}, {} FROM {} {} WHERE {} LIMIT {}",
            joined(breach.condition for breach in breaches),
            joined(shown(column(name)) for name in names),
            self.rows.source,
            joined((breach.join for breach in breaches), " "),
            joined((breach.condition for breach in breaches), " OR "),
            most if rules[1:] else min(most, self.samples),
        )
        rows = [
            (row, dict(zip(names, row[len(rules) :], strict=True)))
            for row in self.reader.fetch(query)
        ]
        return {
            rule: [
                sample_of(keys, own[rule], [values[name] for name in (*keys, *own[rule])])
                for row, values in rows
                if row[number]
            ]
            for number, rule in enumerate(rules)
        }

    def _repeated_keys(self, rule: Rule) -> dict[Rule, list[Sample]]:
        fields = self._fields(rule)
        # One key may have several spellings.
        listed = joined(composed("min({})", shown(column(f.name))) for f in fields)
        query = sql.SQL("SELECT {}, count(*)::text {} LIMIT {}")
        rows = self.reader.fetch(query.format(listed, self._repeated(rule), self.samples))
        return {rule: [sample_of([each.name for each in fields], ["rows"], row) for row in rows]}

    def _repeated(self, rule: Rule) -> sql.Composed:
        fields = self._fields(rule)
        has_key, key = rule_sql.has_key(self._fitted[rule], fields), rule_sql.key_of(fields)
        template = "FROM {} WHERE {} GROUP BY {} HAVING count(*) > 1"
        return composed(template, self.rows.source, has_key, key)

    def _all_failing_rows(self, rule: Rule) -> sql.Composed:
        """A query for all the rows that break the rule."""
        if breach := self._breaches.get(rule):
            rows = joined([self.rows.source, breach.join], " ")
            return composed("SELECT t.* FROM {} WHERE {}", rows, breach.condition)
        key = rule_sql.key_of(self._fields(rule))
        template = "SELECT t.* FROM {0} WHERE ({1}) IN (SELECT {1} {2})"
        return composed(template, self.rows.source, key, self._repeated(rule))
