"""pin, accept and history."""

from typing import Annotated

import typer

from backstay.app.cli.options import By, Json, Reason, Source, Table, workspace
from backstay.app.login import actor
from backstay.app.output.terminal import count, show, show_json
from backstay.domain.errors import InputError

_AS_IT_WAS = "pinned as it was"


def pin(
    source: Source = None, reason: Reason = _AS_IT_WAS, by: By = None, json: Json = False
) -> None:
    """Record the current schemas as the baselines that scans compare with.

    With --source, every table and view becomes the baseline as it is now. Without it, each table on
    the protection map that has no baseline gets one, from the schema that discovery found.
    """
    from backstay.app.output import as_json, as_text
    from backstay.workflows.baselines.pin import pin_protected, pin_source

    if source is None:
        if by or reason != _AS_IT_WAS:
            raise InputError(
                "--reason and --by go with --source. Without --source, no existing baseline "
                "changes."
            )
        pinned = pin_protected(workspace())
    else:
        pinned = pin_source(workspace(), source, actor=actor(by), reason=reason)
    if json:
        unchecked = list(map(as_json.unchecked, pinned.unchecked))
        absorbed = [case.id for case in pinned.absorbed]
        show_json({"tables": pinned.tables, "unchecked": unchecked, "absorbed": absorbed})
    else:
        for case in pinned.absorbed:
            show(f"Resolved case {case.id}, now part of the baseline: {case.title}", "yellow")
        as_text.unchecked(pinned.unchecked)
        show(f"Tables and views with a baseline: {pinned.tables:,}.")
    raise typer.Exit(3 if pinned.unchecked else 0)


def accept(
    table: Table,
    reason: Reason,
    column: Annotated[
        list[str] | None, typer.Option(help="Accept only this column's drift. May be repeated.")
    ] = None,
    source: Source = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Accept a table's drift: update its baseline, and its schema in DataHub."""
    from backstay.app.output import as_json, as_text
    from backstay.workflows.baselines.accept import accept

    result = accept(
        workspace(), table, columns=column or (), source=source, actor=actor(by), reason=reason
    )
    if json:
        accepted = list(map(as_json.finding, result.findings))
        remaining = list(map(as_json.finding, result.remaining))
        show_json({"accepted": accepted, "remaining": remaining} | as_json.written(result.written))
    else:
        for finding in result.findings:
            show(f"accepted {finding.summary}", "green")
        if result.remaining:
            show(f"Still open: {count(len(result.remaining), 'finding')}.")
        as_text.findings(result.remaining)
        as_text.written(result.written)
    raise typer.Exit(3 if result.written.problems else 0)


def history(table: Table, source: Source = None, json: Json = False) -> None:
    """List the versions of a table's baseline: who changed it, when and why."""
    from backstay.app.output import as_json

    here = workspace()
    found_in, name = here.pinned_table(table, source)
    versions = here.store.baselines.history(found_in.name, name)
    if json:
        place = as_json.place(found_in.name, name)
        show_json(place | {"versions": list(map(as_json.baseline_version, versions))})
        return
    for version in versions:
        when = f"{version.at:%Y-%m-%d %H:%M} UTC"
        show(f"Version {version.number}, {when}, by {version.actor}: {version.reason}", bold=True)
        for change in version.accepted:
            show(f"  accepted {change}")
        columns = version.relation.columns if version.relation else ()
        listed = ", ".join(f"{column.name} {column.type}" for column in columns)
        show(f"  columns: {listed}" if version.relation else "  no longer exists")
