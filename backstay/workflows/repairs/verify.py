"""After a plan or its undo has run, the checks behind its case look at the table again."""

from collections.abc import Callable
from dataclasses import replace

from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.errors import BackstayError, CommittedError, UnavailableError
from backstay.domain.finding import Scan
from backstay.domain.history import Status
from backstay.domain.kind import Check
from backstay.domain.repair import Repair
from backstay.tools.data_source import DataSource
from backstay.workflows.contracts.contract_cases import recheck_contract
from backstay.workflows.damage.drift_damage import note_damage_left
from backstay.workflows.drift.scan import ScanReport, check
from backstay.workflows.goals.check_goals import sense
from backstay.workflows.publishing.to_datahub import write_back
from backstay.workflows.workspace import Workspace

_ROW_CHECKS: dict[Check, Callable[[Workspace, Case, Checker], object]] = {
    Check.GOAL: lambda here, case, _: sense(here, case.source, str(case.table), writes=False),
    Check.CONTRACT: lambda here, _, checker: recheck_contract(here, checker.about),
}


def verify(workspace: Workspace, source: DataSource, repair: Repair) -> ScanReport:
    case = workspace.store.cases.get(repair.case)
    report = ScanReport(Scan(), is_skipped=True)
    if case.is_drift or repair.plan.adaptation:
        members = workspace.store.repairs.members_of(repair)
        for member in () if repair.plan.is_only_a_patch else members:
            note_damage_left(workspace, source, workspace.store.cases.get(member.case))
        try:
            report = check(workspace, [source], discovers=False)
        except UnavailableError as error:
            raise CommittedError(
                f"Plan {repair.id}'s transaction has committed, and the rescan failed. {error}"
            ) from error
    for checker in (each for each in case.checkers if each.check in _ROW_CHECKS):
        try:
            _ROW_CHECKS[checker.check](workspace, case, checker)
        except BackstayError as error:
            workspace.say(f"The plan has run, and the next check looks at the table. {error}")
    written, case = write_back(workspace), workspace.store.cases.get(case.id)
    others = tuple(each for each in report.resolved if each.id != case.id)
    resolved = others + (case,) * (case.status is Status.RESOLVED)
    return replace(report, resolved=resolved, written=written)
