"""A query from a contract or from the settings: one SELECT that only reads."""

import re
from collections.abc import Mapping

from backstay.checks.sql_tree import SqlSyntaxError, names, parse, split, walk

# A read-only transaction lets these signal, lock, reach files and other servers, or run text.
_ACTS = re.compile(r"pg_(?!typeof$|input_|column_size$)|dblink|lo_|set_config$|ts_stat$|.*_to_xml")
_WRITES = {"insert_stmt", "update_stmt", "delete_stmt", "merge_stmt", "into_clause"}
_WRITES |= {"locking_clause"}
# Strings and comments are matched too, so that a placeholder inside one stays as it is.
_PLACEHOLDER = re.compile(r"""'[^']*'|--.*|("?)\$?\{(\w+)\}\1""")


class QueryError(Exception):
    pass


def filled_in(query: str, values: Mapping[str, str]) -> str:
    """The one statement, with each `{name}` replaced."""

    def replacement(found: re.Match[str]) -> str:
        if found[2] and found[2] not in values:
            known = ", ".join(f"{{{name}}}" for name in values)
            raise QueryError(f"the query may use {known}, but not {found[0]}")
        return values[found[2]] if found[2] else found[0]

    try:
        statements = split(_PLACEHOLDER.sub(replacement, query))
        trees = [tree for _, text in statements for tree in parse(text)]
    except SqlSyntaxError as error:
        raise QueryError(f"the query is not PostgreSQL's SQL: {str(error)[:200]}") from None
    nodes = list(walk(trees))
    if [list(tree) for tree in trees] != [["select_stmt"]] or any(
        n.keys() & _WRITES for n in nodes
    ):
        raise QueryError("the query must be one SELECT that only reads")
    for function in (names(node["funcname"])[-1] for node in nodes if "funcname" in node):
        if _ACTS.match(function):
            raise QueryError(f"the query may not call {function}")
    return statements[0][1]


def tables_in(statement: str) -> set[str]:
    return {node["relname"] for node in walk(parse(statement)) if "relname" in node}
