"""demo and demo-load."""

import sys
import time
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.options import Json, Model, Port, workspace
from backstay.app.demo import Drift
from backstay.app.output.terminal import show, show_json
from backstay.domain.errors import InputError

if TYPE_CHECKING:
    from backstay.settings import Settings


class Scenario(StrEnum):
    TYPE_DRIFT = "type-drift"
    CONTRACTS = "contracts"
    DUPLICATE_SURGE = "duplicate-surge"
    DIRTY_VALUES = "dirty-values"


def demo(
    scenario: Annotated[Scenario, typer.Option(help="The story to tell.")] = Scenario.TYPE_DRIFT,
    model: Model = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the case and the catalog here.")
    ] = None,
    ui: Annotated[bool, typer.Option("--ui", help="Play it yourself, in a browser.")] = False,
    port: Port = 8501,
    json: Json = False,
) -> None:
    """Break a real model's data and repair it, all on throwaway servers."""
    from backstay.app.demo.page import open_page
    from backstay.app.demo.story import dirty_values, type_drift
    from backstay.app.demo.surge import duplicate_surge
    from backstay.app.output import as_json

    if ui and json:
        raise InputError("--ui serves a page until it is stopped, and has no JSON. Leave one out.")
    if ui and scenario is not Scenario.TYPE_DRIFT:
        raise InputError(
            "--ui works only with the stories about drift. For this story, give --keep, then run "
            "`backstay ui`."
        )
    if scenario is Scenario.CONTRACTS:
        _contracts(workspace(model).settings, keep, json)
        return
    if ui:
        open_page(workspace(model).settings, keep, port)
        return
    stories = {Scenario.DUPLICATE_SURGE: duplicate_surge, Scenario.DIRTY_VALUES: dirty_values}
    with redirect_stdout(sys.stderr if json else sys.stdout):
        started = time.monotonic()
        case = stories.get(scenario, type_drift)(workspace(model).settings, keep)
        seconds = time.monotonic() - started
        show(f"\nDone in {seconds:.0f} s. Everything that was started has stopped.")
        if keep:
            show(f"To read the case: BACKSTAY_HOME={keep} backstay cases show {case.id}")
    if json:
        show_json({"cases": [as_json.case(case)]})


def _contracts(settings: "Settings", keep: Path | None, json: bool) -> None:
    from backstay.app.demo.contract_story import tell
    from backstay.app.output import as_json, contract_json

    with redirect_stdout(sys.stderr if json else sys.stdout):
        story = tell(settings, keep)
    if json:
        show_json(
            {
                "cases": list(map(as_json.case, story.cases)),
                "reports": list(map(contract_json.report, story.reports)),
                "batches": list(map(contract_json.batch, story.batches)),
            }
        )


def demo_load(
    server: Annotated[
        str,
        typer.Option(
            metavar="URL",
            envvar="BACKSTAY_DEMO_SERVER",
            help="A superuser's URL of a spare PostgreSQL.",
        ),
    ],
    drift: Annotated[Drift | None, typer.Option(help="Run this migration instead.")] = None,
) -> None:
    """Load the demo's pipeline into a PostgreSQL of yours, and the DataHub in the settings."""
    from pydantic import SecretStr

    from backstay.app.demo import database, stage
    from backstay.tools.postgres.source import connection_parameters

    connection_parameters(SecretStr(server), "value of --server")
    cluster = database.Cluster(server)
    if drift:
        show(database.migrate(cluster, drift).strip())
        return
    here = workspace()
    if not here.has_datahub:
        raise InputError("No DataHub is set to load into. Set url under [datahub].")
    stage.load(here, cluster)
    show("DataHub's search takes a moment to list the models. Then run `backstay discover`.")
