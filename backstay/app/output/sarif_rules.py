"""What a code review says of each SARIF rule. GitHub requires both descriptions and the help."""

from typing import Any

from backstay.domain.finding import Kind

FAILURE = "migration_failed"

_DESCRIPTIONS: dict[str, str] = {
    FAILURE: "The migration did not run to its end on a copy of the database's structure.",
    Kind.TYPE_CHANGED: "A column gets another type, so its values may be read or sorted otherwise.",
    Kind.COLLATION_CHANGED: "A column's text will sort and compare differently.",
    Kind.ENUM_CHANGED: "The labels of a column's enum change, so readers may meet unknown values.",
    Kind.DOMAIN_CHANGED: "The domain behind a column changes, and with it what the column allows.",
    Kind.COLUMN_DROPPED: "A column is dropped, so whatever reads it will fail or lose a feature.",
    Kind.COLUMN_ADDED: "A column is added, and whatever selects every column will receive it.",
    Kind.COLUMN_RENAMED: "A column is renamed, so whatever reads the old name will not find it.",
    Kind.COLUMN_REPLACED: "Another column takes a column's name, and may not hold its values.",
    Kind.COLUMN_REWRITTEN: "A column keeps its definition, but its values are rewritten.",
    Kind.NULLABILITY_CHANGED: "A column starts or stops allowing nulls.",
    Kind.DEFAULT_CHANGED: "A column's default changes, so new rows may differ from the old ones.",
    Kind.IDENTITY_CHANGED: "The way in which a column numbers new rows changes.",
    Kind.GENERATION_CHANGED: "The way in which a column is computed changes.",
    Kind.CONSTRAINT_DROPPED: "A constraint is dropped, so rows that it kept out can get in.",
    Kind.CONSTRAINT_CHANGED: "A constraint changes, so the table allows other rows than before.",
    Kind.CONSTRAINT_ADDED: "A constraint is added, so some writes may now be refused.",
    Kind.TABLE_RENAMED: "A table is renamed, so whatever reads the old name will not find it.",
    Kind.TABLE_REPLACED: "Another table takes a table's name, and may not hold its rows.",
    Kind.TABLE_DROPPED: "A table is dropped, so whatever reads it will fail.",
    Kind.PARTITIONING_CHANGED: "The way in which a table is partitioned changes.",
    Kind.ROW_SECURITY_CHANGED: "A table's row security changes, so readers may see other rows.",
    Kind.VIEW_CHANGED: "A view is redefined or dropped, so its readers get other rows or none.",
    Kind.FOREIGN_TARGET_CHANGED: "A foreign table reads another server, table, column or file.",
}
_OTHER_CHANGE = "The migration changes a table or view that Backstay watches."
_FAILURE_HELP = (
    "The message quotes the error. Correct the statement, or what the copy lacks, and run "
    "`backstay check-migration` again. Later statements were not checked."
)
_CHANGE_HELP = (
    "The message names the change, and any models that it reaches. Change the migration, or agree "
    "on it with their owners and run `backstay accept` once it is deployed."
)


def described(rule: str) -> dict[str, Any]:
    return {
        "id": rule,
        "shortDescription": {"text": rule.replace("_", " ").capitalize()},
        "fullDescription": {"text": _DESCRIPTIONS.get(rule, _OTHER_CHANGE)},
        "help": {"text": _FAILURE_HELP if rule == FAILURE else _CHANGE_HELP},
    }
