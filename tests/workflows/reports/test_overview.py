from dataclasses import astuple, replace
from datetime import timedelta

import pytest

from backstay.workflows.reports.case_detail import detail
from backstay.workflows.reports.overview import overview
from tests.support import workspace
from tests.support.scripted_model import reject


def standings():
    return {m.model.name.split("_")[0]: m.standing for m in overview(workspace()).models}


def the_case(cli):
    (case,) = cli.json("cases", "--all")["cases"]
    return detail(workspace(), case["id"])


def test_a_model_is_healthy_only_if_all_its_tables_were_checked_lately(shop, hub, database, cli):
    hub.model("orphan")
    hub.model("newcomer", [hub.table("public.later")])
    cli.json("discover")
    known = {"orphan": "uncovered", "newcomer": "uncovered"}
    assert standings() == {"fraud": "healthy", "churn": "healthy", **known}

    database.run("create table later(id int); alter table orders add channel text")
    cli.json("scan")
    assert standings() == dict.fromkeys(["fraud", "churn", "newcomer"], "healthy") | {
        "orphan": "uncovered"
    }
    activity = workspace().store.activity
    scan = activity.scans()["shop"]
    activity.record_scan(replace(scan, started_at=scan.started_at - timedelta(hours=1)))
    assert set(standings().values()) == {"uncovered"}


def test_an_unreachable_source_keeps_the_time_of_its_last_successful_scan(shop, database, cli):
    before = overview(workspace()).scans["shop"].succeeded_at
    cli.configure("sources.shop", url=database.url("nobody"))
    cli.json("scan", code=3)
    assert set(standings().values()) == {"uncovered"}
    assert overview(workspace()).scans["shop"].succeeded_at == before


def test_drift_puts_its_models_at_risk_until_it_is_gone(store, shop, cli):
    shop.retype()
    cli.json("scan")
    assert standings() == {"fraud": "at risk", "churn": "at risk"}
    shop.revert()
    cli.json("scan")
    assert set(standings().values()) == {"healthy"}


@pytest.mark.parametrize("accepted", [False, True])
def test_before_and_after_outlast_a_move_of_the_baseline(accepted, pinned, database, cli):
    pinned("create table t(same int, a int, b int not null, c int)")
    database.run("alter table t rename a to x")
    database.run("alter table t alter x type text, alter b drop not null, drop c, add d date")
    cli.json("scan")
    if accepted:
        cli.json("accept", "t", "--reason", "Planned.", code=0)
    assert [astuple(column) for column in the_case(cli).columns] == [
        (("same", "integer", ()), ("same", "integer", ())),
        (("a", "integer", ()), ("x", "text", ())),
        (
            ("b", "integer", ("nullability: not null",)),
            ("b", "integer", ("nullability: nullable",)),
        ),
        (("c", "integer", ()), None),
        (None, ("d", "date", ())),
    ]


def test_the_plan_on_show_is_the_one_that_a_decision_would_touch(pinned, model, database, cli):
    pinned("create table t(a int, b int)")
    database.run("alter table t rename a to x")
    first = cli.respond()["plan"]["id"]
    assert (the_case(cli).repair.id, the_case(cli).review.model_approved) == (first, True)

    cli.json("reject", first, "--reason", "Deliberate.")
    cli.respond()
    assert (the_case(cli).plan.playbooks, the_case(cli).repair) == (("hand_over",), None)

    database.run("alter table t rename b to y")
    cli.json("scan")
    assert the_case(cli).plan is None
    model.answers["Reviewer"] = [reject()] * 3
    cli.respond()
    assert (the_case(cli).repair, the_case(cli).review.model_approved) == (None, False)

    (plan,) = cli.json("plan")["plans"]
    cli.configure("sources.shop", tier="observe")
    assert the_case(cli).repair.id == plan["id"] and "observe" in the_case(cli).obstacle


def test_closing_a_case_does_not_make_its_models_healthy_while_the_drift_stays(shop, cli):
    shop.retype()
    cli.json("scan")
    cli.json("cases", "dismiss", the_case(cli).case.id, "--reason", "Later.", code=0)
    assert set(standings().values()) == {"at risk"}
    cli.json("accept", "orders", "--reason", "The model was retrained.", code=0)
    assert set(standings().values()) == {"healthy"}
