"""Run the graph for one case, and store what comes of it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from backstay.domain.case import Case
from backstay.domain.errors import BusyError, StoppedError, UnavailableError
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.investigation import AgentName, Event, EventKind, Investigation, transcripts
from backstay.domain.repair import Decision, Repair, Stage
from backstay.tools.data_source import DataSource
from backstay.tools.for_agents.registry import Tool
from backstay.tools.llm import open_model
from backstay.workflows.cause.find_origins import with_drift_origin
from backstay.workflows.damage.drift_damage import with_damage
from backstay.workflows.repairs.plan import record
from backstay.workflows.repairs.tools_for_case import tools_for
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.agents.state import Context
    from backstay.tools.llm.chat import LanguageModel

Watcher = Callable[[Case, Event], None]
Adapt = Callable[[Tool], Tool]

WAITING = [status for status in Status if status.awaits_agents]
_ENDED = "The process ended during this step, so the agent starts it again."


def take(
    workspace: Workspace,
    case_id: str,
    source: DataSource,
    model: Callable[[], "LanguageModel"],
    watcher: Watcher,
    adapt: Adapt = lambda tool: tool,
) -> bool:
    """Investigate a case unless another process is. True if its table had changed again."""
    try:
        with workspace.store.lock(f"case-{case_id}", wait=False):
            case = workspace.store.cases.get(case_id)
            if case.status not in WAITING:
                return False
            _end_turns(workspace, case, _ENDED)
            try:
                measured = with_drift_origin(
                    workspace, source, with_damage(workspace, source, case)
                )
                return _investigate(workspace, measured, source, model, watcher, adapt)
            finally:
                _end_turns(workspace, case, "The investigation broke off here.")
    except BusyError:
        workspace.say(f"Another process is investigating case {case_id}")
        return False


@contextmanager
def model_on_demand(
    workspace: Workspace, meter: Callable[[], AbstractContextManager[object]] = nullcontext
) -> Iterator[Callable[[], "LanguageModel"]]:
    """A clean scan starts no LLM, and one that failed to start is not started again."""
    outcome: list[LanguageModel | UnavailableError] = []

    def start() -> "LanguageModel":
        started = stack.enter_context(open_model(workspace.settings.model, workspace.say))
        return replace(started, meter=meter)

    def model() -> "LanguageModel":
        if not outcome:
            try:
                outcome.append(start())
            except UnavailableError as error:
                outcome.append(error)
        if isinstance(outcome[0], UnavailableError):
            raise outcome[0]
        return outcome[0]

    with ExitStack() as stack:
        yield model


def _end_turns(workspace: Workspace, case: Case, why: str) -> None:
    """So that no agent is shown at work when none is."""
    cases = workspace.store.cases
    for agent, turn in {turn.agent: turn for turn in transcripts(cases.events(case.id))}.items():
        if not turn.is_over:
            # With the time of its last step, so that the turn does not seem to have taken longer.
            cases.add_event(case.id, Event(turn.events[-1].at, agent, EventKind.STOPPED, why))


def _investigate(
    workspace: Workspace,
    case: Case,
    source: DataSource,
    model: Callable[[], "LanguageModel"],
    watcher: Watcher,
    adapt: Adapt,
) -> bool:
    from backstay.agents.graph import Investigator

    store, thread = workspace.store, _thread(case)

    def conclude(investigation: Investigation, status: Status, actor: str, reason: str) -> None:
        def change(now: Case) -> Case:
            if now.status not in WAITING or _thread(now) != thread:
                return now  # A person or a scan got there first.
            now = replace(now, investigation=investigation)
            if now.status is status and now.last_move.reason == reason:
                return now  # An outage must not fill the history.
            now = now.moved(status, actor, reason)
            return now.published() if status is Status.REVIEWED else now

        store.cases.update(case.id, change)

    with store.database.checkpoints() as saver:
        investigator = Investigator(saver)
        try:
            # Started here, since a server lives only as long as the thread that started it.
            model()
            context = _context(workspace, case, source, model, watcher)
            context = replace(context, tools=list(map(adapt, context.tools)))
            state = investigator.run(thread, case.findings, context)
        except UnavailableError as error:
            so_far = investigator.progress(thread)
            partial = so_far.investigation if so_far else Investigation()
            conclude(partial, Status.FAILED, BACKSTAY, str(error))
            return False
        if not state.superseded and not state.reviews[-1].approved:
            reason = f"No fix was approved in {len(state.reviews)} rounds."
            conclude(state.investigation, Status.ESCALATED, AgentName.REVIEWER, reason)
        elif not state.superseded:
            with store.transaction():
                reason = state.reviews[-1].reasoning
                conclude(state.investigation, Status.REVIEWED, AgentName.REVIEWER, reason)
                is_reviewed = store.cases.get(case.id).status is Status.REVIEWED
                if state.plan and state.awaits_decision and is_reviewed:
                    record(store, case, state.plan, thread)
                    return False
        investigator.forget(thread)
        return state.superseded


def _context(
    workspace: Workspace,
    case: Case,
    source: DataSource,
    model: Callable[[], "LanguageModel"],
    watcher: Watcher,
) -> "Context":
    from backstay.agents.state import Context

    store, settings = workspace.store, workspace.settings.agents

    def emit(event: Event) -> None:
        if workspace.stopping.is_set() and event.kind in (EventKind.STARTED, EventKind.THINKING):
            raise StoppedError
        store.cases.add_event(case.id, event)
        watcher(case, event)

    def decision_on(plan_id: str) -> Decision | None:
        repair = store.repairs.find(plan_id)
        return repair.decisions[-1] if repair and repair.stage is not Stage.PROPOSED else None

    tools = tools_for(workspace, source, case)
    return Context(model, tools, settings, emit, decision_on, workspace.stopping)


def _thread(case: Case) -> str:
    return f"{case.id}-{case.signature}" + "+" * case.quarantines


def end_pause(
    workspace: Workspace, source: DataSource, repair: Repair, model: Callable[[], "LanguageModel"]
) -> None:
    """End a paused graph once its plan is approved, or drop it once its case has moved on."""
    # Two at once would resume a graph that the other has just forgotten. A later run tries again.
    with suppress(BusyError), workspace.store.lock(f"case-{repair.case}", wait=False):
        if (repair := workspace.store.repairs.get(repair.id)).thread:
            _end_pause(workspace, source, repair, model)


def _end_pause(
    workspace: Workspace, source: DataSource, repair: Repair, model: Callable[[], "LanguageModel"]
) -> None:
    store, case = workspace.store, workspace.store.cases.get(repair.case)
    is_current = repair.thread == _thread(case) and case.status in (Status.REVIEWED, *WAITING)
    if is_current and (repair.stage is not Stage.APPROVED or case.status in WAITING):
        return
    from backstay.agents.graph import Investigator

    assert repair.thread
    with store.database.checkpoints() as saver:
        investigator = Investigator(saver)
        if is_current and investigator.progress(repair.thread):
            context = _context(workspace, case, source, model, lambda case, event: None)
            investigator.run(repair.thread, case.findings, context)
        investigator.forget(repair.thread)
    store.repairs.update(repair.id, lambda now: replace(now, thread=None))
