"""The statements of a script, each with its line."""

import re
from dataclasses import dataclass
from functools import cached_property

from backstay.checks.sql_tree import Node, SqlSyntaxError, parse, split
from backstay.domain.migration import Failure, Place

# Lines that psql takes for itself, and that change nothing.
_PSQL_ONLY = re.compile(
    r"^\\(restrict|unrestrict|connect|echo|timing|set +ON_ERROR_STOP)\b.*", re.MULTILINE
)
_COPIED_ROWS = re.compile(
    r"^(COPY\s[^;]{1,100000}?\sFROM\s+stdin\b[^;\n]*;)(.*?)^\\\.$",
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

    @cached_property
    def _tree(self) -> tuple[str, Node]:
        try:
            return next(iter(parse(self.text)[0].items()))
        except SqlSyntaxError:  # Too deep for the parser's bindings, though not for PostgreSQL.
            return "unknown", {}

    @property
    def kind(self) -> str:
        """As the parser names it, such as `alter_table_stmt`."""
        return self._tree[0]

    @property
    def fields(self) -> Node:
        return self._tree[1]

    def place_of(self, offset: int) -> Place:
        return Place(self.place.file, self.place.line + self.text.count("\n", 0, offset))


def quoted(relation: Node) -> str:
    """A table's name from the parser, as SQL."""
    parts = filter(None, map(relation.get, ("schemaname", "relname")))
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def statements_of(file: str, script: str) -> tuple[Statement, ...] | Failure:
    script = _COPIED_ROWS.sub(lambda found: found[1] + "\n" * found[2].count("\n"), script)
    script = _PSQL_ONLY.sub("", script)
    try:
        found = split(script)
    except SqlSyntaxError as error:
        advice = next((text for end, text in _ADVICE.items() if str(error).endswith(end)), None)
        place = Place(file, script.count("\n", 0, error.offset) + 1)
        # An unterminated string is quoted to the end of the file.
        return Failure(place, str(error).partition("\n")[0], advice, is_certain=advice is None)
    statements, line, counted = [], 1, 0
    for offset, text in found:
        line, counted = line + script.count("\n", counted, offset), offset
        statements.append(Statement(Place(file, line), text))
    return tuple(statements)
