"""What the validator may accept of a script, and what it objects to."""

from dataclasses import dataclass
from enum import StrEnum

from backstay.domain.schema import ObjectKind, TableName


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
    # Only a playbook may ask for these.
    SET_TIME_ZONE = "set the time zone"
    RENAME_TABLE = "rename or move the table"
    WRAP_VALUES = "take values out of JSON, bytes or an array, or put them back"
    DROP_COLUMN = "drop a column"
    SWITCH_COLUMNS = "fill a spare column, and put it in another's place"


@dataclass(frozen=True)
class ScopedObject:
    kind: ObjectKind
    on: TableName
    name: str = ""


@dataclass(frozen=True)
class Scope:
    """The objects and statement kinds that a script may touch.

    `definitions` and `defaults` hold SQL that the catalog printed: the only free-form expressions
    that may appear.
    """

    table: TableName
    actions: tuple[Action, ...] = ()
    # Other names that the table has before or while it is renamed.
    aliases: tuple[TableName, ...] = ()
    # What may be dropped and created again.
    objects: tuple[ScopedObject, ...] = ()
    definitions: tuple[str, ...] = ()
    defaults: tuple[str, ...] = ()
    enums: tuple[str, ...] = ()
    # Partitions and inheritance children whose defaults may be set one by one.
    children: tuple[TableName, ...] = ()


@dataclass(frozen=True)
class Violation:
    rule: str
    message: str
