"""PostgreSQL's own parser, behind a few functions that give plain dictionaries."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from backstay.checks.sql_text import code_parts
from backstay.domain.schema import TableName

Node = dict[str, Any]

MAX_CHAIN = 10_000
MAX_SIGNS = 1_000

_LINKS = (b"union", b"intersect", b"except", b"join")
_POSITIONS = frozenset(
    {"location", "list_start", "list_end", "rexpr_list_start", "rexpr_list_end", "name_location"}
)
_SIGN = r"[-+*/<>=~!@#%^&|`?]"
_TOO_MANY_SIGNS = re.compile(rf"(?<!{_SIGN}){_SIGN}{{{MAX_SIGNS + 1}}}")
# What the grammar, protobuf and Python say when a tree is too deep for them.
_TOO_DEEP = re.compile("^memory exhausted|MaxDepth|recursion depth")
_BETWEEN_STATEMENTS = re.compile(r"(?:[\s;]+|--.*|/\*(?s:.*?)\*/)*")


class SqlSyntaxError(Exception):
    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


def split(script: str) -> list[tuple[int, str]]:
    """Each statement's offset and text."""
    import postgast

    _require_scannable(script)
    try:
        texts = postgast.split(script)
    except postgast.PgQueryError as error:
        raise SqlSyntaxError(_in_plain_words(error.message), max(error.cursorpos - 1, 0)) from error
    statements, end = [], 0
    for text in texts:
        # The parser gives no offsets, and the same words may stand in a comment before them.
        gap = _BETWEEN_STATEMENTS.match(script, end)
        start = gap.end() if gap and script.startswith(text, gap.end()) else script.index(text, end)
        statements.append((start, text))
        end = start + len(text)
    return statements


def parse(script: str) -> list[Node]:
    """Each statement as `{kind: fields}`, without positions, so that equal SQL compares equal."""
    # Imported here, so that a scan that finds nothing does not pay for loading the parser.
    import postgast
    from google.protobuf.json_format import MessageToDict

    _require_scannable(script)
    try:
        # A chain such as 1+1+1... is a tree of its own length, and would overflow the C stack.
        if len(script) > MAX_CHAIN and _longest_chain(script) > MAX_CHAIN:
            raise SqlSyntaxError(
                f"an expression is past the limit of {MAX_CHAIN:,} words and symbols"
            )
        tree = MessageToDict(postgast.parse(script), preserving_proto_field_name=True)
        return [rewrite(item["stmt"], _without_positions) for item in tree.get("stmts", [])]
    except Exception as error:  # Deep trees fail in protobuf, with errors of its own.
        raise SqlSyntaxError(_in_plain_words(str(error))) from error


def parse_expression(text: str) -> Node:
    (statement,) = parse(f"SELECT ({text})")
    expression: Node = statement["select_stmt"]["target_list"][0]["res_target"]["val"]
    return expression


def print_expression(expression: Node) -> str:
    (statement,) = parse("SELECT 1")
    statement["select_stmt"]["target_list"] = [{"res_target": {"val": expression}}]
    return print_statement(statement).removeprefix("SELECT ")


def print_statement(statement: Node) -> str:
    import postgast
    from google.protobuf.json_format import ParseDict, ParseError

    tree = postgast.parse("")
    try:
        ParseDict({"stmts": [{"stmt": statement}]}, tree)
    except ParseError as error:
        raise SqlSyntaxError(_in_plain_words(str(error))) from error
    return postgast.deparse(tree)


def rewrite(tree: Any, change: Callable[[Node], Node]) -> Any:
    """A copy with `change` applied to every node, children first."""
    if isinstance(tree, dict):
        return change({key: rewrite(value, change) for key, value in tree.items()})
    if isinstance(tree, list):
        return [rewrite(item, change) for item in tree]
    return tree


def walk(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from walk(child)


def names(nodes: list[Node]) -> list[str]:
    """The parts of a dotted name."""
    return [node.get("string", {}).get("sval", "*") for node in nodes]


def column_name(node: Node) -> str | None:
    return names(node["column_ref"]["fields"])[-1] if "column_ref" in node else None


def columns_in(tree: Any) -> set[str]:
    return {name for node in walk(tree) if (name := column_name(node))}


def _require_scannable(script: str) -> None:
    # The parser would stop at a NUL and never see what follows it.
    if "\0" in script:
        raise SqlSyntaxError("the text holds a NUL character", script.index("\0"))
    # The scanner reads a run such as +++ to its end again for each sign in it.
    if _TOO_MANY_SIGNS.search(script):
        for offset, code in code_parts(script, with_block_comments=True):
            if found := _TOO_MANY_SIGNS.search(code):
                message = f"a sequence of operator symbols is past the limit of {MAX_SIGNS:,}"
                raise SqlSyntaxError(message, offset + found.start())


def _in_plain_words(message: str) -> str:
    if _TOO_DEEP.search(message):
        return "an expression is nested past the parser's limit of about 45 levels"
    return message


def _longest_chain(script: str) -> int:
    """An upper bound on the depth of its tree."""
    import postgast

    # For each open bracket: its longest item, its present one, and the links that span commas.
    text, levels = script.encode().lower(), [[0, 0, 0]]
    for token in postgast.scan(script).tokens:
        word, level = text[token.start : token.end], levels[-1]
        if word.startswith((b"--", b"/*")):
            continue
        if word in (b"(", b"[", b"case"):
            levels.append([0, 0, 0])
        elif word in (b")", b"]", b"end") and len(levels) > 1:
            longest, _, links = levels.pop()
            level = levels[-1]
            level[1] = max(level[1], longest + links) + 1
        elif word in (b",", b";", b"when", b"or"):
            level[1] = 0
        else:
            level[2 if word in _LINKS else 1] += 1
        level[0] = max(level[0], level[1])
    return levels[0][0] + levels[0][2]


def _without_positions(node: Node) -> Node:
    return {key: value for key, value in node.items() if key not in _POSITIONS}


def statement_of(text: str | None) -> Node:
    """Empty unless the text is one statement that PostgreSQL can parse."""
    try:
        statements = parse(text) if text else []
    except SqlSyntaxError:
        return {}
    return statements[0] if len(statements) == 1 else {}


def tables_named_in(statement: Node) -> list[TableName]:
    """Those that it names with their schema."""
    named = (node["range_var"] for node in walk(statement) if "range_var" in node)
    return [
        TableName(each["schemaname"], each["relname"]) for each in named if "schemaname" in each
    ]
