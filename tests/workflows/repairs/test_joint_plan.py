"""One migration, many tables, one decision."""

import pytest

from tests.support import contracts

TABLES = 12
PARTS = "".join(
    f"""create table t{n} (id int primary key, shop int references shops, amount float8);
    insert into t{n} values (1, 9, 9), (2, 10, 10.5);"""
    for n in range(TABLES)
)
VIEW = """
create view totals as select s.id, a.amount + b.amount as total
from shops s join t0 a on a.shop = s.id join t1 b on b.shop = s.id;
create view top as select max(total) from totals;"""
SETUP = (
    f"create table shops (id int primary key); insert into shops values (9), (10); {PARTS} {VIEW}"
)
MIGRATION = (
    "drop view totals cascade;"
    + "".join(
        f"alter table t{n} drop constraint t{n}_shop_fkey, "
        "alter shop type text, alter amount type text;"
        for n in range(TABLES)
    )
    + "alter table shops alter id type text"
)


@pytest.fixture
def migrated(pinned, database):
    """Gives the database as it was before."""
    pinned(SETUP)
    healthy = database.dump()
    database.send(MIGRATION)
    return healthy


def test_the_tables_are_reverted_in_the_order_of_their_keys_and_undone_together(
    migrated, database, cli
):
    drifted, findings = database.dump(), cli.findings()
    (plan,) = cli.json("plan", "--strategy", "revert")["plans"]
    assert len(plan["tables"]) == TABLES + 1 and plan["tables"][0] == "public.shops"
    assert plan["status"] == "ready", plan
    assert cli.json("apply", plan["id"], "--yes", code=0)["scan"]["status"] == "clean"
    assert database.dump() == migrated
    assert {case["status"] for case in cli.json("cases", "--all")["cases"]} == {"resolved"}
    cli.json("undo", plan["id"], "--yes", code=0)
    assert (database.dump(), cli.findings()) == (drifted, findings)
    assert {case["status"] for case in cli.json("cases", "--all")["cases"]} == {"escalated"}


def test_a_view_over_several_of_them_is_adapted_once(migrated, database, cli):
    findings = cli.findings()
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert sum("CREATE VIEW public.totals" in each for each in plan["statements"]) == 1
    report = cli.json("apply", plan["id"], "--yes", code=0)["scan"]
    assert (report["status"], len(report["adaptations"])) == ("clean", TABLES + 1)
    assert database.value("select max, pg_typeof(max) from top") == "21|double precision"
    assert {each["plan"] for each in report["adaptations"]} == {plan["id"]}
    cli.json("undo", plan["id"], "--yes", code=0)
    assert cli.findings() == findings


def test_one_table_that_has_moved_on_stops_them_all(migrated, database, cli):
    (plan,) = cli.json("plan", "--strategy", "revert")["plans"]
    database.run("insert into t7 values (3, '9', 'n/a')")
    drifted = database.dump()
    assert (
        "public.t7: amount cannot be cast"
        in cli.json("apply", plan["id"], "--yes", code=1)["reason"]
    )
    assert database.dump() == drifted


def test_without_a_strategy_each_table_keeps_its_plan_and_the_joint_ones_stand_beside(
    pinned, database, cli
):
    pinned("create table a (x int); create table b (x int)")
    database.send("alter table a rename x to y; alter table b rename x to y")
    planned = cli.json("plan")
    assert [each["tables"] for each in planned["plans"]] == [["public.a"], ["public.b"]]
    joint = {each["strategy"]: each for each in planned["alternatives"]}
    assert list(joint) == ["revert", "adapt", "accept"]
    cli.configure("sources.shop.tiers", **{'"public.b"': "observe"})
    assert "observe" in cli.json("apply", joint["revert"]["id"], "--yes", code=1)["reason"]
    cli.json("reject", planned["plans"][1]["id"], "--reason", "It was meant.", code=0)
    cli.configure("sources.shop.tiers", **{'"public.b"': "approve"})
    assert "It was meant" in cli.json("apply", joint["revert"]["id"], "--yes", code=1)["reason"]
    assert cli.json("apply", joint["accept"]["id"], "--yes", code=0)["scan"]["status"] == "clean"


def test_each_tables_contract_is_checked_again_afterwards(migrated, cli):
    contracts.write("owners.yaml", "t3: {owner: ana}\nt7: {owner: ana}")
    for name in ("t3", "t7"):
        contracts.contract("{name: amount, logicalType: number}", name=name, table=name)
    cli.json("scan")
    cli.json("watchdog", code=1)
    (plan,) = cli.json("plan", "--strategy", "revert")["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert {case["status"] for case in cli.json("cases", "--all")["cases"]} == {"resolved"}
