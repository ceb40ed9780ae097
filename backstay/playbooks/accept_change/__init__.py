"""Take a harmless change into the baseline and DataHub's schema. The database is left alone."""

from functools import partial

from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.playbooks.playbook import Playbook, Remedy, Situation


def remedy(situation: Situation, *, new_columns: bool) -> Remedy:
    reversed_too = situation.to_reverse(Kind.VIEW_CHANGED)
    low = (f for f in situation.findings if f.severity is Severity.LOW and f not in reversed_too)
    harmless = [f for f in low if (f.kind is Kind.COLUMN_ADDED) == new_columns]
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
