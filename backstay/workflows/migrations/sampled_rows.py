"""Put a sample of the source's rows into the copy, and score them before and after the change."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import psycopg
from psycopg import sql

from backstay.checks.damage.fixed_sample import fixed_sample_of, rescored
from backstay.checks.sql_names import identifier, joined
from backstay.checks.type_names import is_number
from backstay.domain.damage import Damage
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.protection import Model, ProtectedTable, ProtectionMap
from backstay.domain.schema import TableName
from backstay.domain.series import FixedSample
from backstay.tools.engines import open_reader
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.sandbox import Sandbox
from backstay.tools.postgres.source import Source, explain
from backstay.tools.rows.keyed_rows import draw_keyed_rows, key_of, read_keyed_rows
from backstay.tools.rows.profile import count_rows
from backstay.workflows.damage.scorers import scorers_for
from backstay.workflows.workspace import Workspace

_MOST_SCORED, _SECONDS = 2000, 60


@dataclass
class SampledRows:
    workspace: Workspace
    sandbox: Sandbox
    source: Source
    protection: ProtectionMap
    copied: set[TableName] = field(default_factory=set)
    _scored: list[tuple[TableName, dict[Model, tuple[str, ...]], FixedSample]] = field(
        default_factory=list
    )
    _unmeasured: list[Damage] = field(default_factory=list)

    def take(self, changing: Collection[TableName], rows: int) -> None:
        """For the models that are downstream of the tables which may change."""
        name, copied = self.source.name, self.copied
        reached = {
            *changing,
            *(t.name for each in changing for t in self.protection.downstream(name, each)),
        }
        for table in self.protection.tables_in(name).values():
            if table.name not in reached or not (models := self.protection.features_in(table)):
                continue
            try:
                stored = self._stored_in(table)
                if built := [t.name for t in stored if t.is_derived and reached & {*t.fed_by}]:
                    raise QueryError(f"{built[0]} would have to be rebuilt from the sample")
                if built := [t.name for t in stored if t.dbt and t.name in changing]:
                    raise QueryError(f"{built[0]} would have to be built twice from the sample")
                for each in {t.name for t in stored} - copied:
                    self._copy(each, rows)
                    copied.add(each)
                self.sandbox.populate_views()
                self._scored.append((table.name, models, self._sample_of(table.name, models)))
            except (QueryError, UnavailableError) as error:
                self._unmeasured += [Damage(model.name, reason=str(error)) for model in models]

    def damage(self) -> tuple[Damage, ...]:
        """Of the copy as it is now."""
        return (*(d for each in self._scored for d in self._rescored(*each)), *self._unmeasured)

    def _stored_in(self, table: ProtectedTable) -> list[ProtectedTable]:
        """The tables whose rows it shows, through any views."""
        if not table.is_view:
            return [table]
        inputs = (self.protection.table(table.source, name) for name in table.fed_by)
        return [each for one in filter(None, inputs) for each in self._stored_in(one)]

    def _copy(self, table: TableName, rows: int) -> None:
        """Its first rows, since those of tables that grow together are the likeliest to join."""
        try:
            with self.source.reading() as origin, self.sandbox.reading(commits=True) as copy:
                if not (relation := read_relation(copy, table)):
                    raise QueryError(f"the copy lacks {table}")
                names = joined(sql.Identifier(c.name) for c in relation.columns if not c.generated)
                parts = {"names": names, "table": identifier(table), "rows": rows}
                out = sql.SQL("COPY (SELECT {names} FROM {table} LIMIT {rows}) TO STDOUT")
                into = sql.SQL("COPY {table} ({names}) FROM STDIN")
                with (
                    origin.cursor().copy(out.format(**parts)) as reading,
                    copy.cursor().copy(into.format(**parts)) as writing,
                ):
                    for block in reading:
                        writing.write(block)
        except psycopg.Error as error:
            raise QueryError(f"{table} could not be sampled: {explain(error)}") from None

    def _sample_of(self, table: TableName, models: dict[Model, tuple[str, ...]]) -> FixedSample:
        features = list(dict.fromkeys(name for own in models.values() for name in own))
        with open_reader(self.sandbox.source, _SECONDS) as reader:
            shape, everything = reader.readable(table.name, table.schema), sql.SQL("true")
            if not (key := key_of(reader, shape, None)):
                raise QueryError(f"{table} has no key")
            share = _MOST_SCORED / max(count_rows(reader, shape, everything), 1)
            if not (rows := draw_keyed_rows(reader, shape, key, features, everything, share)):
                raise QueryError(f"the sample gives no row of {table}; try a larger one")
            numbers = [name for name in features if is_number(shape.needed(name).type)]
        with scorers_for(self.workspace, models) as scorers:
            now = datetime.now(UTC)
            return fixed_sample_of(rows, key, numbers, scorers, now, now)

    def _rescored(
        self, table: TableName, models: dict[Model, tuple[str, ...]], sample: FixedSample
    ) -> Iterator[Damage]:
        try:
            with open_reader(self.sandbox.source, _SECONDS) as reader:
                features = list(
                    filter(reader.readable(table.name, table.schema).field, sample.checksums)
                )
                rows = read_keyed_rows(reader, identifier(table), sample.key, sample.keys, features)
        except (QueryError, UnavailableError) as error:
            yield from (Damage(model.name, reason=str(error)) for model in models)
            return
        with scorers_for(self.workspace, models) as scorers:
            yield from (rescored(sample, rows, scorer) for scorer in scorers)
