"""What the contracts, together with the settings, say about one table."""

from collections.abc import Sequence
from contextlib import suppress

from backstay.checks.contracts.owners import ContractOwners, owners_of
from backstay.domain.contract import ContractTable
from backstay.domain.errors import InputError
from backstay.domain.protection import Owner
from backstay.domain.quarantine import QuarantinePolicy, strictest
from backstay.domain.schema import TableName
from backstay.tools.channels import own_channels
from backstay.workflows.contracts.folder import ContractFolder, LocatedContract
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace


def governing(
    workspace: Workspace, source: str, table: TableName
) -> list[tuple[LocatedContract, ContractTable]]:
    """Raises if a contract has a mistake, since it might be about this table."""
    return [
        (placed, governed)
        for placed in ContractFolder(workspace.settings.contracts).placed(workspace.configured)
        if placed.source and placed.source.name == source
        for governed in placed.governing(table)
    ]


def handling_of(workspace: Workspace, source: str, table: TableName) -> QuarantinePolicy:
    return strictest([governed.handling for _, governed in governing(workspace, source, table)])


def owners_of_table(
    workspace: Workspace, source: str, table: TableName, others: Sequence[Owner] = ()
) -> list[Owner]:
    """Its contracts' owners, else its owners in DataHub, with the others. Else the committee."""
    people: list[Owner] = []
    with suppress(InputError):  # The watchdog reports a broken owners file.
        for placed, _ in governing(workspace, source, table):
            found = owners_of(
                placed.contract, ContractFolder(workspace.settings.contracts).owners()
            )
            people += filter(None, [reachable_owner(workspace, found)])
    protection = workspace.store.protection_map()
    dataset = protection and protection.table(source, table)
    people = people or list(dataset.owners if dataset else ())
    return [*people, *others] or recipients.committee(workspace)


def reachable_owner(workspace: Workspace, contract_owners: ContractOwners | None) -> Owner | None:
    """The owner, or the backup if only the backup has a channel."""
    if not (contract_owners and contract_owners.owner):
        return None
    people = list(map(Owner.called, filter(None, [contract_owners.owner, contract_owners.backup])))
    settings = workspace.settings.notifications
    return next((each for each in people if own_channels(settings, each)), people[0])
