"""quarantine list, show, add, reinstate and dispose."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.confirm import confirm
from backstay.app.cli.options import (
    Accept,
    By,
    Json,
    Page,
    Reason,
    Source,
    Table,
    Yes,
    is_alone,
    workspace,
)
from backstay.app.login import actor
from backstay.app.output.terminal import show, show_json, warn
from backstay.domain.errors import InputError

if TYPE_CHECKING:
    from backstay.domain.quarantine import QuarantinedRows
    from backstay.workflows.workspace import Workspace

app = typer.Typer(
    help="Review quarantined rows, and put them back or delete them.", rich_markup_mode=None
)

BatchId = Annotated[
    str, typer.Argument(metavar="BATCH", help="A quarantine batch's id, or its first characters.")
]
All = Annotated[
    bool,
    typer.Option(
        "--all", help="Include the quarantine batches that have no rows left in quarantine."
    ),
]
Rows = Annotated[
    str | None,
    typer.Option(metavar="NUMBERS", help="Only these rows, as in 1,4,7-9. By default, all."),
]

_PAGE_ROWS = 50


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, everything: All = False, json: Json = False) -> None:
    if is_alone(context):
        list_batches(everything, json)


@app.command("list")
def list_batches(everything: All = False, json: Json = False) -> None:
    """List the quarantine batches that wait for a review."""
    from backstay.app.output import goal_json, goal_text
    from backstay.workflows.actions.row_moves import settle_transfers

    here = workspace()
    for problem in settle_transfers(here, here.configured):
        warn(problem)
    found = (
        here.store.quarantined_rows.since(None)
        if everything
        else here.store.quarantined_rows.open()
    )
    if json:
        show_json({"batches": list(map(goal_json.quarantined, found))})
    elif found:
        goal_text.quarantined_rows(found)
    else:
        show(
            "Nothing is in quarantine."
            + " --all includes the quarantine batches that have been reviewed." * (not everything)
        )


@app.command("show")
def show_batch(batch: BatchId, page: Page = 1, source: Source = None, json: Json = False) -> None:
    """Show a quarantine batch's history, and its rows."""
    from backstay.app.output import goal_json, goal_text
    from backstay.tools.system.documents import to_plain
    from backstay.workflows.quarantine.review_rows import held_rows

    here = workspace()
    quarantined = here.store.quarantined_rows.get(batch)
    skip = (page - 1) * _PAGE_ROWS
    rows = held_rows(here, quarantined, source, _PAGE_ROWS, skip)
    if json:
        show_json(goal_json.quarantined(quarantined) | {"held_rows": to_plain(rows)})
    else:
        goal_text.quarantined(
            quarantined, rows, page + 1 if skip + len(rows) < quarantined.held else None
        )


@app.command()
def add(
    table: Table,
    partition: Annotated[str, typer.Option(metavar="COLUMN=VALUE", help="The rows to set aside.")],
    reason: Reason,
    yes: Yes = False,
    accept: Accept = None,
    source: Source = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Quarantine a partition that you know to be bad."""
    from backstay.domain.quarantine import Partition
    from backstay.workflows.quarantine.review_rows import plan_partition, set_aside
    from backstay.workflows.workspace import only_one

    here, (column, equals, value) = workspace(), partition.partition("=")
    if not (equals and column.strip()):
        raise InputError("Write --partition as COLUMN=VALUE.")
    data_source = only_one(here.data_sources(source))
    plan = plan_partition(here, data_source, table, Partition(column.strip(), value.strip()))
    if not (yes or plan.vetoes):
        confirm(" ".join([plan.rehearsal or "", *map(str, plan.hazards)]), json)
    done = set_aside(here, data_source, plan, accept=accept or (), actor=actor(by), reason=reason)
    _report(here, done, json)


@app.command()
def reinstate(
    batch: BatchId,
    reason: Reason,
    rows: Rows = None,
    sql: Annotated[
        Path | None, typer.Option(metavar="FILE", help="UPDATEs that correct the rows first.")
    ] = None,
    yes: Yes = False,
    source: Source = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Put rows back, as they are or corrected."""
    from backstay.settings.files import read_text
    from backstay.workflows.quarantine.review_rows import choose, reinstate

    here, correction = workspace(), read_text(sql) if sql else None
    seen = None
    if not yes:
        choice = choose(here, here.store.quarantined_rows.get(batch), source, rows)
        confirm(choice.reinstating(is_corrected=correction is not None), json)
        seen = choice.seen
    done = reinstate(
        here,
        batch,
        source,
        rows=rows,
        correction=correction,
        actor=actor(by),
        reason=reason,
        seen=seen,
    )
    _report(here, done, json)


@app.command()
def dispose(
    batch: BatchId,
    reason: Reason,
    rows: Rows = None,
    yes: Yes = False,
    source: Source = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Delete rows from quarantine permanently."""
    from backstay.workflows.quarantine.review_rows import choose, dispose

    here, seen = workspace(), None
    if not yes:
        choice = choose(here, here.store.quarantined_rows.get(batch), source, rows)
        confirm(choice.disposing(), json)
        seen = choice.seen
    done = dispose(here, batch, source, rows=rows, actor=actor(by), reason=reason, seen=seen)
    _report(here, done, json)


def _report(here: "Workspace", quarantined: "QuarantinedRows", json: bool) -> None:
    from backstay.app.output import as_json, as_text, goal_json, goal_text
    from backstay.workflows.publishing.to_datahub import write_back

    written = write_back(here)
    if json:
        show_json(goal_json.quarantined(quarantined) | as_json.written(written))
    else:
        show(str(quarantined.transfers[-1]), "green")
        goal_text.quarantined_rows([quarantined])
        as_text.written(written)
    raise typer.Exit(3 if written.problems else 0)
