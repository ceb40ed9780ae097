"""What a playbook is given, and how it renders SQL."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files

from psycopg import sql

from backstay.domain.evidence import Dependents
from backstay.domain.finding import Finding, Kind
from backstay.domain.plan import Plan
from backstay.domain.protection import Owner
from backstay.domain.schema import Column, Relation, TableName

SET_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '2s'"
RUN_IT = "Run the SQL in one transaction, as a role that owns the table and its views."


@dataclass(frozen=True)
class Situation:
    findings: tuple[Finding, ...]
    pinned: Relation
    live: Relation | None
    owners: tuple[Owner, ...] = ()
    dependents: Dependents = field(default_factory=Dependents)
    # The definitions, from before the drift, of the views that are safe to rebuild from them.
    pinned_views: Mapping[TableName, str] = field(default_factory=dict)

    @property
    def table(self) -> TableName:
        return self.pinned.name

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    def accept_command(self, *columns: str) -> str:
        options = [f"--column={column}" for column in columns]
        return shlex.join(["backstay", "accept", str(self.table), *options]) + " --reason '...'"


@dataclass(frozen=True)
class Playbook:
    name: str
    # Shown to the model, which chooses by it.
    purpose: str
    # None where the playbook does not apply.
    plan: Callable[[Situation], Plan | None]


def render(package: str, template: str, **parts: sql.Composable) -> str:
    text = files(package).joinpath(f"{template}.sql").read_text().strip()
    return sql.SQL(text).format(**parts).as_string()


def quoted(table: TableName) -> sql.Identifier:
    return sql.Identifier(table.schema, table.name)


def column_type(column: Column) -> sql.SQL:
    return sql.SQL(f"{column.type} COLLATE {column.collation}" if column.collation else column.type)


def set_default(table: TableName, column: Column) -> list[str]:
    if column.default is None:
        return []
    statement = sql.SQL("ALTER TABLE {} ALTER COLUMN {} SET DEFAULT {}").format(
        quoted(table), sql.Identifier(column.name), sql.SQL(column.default.text)
    )
    return [statement.as_string()]
