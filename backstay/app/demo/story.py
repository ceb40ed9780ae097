"""The story, told through the workflows that production uses."""

import sys
import textwrap
import time
from pathlib import Path

import typer

from backstay.app.cli import as_text
from backstay.app.cli.output import show
from backstay.app.demo import database
from backstay.app.demo.database import Cluster
from backstay.app.demo.stage import chapter, stage
from backstay.domain.case import Case, Status
from backstay.domain.errors import UnavailableError
from backstay.domain.incident import IncidentState
from backstay.settings import (
    Settings,
)
from backstay.tools.datahub.catalog import open_catalog
from backstay.workflows import authorise, decide
from backstay.workflows.apply import apply
from backstay.workflows.plan import make_plans
from backstay.workflows.request import approval_request
from backstay.workflows.respond import respond
from backstay.workflows.workspace import Workspace

_OPERATOR = "demo operator"


def tell(user_settings: Settings, keep: Path | None = None) -> list[Case]:
    started = time.monotonic()
    with stage(user_settings, keep) as (workspace, cluster):
        chapter("A migration goes out")
        before = database.largest_amount(cluster)
        show(f"The role {database.ETL_ROLE} runs this, and creates the two views again:")
        show(textwrap.indent(database.migrate(cluster).strip(), "  "), "cyan")
        after = database.largest_amount(cluster)
        show(f"Nothing fails. But the largest payment that the fraud model sees was {before},")
        show(f"and is now {after!r}: amounts are compared as text.")

        chapter("Five agents investigate")
        cases = [_conclude(workspace, case) for case in _respond(workspace)]
        cases = [_repair(workspace, cluster, case) for case in cases]
    show(f"\nDone in {time.monotonic() - started:.0f} s. Everything that was started has stopped.")
    if keep:
        show(f"To read the case: BACKSTAY_HOME={keep} backstay cases show {cases[0].id}")
    return cases


def _respond(workspace: Workspace) -> tuple[Case, ...]:
    response = respond(workspace, watcher=as_text.event_printer())
    chapter("The incident")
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


def _repair(workspace: Workspace, cluster: Cluster, case: Case) -> Case:
    chapter("Rehearsal and approval")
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

    chapter("The repair")
    show(f"The executor connects as the table's owner, {database.ETL_ROLE}, for one transaction.")
    done = apply(workspace, repair.id)
    as_text.done(done)
    largest = database.largest_amount(cluster)
    show(f"The largest payment that the fraud model sees is {largest} again.")
    if done.case.incident is None or done.case.incident.state is not IncidentState.RESOLVED:
        raise UnavailableError("The incident was not resolved; the reason is above.")
    return done.case
