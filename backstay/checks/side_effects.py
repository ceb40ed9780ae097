"""What a repair changes without meaning to, from pg_dump's statements before and after it.

The rescan judges definitions. This judges all the rest, whatever it is: owners, grants, comments,
storage, statistics, and anything that a later PostgreSQL adds.
"""

import re
from collections.abc import Collection, Sequence
from textwrap import shorten

from backstay.checks.sql_tree import split
from backstay.domain.plan import Hazard, HazardKind

_NAME = r'(?:"[^"]*"|[^\s"])+'
_DEFINITION = re.compile(
    rf"CREATE |ALTER (?:TABLE|VIEW|FOREIGN TABLE) (?:ONLY )?{_NAME}\s+"
    rf"(?:ADD CONSTRAINT|ALTER COLUMN {_NAME} SET (?:DEFAULT|NOT NULL))"
)
_PSQL_COMMAND = re.compile(r"^\\(?:un)?restrict \w+$", re.MULTILINE)
_SHOWN = 5


def statements_of(dump: str, *, in_any_order: bool = False) -> list[str]:
    """`in_any_order` hides the order of a table's columns."""
    statements, grantor = [], ""
    for _, text in split(_PSQL_COMMAND.sub("", dump)):
        if text.startswith("SET SESSION AUTHORIZATION "):
            grantor = f" GRANTED BY {text.removeprefix('SET SESSION AUTHORIZATION ')}"
        elif text == "RESET SESSION AUTHORIZATION":
            grantor = ""
        elif in_any_order and text.startswith(("CREATE TABLE ", "CREATE UNLOGGED TABLE ")):
            first, *rest = (line.rstrip(",") for line in text.split("\n"))
            statements.append("\n".join([first, *sorted(rest)]))
        elif not text.startswith("SET "):
            statements.append(text + grantor)
    return statements


def side_effects(
    before: Sequence[str], renamed: Sequence[str], repaired: Sequence[str], undone: Sequence[str]
) -> list[Hazard]:
    """`renamed` is `before` under the names that the repair gives back.

    What the repair adds, and its undo takes away again, belongs to an object that it restores.
    """
    lost = [text for text in _missing(renamed, repaired) if not _DEFINITION.match(text)]
    gone, added = _missing(before, undone), _missing(undone, before)
    effects = {
        "The repair also discards this, so set it again afterwards": lost,
        "After the repair and its undo, this is gone": _changed_lines(_missing(gone, lost), added),
        "After the repair and its undo, this is new": _changed_lines(added, gone),
    }
    message = " ".join(f"{effect}: {_listed(found)}." for effect, found in effects.items() if found)
    return [Hazard(HazardKind.SIDE_EFFECTS, message)] if message else []


def _changed_lines(statements: Sequence[str], others: Sequence[str]) -> list[str]:
    """A long definition is cut down to its first line, and those that its other version lacks."""
    versions = {text.partition("\n")[0]: text.split("\n") for text in others}
    return [
        " ".join([first, *_missing(rest, versions.get(first, ()))])
        for first, *rest in (text.split("\n") for text in statements)
    ]


def _missing(statements: Sequence[str], among: Collection[str]) -> list[str]:
    present = set(among)
    return [text for text in statements if text not in present]


def _listed(statements: Sequence[str]) -> str:
    shown = [shorten(text, 200, placeholder=" ...") for text in statements[:_SHOWN]]
    rest = [f"and {len(statements) - _SHOWN:,} more"] * (len(statements) > _SHOWN)
    return "; ".join(shown + rest)
