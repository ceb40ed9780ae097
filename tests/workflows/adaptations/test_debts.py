"""An adaptation from the choice among the strategies to its removal."""

import pytest

from tests.conftest import RETYPE, REVERT, SHOP
from tests.support import pipeline as estate
from tests.support.scripted_model import choose

TOP = "select top, pg_typeof(top) from spend"


def adapt(cli, *accepted):
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert sorted({hazard["kind"] for hazard in plan["hazards"]}) == sorted(accepted), plan
    flags = [f"--accept={kind}" for kind in accepted]
    return plan, cli.json("apply", plan["id"], "--yes", "--by", "ana", *flags, code=0)


def test_the_strategies_stand_side_by_side_with_cost_and_predictions(pipeline, database, cli):
    cli.json("scan", code=0)
    database.run("drop view staging.charges cascade; alter table raw.charges alter total type text")
    planned = cli.json("plan", code=1)
    revert, adaptation, accept = planned["plans"] + planned["alternatives"]
    assert [each["strategy"] for each in (revert, adaptation, accept)] == [
        "revert",
        "adapt",
        "accept",
    ]
    assert "is rewritten" in revert["cost"] and "left alone" in adaptation["cost"]
    for each in (revert, adaptation):
        assert each["rehearsal"].startswith("Passed") and "restores 100% of" in each["restores"]
    assert accept["restores"].startswith("None") and accept["cost"] == "Retraining fraud."
    shown = cli("plan").out.partition("The strategies for case")[2]
    assert all(
        f"backstay apply {each['id']} --yes" in shown for each in (revert, adaptation, accept)
    )
    (unfit,) = cli.json("plan", "--strategy", "contain", code=1)["plans"]
    assert (unfit["strategy"], unfit["status"]) == ("contain", "manual")


def test_values_that_do_not_cast_are_counted_and_their_owner_hears_of_it(
    pinned, database, cli, people
):
    pinned(SHOP)
    database.run(RETYPE + "insert into orders values (12, 'n/a')")
    plan, _ = adapt(cli, "reads_as_null")
    assert plan["hazards"][0]["rows"] == 1
    database.run("insert into orders select n, '?' from generate_series(13, 22) n")
    (debt,) = cli.json("scan", code=0)["adaptations"]
    assert (debt["owner"], debt["null_rows"], debt["columns"]) == ("ana", 11, ["amount"])
    assert "11 rows have a value that the old type cannot hold" in cli("scan").out
    assert len([each for each in people.received if "read as null" in str(each)]) == 1


def test_when_the_producer_reverts_the_adaptation_is_offered_for_removal(pinned, database, cli):
    pinned(SHOP)
    healthy = database.dump("--schema-only")
    database.run(RETYPE)
    adapt(cli)
    adapted = database.value("select pg_get_viewdef('spend')")
    database.run(REVERT.replace("select max(amount) as top from orders;", adapted))
    assert ("adaptation_outdated", "orders", None) in cli.findings()
    (plan,) = cli.json("plan")["plans"]
    assert plan["playbooks"] == ["remove_adaptation"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert database.dump("--schema-only") == healthy
    assert cli.json("scan", code=0)["adaptations"] == []
    cli.json("undo", plan["id"], "--yes", code=0)
    assert ("adaptation_outdated", "orders", None) in cli.findings()


def test_accepting_the_producers_revert_ends_the_debt(pinned, database, cli):
    pinned(SHOP)
    database.run(RETYPE)
    adapt(cli)
    database.run(REVERT)
    cli.json("accept", "orders", "--reason", "They took it back.", code=0)
    assert cli.json("scan")["adaptations"] == []


def test_a_second_change_is_adapted_to_on_top_of_the_first(pinned, database, cli):
    pinned(SHOP)
    healthy = database.value(TOP)
    database.run(RETYPE)
    adapt(cli)
    database.run("alter table orders rename amount to total")
    adapt(cli)
    assert database.value(TOP) == healthy
    assert len(cli.json("scan", code=0)["adaptations"]) == 2
    database.run(f"alter table orders rename total to amount; {REVERT}")
    plan = cli.json("plan")["plans"][0]
    assert cli.json("apply", plan["id"], "--yes", code=0)["scan"]["adaptations"] == []
    assert (database.value(TOP), cli.findings()) == (healthy, [])


def test_a_model_that_reads_the_table_gets_a_view_and_the_case_waits_for_it(database, cli):
    database.run(estate.RAW + "grant usage on schema raw to monitor")
    database.run("""
        create table raw.features as
        select id, loaded_at, (10 * items + id % 40)::float8 as amount from raw.orders;
        grant select on raw.features to monitor""")
    cli.configure("sources.shop", url=database.url())
    with estate.Rule() as server:
        estate.protect(cli, server.url, "raw.features", "amount")
        cli.json("scan", code=0)
        database.run("alter table raw.features rename amount to total")
        plan, done = adapt(cli)
        assert "restores 100% of predictions" in plan["restores"]
        assert "Point fraud at raw.features_compat" in plan["steps"][0]
        assert database.run("select count(amount) from raw.features_compat", "monitor") == "9000\n"
        assert (done["case"]["status"], done["scan"]["status"]) == ("applied", "drift")
        assert done["scan"]["adaptations"][0]["state"] == "pending"
        estate.protect(cli, server.url, "raw.features_compat", "amount")
        assert cli.json("scan", code=0)["adaptations"][0]["state"] == "holding"
    assert cli.json("cases")["cases"] == []


def test_only_the_views_that_lead_to_a_model_are_redefined(pipeline, database, cli):
    theirs = "create view theirs as select total from raw.charges"
    database.run(theirs)
    cli.json("scan", code=0)
    database.run("drop view theirs, staging.charges cascade")
    database.run(f"alter table raw.charges alter total type text; {theirs}")
    _, done = adapt(cli)
    assert done["scan"]["status"] == "clean"
    assert database.value("select pg_typeof(total) from theirs limit 1") == "text"


@pytest.mark.parametrize("tier", ["observe", "remediate"])
def test_a_tier_forbids_only_what_touches_its_table_and_approves_no_adaptation(
    tier, shop, database, model, cli
):
    cli.configure("sources.shop", repair_url=database.url())
    cli.configure("sources.shop.tiers", **{'"public.orders"': tier})
    model.answers["FixAuthor"] = [choose("adapt_shape")]
    shop.retype()
    case = cli.respond()
    assert model.asked("FixAuthor")[0].offered == [
        "restore_type",
        "hand_over",
        "adapt_shape",
        "accept_drift",
    ]
    assert (case["status"], case["plan"]["strategy"]) == ("reviewed", "adapt")
    assert "CREATE VIEW public.spend" in model.asked("Reviewer")[0].prompt
    cli.json("approve", case["plan"]["id"], code=0)
    assert cli.respond()["status"] == "resolved"
    assert database.value(TOP) == "15|double precision"


def test_accepting_moves_the_baseline_names_the_models_and_can_be_undone(shop, database, cli):
    shop.retype()
    drifted, findings = database.dump(), cli.findings()
    (plan,) = cli.json("plan", "--strategy", "accept")["plans"]
    assert plan["cost"].startswith("Retraining fraud")
    done = cli.json("apply", plan["id"], "--yes", code=0)
    assert "need retraining on the changed data: fraud" in done["reason"]
    assert (done["scan"]["status"], database.dump()) == ("clean", drifted)
    cli.json("undo", plan["id"], "--yes", code=0)
    assert cli.findings() == findings


def test_rejecting_a_revert_leaves_the_other_strategies_open(pinned, database, cli):
    pinned(SHOP)
    database.run(RETYPE)
    planned = cli.json("plan")
    cli.json("reject", planned["plans"][0]["id"], "--reason", "It was meant.", code=0)
    assert cli.json("apply", planned["alternatives"][0]["id"], "--yes", code=0)["applied"]


def test_the_report_gives_the_plan_that_ran_and_not_the_one_that_the_agents_proposed(
    shop, database, model, cli
):
    cli.configure("sources.shop", repair_url=database.url())
    shop.retype()
    case = cli.respond()
    adapt(cli)
    fix = cli("cases", "show", case["id"], "--markdown").out.split("## Fix")[1].split("##")[0]
    assert "Have public.spend read amount" in fix and "ALTER TABLE" not in fix
