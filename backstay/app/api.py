"""The gates, for a task in Airflow, Dagster or any other Python program."""

from pathlib import Path

from backstay.domain.batch import Batch
from backstay.domain.errors import RefusedError
from backstay.settings import load_settings
from backstay.workflows import gate as gates
from backstay.workflows.workspace import Workspace


class BatchHeldError(RefusedError):
    """The batch is QUARANTINED or PENDING_REVIEW, and must not be published."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.batch = batch

    def __str__(self) -> str:
        return "\n".join([self.batch.headline, *map(str, self.batch.holding)])


def gate(pipeline: str, batch: object, *, settings: str | Path | None = None) -> Batch:
    """Gives the batch if it is RELEASED. Raises BatchHeldError if not, which fails the task."""
    workspace = Workspace(load_settings(Path(settings) if settings else None))
    found, written = gates.gate(workspace, pipeline, str(batch))
    for problem in (found.headline, *found.notes, *written.problems):
        workspace.say(problem)
    if found.holding:
        raise BatchHeldError(found)
    return found
