"""Whether a change of type only casts a column's values, or computes new ones."""

from backstay.checks.sql_tree import Node, column_name, names


def retypes(kind: str, fields: Node) -> dict[str, bool]:
    """Each column whose type a statement sets, and whether that is by a mere cast."""
    commands = fields.get("cmds", ()) if kind == "alter_table_stmt" else ()
    return {
        command["name"]: _is_cast(command["def"]["column_def"].get("raw_default"), command["name"])
        for command in (each["alter_table_cmd"] for each in commands)
        if command["subtype"] == "AT_AlterColumnType"
    }


def _is_cast(using: Node | None, column: str) -> bool:
    using = using and using.get("type_cast", {}).get("arg", using)
    # On the way, only text keeps every value: `a::int::float8` rounds.
    if using and (inner := using.get("type_cast")):
        kind = inner["type_name"]
        is_text = names(kind["names"])[-1] in ("text", "varchar") and "typmods" not in kind
        using = inner["arg"] if is_text else using
    return using is None or column_name(using) == column
