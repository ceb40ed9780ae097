"""A query that reads a table as it was, and views that read that query in the table's place."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from backstay.checks.sql_tree import (
    Node,
    columns_in,
    names,
    parse,
    parse_expression,
    print_statement,
    rewrite,
    walk,
)
from backstay.domain.finding import stable_id
from backstay.domain.schema import Dependent, TableName
from backstay.playbooks.statements import quoted

_ORDERINGS = {"<", "<=", ">", ">=", "BETWEEN", "NOT BETWEEN", "min", "max"}
# Expressions that give no label, whatever they read.
_NO_LABEL = {"a_expr", "bool_expr", "null_test", "type_cast"}


@dataclass(frozen=True)
class OldShape:
    # The table's name as it was, and as it is.
    table: TableName
    live_name: TableName
    # Each column that it still has, by its old name and in the old order, as SQL on the table.
    values: Mapping[str, str]
    changed: frozenset[str]
    # By column: an enum that no longer has the old labels, so that the column is given as text.
    enums: Mapping[str, str] = field(default_factory=dict)
    # The columns of its primary key.
    key: tuple[str, ...] = ()

    @property
    def mark(self) -> str:
        return stable_id(str(self.table), list(self.values.items()))[:8]

    def query(self, table: str, only: Collection[str | None] | None = None) -> str:
        """A view that names all the columns would keep the producer from altering any of them."""
        listed = [
            value if value == quoted(name) else f"{value} AS {quoted(name)}"
            for name, value in self.values.items()
            if only is None or None in only or name in only
        ]
        return "SELECT\n    {}\nFROM {}".format(",\n    ".join(listed), table)

    def is_seen_by(self, view: Dependent) -> bool:
        used = self.used_by(view)
        return bool(used and (self.table != self.live_name or used & {None, *self.changed}))

    def used_by(self, view: Dependent) -> set[str | None]:
        used = {use.column for use in view.uses if use.table == self.table}
        # PostgreSQL records no use of a whole row, if the view names any column besides.
        return used | {None} if used and ".*" in view.definition else used


def reading(shapes: Iterable[tuple[OldShape, Dependent | None]], definition: str) -> str:
    """Each shape comes with the view as its own table knows it. Raises SqlSyntaxError."""
    (statement,) = (original,) = parse(definition)
    for shape, view in shapes:
        if view and shape.is_seen_by(view):
            statement = rewrite(statement, partial(_with_groups, shape))
            # The record of its uses is the table's, and may be older than the definition.
            used = shape.used_by(view) | (columns_in(original) & shape.values.keys())
            statement = rewrite(statement, partial(_with_query, shape, used))
        if view and shape.enums:
            statement = rewrite(
                statement, partial(_with_text, list(map(_name, shape.enums.values())))
            )
    return definition if statement == original else print_statement(statement)


def relies_on_label_order(shape: OldShape, queries: Mapping[str, str]) -> list[str]:
    """Which of the table's readers may. As text, the labels would sort in another way."""
    if not shape.enums:
        return []
    trees = {name: list(walk(parse(text))) for name, text in queries.items()}
    targets = [
        node["res_target"] for nodes in trees.values() for node in nodes if "res_target" in node
    ]
    carriers, enums = set(shape.enums), list(map(_name, shape.enums.values()))
    # The column may go on under other names.
    while aliases := {
        each["name"]
        for each in targets
        if "name" in each and each["name"] not in carriers and columns_in(each) & carriers
        if _NO_LABEL.isdisjoint(each["val"])
    }:
        carriers |= aliases

    def orders(node: Node) -> bool:
        called = node.get("a_expr", {}).get("name") or node.get("func_call", {}).get("funcname", [])
        if not ("sort_by" in node or "min_max_expr" in node or _ORDERINGS & set(names(called))):
            return False
        types = (names(each["type_name"]["names"]) for each in walk(node) if "type_name" in each)
        return bool(columns_in(node) & carriers) or any(each in enums for each in types)

    return [name for name, nodes in trees.items() if any(map(orders, nodes))]


def _with_groups(shape: OldShape, node: Node) -> Node:
    """Grouping by a table's key allows its other columns, but grouping by a query's does not."""
    for source in walk(node.get("from_clause", [])) if shape.key and "group_clause" in node else ():
        table = source.get("range_var", {})
        if (table.get("schemaname"), table.get("relname")) != (
            shape.table.schema,
            shape.table.name,
        ):
            continue
        alias = table.get("alias", {}).get("aliasname", shape.table.name)
        grouped, used = (_columns_of(alias, tree) for tree in (node["group_clause"], node))
        if grouped.keys() >= set(shape.key):
            more = [used[name] for name in used if name in shape.values and name not in grouped]
            node = node | {"group_clause": [*node["group_clause"], *more]}
    return node


def _columns_of(alias: str, tree: Node | list[Node]) -> dict[str, Node]:
    references = ((names(n["column_ref"]["fields"]), n) for n in walk(tree) if "column_ref" in n)
    return {parts[-1]: node for parts, node in references if parts[:-1] in ([], [alias])}


def _with_query(shape: OldShape, used: set[str | None], node: Node) -> Node:
    table = node.get("range_var", {})
    if (table.get("schemaname"), table.get("relname")) != (shape.table.schema, shape.table.name):
        return node
    alias = table.get("alias") or {"aliasname": shape.table.name}
    source = "ONLY " * (not table.get("inh")) + quoted(shape.live_name)
    (query,) = parse(shape.query(source, None if "colnames" in alias else used))
    return {"range_subselect": {"subquery": query, "alias": alias}}


def _with_text(enums: list[list[str]], node: Node) -> Node:
    cast = node.get("type_cast")
    if not cast or names(cast["type_name"]["names"]) not in enums:
        return node
    as_text = cast["type_name"] | {"names": [{"string": {"sval": "text"}}]}
    return {"type_cast": cast | {"type_name": as_text}}


def _name(enum: str) -> list[str]:
    return names(parse_expression(f"NULL::{enum}")["type_cast"]["type_name"]["names"])
