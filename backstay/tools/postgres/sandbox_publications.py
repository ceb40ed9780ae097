"""The publications in a dump that only a superuser may create.

With them in the copy, PostgreSQL itself refuses to update a table that has no replica identity.
"""

from collections.abc import Sequence
from contextlib import suppress

import psycopg
from psycopg import sql

from backstay.checks.sql_names import composed, joined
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
        among = composed("TABLES IN SCHEMA {}", joined(places)) if places else sql.SQL("ALL TABLES")
        publish = actions.get(name, "insert, update, delete, truncate")
        template = "CREATE PUBLICATION {} FOR {} WITH (publish = {})"
        create = composed(template, sql.Identifier(name), among, publish)
        with suppress(psycopg.ProgrammingError), admin.transaction():  # The server is too old.
            for place in places:
                template = "CREATE SCHEMA IF NOT EXISTS {} AUTHORIZATION {}"
                admin.execute(composed(template, place, sql.Identifier(role)))
            admin.execute(create)
            admin.execute(_HAND_OVER, [role, name])
