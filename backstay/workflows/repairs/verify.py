"""After a plan or its undo has run, the checks behind its case look at the table again."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from backstay.domain.action import action_of
from backstay.domain.case import Case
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


def verify(workspace: Workspace, source: DataSource, repair: Repair) -> ScanReport:
    store = workspace.store
    cases = [store.cases.get(member.case) for member in store.repairs.members_of(repair)]
    report = ScanReport(Scan(), is_skipped=True)
    if cases[0].is_drift or repair.plan.adaptation:
        for case in cases if action_of(repair.plan).takes_effect_itself else ():
            note_damage_left(workspace, source, case)
        try:
            report = check(workspace, [source], discovers=False)
        except UnavailableError as error:
            raise CommittedError(
                f"Plan {repair.id}'s transaction has committed, and the rescan failed. {error}"
            ) from error
    for check_rows in _row_checks(workspace, cases):
        try:
            check_rows()
        except BackstayError as error:
            workspace.say(f"The plan has run, and the next check looks at the table. {error}")
    written, own = write_back(workspace), {case.id: store.cases.get(case.id) for case in cases}
    resolved = [case for case in report.resolved if case.id not in own]
    resolved += [case for case in own.values() if case.status is Status.RESOLVED]
    return replace(report, resolved=tuple(resolved), written=written)


def _row_checks(workspace: Workspace, cases: list[Case]) -> Iterable[Callable[[], object]]:
    """A contract about several of the tables is checked once."""
    checks: dict[object, Callable[[], object]] = {}
    for case in cases:
        for checker in case.checkers:
            if checker.check is Check.CONTRACT:
                checks[checker] = partial(recheck_contract, workspace, checker.about)
            elif checker.check is Check.GOAL:
                table = str(case.table)
                checks[table] = partial(sense, workspace, case.source, table, writes=False)
    return checks.values()
