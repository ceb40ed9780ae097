"""What the contracts, together with the settings, say about one table."""

from collections.abc import Sequence
from contextlib import suppress

from backstay.checks.contracts.owners import owners_of
from backstay.domain.contract import ContractTable
from backstay.domain.errors import InputError, RefusedError
from backstay.domain.protection import Owner
from backstay.domain.quarantine import QuarantinePolicy, strictest
from backstay.domain.repair import Tier
from backstay.domain.schema import TableName
from backstay.tools.origin import Origin
from backstay.tools.postgres.catalog import Wanted, read_sightings
from backstay.tools.postgres.source import Source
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


def tiers_of(workspace: Workspace, origin: Origin, table: TableName) -> list[Tier]:
    """The tiers from the settings and the contracts. All apply, so the strictest one wins."""
    try:
        promised = [governed.tier for _, governed in governing(workspace, origin.name, table)]
    except InputError as error:
        raise RefusedError(f"The table's tier is unknown. {error}") from None
    return [origin.tier(table), *filter(None, promised)]


def require_changeable(workspace: Workspace, origin: Origin, table: TableName) -> None:
    # A URL that spells the host another way must not escape the settings.
    is_url = isinstance(origin, Source) and origin.name not in workspace.settings.sources
    for each in [origin, *(workspace.configured if is_url else ())]:
        if Tier.OBSERVE in tiers_of(workspace, each, table) and (
            each is origin or _database_of(each, table) & _database_of(origin, table)
        ):
            raise RefusedError(
                f"The tier of {table} is observe, so Backstay changes nothing there."
            )


def _database_of(origin: Origin, table: TableName) -> set[str]:
    """The server's id for the table's database. Empty if the source does not have the table."""
    if not isinstance(origin, Source):
        return set()
    with origin.reading() as connection:
        return {each.database for each in read_sightings(connection, Wanted([table]))}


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
            people += filter(None, [recipients.reachable_owner(workspace, found)])
    protection = workspace.store.protection_map()
    dataset = protection and protection.table(source, table)
    people = people or list(dataset.owners if dataset else ())
    return [*people, *others] or recipients.committee(workspace)
