"""protect and backtest."""

from pathlib import Path
from typing import Annotated

import typer

from backstay.app.cli.options import By, Json, Source, workspace
from backstay.app.login import actor
from backstay.app.output.terminal import count, show, show_json, warn
from backstay.domain.errors import InputError


def protect(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A discovered model's name, an MLflow URI or a folder."
        ),
    ],
    reads: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The table or view that holds its features.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column with each row's time, or `none`. By default, inferred.",
        ),
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="The model's inputs, in order, if it has no signature that names them.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="A name for the model. By default, the name of its folder.",
        ),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Run the model with this Python interpreter, which has its libraries.",
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Send the rows to this scoring endpoint, instead of running the model here.",
        ),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Stop running the model.")] = False,
    source: Source = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Watch a model's features, and allow Backstay to run it. Loading a model runs its code."""
    from backstay.app.output import as_json, goal_text
    from backstay.domain.registry import listed
    from backstay.workflows.lineage.protect import ProtectRequest, withdraw
    from backstay.workflows.setup.protect_model import protect

    if remove:
        removed = withdraw(workspace(), model)
        if json:
            show_json({"name": removed, "removed": True})
        else:
            show(f"Backstay no longer runs {removed}.")
        return
    request = ProtectRequest(
        model, actor(by), reads, source, time, listed(features), name, python, endpoint
    )
    done = protect(workspace(), request)
    own, health = done.model, done.health
    if json:
        facts = {"name": own.name, "features": own.signature, "time": health.time_column}
        trial = {"runs": done.problem is None, "problem": done.problem, "notes": health.notes}
        show_json(facts | trial | as_json.place(health.source, health.table))
    else:
        watched = f"{count(len(own.signature), 'feature')} in {health.table}"
        show(f"{own.name} is protected: {watched}.", "green")
        show(goal_text.time_of(health))
        for note in health.notes:
            warn(note)
        if why := (done.problem or "").rstrip("."):
            warn(f"It cannot be run, so only statistics watch its features: {why}.")
        past = " `backstay backtest` replays its past." * bool(health.time_column)
        show(f"`backstay sense` checks it now.{past}")
    raise typer.Exit(3 if done.problem else 0)


def backtest(
    table: Annotated[str | None, typer.Argument(metavar="[TABLE]", help="Only this table.")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report with charts.")
    ] = None,
    source: Source = None,
    json: Json = False,
) -> None:
    """Replay the last half year, and list what would have alerted. Opens no case."""
    from backstay.app.output import backtest_report
    from backstay.workflows.goals.backtest import backtest

    if html and (html.is_dir() or not html.parent.is_dir()):
        raise InputError(f"{html} cannot be written. Name a file in a folder that exists.")
    found = backtest(workspace(), source, table)
    show_json(backtest_report.document(found)) if json else backtest_report.as_text(found)
    if html:
        try:
            html.write_text(backtest_report.as_html(found), "utf-8")
        except OSError as error:
            raise InputError(f"{html} cannot be written: {error.strerror}.") from None
    raise typer.Exit(found.exit_code)
