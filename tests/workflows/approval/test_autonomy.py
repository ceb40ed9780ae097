"""The tiers contain and remediate, and the record that earns them."""

import itertools

import pytest

from tests.support import back_ends
from tests.support.contracts import custom
from tests.support.scripted_model import reject
from tests.support.tables import day, usual_day, usual_days

RULE = f"{{name: amount, logicalTypeOptions: {{minimum: 0}}, {custom(move='quarantine')}}}"
on_postgres = back_ends("postgres")


@pytest.fixture
def violate(tables, cli, model):
    """Adds bad rows, and gives the case once the agents and the tier have dealt with it."""
    ids = itertools.count()
    tables.append(usual_day(1))
    tables.govern(RULE)

    def add(rows=1, region="north"):
        tables.append([(next(ids), -1, region, day(1)) for _ in range(rows)])
        cli.json("watchdog", code=1)
        return cli.respond()

    return add


def by_hand(cli, case):
    cli.json("apply", case["plan"]["id"], "--yes", "--by", "ana", code=0)
    return case["plan"]["id"]


def why_it_waits(case):
    assert case["status"] == "reviewed"
    return case["history"][-1]["reason"]


def test_contain_acts_unasked_only_on_a_kind_that_a_person_has_approved(tables, cli, violate):
    cli.configure(tables.section, tier="contain")
    first = violate()
    assert "no person has approved a plan of this kind" in why_it_waits(first)
    by_hand(cli, first)
    second = violate()
    assert (second["status"], len(tables.ids("t_quarantine"))) == ("resolved", 2)
    assert "by backstay" in second["quarantine_log"][0]


@on_postgres
@pytest.mark.parametrize(
    ("bounds", "rows", "cause"),
    [
        ({}, 20, "the cap is 5%"),
        ({"maxShare": "0.1%"}, 1, "the cap is 0.1%"),
        ({"protectedPartitions": "[{column: region, value: north}]"}, 1, "hazard"),
        ({"protectedPartitions": "[{column: at, before: 2999-01-01}]"}, 1, "hazard"),
    ],
)
def test_past_the_contracts_bounds_it_waits(tables, cli, violate, bounds, rows, cause):
    by_hand(cli, violate())
    cli.configure(tables.section, tier="contain")
    tables.govern(RULE, **bounds)
    assert cause in why_it_waits(violate(rows))
    assert len(tables.ids("t_quarantine")) == 1


@on_postgres
def test_a_contract_can_withhold_the_tier(tables, cli, violate):
    by_hand(cli, violate())
    cli.configure(tables.section, tier="contain")
    tables.govern(RULE, tier="approve")
    assert violate()["status"] == "reviewed"


@on_postgres
def test_below_the_confidence_floor_it_waits(tables, cli, model):
    cli.configure(tables.section, tier="contain")
    tables.append(usual_days())
    tables.govern(goals="[{goal: uniqueness, column: id}]", timeColumn="at", minConfidence="99%")
    tables.append([(*row[:3], day(1, 22)) for row in usual_day(1)[:8]])
    cli.json("sense", code=1)
    assert "and the floor is 99%" in why_it_waits(cli.respond())


@on_postgres
def test_remediate_runs_a_listed_playbook_whole(tables, cli, violate):
    by_hand(cli, violate())
    cli.configure(tables.section, tier="remediate", remediate_playbooks=["quarantine_rows"])
    assert violate(50)["status"] == "resolved"


@on_postgres
def test_nothing_runs_unasked_that_the_reviewer_rejected(tables, cli, violate, model):
    by_hand(cli, violate())
    cli.configure(tables.section, tier="contain")
    model.answers["Reviewer"] = [reject()] * 3
    assert violate()["status"] == "escalated"


@on_postgres
def test_a_reversal_ends_the_trust_and_its_reason_reaches_the_agents(tables, cli, violate, model):
    cli.configure(tables.section, tier="contain")
    batch = by_hand(cli, violate())
    cli.json("quarantine", "reinstate", batch, "--yes", "--reason", "Refunds are negative.", code=0)
    assert "rejected or reversed the last plan" in why_it_waits(violate())
    for agent in ("RootCauseAnalyst", "FixAuthor"):
        assert "Refunds are negative." in model.asked(agent)[-1].prompt


@on_postgres
def test_the_report_keeps_score_and_suggests_a_promotion_that_it_does_not_make(
    tables, cli, violate
):
    batches = [by_hand(cli, violate()) for _ in range(4)]
    assert cli.json("report", code=0)["promotions"] == []
    by_hand(cli, violate(2))
    report = cli.json("report", code=0)
    assert (report["backlog"]["rows"], report["containment"]["count"]) == (6, 5)
    assert 0 < report["containment"]["median_seconds"] <= report["containment"]["longest_seconds"]
    assert (report["supervision"]["decisions"], report["supervision"]["cases_waiting"]) == (5, 0)
    assert '"raw.t" = "contain"' in report["promotions"][0] and "5 of 5 upheld" in cli("report").out

    cli.json("escaped", "RAW.T", "--reason", "A wrong total reached finance.", code=0)
    report = cli.json("report")
    assert (len(report["escapes"]), report["promotions"]) == (1, [])
    waiting = violate()
    assert waiting["status"] == "reviewed"
    cli.json("reject", waiting["plan"]["id"], "--reason", "No.", code=0)
    cli.json("undo", batches[0], "--yes", code=0)
    (record,) = cli.json("report")["actions"]
    assert (record["playbook"], record["upheld"], record["actions"]) == ("quarantine_rows", 4, 6)
