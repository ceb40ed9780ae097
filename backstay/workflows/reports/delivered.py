"""A stored report or batch, with the notifications that have gone out since it was made."""

from dataclasses import replace

from backstay.domain.batch import Batch
from backstay.domain.notification import DeliveryRecord
from backstay.domain.watchdog import ContractReport, Report
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

Told = tuple[DeliveryRecord, ...]


def report_by_now(workspace: Workspace, report: Report) -> Report:
    def updated(each: ContractReport) -> ContractReport:
        violations = (replace(v, told=_by_now(workspace, v.told)) for v in each.violations)
        problems = (replace(p, told=_by_now(workspace, p.told)) for p in each.problems)
        return replace(each, violations=tuple(violations), problems=tuple(problems))

    return replace(report, contracts=tuple(map(updated, report.contracts)))


def batch_by_now(workspace: Workspace, batch: Batch) -> Batch:
    return replace(batch, told=_by_now(workspace, batch.told))


def _by_now(workspace: Workspace, told: Told) -> Told:
    waiting = [each.number for each in told if each.number and not each.is_sent]
    now = {each.number: each for each in recipients.told(workspace, waiting)}
    return tuple(now.get(each.number, each) for each in told)
