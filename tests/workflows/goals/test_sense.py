from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import back_ends, eventually, workspace
from tests.support.scripted_model import Status
from tests.support.tables import day, usual_day, usual_days

GOALS = (
    "[volume, freshness, {goal: uniqueness, column: id, priority: high}, "
    "{goal: completeness, column: amount}, {goal: distribution, columns: [amount, region]}]"
)
UNIQUE = "[{goal: uniqueness, column: id}]"


def standings(cli, *options, code=None):
    (table,) = cli.json("sense", *options, code=code)["tables"]
    return {" ".join([g["goal"], *g["columns"]]): g["status"] for g in table["goals"]}


def missed(cli):
    return sorted(name for name, status in standings(cli, code=1).items() if status == "missed")


def retried(ago, count=30):
    return [(*row[:3], day(ago, 21)) for row in usual_day(ago)[:count]]


def yesterday(change):
    return list(filter(None, map(change, usual_day(1))))


def test_a_usual_table_meets_its_goals_and_a_young_one_says_that_it_is_learning(tables, cli):
    tables.append(usual_days(first=10))
    tables.govern(goals=GOALS, timeColumn="at")
    assert set(standings(cli, code=3).values()) == {"learning"}
    assert "too little history: 8 of the 21 days" in cli("sense").out
    tables.append(usual_days(last=11))
    assert set(standings(cli, code=0).values()) == {"met"}
    assert cli.json("cases", "list")["cases"] == []


@pytest.mark.parametrize(
    ("rows", "goals", "playbooks", "left"),
    [
        (
            usual_day(1) + retried(1),
            ["uniqueness id"],
            ["quarantine_duplicates"],
            len(usual_day(1)),
        ),
        (
            yesterday(lambda r: (r[0], None if r[0] % 5 == 0 else r[1], *r[2:])),
            ["completeness amount"],
            ["quarantine_rows"],
            sum(row[0] % 5 > 0 for row in usual_day(1)),
        ),
        (
            yesterday(lambda r: (r[0], 100 * r[1], *r[2:])),
            ["stable_distribution amount"],
            ["quarantine_partition"],
            0,
        ),
    ],
    ids=["duplicates", "nulls", "cents"],
)
def test_a_missed_goal_is_investigated_contained_and_met_again(
    tables, cli, model, people, rows, goals, playbooks, left
):
    tables.append(usual_days(last=2) + rows)
    tables.govern(goals=GOALS, timeColumn="at")
    assert missed(cli) == missed(cli) == goals
    assert people.told() == [("ana", "Goal")]
    case = cli.respond()
    assert (len(case["agents"]), case["plan"]["playbooks"]) == (5, playbooks)
    applying = ["apply", case["plan"]["id"], "--yes"]
    if playbooks == ["quarantine_partition"]:  # A shifted distribution proves no row bad.
        assert case["plan"]["status"] == "hazardous" and not cli.json(*applying, code=1)["applied"]
        applying += ["--accept", "not_proven_bad"]
    assert cli.json(*applying, code=0)["case"]["status"] == "resolved"
    assert len(tables.ids()) == len(usual_days(last=2)) + left
    assert len(tables.ids("t_quarantine")) == len(rows) - left
    standings(cli, code=0)
    assert not any("north" in request.prompt for request in model.requests)

    cli.json("undo", case["plan"]["id"], "--yes", code=0)
    assert missed(cli) == goals
    assert [each["status"] for each in cli.json("cases", "list")["cases"]] == ["escalated"]


def test_a_lost_segment_is_named_to_people_only(tables, cli):
    tables.append(usual_days(last=2) + yesterday(lambda row: row[2] != "west" and row))
    tables.govern(goals="[{goal: distribution, column: region}]", timeColumn="at")
    (goal,) = cli.json("sense", code=1)["tables"][0]["goals"]
    assert goal["signals"][0]["value"] == "west"
    assert "west" not in str(cli.json("cases", "list"))


def test_a_stalled_writer_goes_to_a_person_and_a_backfill_resolves_it(tables, cli):
    tables.append(usual_days(last=2))
    tables.govern(goals="[volume, freshness]", timeColumn="at")
    assert missed(cli) == ["freshness", "stable_volume"]
    assert cli.json("cases", "list")["cases"][0]["status"] == "escalated"
    tables.append(usual_day(1))
    standings(cli, code=0)
    assert cli.json("cases", "list", "--all")["cases"][0]["status"] == "resolved"


@pytest.mark.parametrize(("verb", "mark"), [("dismiss", "accepted"), ("resolve", "set aside")])
def test_a_case_that_a_person_closed_stays_closed(tables, cli, verb, mark):
    tables.append(usual_days(last=2) + usual_day(1, rows=900))
    tables.govern(goals="[volume]", timeColumn="at")
    case = cli.json("sense", code=1)["tables"][0]["case"]
    cli.json("cases", verb, case, "--reason", "A sale.", code=0)
    standings(cli, "--if-due", code=0)
    (health,) = (goals := workspace().store.goals).all()
    points = goals.series("shop", health.table).points
    assert [p.marks for p in points if p.marks] == [{"stable volume": mark}]


def test_an_invariant_needs_no_history_or_time_and_allows_no_row(tables, cli):
    tables.append(usual_day(1))
    tables.create("parents", usual_day(1))
    tables.govern(goals="[{goal: consistency, column: id, with: parents.id, invariant: true}]")
    assert standings(cli, code=0) == {"consistency id": "met"}
    tables.append([(7, 1, "north", day(1))])
    assert missed(cli) == ["consistency id"]
    cli.json("apply", cli.json("plan")["plans"][0]["id"], "--yes", code=0)
    assert tables.ids("t_quarantine") == [7]


def test_rows_that_a_person_put_back_open_no_new_case(tables, cli):
    tables.append(usual_days() + retried(1))
    tables.govern(goals=UNIQUE, timeColumn="at")
    missed(cli)
    batch = cli.json("plan")["plans"][0]["id"]
    cli.json("apply", batch, "--yes", code=0)
    cli.json("quarantine", "reinstate", batch, "--yes", "--reason", "They are real.", code=0)
    standings(cli, code=0)


def test_a_goal_that_cannot_be_measured_is_unchecked_and_its_case_stays(tables, cli):
    tables.append(usual_days() + retried(1))
    tables.govern(goals="[volume, {goal: uniqueness, column: id}]", timeColumn="at")
    missed(cli)
    tables.rename("id", "key")
    (table,) = cli.json("sense", "--if-due", code=3)["tables"]
    assert [goal["status"] for goal in table["goals"]] == ["met", "unchecked"]
    assert table["hints"] == ["the column id was renamed to key"]
    assert len(cli.json("cases", "list")["cases"]) == 1


def test_goals_that_are_withdrawn_close_their_case(tables, cli):
    tables.append(usual_days() + retried(1))
    tables.govern(goals=UNIQUE, timeColumn="at")
    missed(cli)
    tables.govern()
    assert "has goals" in cli.json("sense", code=2)["error"]
    assert (cli.json("cases", "list")["cases"], cli.json("report")["tables"]) == ([], [])


@back_ends("iceberg")
def test_reading_metadata_opens_no_data_file_and_only_a_hint_brings_a_profile_forward(tables, cli):
    tables.append(usual_days(), **{"engine-name": "spark"})
    tables.govern(goals=GOALS, timeColumn="at")
    standings(cli, code=0)
    tables.append(usual_day(0)[:5], **{"engine-name": "spark"})
    for file in Path("lake").rglob("*.parquet"):
        file.write_bytes(b"")
    (table,) = cli.json("sense", "--if-due", code=0)["tables"]
    assert (table["snapshot"], table["hints"]) == (
        str(tables.table.current_snapshot().snapshot_id),
        [],
    )

    tables.append(
        [(1, 9000, "north", day(0)), (2, None, "north", day(0))], **{"engine-name": "flink"}
    )
    (table,) = cli.json("sense", "--if-due", code=3)["tables"]  # It has tried to read the files.
    for words in ("a new writer, flink", "nulls of amount", "range of amount"):
        assert words in " ".join(table["hints"])


@back_ends("postgres")
def test_postgres_statistics_bring_a_profile_forward(tables, cli, database):
    tables.append(usual_days())
    database.run("analyze raw.t")
    tables.govern(goals="[{goal: completeness, column: amount}]", timeColumn="at")
    standings(cli, code=0)
    assert "Profiling" not in cli("sense", "--if-due").err
    database.run(f"update raw.t set amount = null where at > '{day(3)}'; analyze raw.t")
    (table,) = cli.json("sense", "--if-due", code=1)["tables"]
    assert any("nulls of amount rising" in hint for hint in table["hints"])


@back_ends("postgres")
@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
def test_hours_are_followed_in_a_zone_of_the_sources(tables, cli, database, kind):
    cli.configure(tables.section, time_zone="Asia/Kolkata")
    database.run(
        f"""set timezone = 'Asia/Kolkata'; alter table raw.t alter at type {kind};
        insert into raw.t select 1, 1, 'a', at
        from generate_series(now() - interval '20 days', now(), '1 minute') at
        where at not between now() - interval '5 hours' and now() - interval '3 hours'"""
    )
    tables.govern(goals="[volume]", timeColumn="at", period="hour")
    (goal,) = cli.json("sense", code=1)["tables"][0]["goals"]
    four_hours_ago = (datetime.now(UTC) - timedelta(hours=4)).isoformat()[:13]
    assert any(start.startswith(four_hours_ago) for start in goal["periods"])
    assert len(goal["periods"]) <= 3


def test_the_service_senses_investigates_and_applies_what_is_approved(tables, cli, model, start):
    tables.append(usual_days() + retried(1))
    tables.govern(goals=UNIQUE, timeColumn="at")
    start("watch", "--port", 0)

    def case(status):
        found = cli.json("cases", "list", "--all")["cases"]
        return next((each for each in found if each["status"] == status), None)

    cli.json("approve", eventually(lambda: case("reviewed"))["plan"]["id"], code=0)
    eventually(lambda: case("resolved"))
    assert len(tables.ids("t_quarantine")) == 30


@pytest.mark.parametrize("invariant", [True, False])
@pytest.mark.parametrize("decision", ["reinstate", "dismiss"])
@back_ends("postgres")
def test_a_decision_answers_only_for_the_rows_that_were_there(tables, cli, invariant, decision):
    tables.append(usual_days(last=0) + retried(0))
    goal = f"[{{goal: uniqueness, column: id, invariant: {invariant}}}]"
    tables.govern(goals=goal, timeColumn="at")
    case = cli.json("sense", code=1)["tables"][0]["case"]
    if decision == "reinstate":
        cli.json("apply", batch := cli.json("plan")["plans"][0]["id"], "--yes", code=0)
        cli.json("quarantine", "reinstate", batch, "--yes", "--reason", "Real.", code=0)
    else:
        cli.json("cases", "dismiss", case, "--reason", "Real.", code=0)
    standings(cli, code=0)
    tables.append(retried(0, 100))
    assert missed(cli) == ["uniqueness id"]


@back_ends("postgres")
def test_a_period_that_was_quarantined_is_watched_as_it_fills_again(tables, cli):
    cents = [(row[0], 100 * row[1], *row[2:]) for row in usual_day(0)]
    tables.append(usual_days() + cents)
    tables.govern(goals=GOALS, timeColumn="at")
    missed(cli)
    cli.json(
        "apply", cli.json("plan")["plans"][0]["id"], "--yes", "--accept", "not_proven_bad", code=0
    )
    tables.append(cents)
    assert missed(cli) == ["stable_distribution amount"]


def test_a_plan_holds_while_the_bug_goes_on_and_the_rest_is_for_the_next(tables, cli):
    tables.append(usual_days() + retried(1))
    tables.govern(goals=UNIQUE, timeColumn="at")
    missed(cli)
    (plan,) = cli.json("plan")["plans"]
    tables.append([(*row[:3], day(1, 23)) for row in retried(1, 40)])
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "investigating"
    assert cli.json("plan")["plans"][0]["quarantine"]["rows"] == 40


def test_old_rows_count_against_an_invariant_and_undated_ones_leave_the_rest_unchecked(tables, cli):
    tables.append(usual_days())
    tables.govern(
        goals="[volume, {goal: completeness, column: amount, invariant: true}]", timeColumn="at"
    )
    standings(cli, code=0)
    tables.append([(1, None, "north", day(400)), (2, 1, "north", None)])
    assert standings(cli) == {"stable_volume": "unchecked", "completeness amount": "missed"}


def test_one_large_value_or_a_reference_to_old_rows_misses_no_goal(tables, cli):
    tables.append([(n, n, "old", day(400)) for n in range(10, 90)])
    tables.append([(n, int(amount), *rest) for n, amount, *rest in usual_days()])
    tables.append([(9000, 9000, "north", day(1))])
    goals = (
        "[{goal: distribution, column: amount}, {goal: consistency, column: amount, with: t.id}]"
    )
    tables.govern(goals=goals, timeColumn="at")
    assert standings(cli, code=0) == standings(cli, code=0)


@back_ends("postgres")
def test_pinning_the_schema_does_not_close_a_case_about_rows(tables, cli):
    tables.append(usual_days() + retried(1))
    tables.govern(goals=UNIQUE, timeColumn="at")
    missed(cli)
    cli.json("pin", "--source", "shop", code=0)
    assert len(cli.json("cases", "list")["cases"]) == 1


@back_ends("postgres")
def test_bad_rows_that_could_not_be_investigated_are_not_clean(tables, model, cli):
    tables.append(usual_days() + retried(1))
    tables.govern(goals=UNIQUE, timeColumn="at")
    cli.json("sense", code=1)
    model.answers["Detector"] = [Status(400)]
    assert cli.json("respond", code=1)["cases"][0]["status"] == "failed"


@back_ends("postgres")
def test_a_key_repeats_in_any_spelling_that_its_type_calls_equal(tables, database, cli):
    database.run("create extension citext; alter table raw.t alter region type citext")
    tables.append([(1, 1, "Oslo", day(1)), (2, 1, "OSLO", day(1))])
    tables.govern(goals="[{goal: uniqueness, column: region, invariant: true}]", timeColumn="at")
    assert missed(cli) == ["uniqueness region"]


def test_a_large_period_is_judged_by_a_sample(tables, cli, monkeypatch):
    monkeypatch.setattr("backstay.tools.rows.samples._MOST_ROWS", 100)
    tables.append(usual_days(last=2) + yesterday(lambda r: (r[0], 100 * r[1], *r[2:])))
    tables.govern(goals="[{goal: distribution, columns: [amount, region]}]", timeColumn="at")
    assert missed(cli) == ["stable_distribution amount"]
    (health,) = (goals := workspace().store.goals).all()
    full = [point for point in goals.series("shop", health.table).points if point.rows]
    assert all(80 <= point.sampled <= 100 < point.rows for point in full)


@back_ends("postgres")
def test_a_distribution_is_followed_by_the_hour(tables, cli, database):
    database.run(
        """select setseed(0); insert into raw.t
        select 1, round((10 + 80 * random())::numeric, 2), 'a', at
        from generate_series(now() - interval '17 days', now(), '2 minutes') at"""
    )
    tables.govern(goals="[{goal: distribution, column: amount}]", timeColumn="at", period="hour")
    standings(cli, code=0)
    database.run("update raw.t set amount = -amount where at > now() - interval '3 hours'")
    assert "the opposite sign" in cli.json("sense", code=1)["findings"][0]["note"]


@back_ends("postgres")
def test_the_latest_figure_is_shown_beside_an_earlier_one_that_is_as_bad(tables, cli):
    def emptied(ago, share):
        return [(r[0], None, *r[2:]) if r[0] % 10 < 10 * share else r for r in usual_day(ago)]

    tables.append([*usual_days(last=3), *emptied(2, 0.8), *emptied(1, 1)])
    tables.govern(goals="[{goal: completeness, column: amount}]", timeColumn="at")
    said = " ".join(cli("sense").out.split())
    assert f"{day(2):%Y-%m-%d}: " in said and "(100%) are null" in said
