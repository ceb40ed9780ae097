import pytest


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
    with database.holding("lock table backstay_audit.ddl_log"):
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
