"""The watchdog as a loop of the service."""

from datetime import UTC, datetime

from backstay.checks.contracts.zones import zone_named
from backstay.domain.contract import LandedBy
from backstay.workflows.contracts.watchdog import watchdog
from backstay.workflows.service.background_loop import Pause, Steps, log
from backstay.workflows.workspace import Workspace

# A run that has stopped may have read every table first, so it is not repeated at once.
_RETRY_FACTOR = 20


def run_watchdog_daily(workspace: Workspace) -> Steps:
    """The store has the time of the last run, so one late run makes up for any missed days."""
    settings, store = workspace.settings, workspace.store
    assert settings.contracts.daily_at
    daily = LandedBy(settings.contracts.daily_at, zone_named(settings.contracts.time_zone) or UTC)
    while True:
        with store.lock("mornings"):
            last, report = store.reports.last_scheduled_at(), None
            if not last or last < daily.last_deadline(datetime.now(UTC)):
                report, _ = watchdog(workspace, is_scheduled=True)
        if report and report.stop:
            yield Pause(_RETRY_FACTOR * settings.watch.retry_seconds, report.headline)
            continue
        if report:
            log.info(report.headline, extra={"report": report.id})
        yield Pause(settings.watch.retry_seconds)
