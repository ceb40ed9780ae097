"""Keep the store from growing with time alone, and clear up after processes that were killed."""

from datetime import UTC, datetime, timedelta
from functools import partial

from backstay.checks.gates.kpi import MOST_BATCHES
from backstay.domain.errors import BackstayError
from backstay.settings import Settings
from backstay.tools.store.pruning import Pruning
from backstay.tools.system.temporary import remove_abandoned_folders
from backstay.workflows.service.background_loop import Pause, Steps, log
from backstay.workflows.workspace import Workspace

# For a pipeline that only another process's settings name: the most that `history` can be.
_LONGEST_HISTORY = 1000


def prune(workspace: Workspace, now: datetime | None = None) -> dict[str, int]:
    """Gives the number deleted of each kind. Safe beside any other work, and to run again."""
    settings, database = workspace.settings, workspace.store.database
    cutoff = (now or datetime.now(UTC)) - timedelta(days=settings.store.keep_days)
    old = Pruning(database, cutoff)
    remove_abandoned_folders()
    database.remove_stale_locks()
    return {
        "reports": old.reports(),
        "batches": old.batches(partial(_history, settings)),
        "messages": old.deliveries(),
        "events": old.events(),
        "model_calls": old.model_calls(),
        "checkpoints": old.checkpoints(),
    }


def prune_after_work(workspace: Workspace) -> None:
    """The work is done by now, so a failure here must not change its outcome."""
    try:
        prune(workspace)
    except BackstayError as error:
        workspace.say(f"Old records could not be deleted. {error}")


def prune_hourly(workspace: Workspace) -> Steps:
    while True:
        if any((deleted := prune(workspace)).values()):
            log.info("Pruned", extra=deleted)
        yield Pause(3600)


def _history(settings: Settings, name: str) -> int:
    if not (pipeline := settings.pipelines.get(name)):
        return _LONGEST_HISTORY
    return max(pipeline.history, MOST_BATCHES if pipeline.kpis else 0)
