"""SQL that runs without an error, and tends to give wrong rows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from backstay.checks.gates import GatedTable
from backstay.checks.sql_tree import Node, names, rewrite, walk
from backstay.checks.statements import statements_of
from backstay.domain.contract import Clause
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.migration import Failure
from backstay.domain.result import Result

_COMPARISONS = ("=", "<>", "<", ">", "<=", ">=")
_FILTERS = ("AEXPR_OP", "AEXPR_IN", "AEXPR_LIKE", "AEXPR_BETWEEN")


def antipatterns(subject: GatedTable, file: str, script: str) -> list[Result]:
    statements = statements_of(file, script)
    if isinstance(statements, Failure):
        is_template = re.search(r"\{[{%]", script)
        why = "it is a template; give dbt's target/compiled" if is_template else statements.error
        note = f"not checked: {statements.place} cannot be read: {why}"
        return [subject.judged(Kind.SQL_ANTIPATTERN, None, Severity.MEDIUM, note, file)]
    results: dict[str, Result] = {}
    for statement in statements:
        nodes = list(walk(rewrite(statement.fields, _without_exists_list)))
        ctes = {node["ctename"] for node in nodes if "ctename" in node}
        for name, (finds, severity, harm) in _PATTERNS.items():
            if name not in results and any(finds(node, ctes) for node in nodes):
                note = f"{statement.place}: {harm}"
                result = subject.judged(Kind.SQL_ANTIPATTERN, False, severity, note, file, name)
                results[name] = replace(result, clause=Clause(file, statement.place.line))
    return list(results.values())


def _without_exists_list(node: Node) -> Node:
    """EXISTS ignores what its subquery selects."""
    if node.get("sub_link_type") == "EXISTS_SUBLINK":
        node["subselect"]["select_stmt"].pop("target_list", None)
    return node


def _equals_null(node: Node, ctes: set[str]) -> bool:
    sides = (node.get(side, {}).get("a_const", {}) for side in ("lexpr", "rexpr"))
    is_comparison = node.get("kind") == "AEXPR_OP" and names(node["name"])[-1] in _COMPARISONS
    return is_comparison and any(side.get("isnull") for side in sides)


def _not_in_subquery(node: Node, ctes: set[str]) -> bool:
    link = node["args"][0].get("sub_link", {}) if node.get("boolop") == "NOT_EXPR" else {}
    guarded = any(each.get("nulltesttype") == "IS_NOT_NULL" for each in walk(link))
    return link.get("sub_link_type") == "ANY_SUBLINK" and not guarded


def _joins_blindly(node: Node, ctes: set[str]) -> bool:
    """Between tables only: a cross join to a function or a one-row subquery is usual."""

    def is_table(item: Node) -> bool:
        name = item.get("range_var", {}).get("relname")
        return "join_expr" in item or bool(name and name not in ctes)

    if "jointype" in node:
        has_condition = node.keys() & {"using_clause", "is_natural"} or any(
            "column_ref" in each for each in walk(node.get("quals"))
        )
        return not has_condition and is_table(node["larg"]) and is_table(node["rarg"])
    return sum(map(is_table, node.get("from_clause", ()))) > 1 and "where_clause" not in node


def _filters_outer_join(node: Node, ctes: set[str]) -> bool:
    optional = {
        table.get("alias", {}).get("aliasname", table.get("relname"))
        for join in _joins(node.get("from_clause", ()))
        if join["jointype"] == "JOIN_LEFT"
        for table in join["rarg"].values()
    }
    compared = (
        names(side["column_ref"]["fields"])
        for test in _conjuncts(node.get("where_clause", {}))
        if test.get("a_expr", {}).get("kind") in _FILTERS
        for side in (test["a_expr"].get("lexpr", {}), test["a_expr"].get("rexpr", {}))
        if "column_ref" in side
    )
    return any(parts[1:] and parts[-2] in optional for parts in compared)


def _distinct_over_join(node: Node, ctes: set[str]) -> bool:
    return node.get("distinct_clause") == [{}] and any(_joins(node.get("from_clause", ())))


def _star_from_table(node: Node, ctes: set[str]) -> bool:
    targets = (each.get("res_target", {}).get("val", {}) for each in node.get("target_list", ()))
    columns = (names(each["column_ref"]["fields"]) for each in targets if "column_ref" in each)
    tables = {each["relname"] for each in walk(node.get("from_clause")) if "relname" in each}
    return any(parts[-1] == "*" for parts in columns) and bool(tables - ctes)


def _limits_unordered(node: Node, ctes: set[str]) -> bool:
    return {"limit_count", "from_clause"} <= node.keys() and "sort_clause" not in node


def _joins_naturally(node: Node, ctes: set[str]) -> bool:
    return bool(node.get("is_natural"))


def _joins(items: Any) -> Iterator[Node]:
    for join in (item["join_expr"] for item in items if "join_expr" in item):
        yield join
        yield from _joins([join["larg"], join["rarg"]])


def _conjuncts(condition: Node) -> Iterator[Node]:
    if condition.get("bool_expr", {}).get("boolop") == "AND_EXPR":
        for part in condition["bool_expr"]["args"]:
            yield from _conjuncts(part)
    else:
        yield condition


_LOW, _MEDIUM = Severity.LOW, Severity.MEDIUM
_PATTERNS: dict[str, tuple[Callable[[Node, set[str]], bool], Severity, str]] = {
    "equals_null": (_equals_null, _MEDIUM, "a comparison with NULL is never true; use IS NULL"),
    "not_in": (_not_in_subquery, _MEDIUM, "one null makes NOT IN drop every row; use NOT EXISTS"),
    "cross_join": (_joins_blindly, _MEDIUM, "tables joined on no condition multiply their rows"),
    "filtered_left_join": (_filters_outer_join, _LOW, "WHERE drops the rows that LEFT JOIN kept"),
    "distinct_over_join": (_distinct_over_join, _LOW, "DISTINCT over a join can hide a fan-out"),
    "natural_join": (_joins_naturally, _LOW, "a new column changes what NATURAL JOIN joins on"),
    "limit_without_order": (_limits_unordered, _LOW, "LIMIT with no ORDER BY keeps arbitrary rows"),
    "select_star": (_star_from_table, _LOW, "SELECT * passes a table's new columns on unseen"),
}
