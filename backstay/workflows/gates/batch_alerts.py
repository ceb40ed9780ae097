"""The case of a batch that is held, and the notifications about it."""

from dataclasses import replace

from backstay.checks.contracts.owners import owners_of
from backstay.domain.batch import Batch, BatchVerdict
from backstay.domain.checker import Checker
from backstay.domain.contract import Move
from backstay.domain.errors import InputError
from backstay.domain.finding import stable_id
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.kind import Check
from backstay.domain.notification import Notification
from backstay.domain.protection import Owner
from backstay.domain.schema import TableName
from backstay.workflows.cases.reconcile import close, reconcile_rows
from backstay.workflows.contracts.folder import ContractFolder, LocatedContract
from backstay.workflows.contracts.table_policy import reachable_owner
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

_UNCHECKED = ", as it could not be checked"


def with_case(workspace: Workspace, batch: Batch, place: tuple[str, TableName]) -> Batch:
    if not batch.blocking:
        close_cases(workspace, batch, BACKSTAY)
        return batch
    # Its incident belongs on the table whose readers now wait.
    findings = [result.finding for result in batch.blocking]
    checker = Checker(Check.GATE, batch.name)
    case = reconcile_rows(workspace.store, place, checker, findings, batch.headline)
    return replace(batch, case=case.id)


def close_cases(workspace: Workspace, batch: Batch, actor: str) -> None:
    for case in workspace.store.cases.current_about(Checker(Check.GATE, batch.name)):
        close(workspace.store, case, case.found_by, Status.RESOLVED, batch.headline, actor)


def with_alerts(
    workspace: Workspace, batch: Batch, library: ContractFolder, applied: list[LocatedContract]
) -> Batch:
    loud = batch.blocking + [result for result in batch.enforced if result.move is Move.WARN]
    if not loud:
        return batch
    people = list[Owner]()
    try:
        owners = library.owners() if applied else {}
        named = (owners_of(each.contract, owners) for each in applied)
        people += filter(None, (reachable_owner(workspace, each) for each in named))
    except InputError as error:  # The verdict must not depend on who can be told.
        batch = replace(batch, notes=(*batch.notes, str(error)))
    people = people or recipients.committee(workspace)
    lines = [f"{result} ({result.move})" for result in loud]
    if batch.blocking:
        people += recipients.named(workspace, workspace.settings.pipelines[batch.pipeline].waiting)
        lines.insert(0, "It has not been published. Its readers still get the last good data.")
    is_unchecked = batch.exit_code == 3
    ending = _UNCHECKED if is_unchecked else "" if batch.blocking else ", with warnings"
    notification = Notification(
        batch.headline.rstrip(".") + ending,
        tuple(lines),
        batch.verdict is BatchVerdict.QUARANTINED,
        f"batch?{batch.query}",
        "backstay batches",
    )
    topic, earlier = stable_id(batch.name), list(batch.deliveries)
    if batch.blocking and batch.case:
        # That it is held is news, also to someone who has had a warning about it.
        # So is an outage to someone who knows of bad rows, and the other way round.
        topic = batch.case
        earlier = [
            number
            for number, each in workspace.store.deliveries.of_case(topic).items()
            if bool(each.notification and each.notification.title.endswith(_UNCHECKED))
            == is_unchecked
        ]
    untold = recipients.not_yet_told(workspace, people, earlier)
    numbers = recipients.post(workspace, topic, untold, notification)
    return replace(batch, deliveries=(*batch.deliveries, *numbers))
