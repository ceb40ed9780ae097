"""A case in Markdown: as a report, and as the text of its incident."""

import re
from collections.abc import Iterable, Iterator

import sqlparse

from backstay.checks.sql_tree import SqlSyntaxError, parse
from backstay.domain.case import Case
from backstay.domain.finding import Severity
from backstay.domain.history import Status
from backstay.domain.incident import IncidentContent, IncidentState
from backstay.domain.investigation import UNKNOWN, AgentName, Evidence
from backstay.domain.origin import Origin
from backstay.domain.plan import Plan

_PRIORITIES = {Severity.CRITICAL: 0, Severity.HIGH: 1, Severity.MEDIUM: 2, Severity.LOW: 3}
_MOST_ORIGINS = 3
_STAGES = {
    Status.REVIEWED: "TRIAGE",
    Status.APPLIED: "WORK_IN_PROGRESS",
    Status.RESOLVED: "FIXED",
    Status.DISMISSED: "NO_ACTION_REQUIRED",
}
# Markup, the start of anything that would link by itself, and `_` unless it is inside a word.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")


def incident_content(case: Case) -> IncidentContent:
    last = case.last_move
    return IncidentContent(
        title=_one_line(case.traits.incident_title.format(title=case.title, about=case.about)),
        custom_type=case.traits.incident_type,
        description="\n".join([*_facts(case, with_values=False), f"Backstay case {case.id}."]),
        priority=_PRIORITIES[case.severity],
        assignees=tuple(owner.urn for owner in case.owners),
        state=IncidentState.ACTIVE if case.status.is_open else IncidentState.RESOLVED,
        stage=_STAGES.get(case.status, "INVESTIGATION"),
        message=as_markdown(f"{case.status.capitalize()} by {last.actor}: {last.reason}"),
        findings=tuple(f.signature for f in case.findings if f.severity is not Severity.LOW),
    )


def case_report(case: Case, *, with_values: bool = True) -> str:
    """`with_values` names a segment's row values, which an incident never does."""
    lines = [f"# {as_markdown(case.title)}", ""]
    written = "none"
    if incident := case.incident:
        state = "waiting to be written" if incident.pending else incident.state
        written = f"{incident.urn}, {state}"
    standing = f"Case {case.id}: {case.status}, severity {case.severity}"
    lines += _items([standing, f"Source: {case.source}", f"Incident: {written}"])
    lines += _facts(case, with_values)
    if case.investigation.agents:
        lines += ["## Agents", ""]
    for agent in case.investigation.agents:
        lines += [f"### {agent.name} ({as_markdown(agent.model)})", ""]
        lines += [as_markdown(agent.marked_reasoning), ""]
        calls = [f"Tool {call.tool}: {call.outcome}" for call in agent.tool_calls]
        lines += _items([*calls, *(f"Language model call: {call}" for call in agent.model_calls)])
    if case.investigation.evidence:
        lines += ["## Evidence", "", *_evidence(case.investigation.evidence, with_values)]
    for answer in case.answers:
        lines += [f"## {as_markdown(f'{answer.asked_by} asked: {answer.question}')}", ""]
        lines += [as_markdown(answer.report.marked_reasoning), ""]
        lines += _evidence(answer.evidence, with_values)
    lines += ["## History", ""]
    lines += _items(
        f"{entry.at:%Y-%m-%d %H:%M} UTC, {entry.action} by {entry.actor}: {entry.reason}"
        for entry in case.history
    )
    return "\n".join(lines)


def formatted_sql(plan: Plan) -> str:
    """One transaction: were it run piecemeal, a failure would leave the views dropped."""
    if plan.selection:
        return f"-- The rows that would move.\n{plan.selection.query};"
    statements = formatted_statements(plan.statements)
    script = f"BEGIN;\nSET LOCAL lock_timeout = '2s';\n{statements}COMMIT;"
    if not plan.stages:
        return script
    stages, count = plan.stages.statements, len(plan.stages.expand)
    expand, later = (
        "".join(f"{each};\n" for each in part) for part in (stages[:count], stages[count:])
    )
    return (
        f"BEGIN;\nSET LOCAL lock_timeout = '200ms';\n{expand}COMMIT;\n"
        "-- Each by itself. The UPDATE runs once for each range of ctid values, from $1 up to $2.\n"
        f"{later}-- The switch.\n{script}"
    )


def formatted_statements(statements: Iterable[str]) -> str:
    return "".join(f"{_formatted(statement)};\n" for statement in statements)


def _formatted(statement: str) -> str:
    """People run what they see, and sqlparse misreads some quoting, so its work is checked."""
    try:
        is_query = statement.startswith("CREATE VIEW")
        pretty: str = sqlparse.format(statement, reindent=is_query, strip_whitespace=True)
        return pretty if parse(pretty) == parse(statement) else statement
    except (SqlSyntaxError, sqlparse.exceptions.SQLParseError):
        return statement


def _facts(case: Case, with_values: bool) -> Iterator[str]:
    found = case.investigation
    if case.damage:
        yield from ["## Damage", "", *_items(case.damage_lines)]
    yield from [f"## {case.traits.heading}", ""]
    effects = [f"With it: {e}" for f in case.findings for e in f.effects]
    drift = [f"{finding.summary} ({finding.severity})" for finding in case.all_findings]
    suppressed = [line for item in case.suppressed for line in item.lines]
    yield from _items([*drift, *dict.fromkeys(effects), *suppressed])
    for diff in case.diffs:
        yield from code_block(diff, "diff")
    if case.affected:
        yield from ["## Models", "", *_items(_models(case))]
    for origin in case.origins[:_MOST_ORIGINS]:
        yield from _origin(origin, case, with_values)
    if cause := found.cause:
        analyst = next(a for a in found.agents if a.name is AgentName.ROOT_CAUSE_ANALYST)
        role = cause.made_by
        facts = [] if role == UNKNOWN else [f"The language model attributes it to the role {role}."]
        private = {each.text for each in found.evidence if each.may_name_values and not with_values}
        facts += [f"Evidence: {fact}" for fact in cause.evidence if fact not in private]
        facts += [f"Alternative: {other}" for other in cause.alternatives]
        yield from ["## Cause", "", as_markdown(str(cause)), "", *_items([*facts, *analyst.doubts])]
    if found.disputes:
        yield from [
            "## Where the language model and the evidence disagree",
            "",
            *_items(found.disputes),
        ]
    if found.impact:
        yield from ["## Impact", "", *_items(dict.fromkeys(map(str, found.impact)))]
    yield from ["## Fix", ""]
    yield from _items(case.moves)
    if case.is_waiting or case.left_to_do:
        yield from [as_markdown(case.next_step), ""]
        return
    applied = [entry.reason for entry in case.history if entry.action == Status.APPLIED]
    is_over = case.status in (Status.APPLIED, Status.RESOLVED)
    if is_over and applied and found.plan and found.plan.id not in applied[-1] and not case.moves:
        yield from [as_markdown(applied[-1]), ""]  # A person chose another plan than the agents'.
        return
    if case.moves and not (case.status.is_open or (found.plan and not found.plan.is_manual)):
        return  # A person's own plan has overtaken whatever the agents concluded.
    if not (case.is_drift or found.reviews):
        yield from [as_markdown(case.next_step), ""] if case.status.is_open else []
        return
    if found.plan and found.reviews and found.reviews[-1].approved:
        yield from _fix(found.plan, case, with_values)
    else:
        yield from ["No fix has been approved. A person needs to decide.", ""]
    yield from _items(
        f"Round {number}: {review}. {' '.join(review.objections)}"
        for number, review in enumerate(found.reviews, start=1)
    )


def _origin(origin: Origin, case: Case, with_values: bool) -> Iterator[str]:
    yield from [f"## Origin: {as_markdown(origin.place)}", ""]
    for question, lines in origin.answers(with_values=with_values).items():
        yield from [f"### {question}?", "", *_items(lines)]
    if origin.diff and origin.diff not in case.diffs:
        yield from code_block(origin.diff, "diff")


def _evidence(entries: Iterable[Evidence], with_values: bool) -> list[str]:
    return _items(str(each) for each in entries if with_values or not each.may_name_values)


def _models(case: Case) -> Iterator[str]:
    owners = {model.urn: ", ".join(map(str, model.owners)) for model in case.models}
    paths = {r.model: " → ".join(r.path) for r in (case.dataset.routes if case.dataset else ())}
    for model in case.affected:
        line = f"{model.name}: {model.certainty.adverb} affected."
        line += f" Owner: {owners.get(model.urn) or 'none on record'}."
        yield line + (f" Path: {paths[model.urn]}" if model.urn in paths else "")


def _fix(plan: Plan, case: Case, with_values: bool) -> Iterator[str]:
    yield from [as_markdown(plan.summary), ""]
    facts = [*(f"Hazard {hazard}" for hazard in plan.hazards), *plan.warnings]
    facts += [f"Rehearsal: {plan.rehearsal}"] if plan.rehearsal else []
    if case.status is Status.REVIEWED and not plan.is_manual:
        facts.append(f"It has not been run. To let Backstay run it: backstay approve {plan.id}")
    yield from _items([*facts, *plan.steps])
    shown = str if with_values else plan.without_row_values
    if plan.statements:
        yield from code_block(shown(formatted_sql(plan)), "sql")
    if plan.patch:
        yield from code_block(shown(plan.patch.diff), "diff")


def code_block(text: str, language: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}{language}", text, fence, ""]


def _items(texts: Iterable[str]) -> list[str]:
    items = [f"- {as_markdown(text)}" for text in texts]
    return [*items, ""] if items else []


def as_markdown(untrusted: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _one_line(untrusted))


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text).strip()
