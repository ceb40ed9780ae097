"""Compare SQL by what it means, not by how PostgreSQL happens to print it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any, TypeVar

from backstay.checks.sql_tree import (
    Node,
    SqlSyntaxError,
    column_name,
    columns_in,
    names,
    parse,
    rewrite,
)
from backstay.domain.schema import Expression, TableName

T = TypeVar("T")


@dataclass(frozen=True)
class KnownChanges:
    """Changes that a comparison ignores. Columns and tables go by their pinned names."""

    # Stamps compare only within one table of one database.
    trust_stamps: bool = False
    pinned_names: Mapping[str, str] = field(default_factory=dict)
    pinned_tables: Mapping[TableName, TableName] = field(default_factory=dict)
    pinned_labels: Mapping[str, str] = field(default_factory=dict)
    retyped: frozenset[str] = frozenset()
    # Columns on one side only. A select list may gain or lose the items that use them.
    one_sided: frozenset[str] = frozenset()
    # For a retyped column's own default, which does not mention the column.
    ignore_casts: bool = False


def same_stamp(pinned: Expression, live: Expression, known: KnownChanges) -> bool:
    return known.trust_stamps and pinned.stamp is not None and pinned.stamp == live.stamp


def same_meaning(
    pinned: Expression | None,
    live: Expression | None,
    known: KnownChanges,
    statement: str = "SELECT ({})",
) -> bool:
    """`statement` turns the fragment into something that parses."""
    if pinned is None or live is None:
        return pinned is live
    if same_stamp(pinned, live, known):
        return True
    try:
        before = meaning(statement.format(pinned.text), known, is_live=False)
        after = meaning(statement.format(live.text), known, is_live=True)
    except SqlSyntaxError:
        return pinned.text == live.text
    return bool(before == after)


def same_items(pinned: Sequence[T], live: Sequence[T], same: Callable[[T, T], bool]) -> bool:
    """Whether each item has its like on the other side, in any order."""
    none_went = all(any(same(old, new) for new in live) for old in pinned)
    return none_went and all(any(same(old, new) for old in pinned) for new in live)


def meaning(statement: str, known: KnownChanges, *, is_live: bool) -> Any:
    tree = tree_as_pinned(statement, known, is_live=is_live)
    return rewrite(tree, partial(_with_common_targets, known.one_sided))


def tree_as_pinned(statement: str, known: KnownChanges, *, is_live: bool) -> Any:
    """The parse tree, with names and types as they were before the known changes."""
    tree = rewrite(parse(statement), _as_any_version_prints_it)
    if is_live:
        tree = rewrite(tree, partial(_with_pinned_names, known))
    if known.ignore_casts or known.retyped & columns_in(tree):
        tree = rewrite(tree, partial(_without_incidental_casts, known.retyped))
    return tree


def _as_any_version_prints_it(node: Node) -> Node:
    cast = node.get("type_cast", {})
    if "a_array_expr" in cast.get("arg", {}) and cast["arg"]["a_array_expr"]:
        # A restore moves the cast of `ARRAY[...]::text[]` onto each element.
        element_type = {k: v for k, v in cast["type_name"].items() if k != "array_bounds"}
        elements = cast["arg"]["a_array_expr"]["elements"]
        cast_each = [{"type_cast": {"arg": item, "type_name": element_type}} for item in elements]
        return {"a_array_expr": {"elements": cast_each}}
    if node.get("bool_expr", {}).get("boolop") in ("AND_EXPR", "OR_EXPR"):
        # BETWEEN is stored as a nested AND, which a restore flattens.
        operator = node["bool_expr"]["boolop"]
        flat: list[Node] = []
        for operand in node["bool_expr"]["args"]:
            nested = operand.get("bool_expr", {})
            flat += nested["args"] if nested.get("boolop") == operator else [operand]
        return {"bool_expr": {"boolop": operator, "args": flat}}
    if len(node.get("from_clause", [])) == 1:
        # From version 16, a query over one table prints its columns unqualified.
        (source,) = node["from_clause"][0].values()
        qualifier = source.get("alias", {}).get("aliasname", source.get("relname"))
        unqualified: Node = rewrite(node, partial(_without_qualifier, qualifier))
        return unqualified
    return node


def _without_qualifier(qualifier: str | None, node: Node) -> Node:
    fields = node.get("column_ref", {}).get("fields", [])
    if len(fields) == 2 and names(fields)[0] == qualifier:
        return {"column_ref": {"fields": fields[1:]}}
    return node


def _with_pinned_names(known: KnownChanges, node: Node) -> Node:
    if (name := column_name(node)) and name != "*":
        *qualifiers, _ = names(node["column_ref"]["fields"])
        tables = {new.name: old.name for new, old in known.pinned_tables.items()}
        parts = [tables.get(part, part) for part in qualifiers]
        parts.append(known.pinned_names.get(name, name))
        return {"column_ref": {"fields": [{"string": {"sval": part}} for part in parts]}}
    if "relname" in node:
        live = TableName(node.get("schemaname", ""), node["relname"])
        if pinned := known.pinned_tables.get(live):
            return {**node, "schemaname": pinned.schema, "relname": pinned.name}
    for element in ("index_elem", "partition_elem"):
        if name := node.get(element, {}).get("name"):
            return {element: {**node[element], "name": known.pinned_names.get(name, name)}}
    label = node.get("a_const", {}).get("sval", {}).get("sval")
    if label in known.pinned_labels:
        return {"a_const": {"sval": {"sval": known.pinned_labels[label]}}}
    return node


def _without_incidental_casts(retyped: frozenset[str], node: Node) -> Node:
    """A new type changes the casts around its column, and around the constants that meet it."""
    if "a_const" in node:
        return {"constant": _constant_value(node["a_const"])}
    if "type_cast" in node:
        operand: Node = node["type_cast"]["arg"]
        if "constant" in operand or retyped & columns_in(operand):
            return operand
    return node


def _constant_value(constant: Node) -> str | Decimal | None:
    if constant.get("isnull"):
        return None
    ((kind, holder),) = constant.items()
    text = str(holder.get(kind, "" if kind == "sval" else 0))
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def _with_common_targets(one_sided: frozenset[str], node: Node) -> Node:
    if "target_list" not in node:
        return node
    targets = [target["res_target"] for target in node["target_list"]]
    kept = [
        (target.get("name") or column_name(target["val"]), target["val"])
        for target in targets
        if not one_sided & columns_in(target)
    ]
    return {**node, "target_list": kept}
