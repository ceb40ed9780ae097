"""The validator's rules for the statements that only an online repair has."""

from collections.abc import Iterator

from backstay.checks.sql_rebuilds import AllowedObjects, name_of, parts
from backstay.checks.sql_tree import Node, names, parse_expression, walk
from backstay.domain.online import is_spare
from backstay.domain.scope import Scope, Violation

_OF_A_PLAIN_UPDATE = {"relation", "target_list", "where_clause"}


def is_allowed(statement: Node, scope: Scope, allowed: AllowedObjects) -> bool:
    """If not, the usual rules judge it."""
    ((kind, fields),) = statement.items()
    relation, is_printed = (
        name_of(fields.get("relation", {})),
        repr([statement]) in allowed.definitions,
    )
    is_own = relation == parts(scope.table)
    match kind:
        case "create_function_stmt":
            return is_printed and _is_spare_in(scope, names(fields["funcname"]))
        case "drop_stmt" if fields["remove_type"] == "OBJECT_FUNCTION":
            functions = (names(each["object_with_args"]["objname"]) for each in fields["objects"])
            return all(_is_spare_in(scope, name) for name in functions)
        case "update_stmt":
            return is_own and _only_clears_spares(fields)
        case "rename_stmt" if fields["rename_type"] == "OBJECT_INDEX":
            return _is_spare_in(scope, relation)
        case "rename_stmt" if fields["rename_type"] == "OBJECT_TABCONSTRAINT":
            return is_own and is_spare(fields["subname"])
        case "alter_table_stmt":
            commands = [each["alter_table_cmd"] for each in fields["cmds"]]
            return is_own and all(
                each["subtype"] == "AT_ValidateConstraint" and is_spare(each["name"])
                for each in commands
            )
    return kind in ("comment_stmt", "grant_stmt") and is_printed


def columns_left_dropped(statements: list[Node]) -> Iterator[Violation]:
    """A column may go only if a spare one takes its name."""
    dropped: set[str] = set()
    for node in walk(statements):
        if node.get("subtype") == "AT_DropColumn" and not is_spare(node["name"]):
            dropped.add(node["name"])
        elif node.get("rename_type") == "OBJECT_COLUMN" and is_spare(node["subname"]):
            dropped.discard(node["newname"])
    for name in sorted(dropped):
        yield Violation("column_not_replaced", f"{name} is dropped, and nothing takes its place.")


def _is_spare_in(scope: Scope, name: list[str]) -> bool:
    return name[:-1] == [scope.table.schema] and is_spare(name[-1])


def _only_clears_spares(update: Node) -> bool:
    targets = [each["res_target"] for each in update["target_list"]]
    nodes = list(walk(update.get("where_clause")))
    calls = {tuple(names(node["funcname"])) for node in nodes if "funcname" in node}
    return (
        update.keys() == _OF_A_PLAIN_UPDATE
        and all(is_spare(t["name"]) and t["val"] == parse_expression("NULL") for t in targets)
        and calls <= {("num_nulls",), ("array_dims",)}
        and not any("sub_link" in node for node in nodes)
    )
