"""Take a change into the baseline and DataHub's schema. The database is left alone."""

from collections.abc import Iterable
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


def everything(situation: Situation) -> Remedy:
    findings = list(situation.findings)
    listed = ", ".join(finding.headline.removeprefix(f"{finding.table}.") for finding in findings)
    models = dict.fromkeys(model.name for finding in findings for model in finding.models)
    result = Remedy(findings, [f"keep the change, and move the baseline ({listed})"], accepts=True)
    result.advice.append(retraining(models))
    if situation.suppressed:
        result.obstacles.append("a part of the drift is suppressed, so use `backstay accept`")
    return result


def retraining(models: Iterable[str]) -> str:
    if names := ", ".join(models):
        return f"These models need retraining on the changed data: {names}."
    return "No model is known to read what has changed, so none is known to need retraining."


EVERYTHING = Playbook(
    "accept_drift",
    "the change was meant, and the models are to follow it: move the baseline, and retrain them",
    everything,
)
