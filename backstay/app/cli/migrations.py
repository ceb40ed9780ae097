"""check-migration, export-map and mcp."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from backstay.app.cli.options import Json, Source, workspace
from backstay.app.output.terminal import show_json
from backstay.domain.errors import InputError
from backstay.domain.finding import Severity

Dump = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A file from `pg_dump --schema-only`, to use instead of the source."
    ),
]
Map = Annotated[
    Path | None,
    typer.Option(
        "--map", metavar="FILE", help="A file from `export-map`, to use instead of DataHub."
    ),
]


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    SARIF = "sarif"


def check_migration(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="SQL files, folders, a dbt project, or - for standard input."
        ),
    ],
    source: Source = None,
    dump: Dump = None,
    map_file: Map = None,
    fail_on: Annotated[
        Severity, typer.Option(case_sensitive=False, help="The lowest severity that exits with 1.")
    ] = Severity.HIGH,
    output: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.TEXT,
    after: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Leave out the files up to this version, Sqitch change or @tag."
        ),
    ] = None,
    placeholder: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A value for one of Flyway's ${NAME} placeholders."
        ),
    ] = None,
    search_path: Annotated[
        str | None,
        typer.Option(metavar="SCHEMAS", help="The search path that your migration tool uses."),
    ] = None,
    postgres_version: Annotated[
        int | None,
        typer.Option(
            min=14,
            metavar="N",
            help="The version to run them on, instead of the source's or the dump's.",
        ),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(
            min=0.1,
            max=86_400,
            metavar="SECONDS",
            help="The time limit for all the files together.",
        ),
    ] = 60,
    sample: Annotated[
        int,
        typer.Option(
            min=0,
            max=1_000_000,
            metavar="ROWS",
            help="Put this many of each table's rows into the copy, and measure the damage.",
        ),
    ] = 0,
    json: Json = False,
) -> None:
    """Run migrations on a throwaway copy, and name the models that they would break."""
    from backstay.app.output import as_json, as_review, as_text
    from backstay.workflows.migrations.check_migration import Options, check_migration
    from backstay.workflows.migrations.migration_files import read_proposal

    if json and output is not Format.TEXT:
        raise InputError(f"--json and --format {output} ask for different output. Leave one out.")
    pairs = [given.partition("=") for given in placeholder or ()]
    if not all(name and equals for name, equals, _ in pairs):
        raise InputError("Write each --placeholder as NAME=VALUE.")
    proposal = read_proposal(files, {name: value for name, _, value in pairs}, after)
    options = Options(
        source, dump, map_file, fail_on, timeout, search_path, postgres_version, sample
    )
    report = check_migration(workspace(), proposal, options)
    if json:
        show_json(as_json.migration(report))
    elif output is Format.SARIF:
        show_json(as_review.sarif(report))
    elif output is Format.MARKDOWN:
        typer.echo(as_review.markdown(report), nl=False)
    else:
        as_text.migration(report)
    raise typer.Exit(report.exit_code)


def export_map(source: Source = None, json: Json = False) -> None:
    """Print which models read which tables of a source, for `check-migration --map`."""
    from backstay.tools.system.documents import to_plain
    from backstay.workflows.migrations.check_migration import export_map

    show_json(to_plain(export_map(workspace(), source)))


def mcp(source: Source = None, dump: Dump = None, map_file: Map = None) -> None:
    """Serve read-only tools to an assistant, over MCP on standard input and output."""
    from backstay.tools.system.extras import require_extra

    require_extra("mcp", "mcp", "The MCP server")
    from backstay.app.mcp_server import serve
    from backstay.workflows.assistant_tools import Assistant
    from backstay.workflows.migrations.check_migration import Options

    serve(Assistant(workspace(), Options(source, dump, map_file)).toolbox)
