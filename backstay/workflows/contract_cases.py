"""Open, update and close the cases of one contract, so that they say what a run found."""

from collections import defaultdict

from backstay.domain.case import BACKSTAY, Case, Check, Status
from backstay.domain.contract import Move
from backstay.domain.finding import Finding
from backstay.domain.schema import TableName
from backstay.domain.watchdog import MatterKind
from backstay.workflows import data_cases
from backstay.workflows.contract_run import Run
from backstay.workflows.workspace import Workspace


def keep_cases(workspace: Workspace, run: Run) -> dict[str, str]:
    """Gives each violation's case. One closes only once its rules have been seen to hold."""
    store, key, results = workspace.store, run.placed.key, run.results
    known = _cases_of(workspace, run)
    suppressed = {result.finding.id for result in results if result.is_suppressed}
    findings = [r.finding for r in results if r.is_violation and r.move is not Move.RECORD]
    findings += in_doubt(workspace, run)
    by_table: dict[tuple[str, TableName], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_table[finding.source, finding.table].append(finding)
    for case in (case for case in known if (case.source, case.table) not in by_table):
        if suppressed & {finding.id for finding in case.findings}:
            data_cases.close(store, case, Status.DISMISSED, BACKSTAY, "What remains is suppressed.")
        else:
            reason = f"A run found no rule of {key} broken."
            data_cases.close(store, case, Status.RESOLVED, BACKSTAY, reason)
    reason = f"The contract {key} is violated. Its owner is {run.keepers and run.keepers.owner}."
    return {
        finding.id: case.id
        for place, own in by_table.items()
        for case in [data_cases.keep_open(store, Check.CONTRACT, key, place, own, reason)]
        for finding in own
    }


def _cases_of(workspace: Workspace, run: Run) -> list[Case]:
    cases = workspace.store.cases.current_about(Check.CONTRACT, run.placed.key)
    return [case for case in cases if run.placed.source and case.source == run.placed.source.name]


def in_doubt(workspace: Workspace, run: Run) -> list[Finding]:
    """Earlier violations whose rule was not checked, or may have become an ambiguous clause."""
    results = {result.finding.id: result for result in run.results}
    return [
        finding
        for case in _cases_of(workspace, run)
        for finding in case.findings
        for result in [results.get(finding.id)]
        if (
            result.counts and result.holds is None
            if result
            else run.has(MatterKind.AMBIGUOUS_CLAUSE)
        )
    ]
