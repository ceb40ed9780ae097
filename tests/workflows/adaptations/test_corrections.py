"""A known change of values, three hops above the model, is taken back in the first view."""

import pytest

from tests.support.pipeline import IN_CENTS, RECENT, SINCE
from tests.support.scripted_model import choose

FEATURES = "select md5(string_agg(f::text, ',' order by id)) from marts.features f"
BACKFILL = IN_CENTS.replace("total * 100", "round(total::numeric / 100, 2)")
LATER = """
insert into raw.charges select 'N-' || n, now(), 'ios-9', {} * round(10 + 90 * random())
from generate_series(1, 60) n"""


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
    assert plan["playbooks"] == ["end_correction"]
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
    assert f"{SINCE:%Y-%m-%d}" in model.asked("Reviewer")[0].prompt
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
