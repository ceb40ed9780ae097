"""The commands `demo` and `demo-load`."""

import sys
import time
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    LAKEHOUSE = "lakehouse"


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

    if ui and json:
        raise InputError("--ui serves a page until it is stopped, and has no JSON. Leave one out.")
    if ui and scenario is not Scenario.TYPE_DRIFT:
        raise InputError(
            "--ui works only with the stories about drift. For this story, give --keep, then run "
            "`backstay ui` in that folder."
        )
    settings = workspace(model).settings
    if ui:
        open_page(settings, keep, port)
        return
    with redirect_stdout(sys.stderr if json else sys.stdout):
        told = _tell(scenario, settings, keep)
    if json:
        show_json(told)


def _tell(scenario: Scenario, settings: "Settings", keep: Path | None) -> dict[str, Any]:
    from backstay.app.demo import contract_story, story
    from backstay.app.output import as_json, contract_json
    from backstay.tools.system.extras import require_extra

    if scenario is Scenario.CONTRACTS:
        told = contract_story.tell(settings, keep)
        return {
            "cases": list(map(as_json.case, told.cases)),
            "reports": list(map(contract_json.report, told.reports)),
            "batches": list(map(contract_json.batch, told.batches)),
        }
    started = time.monotonic()
    if scenario is Scenario.DUPLICATE_SURGE:
        require_extra("iceberg", "pyiceberg", "This story")
        from backstay.app.demo.surge import duplicate_surge

        case = duplicate_surge(settings, keep)
    elif scenario is Scenario.LAKEHOUSE:
        for module in ("mlflow", "sklearn", "pyiceberg", "trino"):
            require_extra("demo", module, "This story")
        from backstay.app.demo.lakehouse import renamed_column

        case = renamed_column(settings, keep)
    elif scenario is Scenario.DIRTY_VALUES:
        case = story.dirty_values(settings, keep)
    else:
        case = story.type_drift(settings, keep)
    show(f"\nDone in {time.monotonic() - started:.0f} s. Everything that was started has stopped.")
    if keep:
        show(f"To read the case: BACKSTAY_HOME={keep} backstay cases show {case.id}")
    return {"cases": [as_json.case(case)]}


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
