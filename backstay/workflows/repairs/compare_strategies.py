"""Rehearse the plans that the agents did not choose. It comes after their verdict is out."""

from contextlib import suppress

from backstay.domain.errors import UnavailableError
from backstay.domain.history import Status
from backstay.tools.data_source import DataSource
from backstay.workflows.repairs.plan import record
from backstay.workflows.repairs.tools_for_case import case_tools
from backstay.workflows.workspace import Workspace


def compare_strategies(workspace: Workspace, case_id: str, source: DataSource) -> None:
    case = workspace.store.cases.get(case_id)
    chosen = case.investigation.plan
    if (
        case.status not in (Status.REVIEWED, Status.ESCALATED)
        or not chosen
        or chosen.is_unrehearsed
    ):
        return
    with suppress(UnavailableError):  # `backstay plan` tries again.
        for plan in case_tools(workspace, source, case).alternatives(chosen):
            if not plan.is_unrehearsed:
                record(workspace.store, case, plan, is_alternative=True)
