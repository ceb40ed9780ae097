"""What a person decides about a case. Each decision records who made it, and why."""

from collections.abc import Callable

from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.history import Status
from backstay.domain.people import require_reason
from backstay.workflows.cases.stale_decisions import ShownState, require_as_seen
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.workspace import Workspace


def publish(
    workspace: Workspace, case_id: str, *, actor: str, reason: str, seen: ShownState | None = None
) -> tuple[Case, WriteBack]:
    """Raise the incident without the Reviewer's approval. The rejected fix stays out of it."""

    def change(case: Case) -> Case:
        if case.dataset is None or not workspace.has_catalog:
            raise RefusedError(
                f"{case.table} is on no model's lineage path, so there is no dataset to raise "
                "an incident on. Add it with `backstay link`, then run `backstay scan`."
            )
        return case.noting(actor, "published", reason).published()

    return _decide(workspace, case_id, reason, seen, change)


def close(
    workspace: Workspace,
    case_id: str,
    status: Status,
    *,
    actor: str,
    reason: str,
    seen: ShownState | None = None,
) -> tuple[Case, WriteBack]:
    """The baseline stays. A scan still reports the drift, but opens no new case on it."""
    return _decide(workspace, case_id, reason, seen, lambda case: case.moved(status, actor, reason))


def effect_of_closing(case: Case, status: Status) -> str:
    findings = f"{len(case.all_findings):,} finding{'s' * (len(case.all_findings) != 1)}"
    learns = any(f.kind.is_goal for f in case.all_findings) and status is Status.DISMISSED
    return (
        f"Case {case.id}, with {findings} on {case.table}, would be {status}, and cannot be "
        f"reopened.{' Backstay would learn that this is normal.' * learns}"
    )


def _decide(
    workspace: Workspace,
    case_id: str,
    reason: str,
    seen: ShownState | None,
    change: Callable[[Case], Case],
) -> tuple[Case, WriteBack]:
    def if_open(case: Case) -> Case:
        require_as_seen(workspace.store, seen)
        if not case.status.is_open:
            raise RefusedError(f"Case {case.id} is already {case.status}. {case.last_move}")
        return change(case)

    require_reason(reason)
    case = workspace.store.cases.update(case_id, if_open)
    written = write_back(workspace)
    return workspace.store.cases.get(case.id), written
