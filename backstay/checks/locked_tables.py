"""The tables that a repair's statements read or lock, besides the one that it repairs."""

from functools import lru_cache

from backstay.checks.sql_tree import Node, parse, walk
from backstay.domain.schema import TableName

_READS_EVERY_ROW = ("AT_AlterColumnType", "AT_AddConstraint", "AT_SetNotNull")


@lru_cache(maxsize=1)
def tables_held_by(script: str) -> tuple[set[TableName], bool]:
    """The relations, which may include views, and whether any rows are read under the lock."""
    held: list[TableName] = []
    views: dict[TableName, list[TableName]] = {}
    reads_rows = False
    for ((kind, fields),) in (statement.items() for statement in parse(script)):
        commands = {command["alter_table_cmd"]["subtype"] for command in fields.get("cmds", ())}
        if kind in ("view_stmt", "create_table_as_stmt"):
            (view,) = relations_in(fields.get("view") or fields["into"])
            views[view] = relations_in(fields["query"])
        elif kind in ("refresh_mat_view_stmt", "index_stmt") or commands & set(_READS_EVERY_ROW):
            held += relations_in(fields)
            reads_rows = True
        elif "AT_DropConstraint" in commands:
            held += relations_in(fields)
    for relation in held:
        held += views.pop(relation, [])
    return set(held), reads_rows


def relations_in(tree: Node | list[Node]) -> list[TableName]:
    named = (node for node in walk(tree) if {"schemaname", "relname"} <= node.keys())
    return [TableName(node["schemaname"], node["relname"]) for node in named]
