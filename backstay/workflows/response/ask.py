"""Put a person's question on a case to the agents, and keep the answer with the case."""

from dataclasses import replace
from datetime import UTC, datetime

from backstay.agents.follow_up import answer
from backstay.agents.state import Context, State
from backstay.domain.errors import InputError
from backstay.domain.investigation import Answer
from backstay.domain.people import require_storable
from backstay.tools.for_agents.registry import as_line
from backstay.tools.llm import open_model
from backstay.workflows.cause.find_origins import with_drift_origin
from backstay.workflows.repairs.tools_for_case import tools_for
from backstay.workflows.workspace import Workspace

# The case's document holds them, and each list loads that.
_MOST_KEPT = 20


def ask(
    workspace: Workspace, case_id: str, question: str, source: str | None = None, *, actor: str
) -> Answer:
    """It changes neither the case's status nor its plan."""
    if not question.strip():
        raise InputError("The question is empty. Write what you want to know about the case.")
    require_storable(question, "question")
    question, store = as_line(question.strip(), len(question)), workspace.store
    case, settings = store.cases.get(case_id), workspace.settings
    data_source = workspace.source_of(case, source)
    with open_model(settings.model, workspace.say) as model:
        case = with_drift_origin(workspace, data_source, case)
        found, tools = case.investigation, tools_for(workspace, data_source, case)
        state = State(
            findings=case.all_findings,
            evidence=list(found.evidence),
            reports=list(found.agents),
            cause=found.cause,
        )
        context = Context(lambda: model, tools, settings.agents, stopping=workspace.stopping)
        report, cited = answer(question, state, context)
    given = Answer(datetime.now(UTC), actor, question, report, tuple(cited))
    store.cases.update(
        case.id, lambda now: replace(now, answers=(*now.answers, given)[-_MOST_KEPT:])
    )
    return given
