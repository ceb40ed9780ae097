"""sense, report and escaped."""

from typing import Annotated

import typer

from backstay.app.cli.options import By, Json, Reason, Source, Table, workspace
from backstay.app.login import actor
from backstay.app.output.terminal import show, show_json, warn
from backstay.domain.errors import InputError


def sense(
    table: Annotated[str | None, typer.Argument(metavar="[TABLE]", help="Only this table.")] = None,
    if_due: Annotated[
        bool,
        typer.Option(
            "--if-due",
            help="Read a table's rows only if that is due, or if its metadata suggests a change.",
        ),
    ] = False,
    source: Source = None,
    json: Json = False,
) -> None:
    """Check models' features and other goals against their history. Changes no data."""
    from backstay.app.output import as_json, as_text, goal_json, goal_text
    from backstay.workflows.goals.check_goals import sense
    from backstay.workflows.goals.watched_tables import NOTHING_WATCHED

    here = workspace()
    goal_report = sense(here, source, table, if_due=if_due)
    if not (goal_report.tables or goal_report.problems or here.store.quarantined_rows.open()):
        raise InputError(NOTHING_WATCHED)
    if json:
        show_json(
            {
                "tables": list(map(goal_json.table, goal_report.tables)),
                "findings": list(map(as_json.finding, goal_report.findings)),
                "overdue": list(map(goal_json.quarantined, goal_report.overdue)),
                "errors": goal_report.problems,
            }
            | as_json.written(goal_report.written)
        )
    else:
        goal_text.tables(goal_report.tables)
        goal_text.quarantined_rows(goal_report.overdue)
        for problem in goal_report.problems:
            warn(problem)
        as_text.written(goal_report.written)
    raise typer.Exit(goal_report.exit_code)


def report(
    days: Annotated[
        int, typer.Option(min=1, max=36_500, metavar="N", help="How many days to cover.")
    ] = 90,
    json: Json = False,
) -> None:
    """Show the goals, the quarantined rows, and how often people kept Backstay's fixes."""
    from backstay.app.output import goal_json, goal_text
    from backstay.workflows.reports.scorecard import scorecard

    found = scorecard(workspace(), days)
    if json:
        show_json(goal_json.scorecard(found))
    else:
        goal_text.scorecard(found)


def escaped(
    table: Table, reason: Reason, source: Source = None, by: By = None, json: Json = False
) -> None:
    """Record that bad data reached a consumer. This counts against raising the tier."""
    from backstay.app.output import goal_json
    from backstay.workflows.reports.scorecard import record_escape

    escape = record_escape(workspace(), table, source, actor=actor(by), reason=reason)
    if json:
        show_json(goal_json.escape(escape))
    else:
        show(f"Recorded an escaped incident on {escape.table}.")
