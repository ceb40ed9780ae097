"""A migration's report as a code review shows it: a pull request's comment, and SARIF."""

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from backstay.app.output import sarif_rules
from backstay.domain.finding import Severity
from backstay.domain.migration import MigrationReport, Place
from backstay.workflows.publishing.case_markdown import as_markdown, code_block

# GitHub refuses a comment of more than 65,536 characters.
_MAX_COMMENT = 60_000
_MAX_LINE = 1_000
_MAX_DETAILS = 12


def markdown(report: MigrationReport) -> str:
    text = f"## Backstay: {report.verdict}\n\n{report.summary}\n"
    for section in _sections(report):
        if len(text) + len(section) > _MAX_COMMENT:
            return text + "\nThis report is cut short. `backstay check-migration` prints it all.\n"
        text += f"\n{section}\n"
    return text


def sarif(report: MigrationReport) -> dict[str, Any]:
    results = []
    if failure := report.failure:
        results.append(_result(sarif_rules.FAILURE, "error", str(failure), failure.place))
    for item in report.predictions:
        finding = item.finding
        mild = "note" if finding.severity is Severity.LOW else "warning"
        text = "\n".join([f"{finding.summary} ({finding.severity})", *item.details])
        result = _result(finding.kind, "error" if report.blocks(item) else mild, text, item.place)
        results.append(result | {"partialFingerprints": {"backstayFinding/v1": finding.id}})
    rules = list(map(sarif_rules.described, sorted({result["ruleId"] for result in results})))
    said = [("error", line) for line in report.gaps] + [("note", line) for line in report.remarks]
    invocation = {
        "executionSuccessful": not (report.unchecked or (failure and not failure.is_certain)),
        "toolExecutionNotifications": [{"level": lvl, "message": _message(t)} for lvl, t in said],
    }
    driver = {"name": "Backstay", "version": version("backstay"), "rules": rules}
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _sections(report: MigrationReport) -> Iterator[str]:
    if failure := report.failure:
        yield f"### {_text(str(failure.place))}\n\n{_text(str(failure))}"
    if report.damage:
        yield f"### Damage\n\n{_items(report.damage_lines)}"
    for item in sorted(report.predictions, key=lambda each: -each.finding.severity.rank):
        finding, details = item.finding, item.details
        if details[_MAX_DETAILS:]:
            details[_MAX_DETAILS - 1 : -1] = [f"... and {len(details) - _MAX_DETAILS:,} more"]
        heading = f"### {finding.severity.capitalize()}: {_text(finding.headline)}"
        yield f"{heading}\n\n{_items([f'{item.place}: {finding.summary}', *details])}"
    if adaptation := report.adaptation:
        for title, text in adaptation.pieces:
            language = "sql" if text == adaptation.sql else "diff"
            yield "\n".join([f"### {title}", "", *code_block(text.rstrip("\n"), language)])
        yield _items(adaptation.notes)
    if notes := [*report.gaps, *report.remarks]:
        yield f"### Notes\n\n{_items(notes[:30])}"


def _items(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(untrusted: str) -> str:
    """A backslash does not stop an @mention from notifying someone, but a word joiner does."""
    return re.sub(r"(?<!\w)@", "@\u2060", as_markdown(untrusted[:_MAX_LINE]))


def _result(rule: str, level: str, text: str, place: Place) -> dict[str, Any]:
    path = Path(place.file)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": place.line}}
    return {
        "ruleId": rule,
        "level": level,
        "message": _message(text),
        "locations": [{"physicalLocation": location}],
    }


def _message(untrusted: str) -> dict[str, str]:
    """SARIF reads square brackets as links, and curly ones as placeholders."""
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", untrusted)
    return {"text": text.replace("{", "{{").replace("}", "}}")}
