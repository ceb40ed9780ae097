"""The story, told through the workflows that production uses."""

import sys
import tempfile
import textwrap
import time
from pathlib import Path

import typer

from backstay.app.cli import as_text
from backstay.app.cli.output import progress, show
from backstay.app.demo import catalog, database
from backstay.domain.case import Case, Status
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.incident import IncidentState
from backstay.settings import (
    DataHubSettings,
    DiscoverySettings,
    ModelSettings,
    Settings,
    SourceSettings,
)
from backstay.tools.datahub.catalog import open_catalog
from backstay.tools.models import require_model
from backstay.tools.postgres.server import Server, throwaway_server
from backstay.workflows import audit, authorise, decide
from backstay.workflows.apply import apply
from backstay.workflows.discover import discover
from backstay.workflows.plan import make_plans
from backstay.workflows.request import approval_request
from backstay.workflows.respond import respond
from backstay.workflows.scan import scan
from backstay.workflows.workspace import Workspace

LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
_OPERATOR = "demo operator"


def tell(user_settings: Settings, keep: Path | None = None) -> list[Case]:
    started = time.monotonic()
    if keep and keep.exists() and (keep.is_file() or any(keep.iterdir())):
        raise InputError(f"{keep} is not an empty folder. Give --keep a new one.")
    model = _choose_model(user_settings.model)
    _chapter("A payments database")
    with (
        tempfile.TemporaryDirectory(prefix="backstay-demo-") as scratch,
        throwaway_server(progress) as server,
    ):
        home = keep.absolute() if keep else Path(scratch, "home")
        workspace = Workspace(_settings(user_settings, model, server, home), progress)
        show(f"Started PostgreSQL, and loaded {database.load(server):,} generated payments.")
        audit.install(workspace, server.url(database.DATABASE), ())
        show("Installed the DDL audit trail. Backstay watches with a read-only role.")
        _fill_catalog(workspace, server, Path(scratch))

        _chapter("Discovery")
        as_text.protection_map(discover(workspace))
        as_text.scan(scan(workspace))

        _chapter("A migration goes out")
        before = database.largest_amount(server)
        show(f"The role {database.ETL_ROLE} runs this, and creates the two views again:")
        show(textwrap.indent(database.migrate(server).strip(), "  "), "cyan")
        after = database.largest_amount(server)
        show(f"Nothing fails. But the largest payment that the fraud model sees was {before},")
        show(f"and is now {after!r}: amounts are compared as text.")

        _chapter("Five agents investigate")
        cases = [_conclude(workspace, case) for case in _respond(workspace)]
        cases = [_repair(workspace, server, case) for case in cases]
    show(f"\nDone in {time.monotonic() - started:.0f} s. Everything that was started has stopped.")
    if keep:
        show(f"To read the case: BACKSTAY_HOME={keep} backstay cases show {cases[0].id}")
    return cases


def _choose_model(model: ModelSettings) -> ModelSettings:
    if model.name is None:
        model = ModelSettings(name=LOCAL_MODEL)
        show(f"No language model is set, so the demo will start a local one: {model.model_id}.")
        show("The first run downloads 3.4 GB, and needs 12 GB of disk for a few minutes.")
    require_model(model)
    if model.name and model.name.startswith(LOCAL_MODEL.partition("-")[0]):
        show("A model this small is a demonstration: expect weak reasoning, and do not rely on it.")
    return model


def _settings(user: Settings, model: ModelSettings, server: Server, home: Path) -> Settings:
    """Of the user's settings only the model and the agents' limits: never a real catalog."""
    url = server.url(database.DATABASE, database.MONITOR_ROLE)
    owner = server.url(database.DATABASE, database.ETL_ROLE)
    return Settings.model_construct(
        home=home,
        datahub=DataHubSettings(file=home / "datahub.db"),
        discovery=DiscoverySettings(),
        sources={
            database.DATABASE: SourceSettings.model_validate({"url": url, "repair_url": owner})
        },
        model=model,
        agents=user.agents,
    )


def _fill_catalog(workspace: Workspace, server: Server, scratch: Path) -> None:
    _chapter("DataHub")
    show("Running `datahub ingest` into the embedded catalog (DataHub Lite).")
    catalog.ingest(server, workspace.store.home / "datahub.db", scratch)
    with open_catalog(workspace.settings.datahub) as datahub:
        catalog.register_models(datahub)
    show("Registered a fraud model, a churn model, and their owners.")


def _respond(workspace: Workspace) -> tuple[Case, ...]:
    response = respond(workspace, watcher=as_text.event_printer())
    _chapter("The incident")
    as_text.written(response.report.written)
    return response.cases


def _conclude(workspace: Workspace, case: Case) -> Case:
    if case.status is Status.FAILED:
        raise UnavailableError(f"The investigation failed. {case.history[-1].reason}")
    if case.status is Status.ESCALATED:
        show(f"The case is escalated. {case.history[-1].reason}", "yellow")
        show(f"The demo publishes it as a person would: backstay cases publish {case.id}")
        case, written = decide.publish(
            workspace, case.id, actor=_OPERATOR, reason="The drift is real; a person picks the fix."
        )
        as_text.written(written)
    if case.incident is None or case.incident.state is not IncidentState.ACTIVE:
        raise UnavailableError("The incident could not be written; the reason is above.")
    with open_catalog(workspace.settings.datahub) as datahub:
        stored = datahub.read([case.incident.urn], ["incidentInfo"])[case.incident.urn]
    incident = stored["incidentInfo"]
    assignees = ", ".join(item["actor"] for item in incident["assignees"])
    show(f"\nAs DataHub holds it: {incident['title']}", bold=True)
    show(f"{incident['type']}, {incident['status']['state']}, priority {incident['priority']}")
    show(f"Assigned to {assignees}")
    as_text.report(incident["description"])
    return case


def _repair(workspace: Workspace, server: Server, case: Case) -> Case:
    _chapter("Rehearsal and approval")
    proposed = case.investigation.plan
    if case.status is Status.REVIEWED and proposed and not proposed.is_manual:
        repair = workspace.store.repairs.get(proposed.id)
    else:
        show("The agents left the repair to a person, who now runs: backstay plan")
        (repair,) = make_plans(workspace).repairs
    as_text.request(approval_request(repair, case))
    if not sys.stdin.isatty():
        show("There is no terminal to ask at, so the demo approves as its own operator.")
    elif not typer.confirm("Approve this plan?", default=True, err=True):
        authorise.reject(workspace, repair.id, actor=_OPERATOR, reason="Declined in the demo.")
        show("Rejected. The database stays as it is, and the incident stays ACTIVE.")
        return workspace.store.cases.get(case.id)
    hazards = [hazard.kind for hazard in repair.plan.hazards]
    authorise.approve(
        workspace, repair.id, accept=hazards, actor=_OPERATOR, reason="Approved in the demo."
    )

    _chapter("The repair")
    show(f"The executor connects as the table's owner, {database.ETL_ROLE}, for one transaction.")
    done = apply(workspace, repair.id)
    as_text.done(done)
    show(
        f"The largest payment that the fraud model sees is {database.largest_amount(server)} again."
    )
    if done.case.incident is None or done.case.incident.state is not IncidentState.RESOLVED:
        raise UnavailableError("The incident was not resolved; the reason is above.")
    return done.case


def _chapter(title: str) -> None:
    show(f"\n== {title} ==", bold=True)
