"""init, doctor, discover, link and audit."""

from typing import Annotated

import typer

from backstay.app.cli.options import Json, Model, Source, workspace
from backstay.app.cli.output import show, show_json, warn

audit = typer.Typer(
    help="Install or remove the DDL audit trail.", no_args_is_help=True, rich_markup_mode=None
)

_HEALTH_COLORS = {"ok": "green", "warning": "yellow", "failed": "red"}


def init(
    datahub: Annotated[
        str | None, typer.Option(metavar="URL", help="DataHub's GMS, or a DataHub Lite file.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="URL", help="A PostgreSQL URL.")] = None,
    model: Model = None,
    json: Json = False,
) -> None:
    """Write backstay.toml."""
    from backstay.settings import settings_path
    from backstay.workflows.initialise import initialise

    path = settings_path()
    steps = initialise(path, datahub=datahub, source=source, model=model)
    if json:
        show_json({"file": str(path), "next": steps})
    else:
        show("\n".join([f"Wrote {path}.", *steps]))


def doctor(source: Source = None, json: Json = False) -> None:
    """Check each connection and privilege, and say what to fix."""
    from backstay.workflows.doctor import doctor

    checks, codes = [], set()
    for item in doctor(workspace(), source):
        checks.append({"subject": item.subject, "status": item.health, "message": item.message})
        codes.add(item.exit_code)
        if not json:
            show(f"{item.health:<8}{item.subject}: {item.message}", _HEALTH_COLORS[item.health])
    if json:
        show_json({"ok": codes <= {0}, "checks": checks})
    raise typer.Exit(next((code for code in (2, 1, 3) if code in codes), 0))


def discover(json: Json = False) -> None:
    """Find the production models in DataHub, and the tables behind them."""
    from backstay.app.cli import as_json, as_text
    from backstay.workflows.discover import discover

    found = discover(workspace())
    if json:
        show_json(as_json.protection_map(found))
    else:
        as_text.protection_map(found)


def link(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Its name or URN.")],
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="[DATABASE.]SCHEMA.TABLE, or a URN.")
    ],
    json: Json = False,
) -> None:
    """Record in DataHub that a model reads a table, and discover again."""
    from backstay.app.cli import as_json, as_text
    from backstay.workflows.link import link

    model_urn, table_urn, found = link(workspace(), model, table)
    if json:
        show_json({"model": model_urn, "dataset": table_urn} | as_json.protection_map(found))
    else:
        show(f"Linked {model_urn} to {table_urn}.", "green")
        as_text.protection_map(found)
    if model_urn not in {each.urn for each in found.models}:
        warn("The model is not protected: it does not match [discovery] in the settings.")


@audit.command()
def install(
    source: Source = None,
    reader: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="A role that may read the trail.")
    ] = None,
    json: Json = False,
) -> None:
    """Record who runs DDL, and when. Needs a superuser; safe to run again."""
    from backstay.workflows.audit import install

    _report("Installed the audit trail in", install(workspace(), source, reader or ()), json)


@audit.command()
def uninstall(source: Source = None, json: Json = False) -> None:
    """Remove the triggers, and keep the log."""
    from backstay.workflows.audit import uninstall

    _report("Removed the audit triggers from", uninstall(workspace(), source), json)


def _report(done: str, sources: list[str], json: bool) -> None:
    if json:
        show_json({"sources": sources})
    else:
        show(f"{done} {', '.join(sources)}.")
