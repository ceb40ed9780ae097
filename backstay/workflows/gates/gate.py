"""Pass a batch through the gates, keep its record, and tell those who wait for it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from backstay.checks.gates import GatedTable
from backstay.checks.gates.kpi import MOST_BATCHES
from backstay.checks.suppress import suppress_result
from backstay.domain.batch import Batch, BatchVerdict, GateReport
from backstay.domain.contract import Move, NoteKind
from backstay.domain.errors import BackstayError, InputError, RefusedError, UnavailableError
from backstay.domain.finding import stable_id
from backstay.domain.gate import Gate
from backstay.domain.history import Entry
from backstay.domain.people import require_reason
from backstay.domain.schema import TableName
from backstay.settings import PipelineSettings
from backstay.settings.files import read_text
from backstay.tools.channels import require_channels
from backstay.tools.engines import open_reader
from backstay.tools.llm import open_model
from backstay.tools.postgres.source import Source
from backstay.workflows.contracts.folder import ContractFolder, LocatedContract
from backstay.workflows.contracts.table_policy import governing
from backstay.workflows.gates.batch_alerts import close_cases, with_alerts, with_case
from backstay.workflows.gates.four_gates import Gates, named_table, unjudged
from backstay.workflows.gates.load_quarantine import remainder_of, without_bad_rows
from backstay.workflows.publishing import recipients
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.workspace import Workspace

_MAX_ID = 200


def gate(workspace: Workspace, name: str, batch_id: str) -> tuple[Batch, WriteBack]:
    name, batch_id, settings = name.strip().lower(), batch_id.strip(), workspace.settings
    if name not in settings.pipelines:
        known = ", ".join(settings.pipelines) or "none; add [pipelines.NAME]"
        raise InputError(f"There is no pipeline {name}. The settings have: {known}.")
    if not (0 < len(batch_id) <= _MAX_ID and batch_id.isprintable()):
        raise InputError(f"Give the batch an id of at most {_MAX_ID} printable characters.")
    require_channels(settings.notifications)
    store, pipeline = workspace.store, settings.pipelines[name]
    library = ContractFolder(settings.contracts)
    source = workspace.one_source(pipeline.source, f"source under [pipelines.{name}]")
    with store.lock(f"batch-{stable_id(name, batch_id)}"):
        now, earlier = datetime.now(UTC), store.batches.find(name, batch_id)
        batch = Batch(name, batch_id, earlier.first_at if earlier else now, now, ())
        judged = earlier and (earlier.last_judged or earlier)
        try:
            batch, table, applied = _judged(workspace, batch, judged, source, library)
        except (InputError, UnavailableError) as error:
            # So that an advisory pipeline still stops nothing, and an enforced one tells people.
            subject, applied = GatedTable(source.name, table := named_table(pipeline)), []
            batch = replace(batch, gates=unjudged(pipeline, subject, error), last_judged=judged)
            batch = replace(batch, quarantine=judged.quarantine if judged else None)
            with suppress(InputError):  # Without the contracts, the committee is told.
                applied = [placed for placed, _ in governing(workspace, source.name, table)]
        batch = _after(earlier, batch)
        with store.transaction():
            batch = with_case(workspace, batch, (source.name, table))
            store.batches.save(batch := with_alerts(workspace, batch, library, applied))
        written = write_back(workspace)
        batch = replace(batch, told=recipients.told(workspace, batch.deliveries))
        batch = _explained(workspace, batch)
        store.batches.save(batch)
        return batch, written


def release(
    workspace: Workspace,
    name: str,
    batch_id: str,
    *,
    actor: str,
    reason: str,
    seen: str | None = None,
) -> tuple[Batch, WriteBack]:
    """A person's answer to a review. `seen` is the signature of the results that they looked at."""
    require_reason(reason)
    store = workspace.store
    batch = store.batches.get(name, batch_id)
    with store.lock(f"batch-{stable_id(batch.pipeline, batch.id)}"), store.transaction():
        _require_pending(batch := store.batches.get(name, batch_id))
        if seen not in (None, batch.signature):
            raise RefusedError(f"Batch {batch.name} has run again. Look at its new results first.")
        batch = replace(batch, release=Entry(datetime.now(UTC), actor, "released", reason))
        close_cases(workspace, batch, actor)
        store.batches.save(batch)
    return batch, write_back(workspace)


def effect_of_release(batch: Batch) -> str:
    _require_pending(batch)
    results = f"{len(batch.blocking):,} result{'s' * (len(batch.blocking) != 1)}"
    return (
        f"Batch {batch.name} would be released in spite of {results}, and that cannot be taken "
        f"back: {'; '.join(map(str, batch.blocking))}."
    )


def _require_pending(batch: Batch) -> None:
    if batch.verdict is BatchVerdict.QUARANTINED:
        raise RefusedError(
            f"Batch {batch.name} is QUARANTINED, so it cannot be released by a review. Correct "
            "its rows or add a suppression, and run the gates again."
        )
    if batch.verdict is BatchVerdict.RELEASED:
        raise RefusedError(f"Batch {batch.name} is already RELEASED. {batch.release or ''}".strip())


def _judged(
    workspace: Workspace,
    batch: Batch,
    earlier: Batch | None,
    source: Source,
    library: ContractFolder,
) -> tuple[Batch, TableName, list[LocatedContract]]:
    """The judged batch, the table that it is for, and the contracts that were applied to it."""
    store, settings = workspace.store, workspace.settings.contracts
    pipeline = workspace.settings.pipelines[batch.pipeline]
    library.require_named_folder()
    is_configured = source.name in workspace.settings.sources
    placed = library.placed(workspace.configured if is_configured else [source])
    if lost := [each for each in placed if not (each.source or each.skipped)]:
        raise InputError(lost[0].homeless)
    contracts = [each for each in placed if each.source and each.source.name == source.name]
    scripts, suppressions = _scripts(pipeline.sql), library.suppressions()
    most = max(pipeline.history, MOST_BATCHES if pipeline.kpis else 0)
    history = store.batches.history(batch.pipeline, batch.first_at, most)

    def pinned_types(table: TableName) -> dict[str, str] | None:
        pinned = store.baselines.relations(source.name, [table]).get(table)
        columns = pinned.columns if pinned else ()
        return {c.name: c.base_type for c in columns} or None

    with open_reader(source, pipeline.timeout_seconds) as reader:
        gates = Gates(
            reader, pipeline, batch, contracts, scripts, history, pinned_types, settings.samples
        )
        table = gates.subject.table
        # Judged again, the rows that were set aside would count as lost.
        if earlier and earlier.remainder:
            if (remainder := remainder_of(reader, gates)) is None:
                raise UnavailableError("the load's tables cannot be read")
            if remainder == earlier.remainder:
                return replace(earlier, at=batch.at), table, _applied(contracts, earlier.gates)
        reports = gates.run()
    today = batch.at.date()
    apply = partial(suppress_result, suppressions=suppressions, today=today, batch=batch.id)
    reports = tuple(replace(each, results=tuple(map(apply, each.results))) for each in reports)
    applied = _applied(contracts, reports)
    notes = _notes(applied, pipeline)
    if earlier:
        made = (*earlier.earlier_quarantines, *filter(None, [earlier.quarantine]))
        batch = replace(batch, earlier_quarantines=made)
        held = (each for each in map(store.quarantined_rows.find, made) if each and each.held)
        notes += tuple(
            f"An earlier run's rows are still in quarantine batch {each.id}." for each in held
        )
    batch = replace(batch, gates=reports, profile=gates.profile, notes=notes, kpis=gates.kpis)
    return without_bad_rows(workspace, batch, source, gates), table, applied


def _applied(
    contracts: list[LocatedContract], reports: Sequence[GateReport]
) -> list[LocatedContract]:
    files = {r.clause.file for each in reports for r in each.results if r.clause}
    return [each for each in contracts if each.contract.file in files]


def _scripts(paths: Sequence[Path]) -> dict[str, str]:
    scripts: dict[str, str] = {}
    for path in paths:
        found = [each for each in sorted(path.rglob("*")) if each.suffix.lower() == ".sql"]
        if path.is_dir() and not found:
            raise InputError(f"{path} holds no .sql file. For dbt, run `dbt compile` first.")
        # dbt keeps its compiled tests in folders that are named after their YAML files.
        own = [each for each in found if not each.parent.name.endswith((".yml", ".yaml"))]
        scripts |= {str(file): read_text(file) for file in (own if found else [path])}
    return scripts


def _after(earlier: Batch | None, batch: Batch) -> Batch:
    if earlier is None:
        return batch
    # A person's release survives a run in between that failed for an outage.
    runs = filter(None, [earlier, earlier.last_judged])
    same = next((run for run in runs if run.signature == batch.signature), None)
    return replace(
        batch,
        runs=earlier.runs + 1,
        release=same.release if same and batch.verdict is BatchVerdict.PENDING_REVIEW else None,
        explanation=same.explanation if same else None,
        deliveries=earlier.deliveries,
        case=earlier.case,
    )


def _notes(applied: list[LocatedContract], pipeline: PipelineSettings) -> tuple[str, ...]:
    notes = [
        str(n) for each in applied for n in each.contract.notes if n.kind is NoteKind.AMBIGUOUS
    ]
    notes += [] if applied else ["No contract governs its tables."]
    if set(pipeline.enforce) != set(Gate):
        notes.append("An advisory gate stops nothing. List it under enforce in the settings.")
    return tuple(notes)


def _explained(workspace: Workspace, batch: Batch) -> Batch:
    """The verdict is on record by now, and nothing that a model says or fails to say changes it."""
    asked = [result for result in batch.open if result.move is not Move.RECORD]
    if not asked or batch.explanation or not workspace.settings.model.name:
        return batch
    from backstay.agents.explainer import explain

    try:
        with open_model(workspace.settings.model, workspace.say) as model:
            return replace(batch, explanation=explain(model, asked, workspace.settings.agents))
    except BackstayError as error:
        return replace(batch, notes=(*batch.notes, f"There is no explanation. {error}"))
