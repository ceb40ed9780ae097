"""Which table columns a query computes each output from, and which decide its rows.

Unlike a catalog's column lineage this counts filters, joins and groups, so it can prove that a
column is unused. It gives no answer for a query that it cannot follow to the end.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from backstay.checks.query_scope import (
    ColumnRead,
    Columns,
    ColumnsOf,
    FromItem,
    QueryLineage,
    Scope,
    UnclearError,
    Value,
    combined,
    either,
)
from backstay.checks.sql_tree import Node, column_name, names, walk
from backstay.domain.finding import stable_id
from backstay.domain.schema import ColumnUse, TableName

__all__ = ["QueryLineage", "Value", "query_lineage", "type_key"]

# In a select list, these give several rows for one.
_RETURNS_ROWS = re.compile(
    r"unnest|generate_\w+|regexp_matches|\w+_to_table|jsonb_path_query(_tz)?"
    r"|jsonb?_(each|array_elements|object_keys|\w+_recordset)\w*"
)
_HANDLED_APART = ("target_list", "from_clause", "with_clause", "larg", "rarg", "values_lists")


def query_lineage(statement: Node, columns_of: ColumnsOf = lambda _: None) -> QueryLineage | None:
    scope = Scope(columns_of, {})
    try:
        found = _select(statement["select_stmt"], scope)
    except (UnclearError, KeyError, RecursionError):
        return None
    has_own_function = any(map(_is_own_function, walk(statement)))
    return replace(found, has_own_function=has_own_function, joins=tuple(scope.joins))


def type_key(cast: Node) -> str:
    return stable_id(cast["type_cast"]["type_name"])


def _select(select: Node, scope: Scope) -> QueryLineage:
    common = select.get("with_clause", {})
    if common.get("recursive"):
        raise UnclearError
    for cte in (item["common_table_expr"] for item in common.get("ctes", ())):
        found = _select(cte["ctequery"]["select_stmt"], scope)
        found = replace(found, columns=_renamed(found.columns, cte.get("aliascolnames", [])))
        scope = replace(scope, named={**scope.named, cte["ctename"]: found})
    clauses = {key: value for key, value in select.items() if key not in _HANDLED_APART}
    if "larg" in select:
        return _set_operation(select, clauses, scope)
    if "values_lists" in select:
        value = _expression([select["values_lists"], clauses], scope)
        width = len(select["values_lists"][0]["list"]["items"])
        columns = ((f"column{n}", combined(n, [value])) for n in range(1, width + 1))
        return QueryLineage(tuple(columns), value)

    sources: list[FromItem] = []
    items = select.get("from_clause", [])
    is_single = len(items) == 1 and "join_expr" not in items[0]
    deciding = [_from_item(item, sources, scope, is_single) for item in items]
    scope = scope.within(sources)
    targets = [item["res_target"] for item in select.get("target_list", ())]
    outputs = tuple(column for target in targets for column in _target(target, scope, items))
    deciding += [_expression(target["val"], scope) for target in targets if _multiplies(target)]
    deciding += _clauses(clauses, outputs, scope)
    # A query that only passes on the rows of another has the same rows as that one.
    rows = deciding[0] if len(deciding) == 1 else combined("rows", deciding)
    columns = ((name, _over(rows, value, sources)) for name, value in outputs)
    return QueryLineage(tuple(columns), rows)


def _set_operation(select: Node, clauses: Node, scope: Scope) -> QueryLineage:
    left, right = _select(select["larg"], scope), _select(select["rarg"], scope)
    if len(left.columns) != len(right.columns):
        raise UnclearError
    pairs = zip(left.columns, right.columns, strict=True)
    columns = tuple((name, combined("either", [a, b])) for (name, a), (_, b) in pairs)
    deciding = [left.rows, right.rows, *_clauses(clauses, columns, scope.within([]))]
    if not (select["op"] == "SETOP_UNION" and select.get("all")):
        deciding += [value for _, value in columns]
    return QueryLineage(columns, combined([select["op"], select.get("all")], deciding))


def _clauses(clauses: Node, outputs: Columns, scope: Scope) -> Iterator[Value]:
    """WHERE, GROUP BY, ORDER BY and the rest. Some may name an output, or give its position."""
    for key, clause in clauses.items():
        if key in ("op", "all") or clause == "LIMIT_OPTION_DEFAULT":
            continue
        if clause == [{}]:  # A plain DISTINCT.
            yield combined(key, [value for _, value in outputs])
        elif key in ("group_clause", "sort_clause", "distinct_clause"):
            for item in clause:
                order = {k: v for k, v in item.get("sort_by", {}).items() if k != "node"}
                term = item["sort_by"]["node"] if "sort_by" in item else item
                yield combined([key, order], _term(term, outputs, scope))
        else:
            yield combined(key, [_expression(clause, scope)])


def _term(term: Node, outputs: Columns, scope: Scope) -> list[Value]:
    if position := term.get("a_const", {}).get("ival", {}).get("ival"):
        if not 0 < position <= len(outputs):
            raise UnclearError
        return [outputs[position - 1][1]]
    if "grouping_set" in term:
        inner = term["grouping_set"].get("content", ())
        return [combined(term["grouping_set"]["kind"], _term(t, outputs, scope)) for t in inner]
    if len(term.get("column_ref", {}).get("fields", ())) == 1:
        name = column_name(term)
        found = [value for own, value in outputs if own == name] + scope.lookup(name or "")
        return list(dict.fromkeys(found)) or [_expression(term, scope)]
    return [_expression(term, scope)]


def _from_item(item: Node, sources: list[FromItem], scope: Scope, is_single: bool) -> Value:
    """Adds the item's sources, and gives what decides its rows."""
    ((kind, node),) = item.items()
    if kind == "join_expr":
        if node.get("is_natural") or "alias" in node or "join_using_alias" in node:
            raise UnclearError
        start = len(sources)
        sides = [_from_item(node[side], sources, scope, False) for side in ("larg", "rarg")]
        using = names(node.get("using_clause", []))
        keys = [value for name in using for each in sources[start:] for value in each.find(name)]
        condition = _expression(node.get("quals"), scope.within(sources[start:]))
        scope.joins.append(tuple(_join_keys(node, scope.within(sources[start:]))))
        return combined(node["jointype"], [*sides, *keys, condition])
    alias = node.get("alias", {})
    place = None if is_single else len(sources)
    lateral = scope.within(list(sources))
    if kind == "range_function":
        call = _expression({key: part for key, part in node.items() if key != "alias"}, lateral)
        listed = names(alias.get("colnames", []))

        def result(name: str) -> Value:
            return combined([place, listed.index(name) if name in listed else name], [call])

        sources.append(FromItem(alias.get("aliasname", ""), (), result))
        return call
    if kind == "range_subselect":
        query = _select(node["subquery"]["select_stmt"], lateral if node.get("lateral") else scope)
    elif kind != "range_var":
        raise UnclearError
    elif "schemaname" in node:
        sources.append(_table(node, scope, place))
        return Value(stable_id(node["schemaname"], node["relname"], node.get("inh")))
    else:
        query = scope.named[node["relname"]]
    columns = tuple((name, _at(place, value)) for name, value in query.columns)
    name = alias.get("aliasname", node.get("relname", ""))
    sources.append(FromItem(name, _renamed(columns, alias.get("colnames", []))))
    return query.rows


def _join_keys(join: Node, scope: Scope) -> Iterator[tuple[ColumnUse, ColumnUse]]:
    pairs = [scope.lookup(name)[-2:] for name in names(join.get("using_clause", []))]
    for test in (part["a_expr"] for part in walk(join.get("quals", {})) if "a_expr" in part):
        sides = [test.get(side, {}) for side in ("lexpr", "rexpr")]
        if names(test["name"]) == ["="] and all(map(column_name, sides)):
            with suppress(UnclearError):  # It is in a subquery, with names of its own.
                pairs.append([_expression(side, scope) for side in sides])
    for pair in pairs:
        if len(pair) == 2 and all(value.is_bare for value in pair):
            left, right = (next(iter(value.uses)) for value in pair)
            yield left, right


def _table(node: Node, scope: Scope, place: int | None) -> FromItem:
    table, alias = TableName(node["schemaname"], node["relname"]), node.get("alias", {})
    if "colnames" in alias:
        raise UnclearError

    def column(name: str) -> Value:
        read = frozenset([ColumnRead(ColumnUse(table, name))])
        return _at(place, Value(stable_id(str(table), name), read, is_bare=True))

    known, name = scope.columns_of(table), alias.get("aliasname", table.name)
    if known is None:
        return FromItem(name, (), column)
    return FromItem(name, tuple((each, column(each)) for each in known))


def _target(target: Node, scope: Scope, from_items: list[Node]) -> list[tuple[str, Value]]:
    node = target["val"]
    if column_name(node) != "*":
        return [(target.get("name") or _default_name(node), _expression(node, scope))]
    *qualifiers, _ = names(node["column_ref"]["fields"])
    if qualifiers:
        return list(scope.source_called(qualifiers[-1]).every_column())
    # USING gives its columns once, and first.
    merged = [name for part in walk(from_items) for name in names(part.get("using_clause", []))]
    columns = [column for source in scope.levels[0] for column in source.every_column()]
    first = [(name, either(scope.lookup(name))) for name in dict.fromkeys(merged)]
    return first + [column for column in columns if column[0] not in merged]


def _default_name(node: Node) -> str:
    if "type_cast" in node:
        return _default_name(node["type_cast"]["arg"])
    if "func_call" in node:
        return names(node["func_call"]["funcname"])[-1]
    return column_name(node) or next(iter(node)).removesuffix("_expr")


def _expression(tree: Any, scope: Scope) -> Value:
    if isinstance(tree, list):
        return combined("list", [_expression(item, scope) for item in tree])
    if not isinstance(tree, dict):
        return Value(stable_id(repr(tree)))
    if "column_ref" in tree:
        return scope.resolve(names(tree["column_ref"]["fields"]))
    if "select_stmt" in tree:
        query = _select(tree["select_stmt"], scope)
        return combined("subquery", [query.rows, *(value for _, value in query.columns)])
    if "type_cast" in tree:
        operand, cast = _expression(tree["type_cast"]["arg"], scope), type_key(tree)
        reads = (ColumnRead(r.use, cast) if operand.is_bare else r for r in operand.reads)
        return Value(stable_id(cast, operand.digest), frozenset(reads), cast_from=operand.digest)
    return combined(list(tree), [_expression(part, scope) for part in tree.values()])


def _at(place: int | None, value: Value) -> Value:
    """Tells the two sides of a self-join apart."""
    return value if place is None else replace(value, digest=stable_id(place, value.digest))


def _over(rows: Value, value: Value, sources: Sequence[FromItem]) -> Value:
    """A computed value may be an aggregate or a window, which depends on the query's rows."""
    if value.is_bare or any(value is own for source in sources for _, own in source.columns):
        return value
    return replace(value, digest=stable_id(rows.digest, value.digest))


def _renamed(columns: Columns, aliases: list[Node]) -> Columns:
    given = dict(enumerate(names(aliases)))
    return tuple((given.get(n, name), value) for n, (name, value) in enumerate(columns))


def _multiplies(target: Node) -> bool:
    calls = (node for node in walk(target) if "func_call" in node)
    return any(
        _is_own_function(call) or _RETURNS_ROWS.fullmatch(names(call["func_call"]["funcname"])[-1])
        for call in calls
    )


def _is_own_function(node: Node) -> bool:
    return names(node.get("func_call", {}).get("funcname", []))[:-1] not in ([], ["pg_catalog"])
