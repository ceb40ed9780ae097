"""Whether a change of type only casts a column's values, or computes new ones."""

from enum import Enum, auto

from backstay.checks.sql_tree import Node, column_name, names
from backstay.checks.wrappings import wraps


class Using(Enum):
    """What the USING clause of a change of type does to each value."""

    CASTS = auto()
    WRAPS = auto()
    COMPUTES = auto()


def retypes(kind: str, fields: Node) -> dict[str, Using]:
    """Each column whose type a statement sets, and how."""
    commands = fields.get("cmds", ()) if kind == "alter_table_stmt" else ()
    return {
        command["name"]: _using(command["def"]["column_def"].get("raw_default"), command["name"])
        for command in (each["alter_table_cmd"] for each in commands)
        if command["subtype"] == "AT_AlterColumnType"
    }


def _using(using: Node | None, column: str) -> Using:
    using = using and using.get("type_cast", {}).get("arg", using)
    # On the way, only text keeps every value: `a::int::float8` rounds.
    if using and (inner := using.get("type_cast")):
        kind = inner["type_name"]
        is_text = names(kind["names"])[-1] in ("text", "varchar") and "typmods" not in kind
        using = inner["arg"] if is_text else using
    if using is None or column_name(using) == column:
        return Using.CASTS
    return Using.WRAPS if wraps(using, column) else Using.COMPUTES
