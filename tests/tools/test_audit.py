import pytest

from backstay.domain.errors import RefusedError
from backstay.tools.postgres.server import Server, create_cluster, server_folder, serving
from backstay.tools.system.programs import free_port
from tests.support import eventually
from tests.support.database import Database
from tests.support.quarantine import prepare, set_aside

OLD = "select count(*) from backstay_audit.ddl_log where command = 'OLD'"
# As many entries as it takes to be sure of one round of pruning.
BUSY = "do $$begin for n in 1..100 loop create or replace view v as select 1; end loop; end$$"


def add_old_entries(database, count, days):
    database.run(
        "insert into backstay_audit.ddl_log (command, at) "
        f"select 'OLD', now() - interval '{days} days' from generate_series(1, {count})"
    )


@pytest.fixture
def audited(pinned, database, cli):
    pinned("create table t(a int, b text); alter table t owner to etl", role="monitor")
    for _ in range(2):
        assert cli.json("audit", "install", "--source", database.url(), code=0) == {
            "sources": ["shop"]
        }


def test_the_agents_learn_who_changed_the_table_and_how(audited, database, model, cli):
    database.send("create table other(a int); alter table t alter a type text", role="postgres")
    database.send("set role etl; alter table t drop b")
    evidence = cli.respond()["cause"]["evidence"]
    assert evidence[0].endswith("Role postgres from migrator ran: alter table t alter a type text")
    assert evidence[1].endswith("Role postgres (as etl) from migrator ran: alter table t drop b")
    assert "alter table t drop b" in model.asked("RootCauseAnalyst")[0].prompt


def test_a_dropped_table_is_in_the_trail(audited, database, model, cli):
    database.send("drop table t", role="etl")
    assert cli.respond()["cause"]["evidence"][0].endswith(
        "Role etl from migrator ran: drop table t"
    )


def test_ddl_from_before_the_last_clean_scan_is_no_evidence(audited, database, model, cli):
    database.run("alter table t alter b set statistics 5", role="etl")
    cli.json("scan", code=0)
    database.run("alter table t drop a")
    assert "etl" not in " ".join(cli.respond()["cause"]["evidence"])


@pytest.mark.parametrize(
    "neighbour",
    [
        "insert into t values (1, 'hunter2')",
        "insert into t values (1, 'it''s hunter2')",
        "insert into t values (1, E'\\' hunter2')",
        "insert into t values (1, 'a\\'), (2, 'hunter2')",
        "insert into t values (1, $x$ $$ ' hunter2 $x$)",
        "select 1 as \"it's\", 'hunter2'",
        "/* it's /* nested */ hunter2 */ select 'hunter2'",
        "-- it's hunter2\nselect 'hunter2'",
        "select '" + "x" * 60_000 + "hunter2'",
        "select $$" + "hunter2 $ " * 6_000 + "$$",
    ],
    ids=lambda text: text[:40],
)
def test_strings_and_comments_are_never_stored(neighbour, audited, database):
    database.send(f"alter table t add c int; {neighbour}")
    logged = database.value("select statement from backstay_audit.ddl_log")
    assert logged.startswith("alter table t add c int") and "hunter2" not in logged


@pytest.mark.parametrize(
    "damage",
    [
        "drop table backstay_audit.ddl_log",
        "alter table backstay_audit.ddl_log add check (false) not valid",
    ],
)
def test_a_broken_log_does_not_break_ddl(damage, audited, database, cli):
    database.run(damage)
    database.run("alter table t alter a type text; drop table t", role="etl")
    assert cli.findings() == [("table_dropped", "t", None)]


def test_a_locked_log_does_not_stall_ddl(audited, database, cli):
    with database.in_transaction("lock table backstay_audit.ddl_log"):
        database.run("set statement_timeout = '20s'; alter table t drop a", role="etl")
    assert cli.findings() == [("column_dropped", "t", "a")]


def test_replica_mode_does_not_skip_the_trail(audited, database):
    database.run("set session_replication_role = replica; alter table t drop a")
    assert database.value("select count(*) from backstay_audit.ddl_log") == "1"


def test_without_the_trail_the_agents_are_told_so(pinned, database, model, cli):
    pinned("create table t(a int)")
    database.run("alter table t drop a")
    cli.respond()
    assert "audit trail is not installed" in model.asked("Detector")[0].prompt


def test_installing_needs_a_superuser_and_uninstalling_keeps_the_log(audited, database, cli):
    assert "superuser" in cli.json("audit", "install", code=1)["error"]
    database.run("alter table t drop a")
    cli.json("audit", "uninstall", "--source", database.url(), code=0)
    database.run("alter table t drop b")
    assert database.value("select count(*) from backstay_audit.ddl_log") == "1"


def test_old_entries_are_pruned_a_piece_at_a_time(audited, database):
    add_old_entries(database, 1500, days=401)
    add_old_entries(database, 7, days=399)
    database.run(BUSY)
    assert database.value(OLD) == "506"
    database.run(BUSY)
    assert database.value(OLD) == "7"


def test_installing_again_upgrades_and_keeps_the_days_that_were_chosen(audited, database, cli):
    add_old_entries(database, 5, days=5000)
    add_old_entries(database, 3, days=31)
    database.run(
        "drop index backstay_audit.ddl_log_at; create or replace function "
        "backstay_audit.record_ddl() returns event_trigger language plpgsql as 'begin end'"
    )
    for days, left in [(0, "8"), (None, "8"), (400, "3"), (30, "0")]:
        flag = () if days is None else ("--keep-days", str(days))
        cli.json("audit", "install", "--source", database.url(), *flag, code=0)
        database.run(BUSY)
        assert database.value(OLD) == left


def test_pruning_neither_waits_nor_fails_nor_costs_an_entry(audited, database):
    add_old_entries(database, 5, days=401)
    database.run(f"set default_transaction_isolation = serializable; {BUSY}")
    assert database.value(OLD) == "5"
    with database.in_transaction("select from backstay_audit.ddl_log where id < 3 for update"):
        database.run(BUSY)
    assert database.value(OLD) == "2"
    database.run("create table r (id bigint references backstay_audit.ddl_log)")
    database.run(f"insert into r values (1); {BUSY}")
    views = "select count(*) from backstay_audit.ddl_log where object_name = 'v'"
    assert (database.value(OLD), database.value(views)) == ("2", "300")


def test_an_open_finding_keeps_the_entries_that_grade_it(audited, database, cli):
    database.run("insert into t values (1); alter table t alter a type int using a * 100")
    database.run("alter table t alter b set statistics 5; alter table t alter b set statistics 6")
    database.run("alter table t alter a type int using a * 100")
    (before,) = cli.json("scan", code=1)["findings"]
    assert before["severity"] == "high"
    database.run(f"update backstay_audit.ddl_log set at = '2001-01-01'; {BUSY}")
    assert (
        database.value("select count(*) from backstay_audit.ddl_log where at < '2002-01-01'") == "3"
    )
    assert cli.json("scan", code=1)["findings"] == [before]


@pytest.fixture
def publisher(postgres):
    server = Server(postgres.programs, free_port(), postgres.password)
    with server_folder() as folder:
        create_cluster(server, folder)
        with (folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write("wal_level = logical\nwal_retrieve_retry_interval = 100ms\n")
        with serving(server, folder):
            yield server


def test_a_subscriber_to_all_tables_goes_on(publisher, cli):
    origin, copy = (Database(publisher, name).create() for name in ("origin", "copy"))
    for each in (origin, copy):
        each.run("create table t (id int primary key)")
    origin.run("create publication every for all tables")
    origin.run("select pg_create_logical_replication_slot('feed', 'pgoutput')")
    copy.run(
        f"create subscription feed connection '{origin.url()}' publication every "
        "with (create_slot = false, copy_data = false)"
    )

    def replicates(row):
        origin.run(f"alter table t alter id set statistics {row}; insert into t values ({row})")
        return eventually(lambda: copy.value("select max(id) from t") == str(row))

    refusal = cli.json("audit", "install", "--source", origin.url(), code=1)["error"]
    assert "The publication every" in refusal
    assert replicates(1)
    for each in (copy, origin):
        each.run(refusal.partition("install again: ")[2])
    cli.json("audit", "install", "--source", origin.url(), code=0)
    assert replicates(2)
    assert origin.value("select count(*) from backstay_audit.ddl_log") == "1"


def test_a_slot_that_needs_no_publication_makes_quarantine_a_hazard(publisher, cli):
    origin = Database(publisher, "origin").create()
    for role in ("monitor", "etl"):
        origin.run(f"create role {role} login password '{publisher.password}'")
    prepare(origin, cli, "create table t as select 1 as bad")
    origin.run("select pg_create_logical_replication_slot('cdc', 'test_decoding')")
    with pytest.raises(RefusedError, match="the replication slot cdc"):
        set_aside()
