"""Results as a person reads them in a terminal."""

from __future__ import annotations

import textwrap
import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import typer

from backstay.app.output.terminal import count, plain, show, warn
from backstay.domain.case import Case
from backstay.domain.finding import Finding, Severity, Unchecked
from backstay.domain.history import Status
from backstay.domain.investigation import AgentName, Event, EventKind
from backstay.workflows.drift.scan import ScanReport
from backstay.workflows.publishing.to_datahub import WriteBack

if TYPE_CHECKING:
    from backstay.domain.migration import MigrationReport
    from backstay.domain.repair import Repair
    from backstay.workflows.repairs.apply import ApplyResult

_REQUEST_COLORS = {"Veto": "red", "Hazards": "yellow", "SQL": "cyan"}
_SEVERITY_COLORS = {Severity.CRITICAL: "red", Severity.HIGH: "red", Severity.MEDIUM: "yellow"}
_DIFF_COLORS = {"-": "red", "+": "green"}
_AGENT_COLORS = dict(zip(AgentName, ("cyan", "magenta", "yellow", "green", "blue"), strict=True))
_EVENT_LABELS = {
    EventKind.TOOL_CALL: "calls",
    EventKind.THINKING: "asks",
    EventKind.MODEL_CALL: "used",
    EventKind.REASONING: "says",
    EventKind.CONCLUSION: "=>",
    EventKind.STOPPED: "stops:",
}


def findings(items: Iterable[Finding]) -> None:
    shown: set[str] = set()
    for item in items:
        show(f"{item.severity:<8} {item.summary}", _SEVERITY_COLORS.get(item.severity))
        if item.diff and item.diff not in shown:
            shown.add(item.diff)
            for line in item.diff.splitlines():
                show(f"         {line}", _DIFF_COLORS.get(line[:1]))
        for effect in item.effects:
            show(f"         also changed: {effect}")
        for model in item.models:
            show(f"         {model.certainty.adverb} affects {model.name}")
        for line in (line for line in map(str, item.damage) if line not in shown):
            shown.add(line)
            show(f"         {line}", bold=True)


def unchecked(items: Iterable[Unchecked]) -> None:
    by_reason: dict[str, list[str]] = {}
    for item in items:
        by_reason.setdefault(item.reason, []).append(str(item.table))
    for reason, tables in by_reason.items():
        more = f" and {len(tables) - 5:,} more" if len(tables) > 5 else ""
        show(f"unchecked {', '.join(tables[:5])}{more}: {reason}", "yellow")


def scan(report: ScanReport) -> None:
    if report.is_skipped:
        return
    findings(report.scan.findings)
    unchecked(report.scan.unchecked)
    for suppressed in report.scan.suppressed:
        show("\n".join(suppressed.lines), None if suppressed.findings else "yellow")
    for item in report.resolved:
        show(f"resolved case {item.id}: {item.title}", "green")
    for item in report.awaiting:
        show(f"case {item.id} stays open: {item.next_step}", "yellow")
    for repair in report.followed:
        is_quiet = repair.debt and not (repair.debt.null_rows or repair.debt.problem)
        show(repair.standing, None if is_quiet else "yellow")
    totals = [f"{len(report.scan.checked):,} checked", count(len(report.scan.findings), "finding")]
    if report.scan.unchecked:
        totals.append(f"{len(report.scan.unchecked):,} unchecked")
    if hidden := len(report.scan.all_findings) - len(report.scan.findings):
        totals.append(f"{hidden:,} suppressed")
    show(f"{report.status.capitalize()}: {', '.join(totals)}.", bold=True)
    if seen_at := report.scan.catalog_seen_at:
        hours = int((datetime.now(UTC) - seen_at).total_seconds() // 3600)
        age = count(hours, "hour") if hours > 0 else "less than an hour"
        show(
            "For some tables, the scan relies on DataHub's last ingestion. The oldest of those was "
            f"{age} ago, on {seen_at:%Y-%m-%d at %H:%M} UTC."
        )
    for each in report.lost:
        show(str(each), "red")
    if models := {gap.model for gap in report.uncovered}:
        show(f"{count(len(models), 'model')} not fully covered. `backstay discover` says why.")
    elif not report.scan.checked and not report.scan.unchecked:
        show("No production model was found. Check [discovery], then run `backstay discover`.")


def migration(report: MigrationReport) -> None:
    for item in report.predictions:
        show(str(item), _SEVERITY_COLORS.get(item.finding.severity))
        for line in item.details:
            show(f"    {line}")
    if report.failure:
        show(f"{report.failure.place}: {report.failure}", "red")
    for line in report.damage_lines:
        show(line, bold=True)
    if adaptation := report.adaptation:
        for title, text in adaptation.pieces:
            show(f"\n{title}:\n", bold=True)
            show(text, "cyan")
        show("\n".join(adaptation.notes))
    unchecked(report.unchecked)
    for line in report.remarks:
        show(f"note: {line}")
    show(report.summary, bold=True)


def written(result: WriteBack) -> None:
    for line in (*result.done, *result.notified.done):
        show(line, "green")
    for line in result.problems:
        warn(line)


def case_line(case: Case) -> None:
    incident = case.incident and ("waiting" if case.incident.pending else case.incident.state)
    columns = f"{case.id}  {case.status:<13} {case.severity:<8} {incident or '-':<8}"
    show(f"{columns} {case.opened_at:%Y-%m-%d %H:%M}  {case.title}")


def case_outcome(case: Case) -> None:
    show(f"Case {case.id} is {case.status}: {case.title}", bold=True)
    traced = case.origin_lines(with_values=True)
    for line in (*case.damage_lines, *traced, *case.investigation.disputes):
        show(f"  {line}")
    plan = case.investigation.plan
    if case.status is Status.REVIEWED and plan:
        show(f"  Fix: {plan.summary}")
        if not plan.is_manual:
            show(f"  Plan {plan.id} is {plan.status}. To see and approve it: backstay plan")
        if case.incident is None and not case.affected:
            show("  No incident: the table is on no model's lineage path.")
    elif case.is_waiting or not (case.is_drift or case.status is Status.FAILED):
        show(f"  {case.next_step}")
    elif case.status is Status.ESCALATED and case.incident is None:
        show(f"  {case.history[-1].reason}")
        show(f"  To raise it in DataHub: backstay cases publish {case.id} --reason ...")
    elif case.status is Status.FAILED:
        show(f"  {case.history[-1].reason} The next run tries again.", "yellow")
    show(f"  Details: backstay cases show {case.id}")


def request(rows: Iterable[tuple[str, str]]) -> None:
    color = None
    for label, text in rows:
        color = _REQUEST_COLORS.get(label) if label else color
        lines = textwrap.wrap(text, 88, break_long_words=False, break_on_hyphens=False)
        show(f"{label:<11}" + f"\n{'':<13}".join(lines), color, bold=label == "Plan")
    show()


def strategies(recommended: Sequence[Repair], alternatives: Sequence[Repair]) -> None:
    from backstay.workflows.repairs.plan_text import side_by_side

    choices: dict[tuple[str, int], list[Repair]] = {}
    for repair in alternatives:
        choices.setdefault((repair.case, len(repair.tables)), []).append(repair)
    for (case, tables), others in choices.items():
        own = [r for r in recommended if r.case == case and tables == 1 and not r.plan.is_manual]
        subject = f"case {case}" if tables == 1 else f"all {tables:,} tables that changed together"
        show(f"The strategies for {subject}:", bold=True)
        request(side_by_side([*own, *others]))


def outcome(done: ApplyResult) -> str:
    repair, case = done.repair, done.case
    text = f"Plan {repair.id} is {repair.stage}, and case {case.id} is {case.status}."
    if repair.plan.parts:
        text += (
            f" It is for {len(repair.tables):,} tables, and `backstay cases` lists any still open."
        )
    if case.data_lost and case.status is Status.APPLIED:
        text += " Data may have been lost, so it stays open until you run `backstay cases resolve`."
    left = (str(each) if each.changed is None else f"Now {each}" for each in case.damage_left)
    return " ".join([text, *done.notes, *left])


def done(result: ApplyResult) -> None:
    show(outcome(result), "green")
    scan(result.report)
    written(result.report.written)


def event_printer() -> Callable[[Case, Event], None]:
    """Prints each agent's steps to standard error as they happen."""
    printing, introduced = threading.Lock(), set()

    def print_event(case: Case, event: Event) -> None:
        if event.kind is EventKind.STARTED:
            return
        head, _, details = plain(event.text).partition("\n")
        has_failed = bool(event.model_call and event.model_call.error)
        is_aside = event.kind in (EventKind.THINKING, EventKind.MODEL_CALL) and not has_failed
        line = typer.style(f"{event.agent:<17}", fg=_AGENT_COLORS[event.agent], bold=True)
        line += typer.style(f"{_EVENT_LABELS[event.kind]} {head}", dim=is_aside)
        with printing:
            if case.id not in introduced:
                introduced.add(case.id)
                heading = plain(f"Investigating case {case.id}: {case.title}")
                typer.secho(heading, bold=True, err=True)
            typer.echo(line, err=True)
            if details:
                typer.secho(textwrap.indent(details, " " * 19), dim=True, err=True)

    return print_event


def report(markdown: str) -> None:
    from rich.console import Console
    from rich.markdown import Markdown

    Console().print(Markdown(plain(markdown), hyperlinks=False))
