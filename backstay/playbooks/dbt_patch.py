"""Edits of dbt models' files that leave all of their own text as it is."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import unified_diff

from backstay.domain.adaptation import TABLE, DbtPatch
from backstay.domain.schema import TableName
from backstay.playbooks.playbook import DbtFile, Situation

_JINJA = re.compile(r"\{[{%#]")
_COMMENT = r"\{#(?s:.*?)#\}|--[^\n]*|/\*(?s:.*?)\*/"
# What may follow a table in a FROM clause, if that is not its alias.
_KEYWORDS = (
    "where|join|left|right|inner|full|cross|natural|on|using|group|order|having|limit|offset|"
    "union|except|intersect|window|fetch|for"
)
_ALIAS = re.compile(rf'(?:\s|{_COMMENT})*+(?!(?:{_KEYWORDS})\b)[\w"]', re.IGNORECASE)
_AS_A_TABLE = re.compile(rf"(?:\bfrom|\bjoin|,)(?:[\s(]|{_COMMENT})*\Z", re.IGNORECASE)
_LOOKED_BACK = 2000


def begin_of(mark: str) -> str:
    return f"/* Backstay adaptation {mark} */"


def _end_of(mark: str) -> str:
    return f"/* end of Backstay adaptation {mark} */"


def obstacle_in(file: DbtFile, query: str) -> str | None:
    if _JINJA.search(query):
        return "a name or a value that dbt would read as Jinja"
    found = list(_references(file, file.text))
    starts = ((max(each.start() - _LOOKED_BACK, 0), each.start()) for each in found)
    if not (found and all(_AS_A_TABLE.search(file.text, *span) for span in starts)):
        return f"{file.path}, which does not select from the table by a plain source() or ref()"
    return None


def with_query(file: DbtFile, query: str, alias: str, mark: str, text: str) -> str:
    """The text, reading from the query wherever it read from the table."""
    newline = "\r\n" if "\r\n" in text else "\n"
    for found in reversed(list(_references(file, text))):
        line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        indent = line[: len(line) - len(line.lstrip())]
        lines = query.replace(TABLE, found[0]).split("\n")
        inside = "".join(f"{newline}{indent}    {each}" for each in lines)
        named = "" if _ALIAS.match(text, found.end()) else f" as {alias}"
        block = f"{begin_of(mark)} ({inside}{newline}{indent}){named} {_end_of(mark)}"
        text = text[: found.start()] + block + text[found.end() :]
    return text


def without_query(file: DbtFile, mark: str, text: str) -> str:
    """An adaptation that was made later lies within the block, and stays."""
    later = r"/\* Backstay adaptation (\w+) \*/(?s:.*)/\* end of Backstay adaptation \1 \*/"

    def table_in(block: re.Match[str]) -> str:
        found = re.search(later, block[1]) or re.search(file.reference, block[1])
        return found[0] if found else block[0]

    return re.sub(
        f"{re.escape(begin_of(mark))}((?s:.*?)){re.escape(_end_of(mark))}", table_in, text
    )


def patch_of(
    situations: Sequence[Situation], edits: Sequence[tuple[DbtFile, Callable[[str], str]]]
) -> DbtPatch | None:
    if not edits:
        return None
    before = {file.path: file.text for file, _ in edits}
    after = dict(before)
    for file, edit in edits:
        after[file.path] = edit(after[file.path])
    tables = list(dict.fromkeys(table for file, _ in edits for table in file.builds))
    on_the_way = {table.name for each in situations for table in each.downstream}
    built = situations[0].readers.built_by_dbt
    for table in tables:
        later: list[TableName] = [name for name, reads in built.items() if table in reads]
        tables += [n for n in later if n not in tables and (n in on_the_way or not on_the_way)]
    return DbtPatch(tuple(sorted(after.items())), diff_of(before, after), tuple(tables))


def diff_of(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """Both hold each file's text by its path. A file that `before` lacks is new."""
    return "".join(
        line for path in sorted(after) for line in _diff(path, before.get(path), after[path])
    )


def _references(file: DbtFile, text: str) -> Iterator[re.Match[str]]:
    """Those that are not in a comment or a string."""
    pattern = f"{_COMMENT}|(?P<table>{file.reference})|'[^']*'"
    return (found for found in re.finditer(pattern, text) if found["table"])


def _diff(path: str, before: str | None, after: str) -> Iterator[str]:
    """As git reads it, for which only a line feed ends a line."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before or "", after))
    # The tab ends a name that has spaces in it.
    name = path + "\t" * (" " in path)
    for line in unified_diff(old, new, "/dev/null" if before is None else f"a/{name}", f"b/{name}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
