"""init, doctor, copy-store, discover, link and audit."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.options import Json, Model, Source, workspace
from backstay.app.output.terminal import count, show, show_json, warn

if TYPE_CHECKING:
    from backstay.domain.protection import ProtectionMap
    from backstay.workflows.workspace import Workspace

audit = typer.Typer(
    help="Install or remove the DDL audit trail.", no_args_is_help=True, rich_markup_mode=None
)

_HEALTH_COLORS = {"ok": "green", "warning": "yellow", "failed": "red"}


def init(
    mlflow: Annotated[
        str | None, typer.Option(metavar="URI", help="MLflow's tracking URI.")
    ] = None,
    datahub: Annotated[
        str | None, typer.Option(metavar="URL", help="DataHub's GMS, or a DataHub Lite file.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="URL", help="A URL of PostgreSQL, Trino or MySQL.")
    ] = None,
    dbt: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The source's dbt project, or its manifest.json."),
    ] = None,
    model: Model = None,
    json: Json = False,
) -> None:
    """Write backstay.toml."""
    from backstay.settings import settings_path
    from backstay.workflows.setup.init_settings import InitOptions, initialise

    path = settings_path()
    steps = initialise(path, InitOptions(datahub, mlflow, source, dbt, model))
    if json:
        show_json({"file": str(path), "next": steps})
    else:
        show("\n".join([f"Wrote {path}.", *steps]))


def doctor(source: Source = None, json: Json = False) -> None:
    """Check each connection and privilege, and say what to fix."""
    from backstay.workflows.setup.doctor import doctor

    checks, codes = [], set()
    for item in doctor(workspace(), source):
        checks.append({"subject": item.subject, "status": item.health, "message": item.message})
        codes.add(item.exit_code)
        if not json:
            show(f"{item.health:<8}{item.subject}: {item.message}", _HEALTH_COLORS[item.health])
    if json:
        show_json({"ok": codes <= {0}, "checks": checks})
    raise typer.Exit(next((code for code in (2, 1, 3) if code in codes), 0))


def copy_store(json: Json = False) -> None:
    """Copy the SQLite store into the PostgreSQL database that url under [store] names."""
    from backstay.workflows.setup.copy_store import copy_store

    done = copy_store(workspace())
    if json:
        places = {"source": done.source, "target": done.target, "copied": done.is_new}
        show_json(places | {"rows": done.rows, "checkpoints": done.checkpoints})
    elif done.is_new:
        rows = sum(done.rows.values())
        size = f"{count(rows, 'row')} and {count(done.checkpoints, 'checkpoint')}"
        show(f"Copied {size} from {done.source} to {done.target}, and verified them.", "green")
    else:
        show(f"{done.target} already holds the same as {done.source}. Nothing was copied.")


def discover(
    forget_lost: Annotated[
        bool,
        typer.Option(
            "--forget-lost",
            help="Stop protecting the models that can no longer be traced to a table.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Find the production models in MLflow and DataHub, and the tables behind them."""
    from backstay.workflows.lineage.discover import discover

    here = workspace()
    found = discover(here, forget_lost=forget_lost)
    _show_map(here, found, {}, json)
    raise typer.Exit(1 if found.lost else 0)


def link(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A registered model's name, or a URN.")
    ],
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="[DATABASE.]SCHEMA.TABLE, or a URN.")
    ],
    remove: Annotated[bool, typer.Option("--remove", help="Remove the link instead.")] = False,
    json: Json = False,
) -> None:
    """Record that a model reads a table, in every version, and discover again."""
    from backstay.tools.datahub.urns import short_name
    from backstay.workflows.lineage.link import link

    here = workspace()
    done = link(here, model, table, remove=remove)
    if not json:
        words = "Removed the link from" if remove else "Linked"
        show(f"{words} {done.model.name} to {short_name(done.dataset)}.", "green")
    _show_map(here, done.protection, {"model": done.model.urn, "dataset": done.dataset}, json)
    if done.model.name not in {each.name for each in done.protection.models}:
        warn("The model is not protected: it does not match [discovery] in the settings.")


def _show_map(here: "Workspace", found: "ProtectionMap", more: dict[str, str], json: bool) -> None:
    """First sends the tags and notifications that the new map calls for."""
    from backstay.app.output import as_json, as_text, protection_map
    from backstay.workflows.publishing.to_datahub import write_back

    written = write_back(here)
    if json:
        show_json(more | protection_map.as_json(found) | as_json.written(written))
    else:
        protection_map.as_text(found)
        as_text.written(written)


@audit.command()
def install(
    source: Source = None,
    reader: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="A role that may read the trail.")
    ] = None,
    keep_days: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=36_500,
            metavar="DAYS",
            help="How long to keep entries; 0 keeps all. By default as last installed, or 400.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Record who runs DDL, and when. Needs a superuser; safe to run again."""
    from backstay.workflows.setup.audit_trail import install

    installed = install(workspace(), source, reader or (), keep_days)
    _report("Installed the audit trail in", installed, json)


@audit.command()
def uninstall(source: Source = None, json: Json = False) -> None:
    """Remove the triggers, and keep the log."""
    from backstay.workflows.setup.audit_trail import uninstall

    _report("Removed the audit triggers from", uninstall(workspace(), source), json)


def _report(done: str, sources: list[str], json: bool) -> None:
    if json:
        show_json({"sources": sources})
    else:
        show(f"{done} {', '.join(sources)}.")
