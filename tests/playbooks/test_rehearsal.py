"""Plans that are rehearsed in awkward databases, and what they say of the lock."""

import psycopg
import pytest

from backstay.domain.schema import TableName
from backstay.settings import load_settings
from backstay.tools.postgres.shadow import shadow_of
from backstay.tools.postgres.source import find_source
from backstay.tools.schema import rehearsal
from tests.support.database import Database

RETYPE = "alter table t alter a type text"


def only_plan(cli):
    (plan,) = cli.json("plan")["plans"]
    return plan


def hazards(plan):
    return {hazard["kind"]: hazard for hazard in plan["hazards"]}


@pytest.mark.parametrize(
    ("around", "change"),
    [
        ("alter table big add foreign key (a) references t", "alter table t alter a type numeric"),
        (
            "alter table big add unique (id); alter table t add constraint f foreign key (a) "
            "references big(id)",
            "alter table t drop constraint f",
        ),
        (
            "create view wide as select * from big; "
            "create materialized view m as select t.a from t, wide where wide.id = 1",
            f"drop materialized view m; {RETYPE}",
        ),
        ("alter table big alter a set not null; alter table big inherit t", RETYPE),
    ],
    ids=["referencing", "referenced", "read by a refresh", "inheriting"],
)
def test_a_long_lock_counts_every_table_that_is_read(around, change, pinned, database, cli):
    pinned(
        "create table t(a int primary key); insert into t values (1); "
        f"create table big as select id, 1 as a from generate_series(1, 60000) id; {around}"
    )
    cli.configure("sources.shop", long_lock_megabytes=1)
    database.run(change)
    (plan,) = cli.json("plan", "t")["plans"]
    assert "in public.big, public.t" in hazards(plan)["long_lock"]["message"]


def test_a_view_on_a_large_table_is_rebuilt_without_reading_it(pinned, database, cli):
    view = "create view v as select t.a from t, big"
    pinned(f"create table t(a int); create table big as select generate_series(1, 60000); {view}")
    cli.configure("sources.shop", long_lock_megabytes=1)
    database.run(f"drop view v; {RETYPE}; {view}")
    assert only_plan(cli)["status"] == "ready"


MATERIALIZED = """
create materialized view m as select a, label(a::int), at::date from t;
alter materialized view m owner to etl; refresh materialized view m;
"""


@pytest.fixture
def guarded(pinned, database):
    pinned(
        f"""
        alter database {database.name} set timezone = 'Asia/Tokyo'; set timezone = 'Asia/Tokyo';
        create table t(id int, a int, at timestamptz default '2020-01-01 20:00Z');
        insert into t values (1, 1), (2, 2);
        create function prefix() returns text language sql as $$ select 'n' $$;
        create function label(int) returns text language plpgsql
            as $$ begin return {"public." * (database.version >= 17)}prefix() || $1; end $$;
        alter table t enable row level security; create policy p on t using (id = 1);
        grant select on t to etl; {MATERIALIZED}
        """
    )
    database.run(f"drop materialized view m; {RETYPE}; {MATERIALIZED}")


def test_a_materialized_view_gets_the_rows_of_an_ordinary_refresh(guarded, database, cli):
    (plan,) = cli.json("plan", "t")["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert database.value("select * from m") == "1|n1|2020-01-02"


def test_a_refresh_that_its_owner_may_not_run_says_so(guarded, database, cli):
    database.run("revoke select on t from etl")
    (plan,) = cli.json("plan", "t")["plans"]
    assert "runs as the view's owner" in cli.json("apply", plan["id"], "--yes", code=1)["reason"]


@pytest.mark.parametrize(
    "index", ["index concurrently i on t((1 / b))", "unique index concurrently i on t(b)"]
)
def test_an_invalid_index_is_rehearsed(index, pinned, database, cli):
    database.run("create table t(a int, b int); insert into t values (1, 0), (2, 0)")
    with pytest.raises(psycopg.DatabaseError):
        database.run(f"create {index}")
    pinned("")
    database.run(f"update t set b = a; {RETYPE}")
    assert only_plan(cli)["status"] == "ready"


@pytest.mark.own_servers
def test_a_latin1_database_with_accented_names_is_rehearsed(postgres, cli):
    database = Database(postgres, "latin1")
    Database(postgres, "postgres").run("create database latin1 encoding latin1 template template0")
    try:
        database.run("create table café(größe int); comment on table café is 'à'")
        cli.configure("sources.shop", url=database.url())
        cli.json("pin", "--source", "shop", code=0)
        database.run("alter table café alter größe type text")
        plan = only_plan(cli)
        assert plan["status"] == "ready"
        cli.json("apply", plan["id"], "--yes", code=0)
    finally:
        database.drop()


@pytest.mark.own_servers
def test_a_lost_connection_to_the_copy_is_no_veto(pinned, database, cli, monkeypatch):
    pinned("create table t(a int)")
    database.run(RETYPE)
    run = rehearsal._run

    def cut_short(shadow, statements, *place):
        run(shadow, ["SELECT pg_terminate_backend(pg_backend_pid())", *statements], *place)

    with monkeypatch.context() as patched:
        patched.setattr(rehearsal, "_run", cut_short)
        plan = only_plan(cli)
    assert (plan["status"], list(hazards(plan))) == ("hazardous", ["unrehearsed"])
    assert only_plan(cli)["status"] == "ready"


def test_with_the_audit_trail_a_computed_retype_is_a_hazard(pinned, database, cli):
    pinned("create table t(a int); insert into t values (2), (null)")
    cli.json("audit", "install", code=0)
    database.run("alter table t alter a type numeric using a * 100")
    hazard = hazards(only_plan(cli))["data_not_recoverable"]
    assert (hazard["rows"], "USING" in hazard["message"]) == (1, True)


def test_of_many_partitions_the_copy_holds_those_that_differ(pinned, database, cli):
    parts = "".join(f"create table p{n} partition of t for values in ({n});" for n in range(110))
    pinned(f"create table t(k int primary key, a int) partition by list (k); {parts}")
    database.run(f"{RETYPE}; alter table p107 alter a set storage external")
    source = find_source(load_settings(), "shop")
    with shadow_of(source, [TableName("public", "t")], print) as shadow:
        assert sum(text.startswith("CREATE TABLE") for text in shadow.dump()) == 1 + 100 + 1
    assert "p107 ALTER COLUMN a SET STORAGE" in hazards(only_plan(cli))["side_effects"]["message"]
