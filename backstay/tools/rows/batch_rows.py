"""A batch's rows in one table. One pass gives their profile and their contracts' results."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from psycopg import sql

from backstay.checks.contracts.judge import Judge
from backstay.checks.sql_names import column
from backstay.domain.batch import Profile
from backstay.domain.contract import Query, Rule
from backstay.domain.errors import QueryError
from backstay.domain.result import Result, Sample
from backstay.domain.shape import Field
from backstay.tools.rows import profile, rule_sql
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
    # The columns that identify a row in a sample.
    sample_keys: Sequence[str]

    @property
    def profile(self) -> Profile:
        return self._measured[0]

    @property
    def results(self) -> list[Result]:
        """The results of all rules except those that are queries of their own."""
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
        results = self._check.run(rules, self._figures())
        if isinstance(total := self._check.figures[TOTAL], QueryError):
            raise total
        found = {k: v for k, v in self._check.figures.items() if not isinstance(v, QueryError)}
        types = self.rows.shape.types
        nulls = {name: total - found["filled", name] for name in types if ("filled", name) in found}
        sums = {name: str(found["sum", name] or 0) for name in types if ("sum", name) in found}
        keyed, keys, watermark = map(found.get, ("keyed", "keys", "watermark"))
        return Profile(total, types, nulls, sums, keyed, keys, watermark), results

    def _figures(self) -> dict[Hashable, Aggregate]:
        shape, wanted = self.rows.shape, dict[Hashable, Aggregate]()
        for field in shape.fields:
            wanted["filled", field.name] = profile.not_null(field)
        for field in filter(None, map(shape.field, self.sums)):
            wanted["sum", field.name] = profile.sum_of(field)
        if self.keys and all(map(shape.field, self.keys)):
            wanted["keyed"] = profile.rows_with_key(self._key_fields())
            wanted["keys"] = profile.distinct_keys(self._key_fields())
        if mark := self.watermark and shape.field(self.watermark):
            wanted["watermark"] = profile.watermark(mark, self.reader.source.settings.time_zone)
        return wanted

    def _key_fields(self) -> list[Field]:
        return list(map(self.rows.shape.needed, self.keys))
