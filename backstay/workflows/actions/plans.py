"""Which executor runs a stored plan, and how plans are settled after a crash."""

from contextlib import suppress

from backstay.domain.action import ChangeSchema, SetAside, action_of
from backstay.domain.errors import UnavailableError
from backstay.domain.repair import Repair
from backstay.tools.data_source import DataSource
from backstay.workflows.actions.executor import PlanExecutor
from backstay.workflows.actions.quarantine import QuarantineExecutor
from backstay.workflows.actions.schema_change import SchemaExecutor
from backstay.workflows.workspace import Workspace

_EXECUTORS = {ChangeSchema: SchemaExecutor, SetAside: QuarantineExecutor}


def executor_for(workspace: Workspace, source: DataSource, repair: Repair) -> PlanExecutor:
    executor: PlanExecutor = _EXECUTORS[type(action_of(repair.plan))](workspace, source, repair)
    return executor


def settle_plans(workspace: Workspace, source: DataSource) -> None:
    """Those whose process is gone. One that cannot be settled now is left for the next run."""
    store = workspace.store
    for repair in store.repairs.in_flight(source.name):
        with suppress(UnavailableError), store.lock(f"plan-{repair.id}", wait=False):
            executor_for(workspace, source, store.repairs.get(repair.id)).settle()
