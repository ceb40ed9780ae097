"""Bring DataHub and the owners up to date. Whatever fails stays in the store for the next run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from backstay.domain.case import Case
from backstay.domain.errors import BackstayError, UnavailableError
from backstay.domain.incident import Incident
from backstay.domain.protection import FoundBy
from backstay.tools.datahub.catalog import Catalog
from backstay.tools.datahub.incidents import read_state, write_incident
from backstay.tools.datahub.urns import escape, key, short_name, tag_urn
from backstay.workflows.publishing.notify import Notified, notify
from backstay.workflows.workspace import Workspace

_TAG_DESCRIPTION = "Backstay has an open incident on data that this model depends on."


@dataclass
class WriteBack:
    done: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notified: Notified = field(default_factory=Notified)

    def __add__(self, other: "WriteBack") -> "WriteBack":
        notified = self.notified + other.notified
        return WriteBack(self.done + other.done, self.errors + other.errors, notified)

    @property
    def problems(self) -> list[str]:
        return self.errors + self.notified.errors

    @contextmanager
    def attempting(self) -> Iterator[None]:
        try:
            yield
        except BackstayError as error:
            message = f"{error} The write waits in the store, and the next run tries again."
            if message not in self.errors:
                self.errors.append(message)


def write_back(workspace: Workspace, *, to_datahub: bool = True) -> WriteBack:
    result = update_datahub(workspace) if to_datahub else WriteBack()
    return replace(result, notified=notify(workspace))


def has_pending_writes(workspace: Workspace) -> bool:
    store = workspace.store
    waiting = store.cases.with_pending_incident, store.outbox.schema_edits
    return any(read() for read in (*waiting, store.reports.pending_assertions))


def update_datahub(workspace: Workspace) -> WriteBack:
    store, result = workspace.store, WriteBack()
    if not (workspace.has_catalog and (has_pending_writes(workspace) or store.outbox.tagged())):
        return result
    with (
        store.lock("datahub"),
        result.attempting(),
        workspace.catalog() as catalog,
    ):
        on_models = catalog.shows_incidents_on_models()
        _schema_edits(workspace, catalog, result)
        # Tags are remembered before any incident is settled, so that a crash cannot skip them.
        tag = tag_urn(workspace.settings.datahub.tag)
        at_risk = {m.urn for case in store.cases.open() if case.incident for m in case.affected}
        with store.transaction():
            for model in at_risk:
                store.outbox.remember_tag(model, tag)
        for case in store.cases.with_pending_incident():
            with result.attempting():
                result.done.append(_incident(workspace, catalog, case, on_models))
        _tags(workspace, catalog, {(model, tag) for model in at_risk}, result)
        _assertions(workspace, catalog, result)
    return result


def _incident(workspace: Workspace, catalog: Catalog, case: Case, on_models: bool) -> str:
    from backstay.workflows.publishing.case_markdown import incident_content

    assert case.incident and case.dataset
    before, content = case.incident, incident_content(case)
    urn = before.urn

    def record(incident: Incident) -> None:
        def change(now: Case) -> Case:
            # A case that moved on meanwhile still has a write waiting.
            pending = incident.pending or incident_content(now) != content
            return replace(now, incident=replace(incident, pending=pending))

        workspace.store.cases.update(case.id, change)

    record(replace(before, unconfirmed=tuple(dict.fromkeys([*before.unconfirmed, content]))))
    write_incident(
        catalog,
        before,
        content,
        entities=[case.dataset.urn, *(model.urn for model in case.affected if on_models)],
        started_at=case.opened_at,
        actor=workspace.settings.datahub.actor,
    )
    state = read_state(catalog, urn)
    if state is None:
        raise UnavailableError(f"DataHub took the incident {urn}, but it cannot be read back.")
    record(Incident(urn, state, on_models, content, pending=False))
    where = f"on the dataset {short_name(case.dataset.urn)}"
    if case.affected and on_models:
        where += f" and on {', '.join(model.name for model in case.affected)}"
    elif case.affected and workspace.has_datahub:
        where += " only, since this DataHub does not show incidents on ML models"
    edited = "" if state is content.state else " A person set that state, and Backstay left it."
    return f"Incident {urn} reads back as {state}, {where}.{edited}"


def _tags(
    workspace: Workspace, catalog: Catalog, wanted: set[tuple[str, str]], result: WriteBack
) -> None:
    """Runs every time, because an MLflow ingestion replaces all of a model's tags."""
    outbox = workspace.store.outbox
    remembered = outbox.tagged()
    models = catalog.read({model for model, _ in remembered}, ["globalTags", "mlModelProperties"])
    for model, tag in sorted(remembered):
        is_wanted = (model, tag) in wanted
        tags = models.get(model, {}).get("globalTags", {}).get("tags", ())
        with result.attempting():
            if is_wanted != any(item["tag"] == tag for item in tags):
                if is_wanted:
                    _create_tag(catalog, tag)
                    if model not in models:
                        _create_version(workspace, catalog, model)
                catalog.set_tag(model, tag, present=is_wanted)
                action = "Tagged {} with {}." if is_wanted else "Took the tag {1} off {0}."
                result.done.append(action.format(short_name(model), short_name(tag)))
            if not is_wanted:
                outbox.forget_tag(model, tag)


def _create_tag(catalog: Catalog, tag: str) -> None:
    properties = {"name": short_name(tag), "description": _TAG_DESCRIPTION}
    catalog.update(tag, "tagProperties", lambda stored: stored or properties)


def _create_version(workspace: Workspace, catalog: Catalog, urn: str) -> None:
    """DataHub tags only what exists, and may not have ingested a new version yet."""
    protection = workspace.store.protection_map()
    models = protection.models if protection else ()
    if name := next(
        (
            each.name
            for each in models
            if each.urn == urn and (each.version or FoundBy.PROTECT in each.found_by)
        ),
        None,
    ):
        platform, _, environment = key(urn)
        group = f"urn:li:mlModelGroup:(urn:li:dataPlatform:{platform},{escape(name)},{environment})"
        catalog.update(urn, "mlModelProperties", lambda stored: stored or {"groups": [group]})


def _schema_edits(workspace: Workspace, catalog: Catalog, result: WriteBack) -> None:
    from backstay.tools.datahub.datasets import write_schema_edit

    # One failure stops the rest, since a later edit may build on it.
    with result.attempting():
        for number, edit in workspace.store.outbox.schema_edits().items():
            write_schema_edit(catalog, edit)
            workspace.store.outbox.remove_schema_edit(number)
            if workspace.has_datahub:  # The embedded catalog holds no schemas.
                result.done.append(f"Updated the schema of {short_name(edit.dataset)} in DataHub.")


def _assertions(workspace: Workspace, catalog: Catalog, result: WriteBack) -> None:
    from backstay.tools.datahub.assertions import find_datasets, write_assertion

    reports, written, unknown = workspace.store.reports, 0, set()
    pending = reports.pending_assertions()
    datasets = {
        (source.name, table): urn
        for source in workspace.configured
        if (
            tables := {
                a.result.finding.table for a in pending if a.result.finding.source == source.name
            }
        )
        for table, urn in find_datasets(catalog, source, tables).items()
    }
    for assertion in pending:
        finding = assertion.result.finding
        if dataset := datasets.get((finding.source, finding.table)):
            write_assertion(catalog, assertion, dataset)
            written += 1
        else:
            unknown.add(str(finding.table))
        reports.settle_assertion(assertion)
    result.done += [f"Assertions written to DataHub: {written:,}."] if written else []
    result.done += [
        f"{table} is not in DataHub, so it gets no assertions." for table in sorted(unknown)
    ]
