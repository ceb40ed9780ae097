"""The owners file: who is responsible for each contract."""

from dataclasses import dataclass
from datetime import date
from pathlib import PurePath

from backstay.checks.contracts.document import Value, read_document
from backstay.domain.contract import Clause, Contract, is_one_person


@dataclass(frozen=True)
class ContractOwners:
    clause: Clause
    owner: str | None
    backup: str | None


def read_owners(file: str, text: str) -> dict[str, ContractOwners]:
    """The keys are each contract's name, id or file, in lower case."""
    root, found = read_document(file, text), dict[str, ContractOwners]()
    if root and not root.is_mapping:
        raise root.mistake("write each contract's name, and below it `owner:` and `backup:`")
    for name, entry in root.entries.items():
        fields = entry.fields(("owner", "backup")) if entry.is_mapping else {"owner": entry}
        people = (_person(fields[key]) if key in fields else None for key in ("owner", "backup"))
        if name.lower() == "owner" and not all(root.entries.values()):
            raise entry.mistake("indent `owner:` below the name of its contract")
        if name.strip().lower() in found:
            raise entry.mistake(f"{name} is given twice")
        found[name.strip().lower()] = ContractOwners(entry.clause, *people)
    return found


def _person(given: Value) -> str | None:
    if not is_one_person(given.text):
        raise given.mistake(
            f"{given.key} takes one name, address or channel, with nothing beside it. To tell "
            "several people, name a route that has a channel for each"
        )
    return given.text or None


def owners_of(contract: Contract, owners: dict[str, ContractOwners]) -> ContractOwners | None:
    file = PurePath(contract.file).name
    names = (file, file.partition(".")[0], contract.name, contract.id)
    return next((owners[name.lower()] for name in names if name.lower() in owners), None)


def disagreement(contract: Contract, owners: ContractOwners, today: date) -> str | None:
    """The contract and the owners file can only disagree where both name someone."""
    for role, listed in [("owner", owners.owner), ("backup", owners.backup)]:
        named = [name for member in contract.holders(role, today) for name in member.names]
        if listed and named and not any(_is_same_person(listed, name) for name in named):
            return f"its {role} is {named[0]} in the contract, but {listed} in the owners file"
    return None


def _is_same_person(one: str, other: str) -> bool:
    """A user name and the address that starts with it are one person."""
    one, other = (name.lower().lstrip("@") for name in (one, other))
    return one == other or one.partition("@")[0] == other or other.partition("@")[0] == one
