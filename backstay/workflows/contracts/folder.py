"""The contracts' folder: its contracts, owners and suppressions, and where each table is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from backstay.checks.contracts.owners import ContractOwners, read_owners
from backstay.checks.contracts.suppressions_file import read_suppressions, unknown_rules
from backstay.checks.contracts.yaml_file import MistakeError
from backstay.domain.contract import Contract, ContractTable, Server
from backstay.domain.errors import InputError
from backstay.domain.schema import TableName
from backstay.domain.shape import Engine
from backstay.domain.suppression import Suppression
from backstay.settings import ContractSettings
from backstay.settings.files import read_text
from backstay.tools.contract_files import (
    contract_files,
    lint,
    load_suppressions,
    read_with,
    side_file,
    yaml_files,
)
from backstay.tools.data_source import DataSource
from backstay.tools.live.source import LiveSource
from backstay.tools.postgres.source import Source


@dataclass(frozen=True)
class LocatedContract:
    """A contract, with the source and the schema that it is about."""

    key: str
    contract: Contract
    source: DataSource | None = None
    schema: str = "public"
    # Why it has no source.
    skipped: str | None = None

    @property
    def homeless(self) -> str:
        return (
            f"{self.contract.file} does not say which source it is about. Under `servers`, give "
            "one of the source's type the name that the source has in the settings."
        )

    def governing(self, table: TableName) -> list[ContractTable]:
        spellings = {str(table).lower()}
        if self.schema.lower() == table.schema.lower():
            spellings.add(table.name.lower())
        return [t for t in self.contract.tables if t.table.replace('"', "").lower() in spellings]


@dataclass(frozen=True)
class ContractFolder:
    settings: ContractSettings

    @cached_property
    def contracts(self) -> dict[str, Contract]:
        """By their path within the folder. Raises if any has a mistake."""
        folder = self.settings.folder
        aside = {
            path.resolve() for path in (self.settings.owners, self.settings.suppressions) if path
        }
        files = [path for path in contract_files(folder) if path.resolve() not in aside]
        contracts = {path.relative_to(folder).as_posix(): lint(path) for path in files}
        if mistakes := [each.mistakes[0] for each in contracts.values() if each.mistakes]:
            listed = "; ".join(f"{note.clause}: {note.message}" for note in mistakes[:5])
            raise InputError(f"A contract does not parse. {listed}. See `backstay contract lint`.")
        return contracts

    def require_named_folder(self) -> None:
        if "folder" in self.settings.model_fields_set and not self.settings.folder.is_dir():
            raise InputError(f"The contracts' folder {self.settings.folder} does not exist.")

    def owners(self) -> dict[str, ContractOwners]:
        if path := self.settings.owners or side_file(self.settings.folder, "owners"):
            return read_with(read_owners, path)
        raise InputError(
            f"There is no owners file {self.settings.folder / 'owners.yaml'}. Write each "
            "contract's name in it, and below that `owner:` and `backup:`."
        )

    def suppressions(self) -> list[Suppression]:
        return load_suppressions(self.settings)

    def placed(self, sources: Sequence[DataSource]) -> list[LocatedContract]:
        return [_place(key, contract, sources) for key, contract in self.contracts.items()]


def lint_all(paths: Sequence[Path]) -> list[Contract]:
    """An owners or suppressions file is checked as what it is."""
    linted, once = [], cache(lint)
    for path in (file for p in paths for file in (yaml_files(p) if p.is_dir() else [p])):
        if not path.exists():
            raise InputError(f"There is no file {path}.")
        try:
            if path.stem.lower() == "owners":
                read_owners(str(path), read_text(path))
                linted.append(Contract(str(path)))
            elif path.stem.lower() == "suppressions":
                found = read_suppressions(str(path), read_text(path))
                notes = unknown_rules(found, map(once, contract_files(path.parent)))
                linted.append(Contract(str(path), notes=tuple(notes)))
            else:
                linted.append(once(path))
        except MistakeError as error:
            linted.append(Contract(str(path), notes=(error.note,)))
    if not linted:
        raise InputError(f"{paths[0]} holds no .yaml file.")
    return linted


def _place(key: str, contract: Contract, data_sources: Sequence[DataSource]) -> LocatedContract:
    """A contract's own host is never connected to: it only picks among the sources and lakes."""
    if not contract.is_in_force:
        return LocatedContract(key, contract, skipped=f"its status is {contract.status}")
    sources = [source for source in data_sources if isinstance(source, Source)]
    if not contract.servers and len(sources or data_sources) == 1:
        only = (sources or data_sources)[0]
        return LocatedContract(key, contract, only, only.default_schema)
    pairs = [(s, source) for s in contract.servers for source in data_sources if _suits(s, source)]
    fitting = [p for p in pairs if p[0].name.lower() == p[1].name] or [
        (server, source) for server, source in pairs if server.database == source.database
    ]
    is_expected = any(server.engine is Engine.POSTGRES for server in contract.servers)
    is_expected |= any(s.engine and isinstance(source, LiveSource) for s, source in pairs)
    if contract.servers and not (fitting or is_expected):
        why = (
            "none of its servers is PostgreSQL, or has the name of a source or lake in the settings"
        )
        return LocatedContract(key, contract, skipped=why)
    production = [p for p in fitting if (p[0].environment or "").lower().startswith("prod")]
    places = {(source.name, server.schema): source for server, source in production or fitting}
    if len(places) != 1:
        return LocatedContract(key, contract)
    ((_, schema), source) = places.popitem()
    return LocatedContract(key, contract, source, schema or source.default_schema)


def _suits(server: Server, source: DataSource) -> bool:
    """Trino reaches servers of many types, and ODCS has had one for Iceberg only since 3.2."""
    own = source.settings.engine if isinstance(source, Source | LiveSource) else None
    if own in (Engine.POSTGRES, Engine.MYSQL):
        return server.engine is own
    return server.engine not in (Engine.POSTGRES, Engine.MYSQL) or (
        server.name.lower() == source.name and own is not None
    )
