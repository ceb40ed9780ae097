"""Make a patch for a platform on which Backstay changes nothing, and try it on the real rows."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.adaptation import TABLE, DbtPatch
from backstay.domain.case import Case
from backstay.domain.errors import InputError, QueryError, UnavailableError, UnreadableError
from backstay.domain.finding import stable_id
from backstay.domain.plan import Hazard, HazardKind, Plan, Target
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName
from backstay.domain.scope import Scope
from backstay.domain.strategy import Strategy
from backstay.playbooks import dbt_patch
from backstay.playbooks.adapt import ADAPT_SHAPE, CORRECT_VALUES
from backstay.playbooks.adapt.as_patch import Restoration
from backstay.playbooks.adapt.old_shape import OldShape
from backstay.playbooks.playbook import DbtFile
from backstay.tools.data_source import DataSource
from backstay.tools.engines import dialect_of, open_reader
from backstay.tools.iceberg.lake import Lake
from backstay.tools.rows import profile
from backstay.tools.rows.reader import Reader, Rows
from backstay.tools.schema.inventory import read_dbt_nodes
from backstay.tools.schema.readers import dbt_files

_UNDO = "Backstay changed nothing on the platform. Revert the patch where you applied it."
_NOT_IN_TRINO = (
    " It ran in DuckDB, but the patch is written for Trino, which reads some text in another way. "
    "Set the lake's trino_url to have it tried there."
)
_UNGUARDED = (
    "Backstay does not track this patch. If the producer backfills or reverts the values, remove "
    "the patch at once, or those rows are corrected twice."
)


@dataclass(frozen=True)
class Patcher:
    case: Case
    source: DataSource
    protection: ProtectionMap | None
    seconds: float
    # Tells this plan from an equal one that was undone.
    occasion: str

    def plan(self, found: Restoration, fingerprint: str = "") -> Plan | list[str]:
        """With its hazards counted, or what stands in its way."""
        shape = found.shape
        query = shape.query(identifier(shape.live_name).as_string())
        try:
            files = self._dbt_files(shape.table)
            with open_reader(self.source, self.seconds) as reader:
                rows, hazards = _counted(reader, found, query)
                dialect = dialect_of(self.source)(lambda n: reader.shape(n.name, n.schema))
                texts, steps = self._files(
                    shape, files, lambda q: dialect.render(q, is_for_people=True)
                )
        except UnreadableError as error:
            raise UnavailableError(f"No patch can be tried: {error}.") from None
        except (QueryError, InputError) as error:
            return [str(error).rstrip(".")]
        before = {file.path: file.text for file in files}
        patch = DbtPatch(
            tuple(sorted(texts.items())),
            dbt_patch.diff_of(before, texts),
            (),
            ((shape.table, query),),
        )
        name, own_id = (
            ADAPT_SHAPE if self.case.is_drift else CORRECT_VALUES,
            stable_id(self.occasion, patch.diff),
        )
        scope, target = Scope(self.case.table), Target(shape.table, fingerprint, is_table=False)
        rehearsal = f"The patch's query ran on every row of {shape.live_name} ({rows:,})."
        if isinstance(self.source, Lake) and not self.source.trino:
            rehearsal += _NOT_IN_TRINO
        return Plan(
            own_id,
            (name,),
            f"Write a patch that reads {', '.join(found.summary)}.",
            scope,
            target,
            tuple(finding.id for finding in self.case.findings),
            warnings=() if self.case.is_drift else (_UNGUARDED,),
            steps=tuple(steps),
            hazards=tuple(hazards),
            rehearsal=rehearsal + " dbt was not run with it." * bool(files),
            undo=Plan(own_id, (name,), _UNDO, scope, target),
            given_strategy=Strategy.ADAPT,
            patch=patch,
            row_values=found.row_values,
        )

    def _dbt_files(self, table: TableName) -> list[DbtFile]:
        """Where the models are known, only those on the way to them."""
        files = dbt_files(self.source, read_dbt_nodes(self.source), table)
        later = self.protection.downstream(self.source.name, table) if self.protection else ()
        on_the_way = {each.name for each in later}
        return [f for f in files if not self.case.dataset or on_the_way.intersection(f.builds)]

    def _files(
        self, shape: OldShape, files: list[DbtFile], render: Callable[[str], str]
    ) -> tuple[dict[str, str], list[str]]:
        """The new text of each file, and what a person is to do with the patch."""
        table = identifier(shape.live_name).as_string()
        query, texts, steps = render(shape.query(table)), {}, []
        name = render(table)
        inside = query.removesuffix(name) + TABLE
        alias = render(sql.Identifier(shape.table.name).as_string())
        for file in files:
            if obstacle := dbt_patch.obstacle_in(file, inside):
                raise QueryError(obstacle)
            texts[file.path] = dbt_patch.with_query(file, inside, alias, shape.mark, file.text)
            steps = ["Merge the patch into the dbt project, and run dbt."]
        if (readers := list(self._other_readers(shape.table))) or not files:
            view = TableName(shape.table.schema, f"{shape.table.name}_compat")
            path = re.sub(r"[^\w.-]", "_", f"{view}.sql")
            texts[path] = f"CREATE VIEW {render(identifier(view).as_string())} AS\n{query};\n"
            whom = ", ".join(readers) or "whatever reads the table"
            steps.append(f"Run {path}, and point {whom} at {view} instead of {shape.table}.")
        if self.case.is_drift:
            options = "--source", self.source.name, "--reason", "Adapted."
            command = shlex.join(["backstay", "accept", str(shape.table), *options])
            steps.append(f"Then run: {command}")
        return texts, steps

    def _other_readers(self, table: TableName) -> Iterator[str]:
        """The models that read it themselves, and the views and tables that dbt does not build."""
        known = self.protection and self.protection.table(self.source.name, table)
        if self.protection and known:
            yield from (self.protection.model(r.model).name for r in known.routes if r.is_direct)
            later = self.protection.downstream(self.source.name, table)
            yield from (str(each.name) for each in later if table in each.fed_by and not each.dbt)


def _counted(reader: Reader, found: Restoration, query: str) -> tuple[int, list[Hazard]]:
    """The table's rows, and the hazards that any of them have. It also runs every expression."""
    name = found.shape.live_name
    table = Rows(reader.readable(name.name, name.schema)).source
    figures = {
        number: profile.figure("count(*) FILTER (WHERE {})", sql.SQL(condition))
        for number, (_, condition) in enumerate(found.hazards)
        if condition
    }
    changed = (value for value in found.shape.values.values() if not value.startswith('"'))
    figures |= {-n: profile.figure("count({})", sql.SQL(v)) for n, v in enumerate(changed, 2)}
    counts = profile.measure(reader, table, figures | {-1: profile.ROW_COUNT})
    reader.fetch(sql.Composed([sql.SQL(f"{query} LIMIT 1")]))
    for number, (hazard, _) in enumerate(found.hazards):
        if hazard.kind is HazardKind.INFERRED_CORRECTION and counts.get(number) == 0:
            raise QueryError(f"no row of {name} shows the change")
    hazards = [
        replace(hazard, rows=counts.get(number), is_past=True)
        for number, (hazard, _) in enumerate(found.hazards)
        if counts.get(number) != 0
    ]
    return counts[-1], hazards
