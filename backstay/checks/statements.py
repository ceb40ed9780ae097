"""The statements of a script, each with its line."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from backstay.checks.sql_text import code_parts, line_of
from backstay.checks.sql_tree import Node, SqlSyntaxError, parse, split
from backstay.domain.migration import Failure, Place

# Names, values, operators and brackets. The server needs about 600 bytes for each.
MAX_TERMS = 2_600_000
_TERM = re.compile(r"[\w.]+|[(\[]|[^\w\s.,()\[\]]+")
# A parse tree in Python takes up to a thousand times the size of its text.
_MAX_PARSED_CHARACTERS = 200_000

# Commands that psql handles itself, and that change nothing in the database.
_PSQL_ONLY = re.compile(
    r"^\\(restrict|unrestrict|connect|echo|timing|set +ON_ERROR_STOP)\b.*", re.MULTILINE
)
_COPIED_ROWS = re.compile(
    r"^(COPY\s(?:(?!^COPY\s)[^;]){1,100000}?\sFROM\s+stdin\b[^;\n]{0,1000};)(.*?)(?:^\\\.$|\Z)",
    re.MULTILINE | re.IGNORECASE | re.DOTALL,
)
_ADVICE = {
    '"\\"': "psql's own commands are not run; give the SQL that they stand for",
    '":"': "psql's variables are not filled in; write out the value",
    '"$"': "if it is a placeholder, give its value with --placeholder NAME=VALUE",
}


@dataclass(frozen=True)
class Statement:
    place: Place
    text: str

    @property
    def kind(self) -> str:
        """As the parser names it, such as `alter_table_stmt`, or `unknown` if it is too large."""
        return _tree(self.text)[0]

    @property
    def fields(self) -> Node:
        return _tree(self.text)[1]

    def place_of(self, offset: int) -> Place:
        return Place(self.place.file, self.place.line + self.text.count("\n", 0, offset))


@lru_cache(maxsize=4)
def _tree(text: str) -> tuple[str, Node]:
    """What is too long or too deep for the parser's bindings may be fine for PostgreSQL."""
    if sum(len(code) + 1 for _, code in code_parts(text)) <= _MAX_PARSED_CHARACTERS:
        with suppress(SqlSyntaxError):
            return next(iter(parse(text)[0].items()))
    return "unknown", {}


def quoted(relation: Node) -> str:
    """A table's name from the parser, as SQL."""
    parts = filter(None, map(relation.get, ("schemaname", "relname")))
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def only_sql(script: str) -> str:
    """Removes psql's own commands and the rows of a COPY. Every line keeps its number."""
    script = _COPIED_ROWS.sub(_without_rows, script)
    return _PSQL_ONLY.sub("", script)


def _terms_in(text: str) -> int:
    """Between two parts there is one string, quoted name or comment."""
    return sum(_TERM.subn("", code)[1] + 1 for _, code in code_parts(text))


def _without_rows(found: re.Match[str]) -> str:
    is_ended = found[0].endswith("\\.")
    return found[1] + "\n" * found[2].count("\n") if is_ended else found[0]


def statements_of(file: str, script: str) -> tuple[Statement, ...] | Failure:
    script = only_sql(script)
    try:
        found = split(script)
    except SqlSyntaxError as error:
        advice = next((text for end, text in _ADVICE.items() if str(error).endswith(end)), None)
        place = Place(file, line_of(script, error.offset))
        # An unterminated string is quoted to the end of the file.
        return Failure(place, str(error).partition("\n")[0], advice, is_certain=advice is None)
    statements, line, counted = [], 1, 0
    for offset, text in found:
        line, counted = line + script.count("\n", counted, offset), offset
        if len(text) > MAX_TERMS and _terms_in(text) > MAX_TERMS:
            problem = f"a statement is past the limit of {MAX_TERMS:,} values, names and operators"
            return Failure(Place(file, line), problem, "split it, or use COPY", is_certain=False)
        statements.append(Statement(Place(file, line), text))
    return tuple(statements)
