"""A plan as a person sees it: a request for approval on one screen, or a migration."""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import shorten

from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.plan import HazardKind
from backstay.domain.repair import Repair, Stage
from backstay.tools.for_agents.registry import as_line
from backstay.workflows.adaptations.pull_request import description
from backstay.workflows.publishing.case_markdown import formatted_sql

# A label, and its text.
Row = tuple[str, str]

_WIDTH = 88
_MAX_STATEMENTS = 8
_MAX_EVIDENCE = 3


def approval_request(repair: Repair, case: Case) -> list[Row]:
    """Evidence and statements are cut short. Every hazard and veto is listed."""
    plan, found = repair.plan, case.investigation
    since = " since rows were quarantined" if case.quarantines else ""
    unknown = f"Not investigated{since}; `backstay respond` does that."
    cause = found.cause.hypothesis if found.cause else unknown
    evidence = [*(each.summary for each in repair.findings), *map(str, found.audit_trail[-1:])]
    evidence += [f"The drift of {table}" for table in repair.tables[1:]]
    correction = plan.adaptation and plan.adaptation.correction
    # What an adaptation does is in the views that it creates.
    statements = sorted(
        plan.statements, key=lambda text: bool(plan.adaptation) and not text.startswith("CREATE")
    )
    state = plan.status if repair.stage is Stage.PROPOSED else f"{plan.status}, {repair.stage}"
    sections = {
        "Plan": [f"{plan.id} for {_tables(repair)} ({plan.strategy}, {state}). {plan.summary}"],
        "Cause": _first([cause], 1, ""),
        "Evidence": _first(evidence, _MAX_EVIDENCE, f"`backstay cases show {case.id}`"),
        "Corrects": [f"The rows in which {correction.rows}"] if correction else [],
        "SQL": _first(statements, _MAX_STATEMENTS, f"`backstay export {plan.id}`"),
        "Patch": [f"`backstay export {plan.id}` prints it."] * bool(plan.patch),
        "Rows": [f"`backstay export {plan.id}` gives the query for them."] * bool(plan.selection),
        "Veto": [violation.message for violation in plan.violations],
        "Hazards": list(_hazards(repair)),
        "Warning": plan.warnings,
        "Rehearsal": [plan.rehearsal] if plan.rehearsal else [],
        "Undo": [] if plan.is_manual else [plan.undo_note],
        "Next": [*_command(repair), *plan.steps],
    }
    return [
        ("" if number else label, as_line(text))
        for label, texts in sections.items()
        for number, text in enumerate(texts)
    ]


def side_by_side(repairs: Sequence[Repair]) -> list[Row]:
    """The choices for one case, or for several tables at once."""
    rows = []
    for repair in repairs:
        plan = repair.plan
        hazards = ", ".join(dict.fromkeys(hazard.kind for hazard in plan.hazards)) or "none"
        texts = [
            f"{plan.id}: {plan.summary}",
            f"Cost: {plan.cost}",
            f"Predictions: {plan.restores}",
        ]
        texts += [f"Hazards: {hazards}.", *_command(repair)]
        rows += [("" if n else plan.strategy.value, as_line(text)) for n, text in enumerate(texts)]
    return rows


def migration(repair: Repair, case: Case, *, undo: bool = False) -> str:
    """For a plan with no statements of its own, that is its patch. git skips the text before it."""
    plan = repair.plan
    if plan.violations:
        raise RefusedError(f"Plan {plan.id} is vetoed. {plan.violations[0].message}")
    if plan.patch and not (plan.statements or undo):
        return f"{description(plan, case)}\n{plan.patch.diff}"
    if plan.selection and not undo:
        return f"-- Backstay plan {plan.id}. {as_line(plan.summary)}\n{formatted_sql(plan)}\n"
    if not (plan.statements and plan.undo):
        raise RefusedError(f"Plan {plan.id} holds no SQL.")
    hazards = (f"Hazard {hazard}" for hazard in plan.hazards)
    notes = [plan.undo_note] if undo else [plan.summary, *plan.warnings, *hazards]
    notes.insert(0, f"{'Undo of ' * undo}Backstay plan {plan.id} for {_tables(repair)}.")
    notes += ["It goes with a patch, which --json gives."] * bool(plan.patch and not undo)
    notes.append("Remove BEGIN and COMMIT if your migration tool opens the transaction.")
    comments = "".join(f"-- {as_line(note)}\n" for note in notes)
    return f"{comments}{formatted_sql(plan.undo if undo else plan)}\n"


def _tables(repair: Repair) -> str:
    return f"{len(repair.tables):,} tables" if repair.plan.parts else str(repair.table)


def _hazards(repair: Repair) -> Iterator[str]:
    if not repair.plan.hazards and not repair.plan.is_manual:
        yield "None."
    for hazard in repair.plan.hazards:
        yield f"{hazard} Rows: {'; '.join(hazard.keys)}" if hazard.keys else str(hazard)


def _command(repair: Repair) -> Iterator[str]:
    plan = repair.plan
    if plan.is_manual:
        return
    if plan.vetoes:
        yield "Correct those rows, which would make it fail. Then run `backstay plan` again."
        if any(hazard.kind is HazardKind.UNCASTABLE_VALUES for hazard in plan.hazards):
            yield "Or quarantine them first: backstay plan --quarantine"
    elif repair.stage is Stage.APPROVED:
        yield f"backstay apply {plan.id}"
    else:
        accepts = "".join(dict.fromkeys(f" --accept {hazard.kind}" for hazard in plan.hazards))
        verb = "approve {}" if repair.stage is Stage.REJECTED else "apply {} --yes"
        yield f"backstay {verb.format(plan.id)}{accepts}"


def _first(texts: Iterable[str], limit: int, rest_in: str) -> list[str]:
    # What happens to the table itself gets a second line.
    lines = [
        shorten(text, _WIDTH * (1 + text.startswith("ALTER TABLE")), placeholder=" ...")
        for text in texts
    ]
    if len(lines) <= limit:
        return lines
    return [*lines[: limit - 1], f"... and {len(lines) - limit + 1} more; see {rest_in}"]
