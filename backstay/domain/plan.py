"""A playbook rendered for one case, and what the validator may accept of it."""

from dataclasses import dataclass
from enum import StrEnum

from backstay.domain.finding import stable_id
from backstay.domain.schema import TableName


class Action(StrEnum):
    """The kinds of statement that a scope can allow."""

    SET_TIMEOUT = "set a timeout"
    RETYPE_COLUMN = "change a column's type"
    ADD_COLUMN = "add a column"
    RENAME_COLUMN = "rename a column"
    SET_NULLABILITY = "set or drop NOT NULL"
    SET_DEFAULT = "set or drop a default"
    ADD_CONSTRAINT = "add a constraint"
    ANALYZE = "analyze the table"
    REBUILD_VIEW = "rebuild a view"


@dataclass(frozen=True)
class ScopedView:
    name: TableName
    definition: str


@dataclass(frozen=True)
class Scope:
    """The objects and statement kinds that a script may touch.

    `views` and `defaults` hold pinned SQL: the only free-form expressions that may appear.
    """

    table: TableName
    actions: tuple[Action, ...] = ()
    views: tuple[ScopedView, ...] = ()
    defaults: tuple[str, ...] = ()


@dataclass(frozen=True)
class Violation:
    rule: str
    message: str


class HazardKind(StrEnum):
    UNCASTABLE_VALUES = "uncastable_values"
    DATA_NOT_RECOVERABLE = "data_not_recoverable"
    TIME_ZONE_ASSUMED = "time_zone_assumed"


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    message: str
    rows: int | None = None


@dataclass(frozen=True)
class Plan:
    playbooks: tuple[str, ...]
    summary: str
    scope: Scope
    findings: tuple[str, ...]
    statements: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    hazards: tuple[Hazard, ...] = ()

    @property
    def id(self) -> str:
        return stable_id(self.playbooks, self.findings, self.statements, self.steps)

    @property
    def script(self) -> str:
        return "".join(f"{statement};\n" for statement in self.statements)

    @property
    def status(self) -> str:
        if not self.statements:
            return "manual"
        return "hazardous" if self.hazards else "ready"
