"""A known change of values, three hops above the model, is taken back in the first view."""

import pandas as pd
import pytest

from tests.support.pipeline import IN_CENTS, RAW, RECENT, Rule, protect, since
from tests.support.scripted_model import choose

FEATURES = "select md5(string_agg(f::text, ',' order by id)) from marts.features f"
IN_RANGE = "select min(charged) >= 10, max(charged) <= 100 from staging.charges"
BACKFILL = IN_CENTS.replace("total * 100", "round(total::numeric / 100, 2)")
LATER = """
insert into raw.charges select 'N-' || n, now(), 'ios-9', {} * round(10 + 90 * random())
from generate_series(1, 60) n"""


class ByShop(Rule):
    def handle(self, method, path, headers, body):
        rows = pd.DataFrame(**body["dataframe_split"])
        return 200, {"predictions": ((rows.amount < 80) & (rows.shop < "S4")).tolist()}


def correct(cli):
    cli.json("sense", code=1)
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert [hazard["kind"] for hazard in plan["hazards"]] == ["inferred_correction"], plan
    assert not cli.json("apply", plan["id"], "--yes")["applied"]
    return plan, cli.json("apply", plan["id"], "--yes", "--accept=inferred_correction", code=0)


@pytest.fixture
def healthy(pipeline, database, cli):
    cli.json("scan", code=0)
    return database.value(FEATURES)


def test_a_factor_is_inverted_for_just_its_rows_and_a_backfill_is_never_corrected_twice(
    healthy, database, cli
):
    plain = database.dump("--schema-only")
    database.run(IN_CENTS)
    changed = int(database.value("select count(*) from raw.charges where total > 100"))
    plan, done = correct(cli)
    assert "total divided by 100" in plan["summary"] and plan["hazards"][0]["rows"] == changed
    assert "of predictions back for fraud" in plan["restores"]
    assert (database.value(FEATURES), done["case"]["status"]) == (healthy, "resolved")
    database.run(LATER.format(100))
    assert database.value("select max(charged) <= 100 from staging.charges") == "t"
    assert cli.json("scan", code=0)["adaptations"][0]["state"] == "holding"

    database.run(BACKFILL)
    assert database.value(FEATURES) == healthy
    (finding,) = cli.json("scan", code=1)["findings"]
    assert (finding["kind"], finding["column"]) == ("adaptation_outdated", "total")
    assert "backfilled" in finding["note"] and finding["severity"] == "critical"
    (removal,) = cli.json("plan")["plans"]
    assert cli.json("apply", removal["id"], "--yes", code=0)["scan"]["adaptations"] == []
    assert (database.dump("--schema-only"), cli.findings()) == (plain, [])


def test_when_new_rows_are_right_again_the_correction_is_given_an_end(healthy, database, cli):
    database.run(IN_CENTS)
    correct(cli)
    database.run(LATER.format(1))
    (finding,) = cli.json("scan", code=1)["findings"]
    assert "corrected twice" in finding["note"]
    (plan,) = cli.json("plan")["plans"]
    assert plan["playbooks"] == ["renew_correction"] and "not known" in plan["restores"]
    assert "would stay in its views" in cli("accept", "raw.charges", "--reason", "Fine.").err
    assert cli.json("plan", "--strategy", "accept")["plans"][0]["status"] == "manual"
    cli.json("apply", plan["id"], "--yes", "--accept=inferred_correction", code=0)
    assert (
        database.value("select min(charged) >= 10, max(charged) <= 100 from staging.charges")
        == "t|t"
    )
    assert [each["plan"] for each in cli.json("scan", code=0)["adaptations"]] == [plan["id"]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (f"update raw.charges set total = -total where {RECENT}", "total divided by -1"),
        (f"update raw.charges set total = total + 273.15 where {RECENT}", "total less 273.15"),
    ],
)
def test_other_known_changes_are_inverted(change, words, healthy, database, cli):
    database.run(change)
    plan, _ = correct(cli)
    assert words in plan["summary"] and database.value(FEATURES) == healthy


def test_missing_values_are_never_filled_in(healthy, database, cli):
    database.run(f"update raw.charges set total = null where {RECENT}")
    cli.json("sense", code=1)
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    assert plan["status"] == "manual" and "never filled in" in plan["steps"][0]


def test_the_agents_may_choose_it_and_its_row_values_reach_no_prompt(healthy, database, model, cli):
    database.run(IN_CENTS)
    cli.json("sense", code=1)
    model.answers["FixAuthor"] = [choose("correct_values")]
    case = cli.respond()
    assert (case["status"], case["plan"]["strategy"]) == ("reviewed", "adapt")
    assert f"{since():%Y-%m-%d}" in model.asked("Reviewer")[0].prompt
    assert "ios-9" in case["plan"]["statements"][0]
    assert not any("ios-9" in request.prompt for request in model.requests)


def test_accepting_changed_values_makes_them_normal(healthy, database, cli):
    database.run(IN_CENTS)
    cli.json("sense", code=1)
    offered = cli.json("plan")["alternatives"]
    assert [each["strategy"] for each in offered] == ["adapt", "accept"]
    done = cli.json("apply", offered[1]["id"], "--yes", code=0)
    assert done["case"]["status"] == "dismissed" and "need retraining" in done["reason"]
    assert cli.json("sense")["findings"] == []
    assert "cannot be undone" in cli.json("undo", offered[1]["id"], "--yes", code=1)["reason"]


@pytest.mark.parametrize(
    "change",
    [
        "delete from raw.charges where total = (select max(total) from raw.charges where {first})",
        "update raw.charges set total = total / 100 where {first} and client = 'ios-9'",
    ],
)
def test_rows_that_are_still_wrong_when_it_turns_off_get_a_new_correction(
    change, healthy, database, cli
):
    database.run(IN_CENTS)
    correct(cli)
    database.run(change.format(first=f"loaded_at = '{since()}'"))
    (plan,) = cli.json("plan")["plans"]
    assert plan["playbooks"] == ["renew_correction"]
    cli.json("apply", plan["id"], "--yes", "--accept=inferred_correction", code=0)
    assert (database.value(IN_RANGE), cli.findings()) == ("t|t", [])


@pytest.mark.parametrize("playbook", ["adapt_shape", "accept_change"])
def test_it_is_still_watched_and_its_values_hidden_after_a_later_rename(
    playbook, healthy, database, model, cli
):
    database.run(IN_CENTS)
    correct(cli)
    database.run("alter table raw.charges rename total to sum")
    model.answers["FixAuthor"] = [choose(playbook)]
    plan = cli.respond()["plan"]
    assert ("ios-9" in str(plan["statements"])) == (playbook == "adapt_shape")
    assert not any("ios-9" in request.prompt for request in model.requests)
    cli.json("apply", plan["id"], "--yes", code=0)
    assert (cli.json("scan")["status"], database.value(FEATURES)) == ("clean", healthy)
    database.run(LATER.format(1))
    assert cli.findings() == [("adaptation_outdated", "charges", "total")]


def test_letter_case_and_a_swap_are_taken_back(database, cli):
    database.run(
        RAW
        + """
        create table raw.visits as select id, loaded_at, shop, (10 + 90 * random())::int as amount,
          (200 + 50 * random())::int as fee from raw.orders;
        create view features as select * from raw.visits"""
    )
    cli.configure("sources.shop", url=database.url())
    rows = "select md5(string_agg(f::text, ',' order by id)) from features f"
    healthy = database.value(rows)
    with ByShop() as server:
        protect(cli, server.url, "public.features", "amount,fee,shop")
        cli.json("scan", code=0)
        database.run(f"update raw.visits set amount = fee, fee = amount where {RECENT}")
        assert "swapped back" in correct(cli)[0]["summary"] and database.value(rows) == healthy
        database.run(f"update raw.visits set shop = lower(shop) || ' ' where {RECENT}")
        assert "in upper case" in correct(cli)[0]["summary"] and database.value(rows) == healthy
