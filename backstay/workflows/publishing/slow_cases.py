"""Cases that the agents keep waiting. Their owners get the bare finding in the meantime."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial

from backstay.domain.case import Case
from backstay.domain.case_summary import CaseSummary
from backstay.domain.errors import BackstayError
from backstay.domain.finding import Severity
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.notification import DELAYED, untold_since
from backstay.tools.store import Store
from backstay.workflows.publishing.notify import Notified, notify
from backstay.workflows.workspace import Workspace

# A healthy model gives its verdict sooner, so that most cases are one message.
PATIENCE = timedelta(minutes=2)
# For a case that is not critical, while the agents are getting on with their work.
_LONG_PATIENCE = timedelta(minutes=10)
TICK_SECONDS = 5

STUCK = (
    "No agent has taken a step for two minutes: the language model may be hanging, or no worker "
    "is free. `backstay doctor` tests the language model."
)
_BUSY = "The agents are at work, and have not finished with this case."


def are_agents_stuck(store: Store) -> bool:
    last = store.activity.last_agent_step()
    return last is None or last < datetime.now(UTC) - PATIENCE


def note_delays(
    workspace: Workspace, sources: Collection[str], started: datetime | None = None
) -> None:
    """Note it in each overdue case's history, once. The time before `started` does not count."""
    store, quiet = workspace.store, timedelta(seconds=workspace.settings.watch.quiet_seconds)
    now, is_stuck = datetime.now(UTC) - quiet, cache(partial(are_agents_stuck, store))

    def has_waited(case: Case | CaseSummary, since: datetime | None) -> bool:
        if case.status is not Status.INVESTIGATING or since is None:
            return False
        waited = now - max(since, started or since)
        return waited >= PATIENCE and (
            case.severity is Severity.CRITICAL or waited >= _LONG_PATIENCE or is_stuck()
        )

    def is_overdue(case_id: str) -> bool:
        case = store.cases.get(case_id)
        return has_waited(case, untold_since(case))

    def noted(case: Case) -> Case:
        return case.noting(BACKSTAY, DELAYED, STUCK if is_stuck() else _BUSY)

    overdue = [
        case.id
        for case in store.listings.awaiting_agents(workspace.settings.notifications.min_severity)
        if case.source in sources and has_waited(case, case.opened_at) and is_overdue(case.id)
    ]
    if overdue:
        # Together, so that many cases make one alarm.
        with store.transaction():
            for case_id in filter(is_overdue, overdue):
                store.cases.update(case_id, noted)


@contextmanager
def telling_of_delays(workspace: Workspace, sources: Collection[str]) -> Iterator[Notified]:
    """For a command that waits for the model on its only thread. Gives what was sent meanwhile."""
    started, is_over, told = datetime.now(UTC), threading.Event(), Notified()

    def tell() -> None:
        is_over.wait(PATIENCE.total_seconds())
        while not is_over.wait(TICK_SECONDS):
            with suppress(BackstayError):  # The command meets the same trouble, and reports it.
                note_delays(workspace, sources, started)
                sent = notify(workspace)
                told.done += sent.done
                told.errors = list(dict.fromkeys(told.errors + sent.errors))

    thread = threading.Thread(target=tell, daemon=True)
    thread.start()
    try:
        yield told
    finally:
        is_over.set()
    thread.join()
