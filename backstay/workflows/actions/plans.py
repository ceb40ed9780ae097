"""Which executor runs a stored plan, and how plans are settled after a crash."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from backstay.domain.action import (
    ChangeOnline,
    ChangeSchema,
    LearnAsNormal,
    OfferPatch,
    SetAside,
    action_of,
)
from backstay.domain.errors import UnavailableError
from backstay.domain.repair import Repair
from backstay.tools.data_source import DataSource
from backstay.workflows.actions.executor import PlanExecutor
from backstay.workflows.actions.learning import LearningExecutor
from backstay.workflows.actions.online_change import OnlineExecutor
from backstay.workflows.actions.patch_offer import PatchExecutor
from backstay.workflows.actions.quarantine import QuarantineExecutor
from backstay.workflows.actions.schema_change import SchemaExecutor
from backstay.workflows.workspace import Workspace

_EXECUTORS: dict[type, Callable[[Workspace, Any, Repair], PlanExecutor]] = {
    ChangeSchema: SchemaExecutor,
    ChangeOnline: OnlineExecutor,
    OfferPatch: PatchExecutor,
    SetAside: QuarantineExecutor,
    LearnAsNormal: LearningExecutor,
}


def executor_for(workspace: Workspace, source: DataSource, repair: Repair) -> PlanExecutor:
    return _EXECUTORS[type(action_of(repair.plan))](workspace, source, repair)


def settle_plans(workspace: Workspace, source: DataSource) -> None:
    """Those whose process is gone. One that cannot be settled now is left for the next run."""
    store = workspace.store
    for repair in store.repairs.in_flight(source.name):
        with suppress(UnavailableError), store.lock(f"plan-{repair.id}", wait=False):
            executor_for(workspace, source, store.repairs.get(repair.id)).settle()
