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
        return {use.column for use in view.uses if use.table == self.table}


def reading(shapes: Iterable[tuple[OldShape, Dependent | None]], definition: str) -> str:
    """Each shape comes with the view as its own table knows it. Raises SqlSyntaxError."""
    (statement,) = (original,) = parse(definition)
    for shape, view in shapes:
        if view and shape.is_seen_by(view):
            statement = rewrite(statement, partial(_with_query, shape, shape.used_by(view)))
        if view and shape.enums:
            statement = rewrite(
                statement, partial(_with_text, list(map(_name, shape.enums.values())))
            )
    return definition if statement == original else print_statement(statement)


def ordered_by_label(shape: OldShape, definition: str) -> set[str]:
    """The enum columns whose order it may rely on. As text they would sort another way."""

    def orders(node: Node) -> bool:
        called = node.get("a_expr", {}).get("name") or node.get("func_call", {}).get("funcname", [])
        return "sort_by" in node or "min_max_expr" in node or bool(_ORDERINGS & set(names(called)))

    nodes = filter(orders, walk(parse(definition))) if shape.enums else ()
    return {name for node in nodes for name in columns_in(node) if name in shape.enums}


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
