"""Open, update and close the cases of one contract, so that they say what a run found."""

from collections import defaultdict
from datetime import UTC, datetime

from backstay.checks.contracts.owners import owners_of
from backstay.checks.suppress import suppress_result
from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.contract import Move
from backstay.domain.finding import Finding
from backstay.domain.history import Status
from backstay.domain.kind import Check
from backstay.domain.schema import TableName
from backstay.domain.watchdog import ProblemKind
from backstay.workflows.cases import rebuilds
from backstay.workflows.cases.reconcile import close, reconcile_rows
from backstay.workflows.contracts.folder import ContractFolder
from backstay.workflows.contracts.run_rules import ContractRun, run_contracts
from backstay.workflows.workspace import Workspace


def keep_cases(workspace: Workspace, run: ContractRun) -> dict[str, str]:
    """Gives each violation's case. One closes only once its rules have been seen to hold."""
    store, key, results = workspace.store, run.placed.key, run.results
    known, checker = _cases_of(workspace, run, key), Checker(Check.CONTRACT, key)
    suppressed = {result.finding.id for result in results if result.is_suppressed}
    findings = [r.finding for r in results if r.is_violation and r.move is not Move.RECORD]
    findings += in_doubt(workspace, run, key)
    by_table: dict[tuple[str, TableName], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_table[finding.source, finding.table].append(finding)
    for case in (case for case in known if (case.source, case.table) not in by_table):
        if suppressed & {finding.id for finding in case.findings_of(checker)}:
            close(store, case, checker, Status.DISMISSED, "What remains is suppressed.")
        else:
            reason = f"A run found no rule of {key} broken."
            rebuilds.resolve_or_await(workspace, case, checker, reason)
    owner = run.contract_owners and run.contract_owners.owner
    reason = f"The contract {key} is violated. Its owner is {owner}."
    movable = {r.finding.id for r in results if r.is_violation and r.move is Move.QUARANTINE}
    case_of: dict[str, str] = {}
    for place, own in by_table.items():
        can_move = any(finding.id in movable for finding in own)
        case = reconcile_rows(store, place, checker, own, reason, can_move)
        case_of |= {finding.id: case.id for finding in own}
    return case_of


def recheck_contract(workspace: Workspace, key: str) -> None:
    """Between two of the watchdog's runs, for its cases alone."""
    library, now = ContractFolder(workspace.settings.contracts), datetime.now(UTC)
    with workspace.store.lock("watchdog"):
        for placed in library.placed(workspace.data_sources()):
            if placed.key == key:
                run = ContractRun(placed, owners_of(placed.contract, library.owners()))
                run_contracts(workspace, [run], now)
                suppressions = library.suppressions()
                run.results = [
                    suppress_result(each, suppressions, now.date()) for each in run.results
                ]
                if not run.skipped:
                    with workspace.store.transaction():
                        keep_cases(workspace, run)


def _cases_of(workspace: Workspace, run: ContractRun, key: str) -> list[Case]:
    cases = workspace.store.cases.current_about(Checker(Check.CONTRACT, key))
    return [case for case in cases if run.placed.source and case.source == run.placed.source.name]


def in_doubt(workspace: Workspace, run: ContractRun, key: str) -> list[Finding]:
    """Earlier violations whose rule was not checked, or may have become an ambiguous clause."""
    results = {result.finding.id: result for result in run.results}
    checker, is_ambiguous = Checker(Check.CONTRACT, key), run.has(ProblemKind.AMBIGUOUS_CLAUSE)

    def is_in_doubt(finding: Finding) -> bool:
        result = results.get(finding.id)
        return result.counts and result.holds is None if result else is_ambiguous

    earlier = (f for case in _cases_of(workspace, run, key) for f in case.findings_of(checker))
    return list(filter(is_in_doubt, earlier))
