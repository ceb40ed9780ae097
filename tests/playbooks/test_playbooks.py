"""Each plan is made by a real run, then executed on the real database."""

import shlex

import psycopg
import pytest

from tests.support.scripted_model import choose

VIEWS = """
create view v with (security_barrier) as select id, max(amount) as top from t group by id;
create view w as select top from v;
alter view v owner to etl; grant select on t to etl;
grant select on w to public; grant select (top) on v to monitor with grant option;
comment on view v is 'it''s the \\ largest'; comment on column v.top is '100%';
"""


@pytest.fixture
def plan_after(pinned, database, model, cli):
    def plan(setup, change):
        pinned(setup)
        database.run(change)
        return cli.respond()["plan"]

    return plan


def execute(database, plan):
    database.send(";\n".join(plan["statements"]))


@pytest.mark.parametrize(
    ("setup", "change"),
    [
        (
            "create table t(id int, amount float8); insert into t values (1, 9), (1, 10);" + VIEWS,
            "drop view w, v; alter table t alter amount type varchar;" + VIEWS,
        ),
        (
            "create table t(a int default floor(random()) unique); insert into t values (5)",
            "alter table t alter a drop default, alter a type text, "
            "alter a set default floor(random())",
        ),
        (
            'create table "Pay;ments"("we""ird %s {0}" int[]); '
            "insert into \"Pay;ments\" values ('{3}')",
            'alter table "Pay;ments" alter "we""ird %s {0}" type text[]',
        ),
        (
            'create table t(d int, x char(3) collate "C") partition by list (d);'
            "create table t1 partition of t for values in (1); insert into t values (1, '123')",
            "alter table t alter x type int using x::int",
        ),
        (
            'create type "St" as enum (\'ok\'); create table t(s "St"); '
            "insert into t values ('ok')",
            "alter table t alter s type text",
        ),
    ],
    ids=["views", "default", "quoting", "partitions", "enum"],
)
def test_restoring_a_type_gives_back_the_same_database(setup, change, pinned, model, database, cli):
    pinned(setup)
    healthy = database.dump()
    database.run(change)
    drifted = database.dump()
    case = cli.respond()
    assert (case["plan"]["playbooks"], case["plan"]["status"]) == (["restore_type"], "ready")
    assert database.dump() == drifted

    report = cli("cases", "show", case["id"], "--markdown").out
    database.send(report.split("```sql\n")[1].split("```")[0])
    assert database.dump() == healthy
    assert cli.json("scan", code=0)["resolved"] == [case["id"]]


@pytest.mark.parametrize(
    ("afterwards", "named"),
    [
        ("create view late as select a from t", "view public.late"),
        ("create materialized view m as select a from t", "materialized view public.m"),
        ("create index k on t(lower(a))", "index public.k"),
        ("alter table t add constraint k check (a <> '')", "constraint k"),
        ("create policy k on t using (a = 'x')", "policy k"),
        ("create table u(r t)", "column r of table public.u"),
        ("alter table t add b int generated always as (length(a)) stored", "column b"),
        ("alter table t alter a type uuid using null", "cannot cast type uuid to integer"),
    ],
)
def test_what_is_in_the_way_of_a_cast_is_named_in_the_hand_over(
    afterwards, named, plan_after, model
):
    model.answers["FixAuthor"] = [choose("hand_over")]
    plan = plan_after("create table t(a int)", f"alter table t alter a type text; {afterwards}")
    assert "restore_type" not in model.asked("FixAuthor")[0].offered
    assert named in " ".join(plan["steps"])


def test_a_view_that_was_also_changed_on_purpose_is_not_rebuilt(pinned, model, database, cli):
    pinned("create table t(id int, a int); create view v as select a from t")
    database.run(
        "drop view v; alter table t alter a type text; "
        "create view v as select a from t where id > 0"
    )
    assert {case["plan"]["playbooks"][0] for case in cli.json("respond")["cases"]} == {"hand_over"}


def test_a_cast_that_would_cut_values_short_is_vetoed(pinned, model, database, cli):
    pinned("create table t(a varchar(3))")
    database.run(
        "alter table t alter a type int using a::int; insert into t values (123), (123456)"
    )
    case = cli.respond()
    assert (case["impact"][0]["uncastable"], case["plan"]["playbooks"]) == (1, ["hand_over"])


def test_the_cast_itself_refuses_a_long_value_that_arrives_later(plan_after, database):
    plan = plan_after("create table t(a varchar(3))", "alter table t alter a type int using a::int")
    database.run("insert into t values (123456)")
    with pytest.raises(psycopg.errors.StringDataRightTruncation):
        execute(database, plan)


def test_a_cast_across_time_zones_is_a_hazard(plan_after):
    plan = plan_after("create table t(at timestamptz)", "alter table t alter at type timestamp")
    assert [hazard["kind"] for hazard in plan["hazards"]] == ["time_zone_assumed"]


def test_a_recreated_column_invents_nothing_and_its_case_stays_open(plan_after, database, cli):
    plan = plan_after(
        "create table t(id int, cur text not null default 'USD'); insert into t values (1, 'NOK')",
        "alter table t drop cur",
    )
    assert [hazard["kind"] for hazard in plan["hazards"]] == ["data_not_recoverable"]
    assert "history is gone" in plan["summary"]
    execute(database, plan)
    database.run("insert into t values (2)")
    assert database.value("select array_agg(cur order by id) from t") == "{NULL,USD}"
    assert cli.findings() == [("column_replaced", "t", "cur")]


def test_the_step_that_accepts_a_new_column_works_as_written(plan_after, cli):
    plan = plan_after("create table t(id int)", """alter table t add "-it's $(new)" text""")
    assert (plan["playbooks"], plan["statements"]) == (["accept_column"], [])
    _, *arguments = shlex.split(plan["steps"][0].removeprefix("Run: "))
    assert cli(*arguments).code == 0
    assert cli.findings() == []


@pytest.mark.parametrize("change", ["drop table t", "alter table t rename a to b"])
def test_the_hand_over_is_there_when_nothing_else_applies(change, plan_after, model):
    plan = plan_after("create table t(a int)", change)
    assert model.asked("FixAuthor")[0].offered == plan["playbooks"] == ["hand_over"]


def test_a_plan_names_the_findings_that_it_leaves_open(plan_after):
    plan = plan_after("create table t(a int, b int)", "alter table t alter a type text, drop b")
    assert "t.b: column dropped" in plan["steps"][-1]


def test_a_type_from_datahub_never_becomes_sql(hub, model, database, cli):
    database.run("create table t(a text); insert into t values ('1'); grant select on t to monitor")
    hub.model("fraud", [hub.table("public.t", {"a": "int) from pg_sleep(9) --"})])
    case = cli.respond()
    assert "not the name of a PostgreSQL type" in case["impact"][0]["error"]
    assert case["plan"]["playbooks"] == ["hand_over"]
