"""The story of a duplicate surge on an Iceberg table."""

import shutil
from pathlib import Path

from backstay.app.demo import catalog, lake, steps
from backstay.app.demo.stage import chapter, demo_settings, lake_in
from backstay.app.output import as_text, goal_text, protection_map
from backstay.app.output.terminal import progress, show
from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.incident import IncidentState
from backstay.settings import LakeSettings, Settings
from backstay.tools.iceberg.lake import Lake
from backstay.workflows.goals.check_goals import sense
from backstay.workflows.lineage.discover import discover
from backstay.workflows.publishing.to_datahub import write_back
from backstay.workflows.quarantine import review_rows
from backstay.workflows.repairs.apply import apply
from backstay.workflows.workspace import Workspace


def duplicate_surge(user_settings: Settings, keep: Path | None = None) -> Case:
    with demo_settings(user_settings, keep) as settings:
        home = settings.home
        source = Lake("lake", LakeSettings.model_validate({"catalog": lake_in(home)}))
        lakes = {"lakes": {source.name: source.settings}}
        workspace = Workspace(settings.model_copy(update=lakes), progress)
        workspace.store.generation()  # Creates the folder that the catalogs go into.
        (home / "datahub.db").touch()
        _learn(workspace, source)
        _retry(workspace, source)
        case = steps.investigate(workspace)

        chapter("Stage, verify, publish")
        if repair := steps.approved_plan(workspace, case):
            show(
                "The rows are moved on an Iceberg branch. It is published only if the counts and "
                "totals add up, and the goal is met."
            )
            done = apply(workspace, repair.id)
            as_text.done(done)
            goal_text.tables(workspace.store.goals.all())
            _reinstate(workspace, repair.id)
            case = workspace.store.cases.get(case.id)
            steps.show_incident(workspace, case, IncidentState.RESOLVED)
        return workspace.store.cases.get(case.id)


def _learn(workspace: Workspace, source: Lake) -> None:
    chapter("An Iceberg table")
    with lake.loader_catalog(source) as opened:
        show(f"Loaded {lake.load(opened):,} generated orders into {lake.TABLE}, a day a partition.")
    with workspace.catalog() as datahub:
        catalog.register_lake_models(datahub, lake.TABLE)
    protection_map.as_text(discover(workspace))
    chapter("Backstay learns what is normal")
    folder = workspace.settings.contracts.folder
    shutil.copytree(Path(__file__).with_name("lake_contracts"), folder)
    show("The contract has goals, and no thresholds:")
    show((folder / "orders.odcs.yaml").read_text().partition("schema:\n")[2], "cyan")
    goal_text.tables(sense(workspace).tables)


def _retry(workspace: Workspace, source: Lake) -> None:
    chapter("A new loader retries")
    with lake.loader_catalog(source) as opened:
        rows, twice = lake.load_with_retries(opened)
    show(f"The night brings {rows:,} rows, as many as ever. {twice:,} of them were sent twice.")
    show("No profile is due, but the table's metadata shows a change, so Backstay takes one.")
    goal_report = sense(workspace, if_due=True)
    goal_text.tables(goal_report.tables)
    as_text.written(goal_report.written)
    if not goal_report.tables[0].case:
        raise UnavailableError("The demo expected a missed goal, but found none.")


def _reinstate(workspace: Workspace, batch: str) -> None:
    chapter("A person reviews the rows")
    quarantined = workspace.store.quarantined_rows.get(batch)
    rows = review_rows.held_rows(workspace, quarantined, None, quarantined.held)
    innocent = [row for row in rows if row.values["channel"] == lake.KIOSK]
    goal_text.quarantined(quarantined, innocent, None)
    numbers = ",".join(str(row.number) for row in innocent)
    show("These are real orders, from a kiosk that used old numbers. The person runs:")
    show(f"  backstay quarantine reinstate {batch} --rows {numbers} --reason ...", "cyan")
    quarantined = review_rows.reinstate(
        workspace, batch, rows=numbers, actor=steps.OPERATOR, reason="The kiosk reset its counter."
    )
    show(str(quarantined.transfers[-1]), "green")
    as_text.written(write_back(workspace))
