"""The daily check of all contracts. It reports and notifies, and changes no table."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

from backstay.checks.contracts.owners import owners_of
from backstay.checks.suppress import idle_suppressions, suppress_result
from backstay.domain.contract import Move
from backstay.domain.errors import BackstayError, InputError
from backstay.domain.finding import stable_id
from backstay.domain.kind import Check
from backstay.domain.notification import Notification
from backstay.domain.result import Result
from backstay.domain.watchdog import (
    Assertion,
    ContractReport,
    ProblemKind,
    Report,
    StopReason,
    Streak,
    Violation,
)
from backstay.tools.channels import require_channels
from backstay.workflows.contracts import alerts
from backstay.workflows.contracts.alerts import ReportDraft
from backstay.workflows.contracts.contract_cases import in_doubt, keep_cases
from backstay.workflows.contracts.folder import ContractFolder
from backstay.workflows.contracts.renames import carry_over, recognise
from backstay.workflows.contracts.run_rules import ContractRun, run_contracts
from backstay.workflows.publishing import recipients
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.workspace import Workspace


def watchdog(
    workspace: Workspace, source: str | None = None, *, is_scheduled: bool = False
) -> tuple[Report, WriteBack]:
    """A run that has to stop gives a report too, which says why."""
    store = workspace.store
    require_channels(workspace.settings.notifications)
    with store.lock("watchdog"):
        report = Report(secrets.token_hex(6), datetime.now(UTC), is_scheduled=is_scheduled)
        drafts: list[ReportDraft] = []
        try:
            last = store.reports.last_finished()
            runs, notes = _run(workspace, source, report.at, last)
            earlier = {each.key: each for each in last.contracts} if last else {}
            drafts = [_draft(workspace, run, earlier, report.at) for run in runs]
            report = replace(report, contracts=tuple(d.report for d in drafts), notes=notes)
            alerts.address(workspace, drafts)
        except BackstayError as error:
            report = _stopped(
                workspace, replace(report, stop=StopReason(str(error), error.exit_code))
            )
            return report, write_back(workspace)
        with store.transaction():
            carry_over(workspace, runs)
            for run in runs:
                if run.is_renamed and workspace.has_datahub and not run.skipped:
                    # Those whose rule is still there are taken over below.
                    store.reports.queue_assertions(run.former_memory, report.id, [])
            for draft in drafts:
                _record(workspace, draft, report)
            store.reports.save(_completed(workspace, report, drafts))
        written = write_back(workspace)
        store.reports.save(report := _completed(workspace, report, drafts))
        return report, written


def _run(
    workspace: Workspace, only: str | None, now: datetime, last: Report | None
) -> tuple[list[ContractRun], tuple[str, ...]]:
    settings, library = workspace.settings, ContractFolder(workspace.settings.contracts)
    if not library.contracts:
        raise InputError(
            f"There is no contract in {settings.contracts.folder}. Start one with `backstay "
            "contract draft TABLE`, or set folder under [contracts]."
        )
    owners, suppressions, chosen = (
        library.owners(),
        library.suppressions(),
        workspace.data_sources(only),
    )
    runs = []
    for placed in library.placed(chosen):
        if only and not (placed.source or placed.skipped):
            placed = replace(placed, skipped=f"it is not about {chosen[0].name}")
        runs.append(ContractRun(placed, owners_of(placed.contract, owners)))
    run_contracts(workspace, runs, now)
    recognise(workspace, runs, last)
    for run in runs:
        run.results = [suppress_result(result, suppressions, now.date()) for result in run.results]
        run.note_unchecked()
    results = [result for run in runs for result in run.results]
    notes = idle_suppressions(suppressions, results, now.date())
    in_force = {run.former_key for run in runs if run.placed.contract.is_in_force}
    notes += [
        f"Case {case.id} is about {each.about}, which has been removed or is not active. Close "
        "the case with `backstay cases resolve` or `dismiss`."
        for case in workspace.store.cases.open()
        for each in case.checkers
        if each.check is Check.CONTRACT and each.about not in in_force
    ]
    if not settings.notifications.fallback:
        notes.append("No notifications are set, so nobody is notified.")
    return runs, tuple(notes)


def _draft(
    workspace: Workspace, run: ContractRun, last: dict[str, ContractReport], now: datetime
) -> ReportDraft:
    key, earlier = run.placed.key, workspace.store.reports.streaks(run.former_memory)
    reported = {v.id for v in last[run.former_key].violations} if run.former_key in last else set()
    broken = [result for result in run.results if result.is_violation]
    # What was not checked, or is suppressed, is not known to be gone.
    passed = {result.finding.id for result in run.results if result.holds}
    lasting = {result.finding.id for result in run.results} - passed
    doubted = {finding.id for finding in in_doubt(workspace, run, run.former_key)}
    lasting |= earlier.keys() if run.skipped else doubted
    streaks = {name: streak for name, streak in earlier.items() if name in lasting}
    for name in {*(result.finding.id for result in broken), *(each.id for each in run.problems)}:
        streak = earlier.get(name, Streak(since=now))
        streaks[name] = replace(streak, runs=streak.runs + 1)
    violations = []
    for result in sorted(broken, key=lambda result: -result.finding.severity.rank):
        streak, is_known = streaks[result.finding.id], result.finding.id in reported
        referral = _referral(workspace, run, result, streak.runs, len(broken))
        violations.append(Violation(result, is_known, streak.runs, referral, since=streak.since))
    report = ContractReport(
        key,
        run.placed.contract.name,
        run.contract_owners.owner if run.contract_owners else None,
        run.skipped,
        tuple(violations),
        tuple(result for result in run.results if not result.is_violation),
        tuple(run.problems),
        run.placed.contract.id,
        _first_key(run, last),
    )
    return ReportDraft(run, report, streaks)


def _first_key(run: ContractRun, last: dict[str, ContractReport]) -> str:
    """Assertions keep their ids through a rename, so a new file of the old name needs others."""
    key = run.placed.key
    if run.former_key in last or run.is_renamed:
        first = last[run.former_key].first_key if run.former_key in last else ""
        first = first or run.former_key
        return "" if first == key else first
    is_taken = not run.former_key or any(each.first_key == key for each in last.values())
    return secrets.token_hex(6) if is_taken else ""


def _referral(
    workspace: Workspace, run: ContractRun, result: Result, runs: int, broken: int
) -> str | None:
    settings = workspace.settings.contracts
    reasons = {
        f"the contract has {broken:,} violations": broken > settings.max_violations,
        f"it has been violated for {runs:,} runs": runs >= settings.runs_before_committee,
        "the contract's review is overdue": run.has(ProblemKind.REVIEW_OVERDUE),
        "another contract has another rule for the column": result.clause in run.disputed,
    }
    found = [reason for reason, applies in reasons.items() if applies]
    return found[0] if found and result.move is not Move.RECORD else None


def _record(workspace: Workspace, draft: ReportDraft, report: Report) -> None:
    store, run = workspace.store, draft.run
    cases = {} if run.skipped else keep_cases(workspace, run)
    violations = tuple(replace(each, case=cases.get(each.id)) for each in draft.report.violations)
    draft.report = replace(draft.report, violations=violations)
    alerts.post(workspace, draft, cases, report.id)
    store.reports.keep_streaks(run.memory, draft.streaks)
    if workspace.has_datahub and not run.skipped:
        bare = (replace(result, samples=(), query=None) for result in run.results)
        first = draft.report.first_key or draft.report.key
        latest = [Assertion(stable_id(first, r.finding.id), report.id, report.at, r) for r in bare]
        store.reports.queue_assertions(run.memory, report.id, latest)


def _completed(workspace: Workspace, report: Report, drafts: list[ReportDraft]) -> Report:
    return replace(report, contracts=tuple(alerts.with_recipients(workspace, d) for d in drafts))


def _stopped(workspace: Workspace, report: Report) -> Report:
    """The committee hears of it once, since a silent watchdog looks like a clean run."""
    store, last = workspace.store, workspace.store.reports.last()
    with store.transaction():
        if last and last.stop == report.stop:
            report = replace(report, id=last.id)
        else:
            alert = Notification("The watchdog has stopped", (report.headline,), True, "contracts")
            recipients.post(workspace, "watchdog", recipients.committee(workspace), alert)
        store.reports.save(report)
    return report
