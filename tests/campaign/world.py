"""What one run plays in: a table with a fault in its data, a DataHub, and a model."""

from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from backstay.domain.quarantine import RowAction
from backstay.settings import load_settings
from backstay.workflows.drift.scan import scan
from backstay.workflows.lineage.discover import discover
from backstay.workflows.workspace import Workspace
from tests.campaign.responder import STORE_ROLE
from tests.support import contracts
from tests.support.command import SettingsFile
from tests.support.database import Database
from tests.support.gms import TOKEN, FakeGms
from tests.support.hub import Hub
from tests.support.scripted_model import API_KEY, ScriptedModel
from tests.support.tables import IcebergTables, PostgresTables, day, sql_catalog

ROWS = [(n, n * 1.5, f"r{n % 3}", day(1)) for n in range(1, 51)]
BAD_IDS = [51, 52, 53]
_COLUMNS = {
    "id": "BIGINT",
    "amount": "DOUBLE PRECISION",
    "region": "TEXT",
    "at": "TIMESTAMP WITH TIME ZONE",
}
_LAKE_TABLE = "urn:li:dataset:(urn:li:dataPlatform:iceberg,raw.t,PROD)"
_DRIFT = """
alter table raw.t alter amount type text;
insert into raw.t select n, 'N/A' from generate_series(51, 53) n;
create table rewrites (n int);
create function count_rewrite() returns event_trigger language plpgsql security definer
as 'begin insert into public.rewrites values (1); end';
create event trigger counting on table_rewrite execute function count_rewrite();
"""
# A column that was abandoned is dropped too, but it is never the table's second.
_SWITCHES = "select count(*) from pg_attribute where (attrelid, attnum, attisdropped) = "
_SWITCHES += "('raw.t'::regclass, 2, true)"


@dataclass
class World:
    folder: Path
    database: Database
    tables: object
    gms: FakeGms
    model: ScriptedModel

    @property
    def workspace(self):
        return Workspace(load_settings(self.folder / "backstay.toml"), lambda _: None)

    def faults(self):
        """Whatever is wrong once the story should be over."""
        tables, store = self.tables, self.workspace.store
        is_lake, held = isinstance(tables, IcebergTables), tables.ids("t_quarantine")
        cases = store.listings.search("").cases
        incidents = {
            urn: aspects["incidentInfo"]["status"]["state"]
            for urn, aspects in self.gms.aspects.items()
            if "incidentInfo" in aspects
        }
        own = [store.cases.get(case.id).incident for case in cases]
        # The reinstated row still breaks the rule, so a check after that rightly opens a case.
        back = [
            t.at
            for h in store.quarantined_rows.open()
            for t in h.transfers
            if t.action is RowAction.REINSTATED
        ]
        firsts = [store.cases.get(case.id).history[0] for case in cases]
        openings = [first.reason for first in firsts if all(first.at < at for at in back)]
        kept = {row["id"]: tuple(row[name] for name in _COLUMNS) for row in tables.read("t")}
        bad = {str(row["amount"]) for row in tables.read("t_quarantine")}
        checks = {
            "a row was lost or doubled": sorted(tables.ids() + held) == list(range(1, 54)),
            "a row was altered": all(kept.get(row[0]) == row for row in ROWS)
            and bad == {"-1.0" if is_lake else "N/A"},
            "the wrong rows are held": set(held) <= set(BAD_IDS) and len(held) == 3 - is_lake,
            "the store's count is wrong": sum(h.held for h in store.quarantined_rows.open())
            == len(held),
            "a case is still open": cases and not store.cases.open(),
            "an incident is missing, orphaned or still active": incidents
            and incidents == {incident.urn: "RESOLVED" for incident in own if incident},
            "the fault has no case, or two": sum("added" not in title for title in openings) == 1,
        }
        if is_lake:
            checks["a branch was left"] = list(tables.table.refs()) == ["main"]
        else:
            rewrites = self.database.value("select count(*) from rewrites")
            is_online = not self.workspace.settings.sources["shop"].long_lock_megabytes
            counts = rewrites, self.database.value(_SWITCHES)
            checks["the repair did not run exactly once"] = counts == (
                ("0", "1") if is_online else ("1", "0")
            )
            checks["a stage has left something behind"] = (
                "backstay_spare" not in self.database.dump()
            )
            checks["a drift is forgotten"] = scan(self.workspace).status == "clean"
        return [problem for problem, holds in checks.items() if not holds]


@contextmanager
def world(server, name, is_lake, is_shared=False, is_online=False):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="backstay-campaign-")))
        gms, model = stack.enter_context(FakeGms()), stack.enter_context(ScriptedModel())
        database, settings = Database(server, name).create(), SettingsFile(folder / "backstay.toml")
        stack.callback(database.drop)
        hub = Hub({"url": gms.url, "token": TOKEN}, name, gms)
        settings.configure("datahub", **hub.settings, timeout_seconds=1)
        settings.configure("discovery", tags=[hub.production_tag], aliases=[])
        url = f"{model.url}/v1"
        settings.configure("model", name="m", base_url=url, api_key=API_KEY, timeout_seconds=2)
        settings.configure("agents", max_tool_calls=0)
        if is_shared:
            store = Database(server, f"{name}_store").create()
            stack.callback(store.drop)
            store.run(f"create schema backstay authorization {STORE_ROLE}")
            settings.configure("store", url=store.url(STORE_ROLE))
        if is_lake:
            tables = IcebergTables(sql_catalog(folder), settings)
            stack.enter_context(tables.catalog)
            tables.append(ROWS + [(n, -1, "r0", day(1)) for n in BAD_IDS])
            with chdir(folder):
                move = contracts.custom(move="quarantine")
                tables.govern(f"{{name: amount, logicalTypeOptions: {{minimum: 0}}, {move}}}")
            hub.model("fraud", [hub.table("raw.t", urn=_LAKE_TABLE)])
        else:
            tables = PostgresTables(database, settings)
            tables.append(ROWS)
            if is_online:
                settings.configure("sources.shop", long_lock_megabytes=0)
                database.run("create index on raw.t (amount)")
            hub.model("fraud", [hub.table("raw.t", _COLUMNS)])
        made = World(folder, database, tables, gms, model)
        discover(made.workspace)
        if not is_lake:
            assert scan(made.workspace).status == "clean"
            database.run(_DRIFT)
        yield made
