"""Run the graph for one case, and store what comes of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from filelock import Timeout

from backstay.domain.case import BACKSTAY, Case, Status
from backstay.domain.errors import UnavailableError
from backstay.domain.investigation import AgentName, Event, Investigation
from backstay.domain.repair import Decision, Repair, Stage
from backstay.tools.postgres.source import Source
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.agents.state import Context
    from backstay.tools.models.chat import LanguageModel

Watcher = Callable[[Case, Event], None]

WAITING = (Status.INVESTIGATING, Status.FAILED)


def take(
    workspace: Workspace,
    case_id: str,
    source: Source,
    model: Callable[[], "LanguageModel"],
    watcher: Watcher,
) -> bool:
    """Investigate a case unless another process is. True if its table had changed again."""
    try:
        with workspace.store.lock(f"case-{case_id}").acquire(blocking=False):
            case = workspace.store.cases.get(case_id)
            return case.status in WAITING and _investigate(workspace, case, source, model, watcher)
    except Timeout:
        workspace.say(f"Another process is investigating case {case_id}")
        return False


def _investigate(
    workspace: Workspace,
    case: Case,
    source: Source,
    model: Callable[[], "LanguageModel"],
    watcher: Watcher,
) -> bool:
    from backstay.agents.graph import open_investigator
    from backstay.workflows.plan import record

    store, thread = workspace.store, _thread(case)

    def conclude(investigation: Investigation, status: Status, actor: str, reason: str) -> None:
        def change(now: Case) -> Case:
            if now.status not in WAITING or now.signature != case.signature:
                return now  # A person or a scan got there first.
            now = replace(now, investigation=investigation).moved(status, actor, reason)
            return now.published() if status is Status.REVIEWED and now.dataset else now

        store.cases.update(case.id, change)

    with open_investigator(store.home / "checkpoints.db") as investigator:
        try:
            # Started here, since a server lives only as long as the thread that started it.
            model()
            context = _context(workspace, case, source, model, watcher)
            state = investigator.run(thread, case.findings, context)
        except UnavailableError as error:
            so_far = investigator.progress(thread)
            partial = so_far.investigation if so_far else Investigation()
            conclude(partial, Status.FAILED, BACKSTAY, str(error))
            return False
        if not state.superseded:
            last = state.reviews[-1]
            if last.approved:
                with store.transaction():
                    conclude(
                        state.investigation, Status.REVIEWED, AgentName.REVIEWER, last.reasoning
                    )
                    if (
                        state.plan
                        and state.awaits_decision
                        and store.cases.get(case.id).status is Status.REVIEWED
                    ):
                        record(store, case, state.plan, thread)
                        return False
            else:
                reason = f"No fix was approved in {len(state.reviews)} rounds."
                conclude(state.investigation, Status.ESCALATED, AgentName.REVIEWER, reason)
        investigator.forget(thread)
        return state.superseded


def _context(
    workspace: Workspace,
    case: Case,
    source: Source,
    model: Callable[[], "LanguageModel"],
    watcher: Watcher,
) -> "Context":
    from backstay.agents.state import Context
    from backstay.tools.case_tools import CaseTools

    store, settings = workspace.store, workspace.settings.agents

    def emit(event: Event) -> None:
        store.cases.add_event(case.id, event)
        watcher(case, event)

    def decision_on(plan_id: str) -> Decision | None:
        repair = store.repairs.find(plan_id)
        return repair.decisions[-1] if repair and repair.stage is not Stage.PROPOSED else None

    tools = CaseTools(case, source, store, settings, workspace.say).registry()
    return Context(model, tools, settings, emit, decision_on)


def _thread(case: Case) -> str:
    return f"{case.id}-{case.signature}"


def release(
    workspace: Workspace, source: Source, repair: Repair, model: Callable[[], "LanguageModel"]
) -> None:
    """End a paused graph once its plan is approved, or drop it once its case has moved on."""
    store, case = workspace.store, workspace.store.cases.get(repair.case)
    is_current = repair.thread == _thread(case) and case.status in (Status.REVIEWED, *WAITING)
    if is_current and (repair.stage is not Stage.APPROVED or case.status in WAITING):
        return
    from backstay.agents.graph import open_investigator

    assert repair.thread
    with open_investigator(store.home / "checkpoints.db") as investigator:
        if is_current and investigator.progress(repair.thread):
            context = _context(workspace, case, source, model, lambda case, event: None)
            investigator.run(repair.thread, case.findings, context)
        investigator.forget(repair.thread)
    store.repairs.update(repair.id, lambda now: replace(now, thread=None))
