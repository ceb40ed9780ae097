"""The story of a renamed column in an Iceberg table, whose queries run in Trino."""

from pathlib import Path

from sqlalchemy import make_url

from backstay.app.demo import catalog, lake, steps
from backstay.app.demo.stage import chapter, demo_settings, registry_in, show_script
from backstay.app.output import as_text, protection_map
from backstay.app.output.terminal import progress, show
from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.strategy import Strategy
from backstay.settings import LakeSettings, MlflowSettings, Settings
from backstay.tools.iceberg.lake import Lake
from backstay.tools.postgres.server import throwaway_server
from backstay.tools.system.temporary import temporary_folder
from backstay.tools.trino.connection import connect
from backstay.tools.trino.server import CATALOG, Cluster, throwaway_cluster
from backstay.workflows.drift.scan import scan
from backstay.workflows.lineage.discover import discover
from backstay.workflows.lineage.protect import ProtectRequest
from backstay.workflows.repairs.plan import make_plans
from backstay.workflows.repairs.plan_text import approval_request
from backstay.workflows.setup.protect_model import protect
from backstay.workflows.workspace import Workspace

_MODEL = "order_review"
_RELEASE = (
    f"ALTER TABLE {lake.TABLE} RENAME COLUMN amount TO gross_amount",
    f"""INSERT INTO {lake.TABLE}
SELECT order_id + 10000, customer_id, channel, gross_amount, loaded_at + INTERVAL '1' DAY
FROM {lake.TABLE} WHERE loaded_at >= current_date - INTERVAL '2' DAY""",
)


def renamed_column(user_settings: Settings, keep: Path | None = None) -> Case:
    with demo_settings(user_settings, keep) as settings:
        chapter("A lakehouse")
        show("Starting Trino, with an Iceberg catalog in PostgreSQL.")
        with (
            throwaway_server(progress) as postgres,
            temporary_folder("warehouse") as files,
            throwaway_cluster(postgres, files, progress) as cluster,
        ):
            given = {"catalog": cluster.catalog, "trino_url": cluster.url()}
            source = Lake(CATALOG, LakeSettings.model_validate(given))
            estate = {
                "lakes": {source.name: source.settings},
                "mlflow": MlflowSettings.model_validate({"uri": registry_in(settings.home)}),
            }
            workspace = Workspace(settings.model_copy(update=estate), progress)
            workspace.store.generation()  # Creates the folder that the catalog goes into.
            (settings.home / "datahub.db").touch()
            _protect(workspace, source, cluster)
            _release(workspace, cluster)
            case = steps.investigate(workspace)
            _show_patch(workspace, case)
            return workspace.store.cases.get(case.id)


def _protect(workspace: Workspace, source: Lake, cluster: Cluster) -> None:
    with lake.loader_catalog(source) as opened:
        show(f"Loaded {lake.load(opened):,} generated orders into {lake.TABLE}.")
    chapter("MLflow")
    home = workspace.settings.home
    show("\n".join(catalog.train(cluster.url("data-science"), registry_in(home), home)))
    chapter("Discovery")
    protection_map.as_text(discover(workspace))
    as_text.scan(scan(workspace))
    workspace.settings.contracts.folder.mkdir()
    show(f"A person lets Backstay run the model: backstay protect {_MODEL}")
    show("Trino draws the rows that it is scored on. Only those leave the cluster.")
    if problem := protect(workspace, ProtectRequest(_MODEL, steps.OPERATOR)).problem:
        raise UnavailableError(f"The demo's model could not be run: {problem}.")


def _release(workspace: Workspace, cluster: Cluster) -> None:
    chapter("The loader's new release")
    show_script("It runs this in Trino:", ";\n".join(_RELEASE) + ";")
    with connect(make_url(cluster.url("order-loader")), "Trino") as connection:
        for statement in _RELEASE:
            connection.query(statement, 120, 10**9)
    report = scan(workspace)
    as_text.scan(report)
    if not any(finding.damage for finding in report.scan.findings):
        raise UnavailableError("The demo expected drift with damage, but found none.")


def _show_patch(workspace: Workspace, case: Case) -> None:
    chapter("The fix")
    show("Backstay changes no schema here. It offers a patch, which it has tried through Trino.")
    (repair,) = make_plans(workspace, strategy=Strategy.ADAPT).repairs
    as_text.request(approval_request(repair, case))
    show(repair.plan.patch.diff if repair.plan.patch else "", "cyan")
    show("The incident stays ACTIVE until the owners have applied it, or renamed the column back.")
