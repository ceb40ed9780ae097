"""Drift in what a foreign table reads."""

from collections.abc import Mapping

from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, TableRule, ask_first
from backstay.domain.finding import Severity
from backstay.domain.schema import Relation


def compare(pinned: Relation, live: Relation, known: KnownChanges) -> Change | None:
    old, new = pinned.foreign, live.foreign
    # Only a local table has files. With neither files nor a target, the baseline does not say.
    if old is None and not (new and pinned.files):
        return None
    pinned_names = known.pinned_names
    shared = {pinned_names.get(column.name, column.name) for column in live.columns}
    shared &= {column.name for column in pinned.columns}
    before = _settings(pinned, pinned, {}, shared)
    after = _settings(live, pinned, pinned_names, shared)
    if old and new and (pinned.database, old.server_oid) == (live.database, new.server_oid):
        before[0] = after[0]  # The server was at most renamed.
    were = ", ".join(each for each in before if each not in after)
    are = ", ".join(each for each in after if each not in before)
    return (Severity.HIGH, were or "the default", are or "the default") if were or are else None


def _settings(
    table: Relation, pinned: Relation, pinned_names: Mapping[str, str], columns: set[str]
) -> list[str]:
    """The server first. An option that only spells out the pinned name changes nothing."""
    if (target := table.foreign) is None:
        return ["a local table"]
    implied = f"schema_name={pinned.name.schema}", f"table_name={pinned.name.name}"
    return [
        f"server {target.server}",
        *(f"the server's {option}" for option in target.server_options),
        *(option for option in target.options if option not in implied),
        *(
            f"{option} for {name}"
            for column in table.columns
            if (name := pinned_names.get(column.name, column.name)) in columns
            for option in column.foreign_options
            if option != f"column_name={name}"
        ),
    ]


RULE = TableRule(
    "A foreign table reads another server, table, column or file.",
    compare,
    advice="Point it back with ALTER FOREIGN TABLE or ALTER SERVER.",
    safer=ask_first("they will read other data under the same name"),
)
