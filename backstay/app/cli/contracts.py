"""contract, watchdog, gate and batches."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.options import (
    By,
    Json,
    Model,
    Page,
    Reason,
    Source,
    Table,
    is_alone,
    workspace,
)
from backstay.app.login import actor
from backstay.app.output.terminal import show, show_json
from backstay.domain.errors import InputError

if TYPE_CHECKING:
    from backstay.domain.batch import Batch
    from backstay.domain.watchdog import Report
    from backstay.workflows.publishing.to_datahub import WriteBack

contract = typer.Typer(
    help="Check and draft data contracts, and read the watchdog's reports.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
batches = typer.Typer(
    help="List, read and release the loads that were checked with `gate`.", rich_markup_mode=None
)

Pipeline = Annotated[str, typer.Argument(metavar="PIPELINE", help="Its name in the settings.")]
BatchId = Annotated[str, typer.Argument(metavar="BATCH", help="The load's id, such as its date.")]


@contract.command()
def lint(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    json: Json = False,
) -> None:
    """Show each mistake and each clause that cannot be enforced. Reads no database."""
    from backstay.app.output import contract_json, contract_text
    from backstay.workflows.contracts.folder import lint_all

    linted = lint_all(files)
    if json:
        show_json({"contracts": list(map(contract_json.linted, linted))})
    else:
        contract_text.linted(linted)
    raise typer.Exit(1 if any(each.mistakes for each in linted) else 0)


@contract.command()
def draft(table: Table, source: Source = None, json: Json = False) -> None:
    """Print a first contract for a table, to edit."""
    from backstay.workflows.contracts.draft import draft

    text = draft(workspace(), table, source)
    if json:
        show_json({"contract": text})
    else:
        typer.echo(text, nl=False)


@contract.command()
def report(
    report_id: Annotated[
        str | None, typer.Argument(metavar="[REPORT]", help="The report's id.")
    ] = None,
    json: Json = False,
) -> None:
    """Print the watchdog's last report again, or an earlier one."""
    from backstay.workflows.reports.delivered import report_by_now

    reports = (here := workspace()).store.reports
    found = reports.get(report_id) if report_id else reports.last()
    if found is None:
        raise InputError("There is no report yet. Run `backstay watchdog`.")
    _show_report(report_by_now(here, found), None, json)


def watchdog(source: Source = None, json: Json = False) -> None:
    """Check every contract against the rows, and notify the owners. Changes no data."""
    from backstay.workflows.contracts.watchdog import watchdog

    found, written = watchdog(workspace(), source)
    _show_report(found, written, json)
    raise typer.Exit(found.exit_code or (3 if written.problems else 0))


def gate(pipeline: Pipeline, batch: BatchId, model: Model = None, json: Json = False) -> None:
    """Check a load before it is published. Exits with 0 only if it may be published."""
    from backstay.workflows.gates.gate import gate

    found, written = gate(workspace(model), pipeline, batch)
    _show_batch(found, written, json)
    raise typer.Exit(found.exit_code)


@batches.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, page: Page = 1, json: Json = False) -> None:
    if is_alone(context):
        list_batches(page, json)


@batches.command("list")
def list_batches(page: Page = 1, json: Json = False) -> None:
    """List the batches, newest first."""
    from backstay.app.output import contract_json

    found, total = workspace().store.batches.page(page)
    if json:
        show_json({"batches": list(map(contract_json.batch, found)), "total": total})
        return
    for each in found:
        show(f"{each.at:%Y-%m-%d %H:%M}  {each.headline}")
    show(f"{len(found):,} of {total:,}. To see one, run: backstay batches show PIPELINE BATCH")


@batches.command("show")
def show_batch(pipeline: Pipeline, batch: BatchId, json: Json = False) -> None:
    """Show a batch's latest results."""
    from backstay.workflows.reports.delivered import batch_by_now

    here = workspace()
    _show_batch(batch_by_now(here, here.store.batches.get(pipeline, batch)), None, json)


@batches.command()
def release(
    pipeline: Pipeline, batch: BatchId, reason: Reason, by: By = None, json: Json = False
) -> None:
    """Release a batch that is PENDING_REVIEW. The next run of its gates lets it through."""
    from backstay.workflows.gates.gate import release

    found, written = release(workspace(), pipeline, batch, actor=actor(by), reason=reason)
    _show_batch(found, written, json)
    raise typer.Exit(3 if written.problems else 0)


def _show_report(found: "Report", written: "WriteBack | None", json: bool) -> None:
    from backstay.app.output import as_json, as_text, contract_json, contract_text

    if json:
        show_json(contract_json.report(found) | (as_json.written(written) if written else {}))
    else:
        contract_text.report(found)
        if written:
            as_text.written(written)


def _show_batch(found: "Batch", written: "WriteBack | None", json: bool) -> None:
    from backstay.app.output import as_json, as_text, contract_json, contract_text

    if json:
        show_json(contract_json.batch(found) | (as_json.written(written) if written else {}))
    else:
        contract_text.batch(found)
        if written:
            as_text.written(written)
