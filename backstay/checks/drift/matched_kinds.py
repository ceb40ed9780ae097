"""The kinds of drift that have no comparison of their own.

They come from working out which live table, column or constraint each pinned one has become, and
from reading a view's definition. That work finds several of them at once.
"""

from backstay.checks.drift.rule import ColumnRule, Rule, TableRule, add_a_column, ask_first
from backstay.domain.kind import Kind

_BACKFILL = "Backfill the column from a backup, then accept it."
_REPLACE_FIRST = (
    "Add and backfill whatever replaces {0}, switch the models to that, then drop {0} in a later "
    "migration."
)

MATCHED_KINDS: dict[str, Rule] = {
    Kind.COLUMN_DROPPED: ColumnRule(
        "A column is dropped, so whatever reads it will fail or lose a feature.",
        advice="Add the column again, and backfill it from a backup.",
        safer=_REPLACE_FIRST.format("{column}"),
    ),
    Kind.COLUMN_ADDED: ColumnRule(
        "A column is added, and whatever selects every column will receive it."
    ),
    Kind.COLUMN_RENAMED: ColumnRule(
        "A column is renamed, so whatever reads the old name will not find it.",
        safer=add_a_column("called {after}"),
    ),
    Kind.COLUMN_REPLACED: ColumnRule(
        "Another column takes a column's name, and may not hold its values.",
        advice=f"Its old values are gone. {_BACKFILL}",
        safer=add_a_column("under another name"),
    ),
    Kind.COLUMN_REWRITTEN: ColumnRule(
        "A column keeps its definition, but its values are rewritten.",
        advice=f"Compare its values with a backup. If they differ: {_BACKFILL}",
        safer=add_a_column("for the new values"),
    ),
    Kind.CONSTRAINT_DROPPED: TableRule(
        "A constraint is dropped, so rows that it kept out can get in.",
        safer="Add what replaces the constraint first, or have the models' owners stop relying "
        "on it.",
    ),
    Kind.CONSTRAINT_CHANGED: TableRule(
        "A constraint changes, so the table allows other rows than before.",
        safer=ask_first("other rows will be let in"),
    ),
    Kind.CONSTRAINT_ADDED: TableRule("A constraint is added, so some writes may now be refused."),
    Kind.TABLE_RENAMED: TableRule(
        "A table is renamed, so whatever reads the old name will not find it.",
        safer="Add a view called {after} over {table}, switch the models to it, then put the "
        "table in its place in a later migration.",
    ),
    Kind.TABLE_REPLACED: TableRule(
        "Another table takes a table's name, and may not hold its rows.",
        advice="Check the new table's rows, and reload them if they are missing.",
        safer="Add the new table under another name, backfill it from {table}, switch the models "
        "to it, then drop {table} in a later migration.",
    ),
    Kind.TABLE_DROPPED: TableRule(
        "A table is dropped, so whatever reads it will fail.",
        advice="Restore the table from a backup.",
        safer=_REPLACE_FIRST.format("{table}"),
    ),
    Kind.ADAPTATION_OUTDATED: TableRule(
        "A change that an adaptation makes up for is taken back, so the adaptation should go.",
        advice="Take the adaptation out of the views or dbt models, then accept their edits.",
    ),
    Kind.VIEW_CHANGED: TableRule(
        "A view is redefined or dropped, so its readers get other rows or none.",
        safer="Add the new definition as a second view, switch the models to it, then drop "
        "{table} in a later migration.",
    ),
}
