"""Checks on the characters of a SQL script, before the parser sees it."""

import re
from collections.abc import Iterator

from backstay.domain.typography import LOOKALIKE, lookalike_in

_WORD = r"[\w$]"
# A quote that is never closed runs to the end, so that no text is searched twice.
_QUOTED = re.compile(
    rf"""--[^\n\r]*|/\*|(?<!{_WORD})[Ee]'(?:[^'\\]|\\.|'')*+'?|'[^']*+'?|"[^"]*+"?"""
    rf"""|(?<!{_WORD})(?P<tag>\$(?:[^\W\d]\w*+)?\$)(?:.*?(?P=tag)|.*)""",
    re.DOTALL,
)
_CURLY_CLOSE = re.compile(r"""'[^'\n]*?([\u2018\u2019])|"[^"\n]*?([\u201c\u201d])""")
_COMMENT_MARK = re.compile(r"/\*|\*/")


def code_parts(script: str, *, with_block_comments: bool = False) -> Iterator[tuple[int, str]]:
    """The text between strings, quoted names and comments, each part with its offset."""
    start = position = 0
    while found := _QUOTED.search(script, position):
        is_block = found[0] == "/*"
        position = _end_of_comment(script, found.start()) if is_block else found.end()
        if not (is_block and with_block_comments):
            yield start, script[start : found.start()]
            start = position
    yield start, script[start:]


def stray_lookalike(script: str) -> tuple[int, str] | None:
    """The offset and description of a curly quote or the like that is not itself quoted.

    PostgreSQL takes it for a letter, so it either fails somewhere else or becomes part of a name.
    """
    if not LOOKALIKE.search(script):
        return None
    for offset, code in code_parts(script):
        if (found := LOOKALIKE.search(code)) and (description := lookalike_in(found[0])):
            return offset + found.start(), description
    return _closing_lookalike(script)


def line_of(script: str, offset: int) -> int:
    return script.count("\n", 0, offset) + 1


def _closing_lookalike(script: str) -> tuple[int, str] | None:
    """A curly quote that was meant to close a straight one leaves the last quote open."""
    *_, (end, _) = code_parts(script + "\n")
    found = _CURLY_CLOSE.search(script) if end > len(script) else None
    description = found and lookalike_in(found[1] or found[2])
    return (found.end() - 1, description) if found and description else None


def _end_of_comment(script: str, start: int) -> int:
    """Comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(script, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(script)
