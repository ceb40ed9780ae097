"""SQL that a user wrote: one SELECT that only reads, or the UPDATEs of a correction."""

import re
from collections.abc import Collection, Mapping

from backstay.checks.sql_text import line_of, stray_lookalike
from backstay.checks.sql_tree import Node, SqlSyntaxError, names, parse, split, walk
from backstay.domain.errors import QueryError

# A read-only transaction lets these signal, lock, reach files and other servers, or run text.
_ACTS = re.compile(
    r"pg_(?!typeof$|input_|column_size$)|dblink|lo_|set_config$|ts_stat$|.*_to_xml"
    r"|(?i:load_file|get_lock|sys_exec|sys_eval)$"
)
_WRITES = {"insert_stmt", "update_stmt", "delete_stmt", "merge_stmt", "into_clause"}
_WRITES |= {"locking_clause"}
# Strings and comments are matched too, so that a placeholder inside one stays as it is. One that
# is never closed runs to the end, so that no text is searched twice.
_PLACEHOLDER = re.compile(
    r"""'[^']*'|--.*|(?s:/\*.*?(?:\*/|\Z)|(?<![\w$])(?P<tag>\$\w*\$).*?(?:(?P=tag)|\Z))"""
    r"""|(?P<quote>"?)\$?\{(?P<name>[A-Za-z_]\w*)\}(?P=quote)"""
)


def placeholders_in(query: str) -> set[str]:
    return {found["name"] for found in _PLACEHOLDER.finditer(query) if found["name"]}


def filled_in(query: str, values: Mapping[str, str]) -> str:
    """Replaces each `{name}`, then checks the query as `only_reading` does."""

    def replacement(found: re.Match[str]) -> str:
        if found["name"] and found["name"] not in values:
            known = ", ".join(f"{{{name}}}" for name in values)
            raise QueryError(f"the query may use {known}, but not {found[0]}")
        return values[found["name"]] if found["name"] else found[0]

    return only_reading(_PLACEHOLDER.sub(replacement, query))


def only_reading(query: str) -> str:
    """Returns the query's statement. Raises unless it is a single SELECT that only reads."""
    statements = _statements(query, "the query")
    trees = [tree for _, tree in statements]
    if [list(tree) for tree in trees] != [["select_stmt"]] or _writes(trees):
        raise QueryError("the query must be one SELECT that only reads")
    _require_no_side_effects(trees)
    return statements[0][0]


def corrections_in(script: str, table: str, fixed: Collection[str]) -> list[str]:
    """A person's UPDATEs of the copy that is called `table`. They may not set `fixed` columns."""
    statements = _statements(script, "it")
    if not statements:
        raise QueryError("it holds no statement")
    for number, (_, tree) in enumerate(statements, start=1):
        update = tree.get("update_stmt", {})
        if not update or _writes(update):
            raise QueryError(f"statement {number} must be a plain UPDATE, with no BEGIN or COMMIT")
        if update["relation"]["relname"] != table or "schemaname" in update["relation"]:
            quoted = table.replace('"', '""')
            raise QueryError(f'statement {number} must update "{quoted}", with no schema')
        changed = {each["res_target"]["name"].lower() for each in update["target_list"]}
        if kept := changed.intersection(fixed):
            raise QueryError(f"statement {number} may not set {min(kept)}")
        _require_no_side_effects(update)
    return [text for text, _ in statements]


def _statements(script: str, subject: str) -> list[tuple[str, Node]]:
    """Each statement's text and tree. `subject` is what an error calls the script."""
    if found := stray_lookalike(script):
        offset, description = found
        raise QueryError(f"line {line_of(script, offset)} of the SQL has {description}")
    try:
        return [(text, tree) for _, text in split(script) for tree in parse(text)]
    except SqlSyntaxError as error:
        raise QueryError(f"{subject} is not PostgreSQL's SQL: {str(error)[:200]}") from None


def _writes(tree: object) -> bool:
    return any(node.keys() & _WRITES for node in walk(tree))


def _require_no_side_effects(tree: object) -> None:
    for function in (names(node["funcname"])[-1] for node in walk(tree) if "funcname" in node):
        if _ACTS.match(function):
            raise QueryError(f"the query may not call {function}")


def tables_in(statement: str) -> set[str]:
    return {node["relname"] for node in walk(parse(statement)) if "relname" in node}
