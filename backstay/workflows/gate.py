"""Pass a batch through the gates, keep its record, and tell those who wait for it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from backstay.checks.contracts.side_files import keepers_of, waived
from backstay.domain.batch import Batch, Gate, Verdict
from backstay.domain.case import BACKSTAY, Check, Entry, Status
from backstay.domain.contract import Move, NoteKind
from backstay.domain.errors import BackstayError, InputError, RefusedError
from backstay.domain.finding import stable_id
from backstay.domain.notice import Letter
from backstay.domain.protection import Owner
from backstay.domain.schema import TableName
from backstay.settings import PipelineSettings, read_text
from backstay.tools.models import open_model
from backstay.tools.notifications import require_channels
from backstay.tools.postgres.reader import reader_of
from backstay.workflows import data_cases, letters
from backstay.workflows.contracts import Library, Placed
from backstay.workflows.decide import require_reason
from backstay.workflows.gates import Gates
from backstay.workflows.workspace import Workspace
from backstay.workflows.write_back import WriteBack, write_back

_MAX_ID = 200


def gate(workspace: Workspace, name: str, batch_id: str) -> tuple[Batch, WriteBack]:
    name, batch_id, settings = name.strip().lower(), batch_id.strip(), workspace.settings
    if name not in settings.pipelines:
        known = ", ".join(settings.pipelines) or "none; add [pipelines.NAME]"
        raise InputError(f"There is no pipeline {name}. The settings have: {known}.")
    if not (0 < len(batch_id) <= _MAX_ID and batch_id.isprintable()):
        raise InputError(f"Give the batch an id of at most {_MAX_ID} printable characters.")
    require_channels(settings.notifications)
    store, pipeline, library = (
        workspace.store,
        settings.pipelines[name],
        Library(settings.contracts),
    )
    source = workspace.one_source(pipeline.source, f"source under [pipelines.{name}]")
    if "folder" in settings.contracts.model_fields_set and not settings.contracts.folder.is_dir():
        raise InputError(f"The contracts' folder {settings.contracts.folder} does not exist.")
    placed = library.placed(workspace.sources() if source.name in settings.sources else [source])
    if lost := [each for each in placed if not (each.source or each.skipped)]:
        raise InputError(lost[0].homeless)
    contracts = [each for each in placed if each.source and each.source.name == source.name]
    scripts, waivers = _scripts(pipeline.sql), library.waivers()

    def pinned_types(table: TableName) -> dict[str, str] | None:
        pinned = store.baselines.relations(source.name, [table]).get(table)
        columns = pinned.columns if pinned else ()
        return {c.name: c.domain.base_type if c.domain else c.type for c in columns} or None

    with store.lock(f"batch-{stable_id(name, batch_id)}"):
        now, earlier = datetime.now(UTC), store.batches.find(name, batch_id)
        history = store.batches.history(
            name, earlier.first_at if earlier else now, pipeline.history
        )
        with reader_of(source, pipeline.timeout_seconds) as reader:
            gates = Gates(
                reader,
                pipeline,
                batch_id,
                contracts,
                scripts,
                history,
                pinned_types,
                now,
                settings.contracts.samples,
            )
            place, reports = (source.name, gates.subject.table), gates.run()
        reports = tuple(
            replace(
                each, results=tuple(waived(r, waivers, now.date(), batch_id) for r in each.results)
            )
            for each in reports
        )
        batch = _after(earlier, Batch(name, batch_id, now, now, reports, profile=gates.profile))
        files = {r.clause.file for each in reports for r in each.results if r.clause}
        applied = [each for each in contracts if each.contract.file in files]
        batch = replace(batch, notes=_notes(applied, pipeline))
        with store.transaction():
            batch = _with_case(workspace, batch, place)
            store.batches.save(batch := _with_alerts(workspace, batch, library, applied))
        written = write_back(workspace)
        batch = _explained(
            workspace, replace(batch, told=letters.told(workspace, batch.deliveries))
        )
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
        batch = store.batches.get(name, batch_id)
        if batch.verdict is Verdict.QUARANTINED:
            raise RefusedError(
                f"Batch {batch.name} is QUARANTINED, which no review overrules. Correct its rows "
                "or add a suppression, and run the gates again."
            )
        if batch.verdict is Verdict.RELEASED:
            raise RefusedError(f"Batch {batch.name} is already RELEASED.")
        if seen not in (None, batch.signature):
            raise RefusedError(f"Batch {batch.name} has run again. Look at its new results first.")
        batch = replace(batch, release=Entry(datetime.now(UTC), actor, "released", reason))
        _close_cases(workspace, batch, actor)
        store.batches.save(batch)
    return batch, write_back(workspace)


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
    is_same = batch.signature == earlier.signature
    return replace(
        batch,
        first_at=earlier.first_at,
        runs=earlier.runs + 1,
        release=earlier.release if is_same and batch.verdict is Verdict.PENDING_REVIEW else None,
        explanation=earlier.explanation if is_same else None,
        deliveries=earlier.deliveries,
        case=earlier.case,
    )


def _notes(applied: list[Placed], pipeline: PipelineSettings) -> tuple[str, ...]:
    notes = [
        str(n) for each in applied for n in each.contract.notes if n.kind is NoteKind.AMBIGUOUS
    ]
    notes += [] if applied else ["No contract governs its tables."]
    if set(pipeline.enforce) != set(Gate):
        notes.append("An advisory gate stops nothing. List it under enforce in the settings.")
    return tuple(notes)


def _with_case(workspace: Workspace, batch: Batch, place: tuple[str, TableName]) -> Batch:
    if not batch.holding:
        _close_cases(workspace, batch, BACKSTAY)
        return batch
    # Its incident belongs on the table whose readers now wait.
    findings = [result.finding for result in batch.holding]
    case = data_cases.keep_open(
        workspace.store, Check.GATE, batch.name, place, findings, batch.headline
    )
    return replace(batch, case=case.id)


def _close_cases(workspace: Workspace, batch: Batch, actor: str) -> None:
    for case in workspace.store.cases.current_about(Check.GATE, batch.name):
        data_cases.close(workspace.store, case, Status.RESOLVED, actor, batch.headline)


def _with_alerts(
    workspace: Workspace, batch: Batch, library: Library, applied: list[Placed]
) -> Batch:
    loud = batch.holding + [result for result in batch.enforced if result.move is Move.WARN]
    if not loud:
        return batch
    people = list[Owner]()
    try:
        owners = library.owners() if applied else {}
        people += filter(
            None, (letters.keeper(workspace, keepers_of(each.contract, owners)) for each in applied)
        )
    except InputError as error:  # The verdict must not depend on who can be told.
        batch = replace(batch, notes=(*batch.notes, str(error)))
    people = people or letters.committee(workspace)
    lines = [f"{result} ({result.move})" for result in loud]
    if batch.holding:
        people += map(letters.person, workspace.settings.pipelines[batch.pipeline].waiting)
        lines.insert(0, "It has not been published. The last good data keeps serving.")
    letter = Letter(
        batch.headline.rstrip(".") + ("" if batch.holding else ", with warnings"),
        tuple(lines),
        batch.verdict is Verdict.QUARANTINED,
        f"batch?{batch.query}",
        "backstay batches",
    )
    topic = batch.case if batch.holding and batch.case else stable_id(batch.name)
    numbers = letters.post(
        workspace, topic, letters.not_yet_told(workspace, people, batch.deliveries), letter
    )
    return replace(batch, deliveries=(*batch.deliveries, *numbers))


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
