"""Which table columns a query computes each output from, and which decide its rows.

Unlike a catalog's column lineage this counts filters, joins and groups, so it can prove that a
column is unused. It gives no answer for a query that it cannot follow to the end.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from backstay.checks.sql_tree import Node, column_name, names, walk
from backstay.domain.finding import stable_id
from backstay.domain.schema import TableName, Use

# Gives None for a table whose columns are not known.
ColumnsOf = Callable[[TableName], Sequence[str] | None]

# In a select list, these give several rows for one.
_RETURNS_ROWS = re.compile(
    r"unnest|generate_\w+|regexp_matches|\w+_to_table|jsonb_path_query(_tz)?"
    r"|jsonb?_(each|array_elements|object_keys|\w+_recordset)\w*"
)
_HANDLED_APART = ("target_list", "from_clause", "with_clause", "larg", "rarg", "values_lists")


class Read(NamedTuple):
    use: Use
    # The type that the column is cast to before anything else is done with it, as `type_key`.
    cast: str | None = None


@dataclass(frozen=True)
class Value:
    # Equal for values that are computed in the same way, whatever lies between is called.
    digest: str
    reads: frozenset[Read] = frozenset()
    # It is a table's column, passed on untouched.
    is_bare: bool = False
    # If it is only a cast of another value: that value's digest.
    cast_from: str | None = None

    @property
    def uses(self) -> set[Use]:
        return {read.use for read in self.reads}


@dataclass(frozen=True)
class QueryLineage:
    columns: tuple[tuple[str, Value], ...]
    rows: Value
    # It calls a function of the user's, whose body may read any table.
    has_own_function: bool = False

    @property
    def reads(self) -> set[Read]:
        return set(self.rows.reads).union(*(value.reads for _, value in self.columns))


class _UnclearError(Exception):
    pass


@dataclass(frozen=True)
class _Source:
    """One item of a FROM clause."""

    alias: str
    columns: tuple[tuple[str, Value], ...] = ()
    # Where the names of its columns are not known: the value of any name.
    any_column: Callable[[str], Value] | None = None

    def find(self, name: str) -> list[Value]:
        found = [value for own, value in self.columns if own == name]
        return found or ([self.any_column(name)] if self.any_column else [])

    def every_column(self) -> tuple[tuple[str, Value], ...]:
        if self.any_column:
            raise _UnclearError
        return self.columns


@dataclass(frozen=True)
class _Scope:
    columns_of: ColumnsOf
    named: Mapping[str, QueryLineage]
    # The sources of each enclosing query, innermost first.
    levels: tuple[Sequence[_Source], ...] = ()

    def within(self, sources: Sequence[_Source]) -> "_Scope":
        return replace(self, levels=(sources, *self.levels))


def query_lineage(statement: Node, columns_of: ColumnsOf = lambda _: None) -> QueryLineage | None:
    try:
        found = _select(statement["select_stmt"], _Scope(columns_of, {}))
    except (_UnclearError, KeyError, RecursionError):
        return None
    return replace(found, has_own_function=any(map(_is_own_function, walk(statement))))


def type_key(cast: Node) -> str:
    return stable_id(cast["type_cast"]["type_name"])


def _select(select: Node, scope: _Scope) -> QueryLineage:
    common = select.get("with_clause", {})
    if common.get("recursive"):
        raise _UnclearError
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
        columns = ((f"column{n}", _combined(n, [value])) for n in range(1, width + 1))
        return QueryLineage(tuple(columns), value)

    sources: list[_Source] = []
    items = select.get("from_clause", [])
    is_single = len(items) == 1 and "join_expr" not in items[0]
    deciding = [_from_item(item, sources, scope, is_single) for item in items]
    scope = scope.within(sources)
    targets = [item["res_target"] for item in select.get("target_list", ())]
    outputs = tuple(column for target in targets for column in _target(target, scope, items))
    deciding += [_expression(target["val"], scope) for target in targets if _multiplies(target)]
    deciding += _clauses(clauses, outputs, scope)
    # A query that only passes another's rows on is no change from that other.
    rows = deciding[0] if len(deciding) == 1 else _combined("rows", deciding)
    # An aggregate or a window depends on the rows that it is computed over.
    return QueryLineage(
        tuple(
            (name, value if _is_passed_on(value, sources) else _over(rows, value))
            for name, value in outputs
        ),
        rows,
    )


def _set_operation(select: Node, clauses: Node, scope: _Scope) -> QueryLineage:
    left, right = _select(select["larg"], scope), _select(select["rarg"], scope)
    if len(left.columns) != len(right.columns):
        raise _UnclearError
    pairs = zip(left.columns, right.columns, strict=True)
    columns = tuple((name, _combined("either", [a, b])) for (name, a), (_, b) in pairs)
    deciding = [left.rows, right.rows, *_clauses(clauses, columns, scope.within([]))]
    if not (select["op"] == "SETOP_UNION" and select.get("all")):
        deciding += [value for _, value in columns]
    return QueryLineage(columns, _combined([select["op"], select.get("all")], deciding))


def _clauses(clauses: Node, outputs: Sequence[tuple[str, Value]], scope: _Scope) -> Iterator[Value]:
    """WHERE, GROUP BY, ORDER BY and the rest. Some may name an output, or give its position."""
    for key, clause in clauses.items():
        if key in ("op", "all") or clause == "LIMIT_OPTION_DEFAULT":
            continue
        if clause == [{}]:  # A plain DISTINCT.
            yield _combined(key, [value for _, value in outputs])
        elif key in ("group_clause", "sort_clause", "distinct_clause"):
            for item in clause:
                order = {k: v for k, v in item.get("sort_by", {}).items() if k != "node"}
                term = item["sort_by"]["node"] if "sort_by" in item else item
                yield _combined([key, order], _term(term, outputs, scope))
        else:
            yield _combined(key, [_expression(clause, scope)])


def _term(term: Node, outputs: Sequence[tuple[str, Value]], scope: _Scope) -> list[Value]:
    if position := term.get("a_const", {}).get("ival", {}).get("ival"):
        if not 0 < position <= len(outputs):
            raise _UnclearError
        return [outputs[position - 1][1]]
    if "grouping_set" in term:
        inner = term["grouping_set"].get("content", ())
        return [_combined(term["grouping_set"]["kind"], _term(t, outputs, scope)) for t in inner]
    if len(term.get("column_ref", {}).get("fields", ())) == 1:
        name = column_name(term)
        found = [value for own, value in outputs if own == name] + _lookup(name or "", scope)
        return list(dict.fromkeys(found)) or [_expression(term, scope)]
    return [_expression(term, scope)]


def _from_item(item: Node, sources: list[_Source], scope: _Scope, is_single: bool) -> Value:
    """Adds the item's sources, and gives what decides its rows."""
    ((kind, node),) = item.items()
    if kind == "join_expr":
        if node.get("is_natural") or "alias" in node or "join_using_alias" in node:
            raise _UnclearError
        start = len(sources)
        sides = [_from_item(node[side], sources, scope, False) for side in ("larg", "rarg")]
        using = names(node.get("using_clause", []))
        keys = [value for name in using for each in sources[start:] for value in each.find(name)]
        condition = _expression(node.get("quals"), scope.within(sources[start:]))
        return _combined(node["jointype"], [*sides, *keys, condition])
    alias = node.get("alias", {})
    place = None if is_single else len(sources)
    lateral = scope.within(list(sources))
    if kind == "range_function":
        call = _expression({key: part for key, part in node.items() if key != "alias"}, lateral)
        listed = names(alias.get("colnames", []))

        def result(name: str) -> Value:
            return _combined([place, listed.index(name) if name in listed else name], [call])

        sources.append(_Source(alias.get("aliasname", ""), (), result))
        return call
    if kind == "range_subselect":
        query = _select(node["subquery"]["select_stmt"], lateral if node.get("lateral") else scope)
    elif kind != "range_var":
        raise _UnclearError
    elif "schemaname" in node:
        sources.append(_table(node, scope, place))
        return Value(stable_id(node["schemaname"], node["relname"], node.get("inh")))
    else:
        query = scope.named[node["relname"]]
    columns = tuple((name, _at(place, value)) for name, value in query.columns)
    name = alias.get("aliasname", node.get("relname", ""))
    sources.append(_Source(name, _renamed(columns, alias.get("colnames", []))))
    return query.rows


def _table(node: Node, scope: _Scope, place: int | None) -> _Source:
    table, alias = TableName(node["schemaname"], node["relname"]), node.get("alias", {})
    if "colnames" in alias:
        raise _UnclearError

    def column(name: str) -> Value:
        read = frozenset([Read(Use(table, name))])
        return _at(place, Value(stable_id(str(table), name), read, is_bare=True))

    known, name = scope.columns_of(table), alias.get("aliasname", table.name)
    if known is None:
        return _Source(name, (), column)
    return _Source(name, tuple((each, column(each)) for each in known))


def _target(target: Node, scope: _Scope, from_items: list[Node]) -> list[tuple[str, Value]]:
    node = target["val"]
    if column_name(node) != "*":
        return [(target.get("name") or _default_name(node), _expression(node, scope))]
    *qualifiers, _ = names(node["column_ref"]["fields"])
    if qualifiers:
        return list(_source_called(qualifiers[-1], scope).every_column())
    # USING gives its columns once, and first.
    merged = [name for part in walk(from_items) for name in names(part.get("using_clause", []))]
    columns = [column for source in scope.levels[0] for column in source.every_column()]
    first = [(name, _either(_lookup(name, scope))) for name in dict.fromkeys(merged)]
    return first + [column for column in columns if column[0] not in merged]


def _default_name(node: Node) -> str:
    if "type_cast" in node:
        return _default_name(node["type_cast"]["arg"])
    if "func_call" in node:
        return names(node["func_call"]["funcname"])[-1]
    return column_name(node) or next(iter(node)).removesuffix("_expr")


def _expression(tree: Any, scope: _Scope) -> Value:
    if isinstance(tree, list):
        return _combined("list", [_expression(item, scope) for item in tree])
    if not isinstance(tree, dict):
        return Value(stable_id(repr(tree)))
    if "column_ref" in tree:
        return _reference(names(tree["column_ref"]["fields"]), scope)
    if "select_stmt" in tree:
        query = _select(tree["select_stmt"], scope)
        return _combined("subquery", [query.rows, *(value for _, value in query.columns)])
    if "type_cast" in tree:
        operand, cast = _expression(tree["type_cast"]["arg"], scope), type_key(tree)
        reads = (Read(r.use, cast) if operand.is_bare else r for r in operand.reads)
        return Value(stable_id(cast, operand.digest), frozenset(reads), cast_from=operand.digest)
    return _combined(list(tree), [_expression(part, scope) for part in tree.values()])


def _reference(parts: list[str], scope: _Scope) -> Value:
    *qualifiers, name = parts
    if qualifiers and name != "*":
        return _either(_source_called(qualifiers[-1], scope).find(name))
    if not qualifiers and name != "*" and (found := _lookup(name, scope)):
        return _either(found)
    whole_row = _source_called(qualifiers[-1] if qualifiers else name, scope).every_column()
    return _combined([own for own, _ in whole_row], [value for _, value in whole_row])


def _lookup(name: str, scope: _Scope) -> list[Value]:
    """Every column that an unqualified name can mean."""
    found: list[Value] = []
    for sources in scope.levels:
        found += [value for source in sources for value in source.find(name)]
        if any(name in dict(source.columns) for source in sources):
            break
    return found


def _source_called(alias: str, scope: _Scope) -> _Source:
    for source in (source for sources in scope.levels for source in sources):
        if source.alias == alias:
            return source
    raise _UnclearError


def _either(values: Sequence[Value]) -> Value:
    if not values:
        raise _UnclearError
    return values[0] if len(values) == 1 else _combined("either", values)


def _combined(how: object, values: Iterable[Value]) -> Value:
    values = list(values)
    reads = frozenset[Read]().union(*(value.reads for value in values))
    return Value(stable_id(how, [value.digest for value in values]), reads)


def _at(place: int | None, value: Value) -> Value:
    """Tells the two sides of a self-join apart."""
    return value if place is None else replace(value, digest=stable_id(place, value.digest))


def _over(rows: Value, value: Value) -> Value:
    return replace(value, digest=stable_id(rows.digest, value.digest))


def _is_passed_on(value: Value, sources: Sequence[_Source]) -> bool:
    return value.is_bare or any(value is own for source in sources for _, own in source.columns)


def _renamed(
    columns: Sequence[tuple[str, Value]], aliases: list[Node]
) -> tuple[tuple[str, Value], ...]:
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
