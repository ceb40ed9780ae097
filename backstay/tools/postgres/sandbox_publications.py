"""The publications in a dump that only a superuser may create.

With them in the copy, PostgreSQL itself refuses to update a table that has no replica identity.
"""

from collections.abc import Sequence
from contextlib import suppress

import psycopg
from psycopg import sql

from backstay.checks.sql_tree import walk
from backstay.checks.statements import Statement
from backstay.tools.postgres.source import Connection

_STARTS = ("CREATE PUBLICATION", "ALTER PUBLICATION")
# ALTER PUBLICATION ... OWNER TO takes only a superuser for these, and a migration may drop one.
_HAND_OVER = "UPDATE pg_publication SET pubowner = %s::regrole WHERE pubname = %s"


def create_publications(admin: Connection, dumped: Sequence[Statement], role: str) -> None:
    """Only names and the list of actions are taken from the dump. None of its SQL runs here."""
    actions: dict[str, str] = {}
    # No schema means all tables.
    schemas: dict[str, list[str]] = {}
    for statement in (each for each in dumped if each.text[:18].upper().startswith(_STARTS)):
        name = statement.fields.get("pubname", "")
        if statement.fields.get("for_all_tables"):
            schemas[name] = []
        for node in walk(statement.fields):
            if node.get("defname") == "publish":
                actions[name] = node.get("arg", {}).get("string", {}).get("sval", "")
            elif node.get("pubobjtype") == "PUBLICATIONOBJ_TABLES_IN_SCHEMA":
                schemas.setdefault(name, []).append(node["name"])
    for name, listed in schemas.items():
        places = list(map(sql.Identifier, listed))
        among = sql.SQL("TABLES IN SCHEMA {}").format(sql.SQL(", ").join(places))
        create = sql.SQL("CREATE PUBLICATION {} FOR {} WITH (publish = {})").format(
            sql.Identifier(name),
            among if places else sql.SQL("ALL TABLES"),
            actions.get(name, "insert, update, delete, truncate"),
        )
        with suppress(psycopg.ProgrammingError), admin.transaction():  # The server is too old.
            for place in places:
                schema = sql.SQL("CREATE SCHEMA IF NOT EXISTS {} AUTHORIZATION {}")
                admin.execute(schema.format(place, sql.Identifier(role)))
            admin.execute(create)
            admin.execute(_HAND_OVER, [role, name])
