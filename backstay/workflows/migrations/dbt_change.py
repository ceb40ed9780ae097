"""Build what has changed in a dbt project on the copy, so that the forecast can see its effect."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.checks.drift.view_edits import view_edits
from backstay.domain.errors import InputError
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.migration import Failure, Place
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import Expression, TableName
from backstay.settings.files import read_text
from backstay.tools.dbt.manifest import DbtNode, read_manifest
from backstay.tools.dbt.trial_run import PROJECT_FILE, TrialRun, database_of, trial_run
from backstay.tools.postgres.sandbox import Sandbox
from backstay.tools.schema.forecast import Forecast


@dataclass
class DbtChange:
    project: Path
    # Of the project as it last ran on the source.
    manifest: Path

    @cached_property
    def last(self) -> dict[TableName, DbtNode]:
        if not self.manifest.is_file():
            raise InputError(
                f"There is no {self.manifest} to compare {self.project} with. Set dbt_manifest to "
                "the manifest.json of the last run in production."
            )
        return read_manifest(self.manifest)

    @property
    def database(self) -> str | None:
        return database_of(self.last)

    @property
    def edited(self) -> set[TableName]:
        """As far as their own files show it, before dbt has read the project."""
        return {name for name in self.last if self._edited_files(name)}

    def _edited_files(self, table: TableName) -> list[Path]:
        """Its own, and those of the ephemeral models within it."""
        node = self.last.get(table)
        files = (self.project / path for path, _ in node.files) if node and node.model else ()
        code = node.code.replace("\r\n", "\n") if node else ""
        return [f for f in files if not (f.is_file() and read_text(f).strip() in code)]

    def run(
        self, sandbox: Sandbox, forecast: Forecast, protected: Mapping[TableName, ProtectedTable]
    ) -> tuple[Failure | None, dict[Finding, Place]]:
        """Gives the findings that the catalog cannot show. The forecast has the others."""
        # After a migration, the next run rebuilds whatever reads a table that it has changed.
        moved = forecast.expected.pairs.keys()
        reached = [n.model for t, n in self.last.items() if t in moved or moved & {*n.reads}]
        selection = ["state:modified+", *(f"{each.name}+" for each in reached if each)]
        run = trial_run(self.project, self.manifest, sandbox.url, selection, {})
        places = {name: self._place(name, run) for name in {*self.last, *run.nodes}}
        forecast.observe_run(places, Place(str(self.project / PROJECT_FILE), 1))
        seen = {(finding.table, finding.column) for finding in forecast.expected.findings}
        found = {
            finding: places[finding.table]
            for finding in (self._in_sql(run, forecast, protected) if run.nodes else ())
            if (finding.table, finding.column) not in seen
        }
        return self._failure(run, protected), found

    def _place(self, table: TableName, run: TrialRun) -> Place:
        model = (run.nodes.get(table) or self.last[table]).model
        own = self.project / (model.file if model else PROJECT_FILE)
        return Place(str(next(iter(self._edited_files(table)), own)), 1)

    def _in_sql(
        self, run: TrialRun, forecast: Forecast, protected: Mapping[TableName, ProtectedTable]
    ) -> Iterator[Finding]:
        for name, before in self.last.items():
            after, pair, table = (
                run.nodes.get(name),
                forecast.expected.pairs.get(name),
                protected.get(name),
            )
            if not (before.model and name in forecast.checked):
                continue
            if after is None and table and any(route.is_direct for route in table.routes):
                note = "its dbt model is gone, so nothing builds it any more"
                yield Finding(Kind.TABLE_DROPPED, Severity.HIGH, name, note=note)
            if not (after and after.checksum != before.checksum and before.sql and after.sql):
                continue
            old, new = Expression(before.sql), Expression(after.sql)
            # A view's definition is in the catalog, and a table's is only in its SQL.
            is_table = (
                pair and pair.pinned and pair.live and not (pair.pinned.view and pair.live.view)
            )
            if pair and pair.pinned and pair.live and is_table:
                sides = replace(pair.pinned, view=old), replace(pair.live, view=new)
                is_same = same_meaning(old, new, KnownChanges(), "{}")
                edits = () if is_same else view_edits(*sides, KnownChanges())
                yield from (each for each in edits if each.kind is Kind.VIEW_CHANGED)

    def _failure(
        self, run: TrialRun, protected: Mapping[TableName, ProtectedTable]
    ) -> Failure | None:
        for model, message in run.errors:
            named = (t for t, node in run.nodes.items() if node.model and node.model.name == model)
            if not (table := next(named, None)):
                place = Place(str(self.project / PROJECT_FILE), 1)
                return Failure(place, message, is_certain="Compilation Error" in message)
            fed = (
                dict.fromkeys(r.path[-1] for r in protected[table].routes)
                if table in protected
                else ()
            )
            advice = f"{table} feeds {', '.join(fed)}" if fed else None
            return Failure(self._place(table, run), message, advice)
        return None
