"""A source that stops answering, and one in which a single table cannot be read."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

import backstay
from backstay.domain.errors import UnavailableError
from backstay.domain.schema import TableName
from backstay.settings import SourceSettings
from backstay.tools.engines import open_reader
from backstay.tools.postgres import deadline, describe
from backstay.tools.postgres.catalog import RelationFilter, read_snapshot
from backstay.tools.postgres.executor import transact
from backstay.tools.postgres.inventory import read_inventory
from backstay.tools.postgres.source import Source
from tests.support.database import Database


@pytest.fixture
def source(database, monkeypatch):
    monkeypatch.setattr(deadline, "GRACE_SECONDS", 0.5)
    settings = {"url": database.url(), "query_timeout_seconds": 1}
    return Source("shop", SourceSettings.model_validate(settings))


@contextmanager
def frozen(backend):
    os.kill(backend, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(backend, signal.SIGCONT)


@pytest.mark.parametrize("value", ["", "x" * 20_000_000], ids=["receiving", "sending"])
def test_a_frozen_server_is_given_up_on(value, source):
    with (
        pytest.raises(UnavailableError, match="gave no answer for 2 s"),
        source.reading() as connection,
        frozen(connection.info.backend_pid),
    ):
        connection.execute("select length(%s)", [value])
    assert connection.broken


def test_a_server_that_freezes_while_describing_a_query_is_given_up_on(source, monkeypatch):
    execute, backends = describe.generators.execute, []

    def freezing(raw):
        backends.append(raw.backend_pid)
        os.kill(raw.backend_pid, signal.SIGSTOP)
        return execute(raw)

    monkeypatch.setattr(describe.generators, "execute", freezing)
    try:
        with pytest.raises(UnavailableError, match="gave no answer"):
            describe.result_columns(source, {"model": "select 1"})
    finally:
        os.kill(backends[0], signal.SIGCONT)


def test_a_query_that_may_take_longer_is_not_cut_short(source):
    slow = sql.SQL("select 1 from pg_sleep({})").format(2)
    with open_reader(source, 60) as reader:
        assert reader.fetch(slow) == [(1,)]
    found = []
    transact(source, TableName("public", "t"), lambda run: found.extend(run.fetch(slow)))
    assert found == [(1,)]


def test_every_statement_timeout_is_set_where_the_connection_learns_of_it():
    files = Path(backstay.__file__).parent.joinpath("tools").rglob("*.py")
    setting = {file.name for file in files if "statement_timeout" in file.read_text()}
    assert setting == {"deadline.py", "source.py"}


@pytest.fixture
def raw_database(postgres, database):
    made = Database(postgres, f"{database.name}_raw")
    database.run(f"create database {made.name} encoding 'SQL_ASCII' locale 'C' template template0")
    yield made
    made.drop()


def test_a_bad_byte_leaves_only_its_own_table_unchecked(raw_database, cli):
    def send(script):
        with psycopg.connect(raw_database.url(), client_encoding="SQL_ASCII") as connection:
            connection.execute(script)

    def unchecked(report):
        assert all("not valid UTF-8" in each["reason"] for each in report["unchecked"])
        return {each["table"] for each in report["unchecked"]}

    names = "value", "col", "renamed", "under", "sound"
    send("".join(f"create table {name}(a text, b int);" for name in names).encode())
    send(b"create table caf\xe9(a int); insert into caf\xe9 values (1)")
    send("create table größe(a int)".encode())
    cli.configure("sources.shop", url=raw_database.url())
    pinned = cli.json("pin", "--source", "shop", code=3)
    assert (pinned["tables"], unchecked(pinned)) == (6, {"caf\\xe9"})
    send(b"""alter table value alter a set default 'caf\xe9'; alter table col rename a to \xe9;
        alter table renamed rename to r\xe9; create view v as select a || '\xe9' from under;
        alter table under drop b; alter table sound drop b""")
    report = cli.json("scan", code=1)
    assert {finding["table"] for finding in report["findings"]} == {"under", "sound"}
    assert unchecked(report) == {"value", "col", "renamed"}

    source = Source("shop", SourceSettings.model_validate({"url": raw_database.url()}))
    assert TableName("public", "größe") in read_inventory(source)
    Path("up.sql").write_text("alter table größe drop a")
    assert cli.json("check-migration", "up.sql", code=1)["findings"][0]["table"] == "größe"


def test_a_lock_that_is_met_only_while_reading_spares_the_other_tables(pinned, database, cli):
    pinned("create table t(a int); create table u(a int)")
    database.run("""create table kinds(k int); create view v as select t.a, k from t, kinds;
        alter table t add b int; alter table u alter a type text""")
    cli.configure("sources.shop", lock_timeout_seconds=0.05)
    with database.in_transaction("lock table kinds"):
        assert len(cli.findings()) == 2
        plans = cli.json("plan")["plans"]
    assert ["restore_type"] in [plan["playbooks"] for plan in plans]


def test_tables_that_are_analyzed_one_after_another_during_a_scan_have_not_moved(database):
    names = [f"t{number}" for number in range(5)]
    database.run("".join(f"create table {name} as select 1 as id;" for name in names))
    source = Source("shop", SourceSettings.model_validate({"url": database.url()}))

    def analyzing(entries):
        database.run(f"analyze {names.pop()}")
        return [each.oid for each in entries]

    snapshot = read_snapshot(source, RelationFilter(), analyzing)
    assert (len(snapshot.relations), snapshot.unreadable) == (5, {})
