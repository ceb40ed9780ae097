"""Scan, have the agents investigate each case that needs it, and write the incidents."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from filelock import Timeout

from backstay.domain.case import BACKSTAY, Case, Status
from backstay.domain.errors import UnavailableError
from backstay.domain.investigation import AgentName, Event, Investigation
from backstay.tools.models import open_model, require_model
from backstay.tools.postgres.source import Source
from backstay.workflows.scan import ScanReport, check
from backstay.workflows.workspace import Workspace
from backstay.workflows.write_back import WriteBack, write_back

if TYPE_CHECKING:
    from backstay.tools.models.chat import LanguageModel

Watcher = Callable[[Case, Event], None]

_WAITING = (Status.INVESTIGATING, Status.FAILED)
# A table that changes under the Detector gets one more try in the same run.
_PASSES = 2


@dataclass(frozen=True)
class Response:
    report: ScanReport
    cases: tuple[Case, ...]


def respond(
    workspace: Workspace, source: str | None = None, watcher: Watcher = lambda case, event: None
) -> Response:
    require_model(workspace.settings.model)
    sources = {source.name: source for source in workspace.sources(source)}
    store, tried = workspace.store, set()
    resolved: tuple[Case, ...] = ()
    written = WriteBack()
    with _model_on_demand(workspace) as model:
        for _ in range(_PASSES):
            report = check(workspace, list(sources.values()), discovers=source is None)
            resolved += report.resolved
            waiting = [
                case
                for case in store.cases.with_status(_WAITING)
                if (case.source, case.table) in report.scan.checked
                and (case.id, case.signature) not in tried
            ]
            was_superseded = False
            for case in sorted(waiting, key=lambda case: -case.severity.rank):
                tried.add((case.id, case.signature))
                was_superseded |= _take(workspace, case.id, sources[case.source], model, watcher)
                if not written.errors:  # The worst case's incident does not wait for the rest.
                    written += write_back(workspace)
            if not was_superseded:
                break
    if not tried:
        written = write_back(workspace)
    written = report.written + written
    cases = [case for case in store.cases.open() if case.source in sources]
    cases += [store.cases.get(case.id) for case in resolved]
    return Response(replace(report, resolved=resolved, written=written), tuple(cases))


@contextmanager
def _model_on_demand(workspace: Workspace) -> Iterator[Callable[[], "LanguageModel"]]:
    """A clean scan starts no model, and one that failed to start is not started again."""
    outcome: list[LanguageModel | UnavailableError] = []

    def model() -> "LanguageModel":
        if not outcome:
            try:
                outcome.append(
                    stack.enter_context(open_model(workspace.settings.model, workspace.say))
                )
            except UnavailableError as error:
                outcome.append(error)
        if isinstance(outcome[0], UnavailableError):
            raise outcome[0]
        return outcome[0]

    with ExitStack() as stack:
        yield model


def _take(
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
            return case.status in _WAITING and _investigate(workspace, case, source, model, watcher)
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
    from backstay.agents.state import Context
    from backstay.tools.case_tools import CaseTools

    store, settings = workspace.store, workspace.settings.agents

    def emit(event: Event) -> None:
        store.cases.add_event(case.id, event)
        watcher(case, event)

    def conclude(investigation: Investigation, status: Status, actor: str, reason: str) -> None:
        def change(now: Case) -> Case:
            if now.status not in _WAITING or now.signature != case.signature:
                return now  # A person or a scan got there first.
            now = replace(now, investigation=investigation).moved(status, actor, reason)
            return now.published() if status is Status.REVIEWED and now.dataset else now

        store.cases.update(case.id, change)

    thread = f"{case.id}-{case.signature}"
    tools = CaseTools(case, source, store, settings).registry()
    with open_investigator(store.home / "checkpoints.db") as investigator:
        try:
            state = investigator.run(thread, case.findings, Context(model(), tools, settings, emit))
        except UnavailableError as error:
            so_far = investigator.progress(thread)
            partial = so_far.investigation if so_far else Investigation()
            conclude(partial, Status.FAILED, BACKSTAY, str(error))
            return False
        if not state.superseded:
            last = state.reviews[-1]
            if last.approved:
                conclude(state.investigation, Status.REVIEWED, AgentName.REVIEWER, last.reasoning)
            else:
                reason = f"No fix was approved in {len(state.reviews)} rounds."
                conclude(state.investigation, Status.ESCALATED, AgentName.REVIEWER, reason)
        investigator.forget(thread)
        return state.superseded
