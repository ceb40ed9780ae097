"""A batch's rows in one table. One pass gives their profile and their contracts' results."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from psycopg import sql

from backstay.checks.contracts.judge import Judge
from backstay.checks.sql_names import column
from backstay.checks.type_names import is_moment, is_number
from backstay.domain.batch import Profile
from backstay.domain.contract import Query, Rule
from backstay.domain.errors import QueryError
from backstay.domain.result import Result, Sample
from backstay.domain.shape import Field
from backstay.tools.rows import rule_sql
from backstay.tools.rows.reader import Aggregate, Reader, Rows, sample_of, shown
from backstay.tools.rows.rule_check import TOTAL, RuleCheck


@dataclass
class BatchTable:
    reader: Reader
    rows: Rows
    judge: Judge
    rules: Sequence[Rule]
    # The names that the columns have in this table.
    keys: Sequence[str]
    sums: Sequence[str]
    watermark: str | None
    samples: int
    # What a sample is known by.
    sample_keys: Sequence[str]

    @property
    def profile(self) -> Profile:
        return self._measured[0]

    @property
    def results(self) -> list[Result]:
        """Of all rules but the queries."""
        return self._measured[1]

    def query_results(self) -> list[Result]:
        return [self._check.query(rule) for rule in self.rules if isinstance(rule.test, Query)]

    def name_of(self, given: str) -> str:
        field = self.rows.shape.field(given)
        return field.name if field else given

    def keys_missing_in(self, other: "BatchTable") -> tuple[int, list[Sample]]:
        ours, theirs = self._key_fields(), other._key_fields()
        template = "SELECT {0} FROM {1} WHERE {2} EXCEPT SELECT {3} FROM {4}"
        # As text where the types differ, since a transformation may well cast its key.
        casts = [
            a.type != b.type and a.category + b.category != "NN"
            for a, b in zip(ours, theirs, strict=True)
        ]
        left, right = (
            sql.SQL(", ").join(
                sql.SQL("CAST({} AS text)" if is_cast else "{}").format(column(field.name))
                for field, is_cast in zip(fields, casts, strict=True)
            )
            for fields in (ours, theirs)
        )
        missing = sql.SQL(template).format(
            left, self.rows.source, rule_sql.has_key(None, ours), right, other.rows.source
        )
        listed = sql.SQL(", ").join(shown(column(field.name)) for field in ours)
        query = sql.SQL("SELECT count(*) OVER (), {} FROM ({}) AS t LIMIT {}")
        found = self.reader.fetch(query.format(listed, missing, max(self.samples, 1)))
        samples = [sample_of([field.name for field in ours], [], row[1:]) for row in found]
        return found[0][0] if found else 0, samples[: self.samples]

    @cached_property
    def _check(self) -> RuleCheck:
        return RuleCheck(self.reader, self.rows, self.judge, self.sample_keys, self.samples)

    @cached_property
    def _measured(self) -> tuple[Profile, list[Result]]:
        rules = [rule for rule in self.rules if not isinstance(rule.test, Query)]
        results = self._check.run(rules, self._aggregates())
        if isinstance(total := self._check.figures[TOTAL], QueryError):
            raise total
        figures = {k: v for k, v in self._check.figures.items() if not isinstance(v, QueryError)}

        def each(kind: str) -> dict[str, object]:
            return {
                f.name: figures[kind, f.name]
                for f in self.rows.shape.fields
                if (kind, f.name) in figures
            }

        profile = Profile(
            total,
            self.rows.shape.types,
            {name: total - int(str(count)) for name, count in each("filled").items()},
            {name: str(value or 0) for name, value in each("sum").items()},
            figures.get("keyed"),
            figures.get("keys"),
            figures.get("watermark"),
        )
        return profile, results

    def _aggregates(self) -> dict[Hashable, Aggregate]:
        def of(template: str, *parts: sql.Composable) -> Aggregate:
            return Aggregate(sql.SQL(template).format(*parts))

        shape = self.rows.shape
        wanted: dict[Hashable, Aggregate] = {
            ("filled", field.name): of("count({})", column(field.name)) for field in shape.fields
        }
        for field in filter(None, map(shape.field, self.sums)):
            # A landed load often holds its numbers as text, and a real's sum would lose cents.
            is_exact = is_number(field.type) and field.type != "real"
            template = "sum({})" if is_exact else "sum(CAST({} AS numeric))"
            wanted["sum", field.name] = of(template, column(field.name))
        if self.keys and all(map(shape.field, self.keys)):
            fields = self._key_fields()
            has_key = rule_sql.has_key(None, fields)
            wanted["keyed"] = of("count(*) FILTER (WHERE {})", has_key)
            wanted["keys"] = of(
                "count(DISTINCT ({})) FILTER (WHERE {})", rule_sql.key_of(fields), has_key
            )
        if mark := self.watermark and shape.field(self.watermark):
            newest: sql.Composable = sql.SQL("max({})").format(column(mark.name))
            if is_moment(mark.type) and "without" in mark.type:
                zone = self.reader.source.settings.time_zone
                newest = sql.SQL("{} AT TIME ZONE {}").format(newest, zone)
            elif mark.category == "S":
                newest = sql.SQL("max(CAST({} AS timestamptz))").format(column(mark.name))
            wanted["watermark"] = of("CAST({} AS text)", newest)
        return wanted

    def _key_fields(self) -> list[Field]:
        return list(map(self.rows.shape.needed, self.keys))
