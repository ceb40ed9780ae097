"""What a code review says of each SARIF rule. GitHub requires both descriptions and the help."""

from typing import Any

from backstay.checks.drift.kinds import rule_of

FAILURE = "migration_failed"

_FAILED = "The migration did not run to its end on a copy of the database's structure."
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
        "fullDescription": {"text": _FAILED if rule == FAILURE else rule_of(rule).description},
        "help": {"text": _FAILURE_HELP if rule == FAILURE else _CHANGE_HELP},
    }
