"""The steps that the stories share, each through the workflow that production uses."""

import sys

import typer

from backstay.app.demo.stage import chapter
from backstay.app.output import as_text
from backstay.app.output.terminal import show
from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.history import Status
from backstay.domain.incident import IncidentState
from backstay.domain.repair import Repair
from backstay.workflows.approval import by_person
from backstay.workflows.cases import decide
from backstay.workflows.repairs.plan import make_plans
from backstay.workflows.repairs.plan_text import approval_request
from backstay.workflows.response.respond import respond
from backstay.workflows.workspace import Workspace

OPERATOR = "demo operator"


def investigate(workspace: Workspace) -> Case:
    """Returns the story's one case, once its incident is raised."""
    chapter("Five agents investigate")
    response = respond(workspace, watcher=as_text.event_printer())
    chapter("The incident")
    as_text.written(response.report.written)
    (case,) = response.cases
    if case.status is Status.FAILED:
        raise UnavailableError(f"The investigation failed. {case.history[-1].reason}")
    if case.incident is None:
        show(f"The case is escalated. {case.history[-1].reason}", "yellow")
        show(f"The demo publishes it as a person would: backstay cases publish {case.id}")
        case, written = decide.publish(
            workspace,
            case.id,
            actor=OPERATOR,
            reason="The drift is real, so a person has to choose the fix.",
        )
        as_text.written(written)
    show_incident(workspace, case, IncidentState.ACTIVE)
    return case


def require_incident(case: Case, state: IncidentState) -> str:
    if case.incident is None or case.incident.state is not state:
        raise UnavailableError(f"The incident is not {state}; the reason is above.")
    return case.incident.urn


def show_incident(workspace: Workspace, case: Case, state: IncidentState) -> None:
    urn = require_incident(case, state)
    with workspace.catalog() as datahub:
        incident = datahub.read([urn], ["incidentInfo"])[urn]["incidentInfo"]
    assignees = ", ".join(item["actor"] for item in incident["assignees"])
    show(f"\nAs DataHub holds it: {incident['title']}", bold=True)
    show(f"{incident['type']}, {incident['status']['state']}, priority {incident['priority']}")
    show(f"Assigned to {assignees}")
    as_text.report(incident["description"])


def approved_plan(workspace: Workspace, case: Case, *, quarantines: bool = False) -> Repair | None:
    """The agents' plan, or else the recommended one. None if the person declines it."""
    proposed = case.investigation.plan
    if case.status is Status.REVIEWED and proposed and not proposed.is_manual:
        repair = workspace.store.repairs.get(proposed.id)
    else:
        show(f"A person now runs: backstay plan{' --quarantine' * quarantines}")
        (repair,) = make_plans(workspace, quarantines=quarantines).repairs
    as_text.request(approval_request(repair, case))
    if not sys.stdin.isatty():
        show("There is no terminal to ask at, so the demo approves as its own operator.")
    elif not typer.confirm("Approve this plan?", default=True, err=True):
        by_person.reject(workspace, repair.id, actor=OPERATOR, reason="Declined in the demo.")
        show("Rejected. The table stays as it is, and the incident stays ACTIVE.")
        return None
    hazards = [hazard.kind for hazard in repair.plan.hazards]
    why = "Approved in the demo."
    return by_person.approve(
        workspace, repair.id, accept=hazards, actor=OPERATOR, reason=why, overrules=True
    )
