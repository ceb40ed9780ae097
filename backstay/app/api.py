"""The gates, for a task in Airflow, Dagster or any other Python program.

Every command imports this, so it imports the rest only when it is called.
"""

from dataclasses import dataclass
from pathlib import Path

from backstay.domain.errors import RefusedError


@dataclass(frozen=True)
class GateOutcome:
    pipeline: str
    batch: str
    # RELEASED, PENDING_REVIEW or QUARANTINED.
    verdict: str
    # The data is late, and another try may pass.
    retry: bool
    # A line for each result that holds the batch.
    reasons: tuple[str, ...]


class BatchHeldError(RefusedError):
    """The batch is QUARANTINED or PENDING_REVIEW, and must not be published."""

    def __init__(self, outcome: GateOutcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        held = self.outcome
        return "\n".join([f"Batch {held.pipeline}/{held.batch} is {held.verdict}.", *held.reasons])


def gate(pipeline: str, batch: object, *, settings: str | Path | None = None) -> GateOutcome:
    """Returns if the batch is RELEASED. Raises BatchHeldError if not, which fails the task."""
    from backstay.settings import load_settings
    from backstay.workflows.gates.gate import gate as judge
    from backstay.workflows.service.retention import prune_after_work
    from backstay.workflows.workspace import Workspace

    workspace = Workspace(load_settings(Path(settings) if settings else None))
    found, written = judge(workspace, pipeline, "" if batch is None else str(batch))
    for problem in (found.headline, *found.notes, *written.problems):
        workspace.say(problem)
    prune_after_work(workspace)
    reasons = tuple(map(str, found.blocking))
    outcome = GateOutcome(found.pipeline, found.id, found.verdict.value, found.wants_retry, reasons)
    if reasons:
        raise BatchHeldError(outcome)
    return outcome
