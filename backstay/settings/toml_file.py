"""The settings file's TOML, within limits, and with errors that name invisible characters."""

import re
import tomllib
from pathlib import Path
from typing import Any

from backstay.domain.errors import InputError
from backstay.domain.typography import lookalike_in

# tomllib takes time and memory in the square of a key's parts.
MAX_KEY_PARTS = 20
MAX_DIGITS = 100

_TEXT_OR_COMMENT = re.compile(
    r'''"""(?:\\.?|[^"\\]|"(?!""))*+(?:"{3,5})?'''
    r"""|'''(?:[^']|'(?!''))*+(?:'{3,5})?"""
    r"""|"(?:\\[^\n]?|[^"\\\n])*+(?P<double>")?|'[^'\n]*+(?P<single>')?|#[^\n]*""",
    re.DOTALL,
)
_LIMITS = {
    rf"\.(?:[ \t]*+[\w-]++[ \t]*+\.){{{MAX_KEY_PARTS - 1}}}": (
        f"a key has more than the limit of {MAX_KEY_PARTS} dotted parts"
    ),
    rf"(?<![\w.])\d[\w.]{{{MAX_DIGITS}}}": (
        f"a number has more than the limit of {MAX_DIGITS} digits"
    ),
}


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    syntax = _TEXT_OR_COMMENT.sub(_blanked, text)
    for pattern, problem in _LIMITS.items():
        if found := re.search(pattern, syntax):
            line = syntax.count("\n", 0, found.start()) + 1
            raise InputError(f"{path}:{line}: {problem}. See docs/settings.md.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        cause = _cause(syntax.rstrip("\n").split("\n"), int(place[1]) if place else None)
        raise InputError(f"{path} is not valid TOML: {error}.{cause}") from None


def _blanked(found: re.Match[str]) -> str:
    """Leaves the syntax, on the same lines. A string that is never closed stays, as the cause."""
    text = found[0]
    if text[0] == "#":
        return ""
    is_closed = found["double"] or found["single"] or text[:3] == text[-3:] == text[0] * 3
    return "s" + "\n" * text.count("\n") if is_closed else text


def _cause(lines: list[str], number: int | None) -> str:
    """It quotes nothing, since the line may hold a secret."""
    number = min(number or len(lines), len(lines))
    for line, syntax in enumerate(lines[:number], 1):
        if found := lookalike_in(syntax):
            return f" Line {line} has {found}."
    if re.search(r"=\s*-?\d+[, ]\d", lines[number - 1]):
        return " Write a number with no comma or space, as in 1200 or 0.5."
    return ""
