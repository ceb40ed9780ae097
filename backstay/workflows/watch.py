"""The always-on service: discover, scan, hand out cases, write to DataHub and notify."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from backstay.domain.errors import BackstayError, InputError, StoppedError, UnavailableError
from backstay.domain.schema import TableName
from backstay.tools.models import require_model
from backstay.tools.notifications import require_channels
from backstay.tools.postgres import audit
from backstay.tools.postgres.source import Source
from backstay.workflows.attend import Agenda, attend, give_up
from backstay.workflows.duty import Duty, Rest, Steps, log, unexpected
from backstay.workflows.lineage.discover import discover
from backstay.workflows.notify import notify
from backstay.workflows.scan import check_source, left_behind
from backstay.workflows.workspace import Workspace
from backstay.workflows.write_back import has_pending_writes, update_datahub

if TYPE_CHECKING:
    from backstay.tools.work_queue import SharedQueue

# The trail is polled, since LISTEN works neither on a replica nor through a transaction pooler.
_AUDIT_POLL_SECONDS = 0.2
_TICK_SECONDS = 0.5
_LONGEST_SCAN = 600
# Under the 30 s that Kubernetes allows. A repair that is cut off rolls back.
_GRACE_SECONDS = 25


def watch_duties(workspace: Workspace, *, works: bool = True) -> list[Duty]:
    """Without `works`, cases are left to `backstay worker`."""
    settings = workspace.settings
    sources = [origin for origin in workspace.origins() if isinstance(origin, Source)]
    require_channels(settings.notifications)
    if works:
        require_model(settings.model)
    scans = {
        s.name: Duty(f"scan {s.name}", partial(_scan, workspace, s), longest_step=_LONGEST_SCAN)
        for s in sources
    }
    duties = [*scans.values()]
    duties += [
        Duty(f"audit {s.name}", partial(_listen, workspace, s, scans[s.name])) for s in sources
    ]
    if workspace.has_catalog:
        duties.append(Duty("discovery", partial(_discover, workspace, [*scans.values()])))
        duties.append(Duty("datahub", partial(_write_to_datahub, workspace)))
    if settings.notifications.fallback:
        duties.append(Duty("notifications", partial(_notify, workspace)))
    if settings.contracts.daily_at:
        from backstay.workflows.mornings import mornings

        duties.append(Duty("watchdog", partial(mornings, workspace)))
    duties.append(Duty("goals", partial(_sense, workspace)))
    duties.append(Duty("cases", partial(_follow_cases, workspace, scans)))
    if works and not settings.store.url:
        return [*duties, Duty("work", partial(_work_alone, workspace))]
    duties.append(Duty("queue", partial(_hand_out, workspace, _queue(workspace))))
    return duties + (worker_duties(workspace) if works else [])


def worker_duties(workspace: Workspace) -> list[Duty]:
    queue = _queue(workspace)
    workspace.origins()
    require_model(workspace.settings.model)
    return [Duty("work", partial(_work_from, workspace, queue))]


@contextmanager
def on_duty(workspace: Workspace, duties: Sequence[Duty]) -> Iterator[None]:
    """Runs them while the block lasts."""
    arguments = workspace.stopping, workspace.settings.watch.retry_seconds
    threads = [threading.Thread(target=duty.run, args=arguments, daemon=True) for duty in duties]
    workspace.store.generation()  # A store that cannot be opened is the caller's error.
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        workspace.stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for duty in duties:
            duty.wake.set()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _scan(workspace: Workspace, source: Source) -> Steps:
    settings = workspace.settings.watch
    patience, known = timedelta(seconds=settings.quiet_seconds), set()
    missed: set[TableName | None] = set()
    while True:
        started, protection = time.monotonic(), workspace.store.protection_map()
        left_behind(workspace, protection)
        report = check_source(workspace, source, protection, patience)
        found, seconds = report.scan, time.monotonic() - started
        unchecked = [item for item in found.unchecked if not item.rebuilding_since]
        if unchecked and not found.checked:
            raise UnavailableError(f"Nothing could be checked. {unchecked[0].reason}")
        for finding in found.findings:
            if finding.signature not in known:
                log.info(f"Drift: {finding.summary}", extra={"severity": finding.severity})
        for case in report.resolved:
            log.info(f"Resolved: {case.title}", extra={"case": case.id})
        known = {finding.signature for finding in found.findings}
        if seconds > 1:  # Steady DDL must not keep a large source busy with scans.
            workspace.stopping.wait(min(seconds, settings.scan_seconds))
        # Missed once is routine, since any migration locks its table.
        lasting = [item for item in unchecked if item.table in missed]
        missed = {item.table for item in unchecked}
        problem = f"{lasting[0].table} is unchecked: {lasting[0].reason}" if lasting else None
        if not (found.checked or found.unchecked or workspace.store.goals.all()):
            problem = f"Nothing is watched in {source.name}: no model reads it, nothing is pinned."
        soon = min(settings.scan_seconds, settings.retry_seconds)
        yield Rest(soon if found.unchecked else settings.scan_seconds, problem)


def _sense(workspace: Workspace) -> Steps:
    settings = workspace.settings.contracts
    while True:
        problems = []
        if settings.folder.is_dir() or workspace.store.holdings.open():
            from backstay.workflows.sense import sense

            sensed = sense(workspace, if_due=True, writes=False)
            problems = [*sensed.problems]
            problems += [
                f"{table.table}, {each.goal.name}: {each.note}"
                for table in sensed.tables
                for each in table.goals
                if each.standing == "unchecked"
            ]
        yield Rest(settings.sweep_seconds, next(iter(problems), None))


def _listen(workspace: Workspace, source: Source, scan: Duty) -> Steps:
    seen = None
    while True:
        with source.connect() as connection:
            with source.transaction(connection):
                is_installed = audit.state(connection) is audit.AuditState.READY
            while is_installed:
                with source.transaction(connection):
                    position = audit.position(connection)
                if position != seen:
                    seen = position
                    scan.wake.set()
                yield Rest(_AUDIT_POLL_SECONDS)
        yield Rest(workspace.settings.watch.scan_seconds)


def _discover(workspace: Workspace, scans: Sequence[Duty]) -> Steps:
    interval = workspace.settings.watch.discover_seconds
    while True:
        stored = workspace.store.protection_map()
        is_usable = stored and stored.made_with == workspace.map_settings
        age = (datetime.now(UTC) - stored.discovered_at).total_seconds() if stored else 0
        if not (stored and is_usable and 0 <= age < interval):
            stored, age = discover(workspace), 0
            log.info(
                "Discovered", extra={"models": len(stored.models), "tables": len(stored.tables)}
            )
            for scan in scans:
                scan.wake.set()
        # Another process may find a loss of cover, or end one, long before the next discovery.
        pause = min(interval - age, workspace.settings.watch.scan_seconds)
        yield Rest(pause, next(map(str, stored.lost), None))


def _write_to_datahub(workspace: Workspace) -> Steps:
    tags_at = 0.0
    while True:
        if has_pending_writes(workspace) or time.monotonic() >= tags_at:
            written = update_datahub(workspace)
            for line in written.done:
                log.info(line)
            if written.errors:
                raise UnavailableError(written.errors[0])
            tags_at = time.monotonic() + workspace.settings.watch.scan_seconds
        yield Rest(_TICK_SECONDS)


def _notify(workspace: Workspace) -> Steps:
    problem = None
    while True:
        result = notify(workspace)
        for line in result.done:
            log.info(line)
        if result.errors or problem:
            errors = [delivery.error for delivery in workspace.store.deliveries.unsent().values()]
            problem = next(filter(None, errors), None)
        yield Rest(_TICK_SECONDS, problem)


def _follow_cases(workspace: Workspace, scans: dict[str, Duty]) -> Steps:
    """Asks for the scan that ends a case's quiet time, and reports the cases that failed."""
    agenda = Agenda(workspace)
    while True:
        agenda.refresh()
        for source in agenda.sources_to_scan():
            scans[source].wake.set()
        yield Rest(_TICK_SECONDS, agenda.problem)


def _work_alone(workspace: Workspace) -> Steps:
    agenda = Agenda(workspace)
    while True:
        agenda.refresh()
        if job := next(iter(agenda.due()), None):
            agenda.hand_out(job)
            _attend(workspace, job.case)
        yield Rest(0 if job else _TICK_SECONDS)


def _hand_out(workspace: Workspace, queue: "SharedQueue") -> Steps:
    agenda = Agenda(workspace)
    with queue.open() as jobs:
        while True:
            # Read first, so that a job which ends just now is not handed out again.
            queued = jobs.cases()
            agenda.refresh()
            for job in agenda.due(queued):
                jobs.put(job.case, table=job.table, priority=job.priority)
                agenda.hand_out(job)
            is_stuck = queued and not jobs.has_workers()
            problem = "Cases wait, and no worker is running. Start `backstay worker`."
            yield Rest(_TICK_SECONDS, problem if is_stuck else None)


def _work_from(workspace: Workspace, queue: "SharedQueue") -> Steps:
    with closing(queue.serve(partial(_attend, workspace))) as serving:
        for _ in serving:
            yield Rest(0)


def _attend(workspace: Workspace, case_id: str) -> None:
    """Whatever goes wrong, the case stays due and is handed out again."""
    try:
        with suppress(StoppedError):
            if not workspace.stopping.is_set():
                attend(workspace, case_id)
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
    from backstay.tools.work_queue import SharedQueue

    return SharedQueue(database, workspace.settings.watch.worker_timeout_seconds)
