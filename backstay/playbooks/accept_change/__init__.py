"""Take a harmless change into the baseline and DataHub's schema. The database is left alone."""

from functools import partial

from backstay.domain.finding import Kind, Severity
from backstay.playbooks.playbook import Playbook, Remedy, Situation


def remedy(situation: Situation, *, new_columns: bool) -> Remedy:
    harmless = [
        finding
        for finding in situation.findings
        if finding.severity is Severity.LOW and (finding.kind is Kind.COLUMN_ADDED) == new_columns
    ]
    reversed_too = situation.to_reverse(Kind.VIEW_CHANGED)
    harmless = [f for f in harmless if f not in reversed_too]
    listed = ", ".join(finding.headline.removeprefix(f"{finding.table}.") for finding in harmless)
    return Remedy(harmless, [f"accept into the baseline ({listed})"], accepts=True)


NEW_COLUMNS = Playbook(
    "accept_column",
    "accept the harmless new column into the baseline",
    partial(remedy, new_columns=True),
)
OTHERS = Playbook(
    "accept_change",
    "accept the harmless change into the baseline",
    partial(remedy, new_columns=False),
)
