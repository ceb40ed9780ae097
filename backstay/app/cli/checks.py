"""scan, respond and validate."""

from pathlib import Path
from typing import Annotated

import typer

from backstay.app.cli.options import Json, Model, Source, workspace
from backstay.app.output.terminal import show, show_json, warn


def scan(source: Source = None, json: Json = False) -> None:
    """Compare the live schemas with their baselines. Needs no language model."""
    from backstay.app.output import as_json, as_text
    from backstay.workflows.drift.scan import scan

    report = scan(workspace(), source)
    if json:
        show_json(as_json.scan(report) | as_json.written(report.written))
    else:
        as_text.scan(report)
        as_text.written(report.written)
    raise typer.Exit(report.exit_code)


def respond(source: Source = None, model: Model = None, json: Json = False) -> None:
    """Scan, have the agents investigate each case, write incidents, and apply approved plans."""
    from backstay.app.output import as_json, as_text
    from backstay.workflows.response.respond import respond

    response = respond(workspace(model), source, as_text.event_printer())
    if json:
        cases = {"cases": list(map(as_json.case, response.cases))}
        applied = [done.repair.id for done in response.repairs.done]
        repairs = {"applied_plans": applied, "refusals": response.repairs.refused}
        report = response.report
        show_json(cases | repairs | as_json.scan(report) | as_json.written(report.written))
    else:
        for done in response.repairs.done:
            show(as_text.outcome(done), "green")
        for reason in response.repairs.refused:
            warn(reason)
        as_text.scan(response.report)
        for case in response.cases:
            if case.status.is_open:
                as_text.case_outcome(case)
        as_text.written(response.report.written)
    raise typer.Exit(response.exit_code)


def validate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A SQL script. It is not run.")],
    table: Annotated[
        str, typer.Option(metavar="SCHEMA.TABLE", help="The only table that the script may alter.")
    ],
    json: Json = False,
) -> None:
    """Check that a script alters only one table, deletes no data and makes up no values."""
    from backstay.workflows.repairs.validate_sql import validate_file

    violations = validate_file(file, table)
    if json:
        listed = [{"rule": item.rule, "message": item.message} for item in violations]
        show_json({"safe": not violations, "violations": listed})
    elif violations:
        for item in violations:
            show(f"{item.rule}: {item.message}", "red")
        show("Vetoed.", bold=True)
    else:
        show("Safe: every statement is on the allow-list. The rows were not examined.", "green")
    raise typer.Exit(1 if violations else 0)
