"""The files in the contracts' folder: contracts, owners and suppressions."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from backstay.domain.errors import InputError
from backstay.domain.suppression import Suppression
from backstay.settings import ContractSettings
from backstay.settings.files import read_text

if TYPE_CHECKING:
    from backstay.domain.contract import Contract

T = TypeVar("T")

_SUFFIXES = (".yaml", ".yml")
_SIDE_FILES = ("owners", "suppressions")


def yaml_files(folder: Path) -> list[Path]:
    # Kubernetes mounts a second copy of each file in a hidden folder.
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def contract_files(folder: Path) -> list[Path]:
    return [path for path in yaml_files(folder) if path.stem.lower() not in _SIDE_FILES]


def side_file(folder: Path, name: str) -> Path | None:
    found = [path for path in yaml_files(folder) if path.stem.lower() == name]
    if found[1:]:
        raise InputError(f"Both {found[0]} and {found[1]} exist. Make one file of them.")
    return next(iter(found), None)


def read_with(reader: Callable[[str, str], T], path: Path) -> T:
    from backstay.checks.contracts.yaml_file import MistakeError

    try:
        return reader(str(path), read_text(path))
    except MistakeError as error:
        raise InputError(f"{error}.") from None


def lint(path: Path) -> "Contract":
    from backstay.checks.contracts.reading import read_contract
    from backstay.domain.contract import Clause, Contract, Note, NoteKind

    try:
        return read_contract(str(path), read_text(path))
    except InputError as error:
        note = Note(NoteKind.MISTAKE, Clause(str(path), 1), str(error).rstrip("."))
        return Contract(str(path), notes=(note,))


def load_suppressions(settings: ContractSettings) -> list[Suppression]:
    if not (path := settings.suppressions or side_file(settings.folder, "suppressions")):
        return []
    from backstay.checks.contracts import suppressions_file
    from backstay.domain.contract import NoteKind

    found = read_with(suppressions_file.read_suppressions, path)
    if doubtful := list(filter(suppressions_file.may_be_misspelt, found)):
        contracts = map(lint, contract_files(settings.folder))
        for note in suppressions_file.unknown_rules(doubtful, contracts):
            if note.kind is NoteKind.MISTAKE:
                raise InputError(f"{note.clause}: {note.message}")
    return found


def suppressions_if_readable(
    settings: ContractSettings, say: Callable[[str], None] = lambda message: None
) -> list[Suppression]:
    """A mistake in the file must not stop a scan or a profile. It then hides nothing."""
    try:
        return load_suppressions(settings)
    except InputError as error:
        say(f"The suppressions file is not applied. {error}")
        return []
