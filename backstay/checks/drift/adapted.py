"""Recognise a view that is as it was, but for reading a drifted table through an adaptation."""

from collections.abc import Sequence
from functools import partial

from backstay.checks.drift.input_changes import InputChange
from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.checks.locked_tables import relations_in
from backstay.checks.sql_tree import (
    Node,
    SqlSyntaxError,
    column_name,
    columns_in,
    names,
    parse,
    print_statement,
    rewrite,
)
from backstay.domain.kind import Kind
from backstay.domain.schema import Expression, Relation, TableName

_OF_A_PLAIN_QUERY = {"target_list", "from_clause", "limit_option", "op"}
_ADAPTABLE = (Kind.COLUMN_RENAMED, Kind.TYPE_CHANGED)


def is_adapted(pinned: Relation, live: Relation, input_changes: Sequence[InputChange]) -> bool:
    """`input_changes` is all the drift upstream that the view mentions."""
    assert pinned.view and live.view
    outputs = [[(each.name, each.type) for each in side.columns] for side in (pinned, live)]
    is_restorable = all(
        each.kind in _ADAPTABLE and (each.renamed_to or each.restorable_as)
        for each in input_changes
    )
    if not (input_changes and is_restorable and outputs[0] == outputs[1]):
        return False
    drifted, unwrapped = {each.table for each in input_changes}, list[TableName]()
    try:
        (tree,) = parse(live.view.text)
        plain = rewrite(tree, partial(_unwrapped, input_changes, unwrapped))
        reads = sum(table in drifted for table in relations_in(plain))
        is_same = same_meaning(
            pinned.view, Expression(print_statement(plain)), KnownChanges(), "{}"
        )
    except SqlSyntaxError:
        return False
    return is_same and 0 < reads == len(unwrapped)


def _unwrapped(input_changes: Sequence[InputChange], found: list[TableName], node: Node) -> Node:
    """The table, in place of a query that only gives it its old names and types."""
    inner = node.get("range_subselect", {})
    query = inner.get("subquery", {}).get("select_stmt", {})
    sources = query.get("from_clause", [])
    if query.keys() != _OF_A_PLAIN_QUERY or sources[1:] or "range_var" not in sources[0]:
        return node
    table = {key: value for key, value in sources[0]["range_var"].items() if key != "alias"}
    name = TableName(table.get("schemaname", ""), table["relname"])
    own = [each for each in input_changes if each.table == name]
    if not (own and all(_restores(own, each["res_target"]) for each in query["target_list"])):
        return node
    found.append(name)
    is_own_name = inner["alias"] == {"aliasname": name.name}
    return {"range_var": table if is_own_name else table | {"alias": inner["alias"]}}


def _restores(input_changes: Sequence[InputChange], target: Node) -> bool:
    value = target["val"]
    name = target.get("name") or column_name(value)
    own = [each for each in input_changes if each.column == name]
    source = next((each.renamed_to for each in own if each.renamed_to), name)
    if columns_in(value) != {source}:
        return False
    if any(each.kind is Kind.TYPE_CHANGED for each in own):
        return "column_ref" not in value and _only_casts(value)
    return "column_ref" in value


def _only_casts(node: Node) -> bool:
    """Whatever conditions it has, it gives the column's own value or none."""
    ((kind, fields),) = node.items()
    if kind == "case_expr":
        results = [each["case_when"]["result"] for each in fields["args"]]
        return all(map(_only_casts, [*results, *filter(None, [fields.get("defresult")])]))
    if kind == "func_call" and names(fields["funcname"])[-1] == "timezone":
        return _only_casts(fields["args"][-1])
    if kind in ("type_cast", "collate_clause"):
        return _only_casts(fields["arg"])
    return kind == "column_ref" or (
        kind == "a_const" and not {"isnull", "boolval"}.isdisjoint(fields)
    )
