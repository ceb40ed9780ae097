"""What the agents are offered, and plans that a person carries out."""

import psycopg
import pytest


@pytest.fixture
def plan_after(pinned, database, cli):
    def plan(setup, change):
        pinned(setup)
        database.run(change)
        return cli.json("plan")["plans"][0]

    return plan


def test_the_sql_in_a_report_repairs_the_table_or_changes_nothing(shop, model, database, cli):
    healthy = database.dump()
    shop.retype()
    case = cli.respond()
    report = cli("cases", "show", case["id"], "--markdown").out
    script = report.split("```sql\n")[1].split("```")[0]

    database.run("insert into orders (id, amount) values (99, 'n/a')")
    drifted = database.dump()
    with pytest.raises(psycopg.DatabaseError):
        database.run(script)
    assert database.dump() == drifted

    database.run("delete from orders where id = 99")
    database.run(script)
    assert database.dump() == healthy
    assert cli.json("scan", code=0)["resolved"] == [case["id"]]


def test_a_plan_and_its_undo_can_be_exported_as_migrations(plan_after, database, cli):
    name = '"a\n-- b"'
    plan = plan_after(f"create table t({name} int)", f"alter table t rename {name} to c")
    drifted = database.dump()
    database.run(cli("export", plan["id"]).out)
    assert cli.findings() == []
    database.run(cli("export", plan["id"], "--undo").out)
    assert database.dump() == drifted


def test_an_exported_cast_refuses_a_long_value_that_arrives_later(plan_after, database, cli):
    plan = plan_after("create table t(a varchar(3))", "alter table t alter a type int using a::int")
    database.run("insert into t values (123456)")
    with pytest.raises(psycopg.DatabaseError, match="value too long"):
        database.run(cli("export", plan["id"]).out)


def test_playbooks_that_apply_together_are_offered_together(pinned, model, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t alter a type text, add b int; insert into t values ('x')")
    case = cli.respond()
    offers = [request.offered for request in model.asked("FixAuthor")]
    assert offers == [
        ["restore_type+accept_column", "hand_over", "adapt_shape", "accept_drift"],
        ["quarantine_uncastable", "hand_over", "adapt_shape", "accept_drift"],
    ]
    assert case["plan"]["quarantine"]["rows"] == 1


def test_a_reversal_warns_of_writers_and_gives_the_other_choice(plan_after):
    plan = plan_after("create table t(a int)", "alter table t rename a to b")
    assert "Writers may now depend" in plan["warnings"][0]
    assert "backstay accept public.t" in plan["steps"][0]


def test_a_plan_names_the_findings_that_it_leaves_open(plan_after, cli):
    plan = plan_after(
        "create domain d as int not null; create table t(a int, b d)",
        "alter table t alter a type text; alter domain d drop not null",
    )
    assert "t.b: domain changed" in plan["steps"][-1]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert cli.findings() == [("domain_changed", "t", "b")]


def test_a_view_that_was_also_changed_on_purpose_needs_a_plan_of_its_own(pinned, database, cli):
    pinned("create table t(id int, a int); create view v as select a from t")
    database.run(
        "drop view v; alter table t alter a type text; "
        "create view v as select a from t where id > 0"
    )
    table, view = cli.json("plan")["plans"]
    assert (table["status"], view["playbooks"]) == ("manual", ["restore_view"])
    cli.json("apply", view["id"], "--yes", code=0)
    assert [plan["status"] for plan in cli.json("plan")["plans"]] == ["ready"]


def test_a_view_off_the_lineage_path_comes_back_as_it_was_before_the_drift(shop, database, cli):
    aside = "create view aside as select max(amount) as top from orders;"
    database.run(aside)
    assert cli.findings() == []
    healthy = database.dump()
    database.run("drop view aside")
    shop.retype()
    database.run(aside)
    cli.configure("sources.shop", repair_url=database.url())
    (plan,) = cli.json("plan")["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert database.dump() == healthy


def test_drift_from_before_the_first_pin_under_a_view_is_handed_over(hub, database, cli):
    database.run("create table t(a text); create view v as select max(a) from t")
    hub.model("fraud", [hub.table("public.t", {"a": "INTEGER"})])
    (plan,) = cli.json("plan")["plans"]
    assert plan["status"] == "manual"
    assert "view public.v, whose definition from before the drift" in plan["steps"][1]


def test_a_type_from_datahub_never_becomes_sql(hub, model, database, cli):
    database.run("create table t(a text); insert into t values ('1'); grant select on t to monitor")
    hub.model("fraud", [hub.table("public.t", {"a": "int) from pg_sleep(9) --"})])
    case = cli.respond()
    assert "not the name of a PostgreSQL type" in case["impact"][0]["error"]
    assert case["plan"]["playbooks"] == ["hand_over"]


def test_a_request_for_approval_fits_on_one_screen(pinned, database, cli):
    views = "".join(f"create view v{n} as select a from t;" for n in range(12))
    pinned(f"create table t(a int); {views}")
    dropped = ", ".join(f"v{n}" for n in range(12))
    database.run(f"drop view {dropped}; alter table t alter a type text; {views}")
    lines = cli("plan").out.partition("The strategies for")[0].splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 104
    labels = {line.split()[0] for line in lines if line[:1].strip()}
    assert labels >= {"Cause", "Evidence", "SQL", "Hazards", "Rehearsal", "Undo"}


def test_both_sides_of_a_foreign_key_are_repaired_in_turn(pinned, database, cli):
    key = "alter table kid add constraint f foreign key (p) references parent"
    pinned(f"create table parent(id int primary key); create table kid(p int); {key}")
    healthy = database.dump()
    database.run(
        "alter table kid drop constraint f, alter p type text; "
        f"alter table parent alter id type text; {key}"
    )
    assert "must be applied first" in cli.json("plan", "kid")["plans"][0]["steps"][1]
    for table in ("parent", "kid"):
        (plan,) = cli.json("plan", table)["plans"]
        cli.json("apply", plan["id"], "--yes", code=0)
    assert (database.dump(), cli.json("cases")["cases"]) == (healthy, [])


def test_a_retype_warns_of_adapted_writers_and_of_older_snapshots(plan_after):
    plan = plan_after("create table t(a int)", "alter table t alter a type varchar")
    warnings = " ".join(plan["warnings"])
    assert "adapted to character varying may then fail on every insert" in warnings
    assert "REPEATABLE READ" in warnings


def test_rows_that_arrive_later_do_not_void_an_accepted_loss(plan_after, database, cli):
    plan = plan_after(
        "create table t(a numeric(6,3)); insert into t values (1.234)",
        "alter table t alter a type numeric(6,1)",
    )
    cli.json("approve", plan["id"], "--accept", "data_not_recoverable", code=0)
    database.run("insert into t values (2.5)")
    assert cli.json("plan")["plans"][0]["hazards"][0]["rows"] == 2
    cli.json("apply", plan["id"], code=0)


def test_a_lost_collation_comes_back_on_the_wider_type(plan_after, cli):
    plan = plan_after(
        'create table t(city varchar(9) collate "C")',
        "alter table t alter city type varchar(50); insert into t values (repeat('x', 20))",
    )
    assert 'character varying(50) COLLATE "C"' in plan["statements"][0]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert cli.findings() == []
