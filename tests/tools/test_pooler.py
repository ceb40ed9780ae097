"""Only a transaction pooler keeps pg_dump away, though every pooler hides the process id."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from backstay.settings import SourceSettings
from backstay.tools.postgres.pooler import is_behind_transaction_pooler
from backstay.tools.postgres.source import Source
from tests.support.database import Database
from tests.support.pooler import pgbouncer

SETTINGS = "show search_path; show row_security; show application_name"


def source_at(database):
    return Source("shop", SourceSettings(url=database.url()))


def test_a_direct_connection_is_no_pooler(database):
    assert not is_behind_transaction_pooler(source_at(database))


@pytest.mark.parametrize("mode", ["session", "transaction"])
@pytest.mark.parametrize(("size", "round_robin"), [(1, False), (2, True), (3, True), (3, False)])
def test_the_mode_is_told_however_the_pool_lends(mode, size, round_robin, database):
    with pgbouncer(database.server, mode, size, round_robin) as pooler:
        pooled = Database(pooler, database.name)
        with ExitStack() as clients:  # So that the pool is full of idle connections.
            for _ in range(size):
                clients.enter_context(pooled.in_transaction("select 1"))
        assert is_behind_transaction_pooler(source_at(pooled)) == (mode == "transaction")
        assert pooled.run(SETTINGS) == database.run(SETTINGS)


def test_a_rehearsal_and_a_migration_check_run_through_a_session_pooler(pinned, database, cli):
    pinned("create table t(a int)")
    Path("up.sql").write_text("alter table t drop a")
    with pgbouncer(database.server, "session", 5) as pooler:
        pooled = Database(pooler, database.name)
        cli.configure("sources.shop", url=pooled.url())
        (finding,) = cli.json("check-migration", "up.sql", code=1)["findings"]
        database.run("alter table t rename a to b")
        (plan,) = cli.json("plan")["plans"]
        assert (finding["kind"], plan["status"], plan["hazards"]) == ("column_dropped", "ready", [])
        assert pooled.run(SETTINGS) == database.run(SETTINGS)


def test_a_migration_check_refuses_a_transaction_pooler(database, cli):
    Path("up.sql").write_text("select 1")
    with pgbouncer(database.server) as pooler:
        url = Database(pooler, database.name).url()
        error = cli.json("check-migration", "up.sql", "--source", url, code=2)["error"]
    assert "transaction mode" in error and "--dump" in error
