"""The morning's check of all contracts. It reports and tells people, and changes nothing."""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from backstay.checks.contracts.owners import owners_of
from backstay.checks.suppress import idle_suppressions, suppress_result
from backstay.domain.case import Checker
from backstay.domain.contract import Move
from backstay.domain.errors import BackstayError, InputError, RefusedError
from backstay.domain.finding import Check, stable_id
from backstay.domain.notification import Notification
from backstay.domain.protection import Owner
from backstay.domain.result import Result
from backstay.domain.watchdog import (
    Assertion,
    ContractProblem,
    ContractReport,
    ProblemKind,
    Report,
    Stop,
    Streak,
    Violation,
)
from backstay.tools.channels import require_channels
from backstay.workflows.contracts.contract_cases import in_doubt, keep_cases
from backstay.workflows.contracts.folder import ContractFolder
from backstay.workflows.contracts.renames import carry_over, recognise
from backstay.workflows.contracts.run_rules import Run, run_contracts
from backstay.workflows.publishing import recipients
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.workspace import Workspace


@dataclass
class _Entry:
    """A contract's report in the making, with what is remembered of it."""

    run: Run
    report: ContractReport
    streaks: dict[str, Streak]
    # Who has yet to hear of which.
    news: dict[Owner, list[Violation | ContractProblem]] = field(
        default_factory=lambda: defaultdict(list)
    )


def watchdog(
    workspace: Workspace, source: str | None = None, *, is_scheduled: bool = False
) -> tuple[Report, WriteBack]:
    """A run that has to stop gives a report too, which says why."""
    store = workspace.store
    require_channels(workspace.settings.notifications)
    with store.lock("watchdog"):
        report = Report(secrets.token_hex(6), datetime.now(UTC), is_scheduled=is_scheduled)
        entries: list[_Entry] = []
        try:
            last = store.reports.last_finished()
            runs, notes = _run(workspace, source, report.at, last)
            earlier = {each.key: each for each in last.contracts} if last else {}
            entries = [_entry(workspace, run, earlier) for run in runs]
            report = replace(report, contracts=tuple(e.report for e in entries), notes=notes)
            _address(workspace, entries)
        except BackstayError as error:
            report = _stopped(workspace, replace(report, stop=Stop(str(error), error.exit_code)))
            return report, write_back(workspace)
        with store.transaction():
            carry_over(workspace, runs)
            for run in runs:
                if run.is_renamed and workspace.has_datahub and not run.skipped:
                    # Those whose rule is still there are taken over below.
                    store.reports.queue_assertions(run.former_memory, report.id, [])
            for entry in entries:
                _record(workspace, entry, report)
            store.reports.save(_completed(workspace, report, entries))
        written = write_back(workspace)
        store.reports.save(report := _completed(workspace, report, entries))
        return report, written


def _run(
    workspace: Workspace, only: str | None, now: datetime, last: Report | None
) -> tuple[list[Run], tuple[str, ...]]:
    settings, library = workspace.settings, ContractFolder(workspace.settings.contracts)
    if not library.contracts:
        raise InputError(
            f"There is no contract in {settings.contracts.folder}. Start one with `backstay "
            "contract draft TABLE`, or set folder under [contracts]."
        )
    owners, suppressions, chosen = library.owners(), library.suppressions(), workspace.origins(only)
    runs = []
    for placed in library.placed(chosen):
        if only and not (placed.source or placed.skipped):
            placed = replace(placed, skipped=f"it is not about {chosen[0].name}")
        runs.append(Run(placed, owners_of(placed.contract, owners)))
    run_contracts(workspace, runs, now)
    recognise(workspace, runs, last)
    for run in runs:
        run.results = [suppress_result(result, suppressions, now.date()) for result in run.results]
        run.note_unchecked()
    notes = idle_suppressions(
        suppressions, [result for run in runs for result in run.results], now.date()
    )
    in_force = {run.former_key for run in runs if run.placed.contract.is_in_force}
    notes += [
        f"Case {case.id} is about {each.about}, which has been removed or is not active. Close "
        "the case with `backstay cases resolve` or `dismiss`."
        for case in workspace.store.cases.open()
        for each in (case.found_by, *case.open_symptoms)
        if each.check is Check.CONTRACT and each.about not in in_force
    ]
    if not settings.notifications.fallback:
        notes.append("No notifications are set, so nobody is told.")
    return runs, tuple(notes)


def _entry(workspace: Workspace, run: Run, last: dict[str, ContractReport]) -> _Entry:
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
        streak = earlier.get(name, Streak())
        streaks[name] = replace(streak, runs=streak.runs + 1)
    violations = (
        Violation(
            result, name in reported, runs, _referral(workspace, run, result, runs, len(broken))
        )
        for result in sorted(broken, key=lambda result: -result.finding.severity.rank)
        for name, runs in [(result.finding.id, streaks[result.finding.id].runs)]
    )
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
    return _Entry(run, report, streaks)


def _first_key(run: Run, last: dict[str, ContractReport]) -> str:
    """Assertions keep their ids through a rename, so a new file of the old name needs others."""
    key = run.placed.key
    if run.former_key in last or run.is_renamed:
        first = last[run.former_key].first_key if run.former_key in last else ""
        first = first or run.former_key
        return "" if first == key else first
    is_taken = not run.former_key or any(each.first_key == key for each in last.values())
    return secrets.token_hex(6) if is_taken else ""


def _referral(workspace: Workspace, run: Run, result: Result, runs: int, broken: int) -> str | None:
    settings = workspace.settings.contracts
    reasons = {
        f"the contract has {broken:,} violations": broken > settings.max_violations,
        f"it has been violated for {runs:,} runs": runs >= settings.runs_before_committee,
        "the contract's review is overdue": run.has(ProblemKind.REVIEW_OVERDUE),
        "another contract has another rule for the column": result.clause in run.disputed,
    }
    found = [reason for reason, applies in reasons.items() if applies]
    return found[0] if found and result.move is not Move.RECORD else None


def _address(workspace: Workspace, entries: list[_Entry]) -> None:
    """Raises if that cannot be done for all."""
    settings, committee = workspace.settings, recipients.committee(workspace)
    if ownerless := [
        e.run.placed.contract for e in entries if e.report.violations and not e.report.owner
    ]:
        raise InputError(
            f"The owners file has no owner for {', '.join(each.file for each in ownerless)}, which "
            f"is violated. Add `{ownerless[0].name}:` to it, with an `owner:`."
        )
    for entry in entries:
        owner = recipients.reachable_owner(workspace, entry.run.contract_owners)
        loud = [each for each in entry.report.violations if each.result.move is not Move.RECORD]
        items: list[Violation | ContractProblem] = [*loud, *entry.report.problems]
        for item in items if settings.notifications.fallback else ():
            is_owners = isinstance(item, Violation) and not item.referral
            people = [owner] if owner and is_owners else committee
            for each in recipients.not_yet_told(
                workspace, people, entry.streaks[item.id].deliveries
            ):
                entry.news[each].append(item)
    names = sorted({each.urn: each.name for entry in entries for each in entry.news}.values())
    if len(names) > settings.contracts.max_people:
        raise RefusedError(
            f"{len(names):,} people would be notified: {', '.join(names[:30])}. That many usually "
            "have one cause, so the run was stopped. To notify them all, raise max_people under "
            "[contracts]."
        )


def _record(workspace: Workspace, entry: _Entry, report: Report) -> None:
    store, key = workspace.store, entry.report.key
    cases = {} if entry.run.skipped else keep_cases(workspace, entry.run)
    entry.report = replace(
        entry.report,
        violations=tuple(
            replace(each, case=cases.get(each.id)) for each in entry.report.violations
        ),
    )
    # People who get the same text are addressed together, so that a shared channel has it once.
    by_notification: dict[tuple[str, Notification], tuple[list[Owner], set[str]]] = {}
    for reader, items in entry.news.items():
        by_topic: dict[str, list[Violation | ContractProblem]] = defaultdict(list)
        for item in items:
            by_topic[cases.get(item.id) or stable_id(key)].append(item)
        for topic, about in by_topic.items():
            notification = _notification(entry.report, about, report.id)
            by_notification.setdefault((topic, notification), ([], {each.id for each in about}))[
                0
            ].append(reader)
    for (topic, notification), (people, names) in by_notification.items():
        numbers = recipients.post(
            workspace, topic, people, notification, found_by=Checker(Check.CONTRACT, key)
        )
        for name in names:
            streak = entry.streaks[name]
            entry.streaks[name] = replace(streak, deliveries=(*streak.deliveries, *numbers))
    store.reports.keep_streaks(entry.run.memory, entry.streaks)
    if workspace.has_datahub and not entry.run.skipped:
        bare = (replace(result, samples=(), query=None) for result in entry.run.results)
        first = entry.report.first_key or key
        latest = [Assertion(stable_id(first, r.finding.id), report.id, report.at, r) for r in bare]
        store.reports.queue_assertions(entry.run.memory, report.id, latest)


def _notification(
    contract: ContractReport, items: list[Violation | ContractProblem], report_id: str
) -> Notification:
    def lines() -> Iterator[str]:
        for item in items:
            if isinstance(item, ContractProblem):
                yield str(item)
            else:
                why = f" The committee is told because {item.referral}." if item.referral else ""
                yield f"{item.result} ({item.result.clause}; move: {item.result.move}).{why}"
        yield f"Owner: {contract.owner or 'none'}."

    violations = [item for item in items if isinstance(item, Violation)]
    is_owners = any(not each.referral for each in violations)
    return Notification(
        f"{'Contract violated' if is_owners else 'For the committee'}: {contract.name}",
        tuple(lines()),
        any(each.result.move.blocks for each in violations),
        f"report?id={report_id}",
        f"backstay contract report {report_id}",
    )


def _completed(workspace: Workspace, report: Report, entries: list[_Entry]) -> Report:
    """With who has been told of what, by now."""
    contracts = []
    for entry in entries:
        told = {
            name: recipients.told(workspace, each.deliveries)
            for name, each in entry.streaks.items()
        }
        violations = tuple(replace(each, told=told[each.id]) for each in entry.report.violations)
        problems = tuple(replace(each, told=told[each.id]) for each in entry.report.problems)
        contracts.append(replace(entry.report, violations=violations, problems=problems))
    return replace(report, contracts=tuple(contracts))


def _stopped(workspace: Workspace, report: Report) -> Report:
    """The committee hears of it once, since a silent watchdog looks like a clean morning."""
    store, last = workspace.store, workspace.store.reports.last()
    with store.transaction():
        if last and last.stop == report.stop:
            report = replace(report, id=last.id)
        else:
            notification = Notification(
                "The watchdog has stopped", (report.headline,), True, "contracts"
            )
            recipients.post(workspace, "watchdog", recipients.committee(workspace), notification)
        store.reports.save(report)
    return report
