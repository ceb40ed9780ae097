"""All that there is to know about one table. Read from the store alone."""

from dataclasses import dataclass

from backstay.domain.baseline import BaselineVersion
from backstay.domain.batch import Batch
from backstay.domain.errors import InputError
from backstay.domain.health import TableHealth
from backstay.domain.protection import LineagePath, Model, ProtectedTable
from backstay.domain.quarantine import QuarantinedRows
from backstay.domain.result import Result
from backstay.domain.schema import Column, TableName
from backstay.domain.watchdog import ContractReport, Report
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class TableDetail:
    source: str
    name: TableName
    # None for a table that feeds no model.
    protected: ProtectedTable | None
    readers: tuple[tuple[Model, LineagePath], ...]
    # The models whose inputs its columns fit, and that nobody has linked to it.
    suggested_for: tuple[str, ...]
    # Oldest first.
    versions: tuple[BaselineVersion, ...]
    health: TableHealth | None
    # The watchdog's last report, and each contract in it with its results on this table.
    report: Report | None
    contracts: tuple[tuple[ContractReport, tuple[Result, ...]], ...]
    # The latest of the pipelines that read or write it.
    batches: tuple[Batch, ...]
    quarantined: tuple[QuarantinedRows, ...]
    # Why its last scan could not check it.
    unchecked: str | None

    @property
    def columns(self) -> tuple[Column, ...]:
        relation = self.versions[-1].relation if self.versions else None
        return relation.columns if relation else ()

    def models_using(self, column: str) -> list[Model]:
        return [model for model, route in self.readers if column in route.columns]


def table_detail(workspace: Workspace, source: str, name: TableName) -> TableDetail:
    store, protection = workspace.store, workspace.store.protection_map()
    if not (source and name.name):
        raise InputError("This address names no table. Search finds the tables that are watched.")
    if "\0" in f"{source}{name}":
        raise _unknown(source, name)
    protected = protection.table(source, name) if protection else None
    routes = protected.routes if protected else ()
    suggestions = protection.suggestions if protection else ()
    report, scan = store.reports.last_finished(), store.activity.scans().get(source)
    results = [(c, _results_on(c, source, name)) for c in (report.contracts if report else ())]
    pipelines = [
        key
        for key, each in workspace.settings.pipelines.items()
        if each.source in (None, source)
        if any(name.is_called(own) for own in (each.input, each.output, each.serves) if own)
    ]
    found = TableDetail(
        source,
        name,
        protected,
        tuple((protection.model(route.model), route) for route in routes if protection),
        tuple(s.model for s in suggestions if (s.source, s.table) == (source, name)),
        tuple(store.baselines.history(source, name)),
        store.goals.health(source, name),
        report,
        tuple((contract, own) for contract, own in results if own),
        tuple(store.batches.latest_of(pipelines)),
        tuple(reversed(store.quarantined_rows.of_table(source, name))),
        next((each.reason for each in scan.unchecked if each.table == name), None)
        if scan
        else None,
    )
    parts = protected, found.versions, found.health, found.contracts, found.quarantined
    if not (any(parts) or found.suggested_for or store.listings.on_table(source, name).total):
        raise _unknown(source, name)
    return found


def _results_on(contract: ContractReport, source: str, name: TableName) -> tuple[Result, ...]:
    return tuple(
        r for r in contract.results if (r.finding.source, r.finding.table) == (source, name)
    )


def _unknown(source: str, name: TableName) -> InputError:
    return InputError(
        f"Backstay knows no table {name} in {source}. Search finds those that it watches."
    )
