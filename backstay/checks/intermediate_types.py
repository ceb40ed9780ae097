"""The columns that passed through another type on the way to the one that they have now."""

from collections import defaultdict
from collections.abc import Iterable

from backstay.checks.sql_tree import Node, names


def detoured(statements: Iterable[Node], table: str) -> set[str]:
    """By an earlier statement, or by a cast as in `TYPE text USING at::date`. Oldest first."""
    routes: dict[str, list[Node]] = defaultdict(list)
    for fields in filter(None, (statement.get("alter_table_stmt") for statement in statements)):
        for command in (each["alter_table_cmd"] for each in fields["cmds"]):
            if (fields["relation"]["relname"], command["subtype"]) == (table, "AT_AlterColumnType"):
                column = command["def"]["column_def"]
                cast = column.get("raw_default", {}).get("type_cast")
                routes[command["name"]] += [each["type_name"] for each in (cast, column) if each]
    return {
        name
        for name, (*stops, end) in routes.items()
        if not all(_loses_no_more(stop, end) for stop in stops)
    }


def _loses_no_more(stop: Node, end: Node) -> bool:
    name, end_name = (names(each["names"])[-1] for each in (stop, end))
    if "typmods" in stop:
        return (name, stop["typmods"]) == (end_name, end.get("typmods"))
    return name in ("text", "varchar", end_name)
