"""The loops that follow cases and work on them, in `watch` and in workers."""

from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from backstay.domain.errors import BackstayError, InputError, StoppedError
from backstay.tools.llm import require_model
from backstay.workflows.publishing import slow_cases
from backstay.workflows.repairs.rehearse_again import rehearse_again
from backstay.workflows.service.background_loop import BackgroundLoop, Pause, Steps, log, unexpected
from backstay.workflows.service.case_schedule import CaseSchedule
from backstay.workflows.service.case_worker import attend, give_up
from backstay.workflows.service.outages import outage_loops
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.tools.store.work_queue import SharedQueue

_TICK_SECONDS = 0.5


def case_loops(
    workspace: Workspace, scans: dict[str, BackgroundLoop], *, works: bool
) -> list[BackgroundLoop]:
    following = partial(_follow_cases, workspace, scans)
    loops = [
        BackgroundLoop("cases", following, outage="cases cannot be investigated"),
        BackgroundLoop("delays", partial(_follow_delays, workspace)),
    ]
    if works and not workspace.settings.store.url:
        return [*loops, BackgroundLoop("work", partial(_work_alone, workspace))]
    queue = _queue(workspace)
    loops.append(BackgroundLoop("queue", partial(_hand_out, workspace, queue)))
    if works:
        loops.append(BackgroundLoop("work", partial(_work_from, workspace, queue)))
    return loops


def worker_loops(workspace: Workspace) -> list[BackgroundLoop]:
    """None of them names an outage, since `watch` reports outages once for all workers."""
    queue = _queue(workspace)
    workspace.scanned()
    require_model(workspace.settings.model)
    loops = [
        BackgroundLoop("work", partial(_work_from, workspace, queue)),
        BackgroundLoop("cases", partial(_report_on_agents, workspace)),
    ]
    return loops + outage_loops(workspace, loops)


def _follow_cases(workspace: Workspace, scans: dict[str, BackgroundLoop]) -> Steps:
    """Asks for the scan that ends a case's quiet time, and reports the cases that are held up."""
    schedule = CaseSchedule(workspace)
    while True:
        schedule.refresh()
        for source in schedule.sources_to_scan():
            scans[source].wake.set()
        outage = schedule.outage()
        yield Pause(_TICK_SECONDS, outage or schedule.problem, is_outage=bool(outage))


def _follow_delays(workspace: Workspace) -> Steps:
    while True:
        slow_cases.note_delays(workspace, {source.name for source in workspace.scanned_if_any})
        yield Pause(slow_cases.TICK_SECONDS)


def _report_on_agents(workspace: Workspace) -> Steps:
    """A worker's own loop goes on stepping while the model hangs."""
    schedule = CaseSchedule(workspace)
    while True:
        schedule.refresh()
        yield Pause(workspace.settings.watch.retry_seconds, schedule.outage())


def _work_alone(workspace: Workspace) -> Steps:
    schedule = CaseSchedule(workspace)
    while True:
        schedule.refresh()
        if job := next(iter(schedule.due()), None):
            _work_on(workspace, job.case, job.rehearses)
            schedule.tried(job)
        yield Pause(0 if job else _TICK_SECONDS)


def _hand_out(workspace: Workspace, queue: "SharedQueue") -> Steps:
    schedule = CaseSchedule(workspace)
    with queue.open() as jobs:
        while True:
            # Read first, so that a job which ends just now is not handed out again.
            queued = jobs.cases()
            schedule.refresh()
            for job in schedule.due(queued):
                priority = schedule.priority(job)
                jobs.put(job.case, table=job.table, priority=priority, rehearses=job.rehearses)
                schedule.tried(job)
            is_stuck = queued and not jobs.has_workers()
            problem = "Cases are waiting, and no worker is running. Start `backstay worker`."
            yield Pause(_TICK_SECONDS, problem if is_stuck else None)


def _work_from(workspace: Workspace, queue: "SharedQueue") -> Steps:
    with closing(queue.serve(partial(_work_on, workspace))) as serving:
        for _ in serving:
            yield Pause(0)


def _work_on(workspace: Workspace, case_id: str, rehearses: bool) -> None:
    """Whatever goes wrong, the case stays due and is handed out again."""
    try:
        with suppress(StoppedError):
            if not workspace.stopping.is_set():
                (rehearse_again if rehearses else attend)(workspace, case_id)
    except BackstayError as error:
        log.warning(str(error), extra={"case": case_id})
    except Exception as error:  # noqa: BLE001
        give_up(workspace, case_id, unexpected(error, case=case_id))


def _queue(workspace: Workspace) -> "SharedQueue":
    from backstay.tools.store.postgres import PostgresDatabase

    database = workspace.store.database
    if not isinstance(database, PostgresDatabase):
        raise InputError(
            "Workers share their work through a PostgreSQL store. Set url under [store], or let "
            "`backstay watch` do the work itself."
        )
    from backstay.tools.store.work_queue import SharedQueue

    return SharedQueue(database, workspace.settings.watch.worker_timeout_seconds)
