"""The always-on service: discover, scan, hand out cases, write to DataHub and notify."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from backstay.domain.errors import UnavailableError
from backstay.domain.protection import Level
from backstay.domain.schema import TableName
from backstay.tools.channels import require_channels
from backstay.tools.data_source import DataSource
from backstay.tools.llm import require_model
from backstay.tools.postgres import audit
from backstay.tools.postgres.source import Source
from backstay.workflows.drift.scan import check_source, left_behind
from backstay.workflows.lineage.discover import discover
from backstay.workflows.publishing.notify import notify
from backstay.workflows.publishing.to_datahub import has_pending_writes, update_datahub
from backstay.workflows.service.background_loop import BackgroundLoop, Pause, Steps, log
from backstay.workflows.service.case_loops import case_loops
from backstay.workflows.service.outages import outage_loops
from backstay.workflows.service.retention import prune_hourly
from backstay.workflows.workspace import Workspace

# The trail is polled, since LISTEN works neither on a replica nor through a transaction pooler.
_AUDIT_POLL_SECONDS = 0.2
_TICK_SECONDS = 0.5
_LONGEST_SCAN = 600
# A step that is this much past the query timeout waits for a server that no longer enforces it.
_OVERDUE_SECONDS = 10
_CATALOG_OUTAGE = "DataHub or MLflow cannot be used"
_GOALS_OUTAGE = "goals cannot be checked"
# Under the 30 s that Kubernetes allows. A repair that is cut off rolls back.
_GRACE_SECONDS = 25


def watch_loops(workspace: Workspace, *, works: bool = True) -> list[BackgroundLoop]:
    """Without `works`, cases are left to `backstay worker`."""
    settings = workspace.settings
    sources = workspace.scanned()
    require_channels(settings.notifications)
    if works:
        require_model(settings.model)
    scans = {
        s.name: BackgroundLoop(
            f"scan {s.name}",
            partial(_scan, workspace, s),
            longest_step=min(s.settings.query_timeout_seconds + _OVERDUE_SECONDS, _LONGEST_SCAN),
            outage=f"the source {s.name} cannot be checked",
        )
        for s in sources
    }
    loops = [*scans.values()]
    for source in (each for each in sources if isinstance(each, Source)):
        following = partial(_follow_audit_trail, workspace, source, scans[source.name])
        loops.append(BackgroundLoop(f"audit {source.name}", following))
    if workspace.has_catalog:
        discovering = partial(_discover, workspace, [*scans.values()])
        writing = partial(_write_to_datahub, workspace)
        loops.append(BackgroundLoop("discovery", discovering, outage=_CATALOG_OUTAGE))
        loops.append(BackgroundLoop("datahub", writing, outage=_CATALOG_OUTAGE))
    if settings.notifications.fallback:
        loops.append(BackgroundLoop("notifications", partial(_notify, workspace)))
    if settings.contracts.daily_at:
        from backstay.workflows.service.daily_watchdog import run_watchdog_daily

        loops.append(BackgroundLoop("watchdog", partial(run_watchdog_daily, workspace)))
    if workspace.configured:
        checking = partial(_check_goals, workspace)
        loops.append(BackgroundLoop("goals", checking, outage=_GOALS_OUTAGE))
    loops.append(BackgroundLoop("retention", partial(prune_hourly, workspace)))
    loops += case_loops(workspace, scans, works=works)
    return loops + outage_loops(workspace, loops)


@contextmanager
def running_loops(workspace: Workspace, loops: Sequence[BackgroundLoop]) -> Iterator[None]:
    """Runs them while the block lasts."""
    arguments = workspace.stopping, workspace.settings.watch.retry_seconds
    threads = [threading.Thread(target=loop.run, args=arguments, daemon=True) for loop in loops]
    workspace.store.generation()  # A store that cannot be opened is the caller's error.
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        workspace.stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for loop in loops:
            loop.wake.set()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _scan(workspace: Workspace, source: DataSource) -> Steps:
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
        # Steady DDL must not keep a large source busy with scans.
        at_least = min(seconds, settings.scan_seconds) if seconds > 1 else 0
        # Missed once is routine, since any migration locks its table.
        lasting = [item for item in unchecked if item.table in missed]
        missed = {item.table for item in unchecked}
        problem = f"{lasting[0].table} is unchecked: {lasting[0].reason}" if lasting else None
        is_spare = source.level is Level.CATALOG and workspace.configured
        if not (found.checked or found.unchecked or is_spare or workspace.store.goals.all()):
            problem = (
                f"Nothing is watched in {source.name}, because no model reads it and nothing is "
                "pinned."
            )
        soon = min(settings.scan_seconds, settings.retry_seconds)
        yield Pause(soon if found.unchecked else settings.scan_seconds, problem, at_least=at_least)


def _check_goals(workspace: Workspace) -> Steps:
    settings = workspace.settings.contracts
    while True:
        problems, is_outage = [], False
        protection = workspace.store.protection_map()
        has_features = protection and any(model.signature for model in protection.models)
        if has_features or settings.folder.is_dir() or workspace.store.quarantined_rows.open():
            from backstay.workflows.goals.check_goals import sense

            goal_report = sense(workspace, if_due=True, writes=False)
            problems = [*goal_report.problems]
            problems += [
                f"{table.table}, {each.goal.name}: {each.note}"
                for table in goal_report.tables
                for each in table.goals
                if each.standing == "unchecked"
            ]
            # A lake's tables may have goals and no baselines, and then no scan sees it go down.
            asked = {table.source for table in goal_report.tables} & workspace.settings.lakes.keys()
            answered = {table.source for table in goal_report.tables if table.profiled_at}
            is_outage = bool(asked - answered)
        yield Pause(settings.sweep_seconds, next(iter(problems), None), is_outage)


def _follow_audit_trail(workspace: Workspace, source: Source, scan: BackgroundLoop) -> Steps:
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
                yield Pause(_AUDIT_POLL_SECONDS)
        yield Pause(workspace.settings.watch.scan_seconds)


def _discover(workspace: Workspace, scans: Sequence[BackgroundLoop]) -> Steps:
    interval = workspace.settings.watch.discover_seconds
    while True:
        stored = workspace.store.protection_map()
        is_usable = stored and stored.made_with == workspace.map_settings
        age = (datetime.now(UTC) - stored.discovered_at).total_seconds() if stored else 0
        if not (stored and is_usable and 0 <= age < interval):
            stored, age = discover(workspace), 0
            counts = {"models": len(stored.models), "tables": len(stored.tables)}
            log.info("Discovered", extra=counts)
            for scan in scans:
                scan.wake.set()
        # Another process may find a loss of cover, or end one, long before the next discovery.
        pause = min(interval - age, workspace.settings.watch.scan_seconds)
        yield Pause(pause, next(map(str, stored.lost), None))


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
        yield Pause(_TICK_SECONDS)


def _notify(workspace: Workspace) -> Steps:
    problem = None
    while True:
        result = notify(workspace)
        for line in result.done:
            log.info(line)
        if result.errors or problem:
            errors = [delivery.error for delivery in workspace.store.deliveries.unsent().values()]
            problem = next(filter(None, errors), None)
        yield Pause(_TICK_SECONDS, problem)
