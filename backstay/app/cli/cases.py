"""cases: list, show, ask, publish, dismiss and resolve."""

from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.options import By, Json, Reason, Source, is_alone, workspace
from backstay.app.login import actor
from backstay.app.output.terminal import show, show_json

if TYPE_CHECKING:
    from backstay.domain.case import Case
    from backstay.workflows.publishing.to_datahub import WriteBack

app = typer.Typer(help="List and read cases, and decide on them.", rich_markup_mode=None)

CaseId = Annotated[
    str, typer.Argument(metavar="CASE", help="A case's id, or its first characters.")
]
All = Annotated[bool, typer.Option("--all", help="Include closed cases.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, everything: All = False, json: Json = False) -> None:
    if is_alone(context):
        list_cases(everything, json)


@app.command("list")
def list_cases(everything: All = False, json: Json = False) -> None:
    """List the open cases, worst first."""
    from backstay.app.output import as_json, as_text
    from backstay.domain.history import Status

    store = workspace().store
    cases = store.cases.with_status(list(Status)) if everything else store.cases.open()
    cases.sort(key=lambda case: (not case.status.is_open, -case.severity.rank))
    if json:
        show_json({"cases": list(map(as_json.case, cases))})
        return
    if cases:
        show(
            f"{'CASE':<13} {'STATUS':<13} SEVERITY INCIDENT {'OPENED (UTC)':<17} FINDING", bold=True
        )
    else:
        show("No cases." if everything else "No open cases. --all includes the closed ones.")
    for case in cases:
        as_text.case_line(case)


@app.command("show")
def show_case(
    case_id: CaseId,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a Markdown report.")] = False,
    json: Json = False,
) -> None:
    """Show a case in full. That includes its cause, its fix, and what each agent said."""
    from backstay.app.output import as_json, as_text
    from backstay.tools.system.documents import to_plain
    from backstay.workflows.publishing.case_markdown import case_report

    cases = workspace().store.cases
    case = cases.get(case_id)
    if json:
        show_json(as_json.case(case) | {"events": to_plain(cases.events(case.id))})
    elif markdown:
        show(case_report(case))
    else:
        as_text.report(case_report(case))


@app.command()
def ask(
    case_id: CaseId,
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="In your own words.")],
    source: Source = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Ask the agents a question about a case. They answer from its evidence and their tools."""
    from backstay.tools.system.documents import to_plain
    from backstay.workflows.response.ask import ask

    answer = ask(workspace(), case_id, question, source, actor=actor(by))
    if json:
        show_json(to_plain(answer))
    else:
        show(answer.report.marked_reasoning, bold=True)
        show("\n".join(f"  {each}" for each in answer.evidence))


@app.command()
def publish(case_id: CaseId, reason: Reason, by: By = None, json: Json = False) -> None:
    """Raise a case's incident now, with no approved fix."""
    from backstay.workflows.cases import decide

    _report(*decide.publish(workspace(), case_id, actor=actor(by), reason=reason), json)


@app.command()
def dismiss(case_id: CaseId, reason: Reason, by: By = None, json: Json = False) -> None:
    """Close a case that needs no action. The baseline does not change."""
    from backstay.domain.history import Status
    from backstay.workflows.cases.decide import close

    _report(*close(workspace(), case_id, Status.DISMISSED, actor=actor(by), reason=reason), json)


@app.command()
def resolve(case_id: CaseId, reason: Reason, by: By = None, json: Json = False) -> None:
    """Close a case that has been dealt with. The baseline does not change."""
    from backstay.domain.history import Status
    from backstay.workflows.cases.decide import close

    _report(*close(workspace(), case_id, Status.RESOLVED, actor=actor(by), reason=reason), json)


def _report(case: "Case", written: "WriteBack", json: bool) -> None:
    from backstay.app.output import as_json, as_text

    if json:
        show_json(as_json.case(case) | as_json.written(written))
    else:
        show(f"Case {case.id} is {case.status}.")
        as_text.written(written)
        if not case.status.is_open and case.traits.after_closing:
            show(case.traits.after_closing)
    raise typer.Exit(3 if written.problems else 0)
