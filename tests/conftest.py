import gc
import itertools
import os
import secrets
import signal
import tempfile
from contextlib import ExitStack
from types import SimpleNamespace

import psycopg
import pytest

import backstay.tools.datahub  # noqa: F401  (turns the SDK's telemetry off before it is imported)
from backstay.tools.postgres.server import throwaway_server
from tests.support import contracts
from tests.support.background import Background
from tests.support.browser import chromium, open_browser
from tests.support.channels import Webhook
from tests.support.command import Command
from tests.support.database import Database
from tests.support.gms import GENERATIONS, TOKEN, FakeGms
from tests.support.hub import Hub, owned_by
from tests.support.model_hub import NOT_SERVED
from tests.support.new_stores import reuse_migrations
from tests.support.scripted_model import API_KEY, ScriptedModel
from tests.support.servers import SpareServer, tune
from tests.support.warm_starts import WarmStarts

NEEDS_LIVE_GMS = "needs a live GMS: set TEST_DATAHUB_URL and TEST_DATAHUB_TOKEN"
# Temporary files go here if there is room, since the stores wait for the disk on each commit.
_MEMORY = "/dev/shm"
# These files run first, so that no worker is left with a long test at the end.
_SLOWEST = ("evaluate", "campaign", "demo", "backtest", "ui", "dbt_estate")
_FOREIGN = (
    "BACKSTAY_",
    "OPENAI_",
    "ANTHROPIC_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "DATAHUB_GMS",
    "PG",
    "AWS_",
    "PYICEBERG_",
    "MLFLOW_",
)

SHOP = """
create table orders (id int, amount float8, note text);
insert into orders select n, n * 1.5, 'private-note' from generate_series(1, 10) n;
insert into orders values (11, null, null);
create view spend as select max(amount) as top from orders;
create view notes as select note from orders;
grant select on orders, spend, notes to monitor;
"""
RETYPE = """
drop view spend;
alter table orders alter amount type varchar;
create view spend as select max(amount) as top from orders;
grant select on spend to monitor;
"""
REVERT = RETYPE.replace("type varchar", "type float8 using amount::float8")


def _has_room(folder):
    if not os.access(folder, os.W_OK):
        return False
    found = os.statvfs(folder)
    return found.f_bavail * found.f_frsize > 4 * 2**30 and not found.f_flag & os.ST_NOEXEC


def pytest_configure():
    # Otherwise the collector spends a third of the time that imports take.
    gc.set_threshold(100_000)
    # Each worker has one core at most, and more threads would only wait for each other.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if "TMPDIR" not in os.environ and _has_room(_MEMORY):
        os.environ["TMPDIR"] = tempfile.tempdir = _MEMORY
    # Under `&` or nohup these are ignored. Children would inherit that, but not a handler.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(_SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    for item in items:
        if "postgres" in item.fixturenames:
            item.add_marker("postgres")
        if "browser" in item.fixturenames:
            item.add_marker("browser")


def pytest_collection_finish():
    # What is imported by now lasts for the whole run, so no collection needs to look at it.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    is_allowed = NEEDS_LIVE_GMS in str(report.longrepr) or NOT_SERVED.search(str(report.longrepr))
    if report.skipped and os.environ.get("CI") and not is_allowed:
        report.outcome = "failed"
        report.longrepr = f"CI allows no such skip: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings, keys or state."""
    for name in os.environ:
        if name.startswith(_FOREIGN) and name != "BACKSTAY_CACHE":
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _warm_starts(tmp_path_factory):
    with WarmStarts(tmp_path_factory.mktemp("fork-servers")) as starts:
        yield starts


@pytest.fixture(scope="session")
def _spare_server():
    with SpareServer() as spare:
        yield spare


@pytest.fixture(autouse=True)
def _shared(request, _warm_starts, _spare_server, monkeypatch):
    """What is slow to start is started once, unless the test is about that start."""
    if not request.node.get_closest_marker("cold"):
        _warm_starts.install(monkeypatch)
        reuse_migrations(monkeypatch)
    if not request.node.get_closest_marker("own_servers"):
        _spare_server.install(monkeypatch)


@pytest.fixture(scope="session")
def postgres():
    version = os.environ.get("TEST_POSTGRES_VERSION")
    with throwaway_server(print, int(version) if version else None) as server:
        tune(server)
        with psycopg.connect(server.url(), autocommit=True) as connection:
            for role in ("monitor", "etl"):
                connection.execute(f"create role {role} login password '{server.password}'")
        yield server


@pytest.fixture
def database(postgres):
    created = Database(postgres, f"shop_{secrets.token_hex(4)}").create()
    yield created
    created.drop()


@pytest.fixture
def cli(capsys, monkeypatch):
    return Command(capsys, monkeypatch)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, postgres, cli):
    """Puts each kind of store into the settings. Gives the database, for the shared kind."""
    if request.param == "sqlite":
        yield None
        return
    state = Database(postgres, f"state_{secrets.token_hex(4)}").create()
    cli.configure("store", url=state.url())
    yield state
    state.drop()


@pytest.fixture
def start(tmp_path):
    """Starts `backstay` as a process of its own, which ends with the test."""
    numbers = itertools.count()
    with ExitStack() as processes:
        yield lambda *arguments: processes.enter_context(
            Background(arguments, tmp_path / f"process-{next(numbers)}.log")
        )


@pytest.fixture
def webhook(cli):
    with Webhook() as server:
        cli.configure("notifications", fallback=server.channel("fallback"))
        yield server


@pytest.fixture
def governed(database, cli):
    """A source, and an owner for the contract `orders`."""
    cli.configure("sources.shop", url=database.url())
    contracts.write("owners.yaml", "orders: {owner: ana, backup: ben}")


@pytest.fixture
def people(webhook, cli):
    """A route for each. Gives the webhook."""
    names = ("ana", "ben", "cy", "committee")
    cli.configure("notifications.routes", **{name: webhook.channel(name) for name in names})
    return webhook


@pytest.fixture
def browser():
    if not chromium():
        pytest.skip("needs Chromium or Chrome on PATH")
    with open_browser() as opened:
        yield opened


@pytest.fixture
def pinned(database, cli):
    """Runs a script, and pins the result with no DataHub."""

    def pin(script, role="postgres"):
        database.run(script)
        cli.configure("sources.shop", url=database.url(role))
        cli.json("pin", "--source", "shop", code=0)

    return pin


@pytest.fixture
def model(cli):
    with ScriptedModel() as server:
        cli.configure("model", name="scripted", base_url=f"{server.url}/v1", api_key=API_KEY)
        cli.configure("agents", max_tool_calls=0)
        yield server


@pytest.fixture(params=["chat/completions", "responses", "messages"])
def api(request, model, cli, monkeypatch):
    """The scripted model as a compatible server, as OpenAI itself, and as Anthropic."""
    if request.param == "responses":
        monkeypatch.setattr("backstay.tools.llm.clients._OPENAI_HOST", "127.0.0.1")
    elif request.param == "messages":
        cli.configure("model", name="anthropic:scripted", base_url=model.url)
    yield request.param
    assert {each.path for each in model.requests} == {f"/v1/{request.param}"}


@pytest.fixture
def hub(request, database, cli, tmp_path):
    """The newest stand-in, unless a test asks for others through `catalogs`."""
    kind = getattr(request, "param", "shows")
    if kind == "live" and not os.environ.get("TEST_DATAHUB_URL"):
        pytest.skip(NEEDS_LIVE_GMS)
    with FakeGms(kind if kind in GENERATIONS else "shows") as server:
        if kind == "lite":
            (tmp_path / "lite.db").touch()
            made = Hub({"file": str(tmp_path / "lite.db")}, database.name)
        elif kind == "live":
            token = os.environ.get("TEST_DATAHUB_TOKEN", "")
            made = Hub({"url": os.environ["TEST_DATAHUB_URL"], "token": token}, database.name)
        else:
            made = Hub({"url": server.url, "token": TOKEN}, database.name, server)
        cli.configure("datahub", **made.settings)
        cli.configure("discovery", tags=[made.production_tag], aliases=[])
        cli.configure("sources.shop", url=database.url("monitor"))
        cli.before_each = made.wait_for_indexes
        yield made


@pytest.fixture
def shop(database, hub, cli):
    """A table, a view and a model that reads its amount, and another pair that does not."""
    database.run(SHOP)
    ana, ben, team = (
        hub.urn("corpuser", "ana"),
        hub.urn("corpuser", "ben"),
        hub.urn("corpGroup", "data"),
    )
    columns = {"id": "INTEGER", "amount": "DOUBLE PRECISION", "note": "TEXT"}
    orders = hub.table("public.orders", columns, ownership=owned_by(team))
    spend = hub.view("public.spend", [orders], lineage={"top": (orders, "amount")})
    notes = hub.view("public.notes", [orders], lineage={"note": (orders, "note")})
    fraud = hub.model("fraud", [spend], ownership=owned_by(ana))
    churn = hub.model("churn", [notes], ownership=owned_by(ben))
    assert cli.findings() == []
    return SimpleNamespace(
        orders=orders,
        fraud=fraud,
        churn=churn,
        ana=ana,
        team=team,
        retype=lambda: database.send(RETYPE),
        revert=lambda: database.send(REVERT),
    )


@pytest.fixture
def mlflow(tmp_path_factory):
    from tests.support.registry import MlflowRegistry

    return MlflowRegistry(tmp_path_factory.mktemp("mlflow"))


@pytest.fixture
def dbt(database, tmp_path):
    """A project that has been run once."""
    from tests.support.dbt import DbtProject

    project = DbtProject(database, tmp_path / "airline")
    project.run()
    return project


@pytest.fixture(scope="session")
def rest_server(tmp_path_factory):
    from tests.support.tables import RestServer

    with RestServer(tmp_path_factory.mktemp("seaweedfs")).running() as server:
        yield server


@pytest.fixture(params=["postgres", "iceberg"])
def tables(request, database, cli, tmp_path):
    """`raw.t` in the source or lake `shop`. A test asks for other back ends through `back_ends`."""
    from tests.support.tables import IcebergTables, PostgresTables, sql_catalog

    if request.param == "postgres":
        yield PostgresTables(database, cli)
        return
    is_rest = request.param == "rest"
    given = (
        request.getfixturevalue("rest_server").new_catalog() if is_rest else sql_catalog(tmp_path)
    )
    made = IcebergTables(given, cli)
    with made.catalog:
        yield made


@pytest.fixture
def pipeline(database, cli):
    """A protected model on marts.features, with a repository. Gives the model's server."""
    from tests.support import pipeline

    database.run(pipeline.RAW + pipeline.VIEWS)
    pipeline.commit("etl", "Start", hours_before=500)
    cli.configure("sources.shop", url=database.url(), repository="etl")
    with pipeline.Rule() as server:
        pipeline.protect(cli, server.url)
        yield server


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    from tests.support.engines import mysql_server

    with mysql_server(tmp_path_factory.mktemp("mysql")) as server:
        yield server


@pytest.fixture(scope="module")
def trino(postgres, tmp_path_factory):
    """It holds 2 GB, so it does not outlast its module."""
    from backstay.tools.trino.server import throwaway_cluster

    catalog = postgres.with_database(f"lake_{secrets.token_hex(4)}")
    with throwaway_cluster(catalog, tmp_path_factory.mktemp("warehouse"), print) as cluster:
        yield cluster
