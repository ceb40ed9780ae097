"""Findings of several checks that have one cause share a case, an incident and a message."""

from itertools import permutations
from pathlib import Path

import pytest

from tests.support import back_ends, contracts
from tests.support.tables import day, usual_day

AMOUNT = "{name: amount, logicalType: number}"
COMPLETE = "[{goal: completeness, column: amount, invariant: true}]"
# Nulls come with it, so that the goal is missed too.
RETYPE = "alter table {} alter amount type text using nullif(amount, 1.5)"
CHECKS = ("scan", "watchdog", "sense")


@pytest.fixture
def orders(database, hub, webhook, cli):
    """Under a contract and a goal, and read by a model."""
    database.run("create table t(id int, amount float8); grant select on t to monitor")
    database.run("insert into t select n, n * 1.5 from generate_series(1, 10) n")
    table = hub.table("public.t", {"id": "INTEGER", "amount": "DOUBLE PRECISION"})
    hub.model("fraud", [table])
    cli.configure("sources.shop", repair_url=database.url())
    contracts.write("owners.yaml", "orders: {owner: ana}")
    identity = "{name: id, required: true}"
    contracts.contract(identity, AMOUNT, on_table=contracts.custom(goals=COMPLETE))
    assert [cli(check).code for check in CHECKS] == [0, 0, 0]


def cases(cli):
    return cli.json("cases", "--all")["cases"]


def kinds(case):
    return sorted(finding["kind"] for finding in case["findings"])


def run(cli, *checks):
    for check in checks:
        cli.json(check)


@pytest.mark.parametrize("order", list(permutations(CHECKS)), ids="-".join)
def test_a_retype_is_one_case_whichever_check_sees_it_first(order, orders, database, cli):
    database.run(RETYPE.format("t"))
    run(cli, order[0])
    (first,) = cases(cli)
    run(cli, *order[1:], *order)
    (case,) = cases(cli)
    assert kinds(case) == ["completeness", "type_changed", "type_mismatch"]
    assert (case["id"], case["check"], case["status"]) == (first["id"], "schema", "investigating")
    assert case["incident"]["state"] == "ACTIVE"


def test_it_is_one_message_and_a_repair_closes_it(orders, database, model, webhook, cli):
    database.run(RETYPE.format("t"))
    plan = cli.respond()["plan"]["id"]
    run(cli, "watchdog", "sense")
    assert webhook.told() == [("fallback", "Reviewed")]
    database.run("update t set amount = '1.5' where id = 1")
    case = cli.json("apply", plan, "--yes", code=0)["case"]
    assert (case["status"], len(case["findings"])) == ("resolved", 3)
    assert webhook.told()[1:] == [("fallback", "Closed")]
    cli.json("undo", plan, "--yes", code=0)
    run(cli, *CHECKS)
    assert [each["status"] for each in cases(cli)] == ["escalated"]


def test_a_contracts_owner_with_a_channel_of_their_own_is_told(
    orders, database, webhook, model, cli
):
    cli.configure("notifications.routes", ana=webhook.channel("ana"))
    database.run(RETYPE.format("t"))
    run(cli, "respond", "watchdog", "sense", "watchdog")
    assert webhook.told() == [("fallback", "Reviewed"), ("ana", "Contract")]


def test_each_check_closes_its_own_part(orders, database, webhook, cli):
    database.run(RETYPE.format("t"))
    run(cli, *CHECKS)
    database.run("alter table t alter amount type float8 using coalesce(amount::float8, 1.5)")
    states = []
    for check in CHECKS:
        cli.json(check, code=0)
        (case,) = cases(cli)
        states.append((case["status"], case["incident"]["state"]))
    assert states == [("escalated", "ACTIVE")] * 2 + [("resolved", "RESOLVED")]
    assert "run `backstay watchdog` and `backstay sense`" in case["history"][-2]["reason"]
    assert [what for _, what in webhook.told()] == ["Contract", "Closed"]


def test_what_outlasts_its_cause_gets_a_case_of_its_own(orders, database, cli):
    database.run(RETYPE.format("t"))
    run(cli, *CHECKS)
    database.run("alter table t alter amount type float8 using amount::float8")
    run(cli, *CHECKS)
    by_status = {case["status"]: kinds(case) for case in cases(cli)}
    assert by_status == {
        "resolved": ["type_changed", "type_mismatch"],
        "investigating": ["completeness"],
    }


def test_drift_that_comes_back_before_the_other_checks_have_run_is_investigated(
    orders, database, cli
):
    for change in (RETYPE.format("t"), "alter table t alter amount type float8 using 1"):
        database.run(change)
        run(cli, "scan", *(["watchdog"] if "text" in change else []))
    database.run(RETYPE.format("t"))
    run(cli, "scan")
    assert [case["status"] for case in cases(cli)] == ["investigating"]


@pytest.mark.parametrize("is_older", [False, True])
def test_another_cause_keeps_its_own_case(is_older, orders, database, cli):
    """A null in another column, or one from before the last clean scan."""
    if is_older:
        database.run("update t set amount = null where id = 2")
        run(cli, "sense", "scan")
    database.run("alter table t alter amount type text; update t set id = null where id = 3")
    run(cli, "scan", "sense" if is_older else "watchdog")
    assert len(cases(cli)) == 2


def test_a_dismissal_covers_every_check_and_a_renamed_contract_stays_in_the_case(
    orders, database, cli
):
    database.run(RETYPE.format("t"))
    run(cli, *CHECKS)
    Path("contracts/orders.yaml").rename("contracts/sales.yaml")
    run(cli, "watchdog")
    (case,) = cases(cli)
    cli.json("cases", "dismiss", case["id"], "--reason", "It is meant.", code=0)
    run(cli, *CHECKS, *CHECKS)
    assert [each["status"] for each in cases(cli)] == ["dismissed"]


@back_ends("postgres", "iceberg")
@pytest.mark.parametrize("order", list(permutations(CHECKS[1:])), ids="-".join)
def test_a_rule_and_a_goal_that_see_the_same_nulls_keep_their_quarantine(order, tables, cli):
    tables.append([*usual_day(1), (1, None, "north", day(1))])
    tables.govern("{name: amount, required: true}", goals=COMPLETE)
    run(cli, *order)
    (case,) = cases(cli)
    assert kinds(case) == ["completeness", "null_values"]
    (plan,) = cli.json("plan")["plans"]
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "resolved"


@pytest.mark.parametrize(
    ("order", "alerts"),
    [("scan sense watchdog", ["Goal"]), ("sense watchdog scan", ["Goal", "Contract"])],
)
def test_a_symptom_alerts_only_if_it_is_first_and_a_cause_always_does(
    order, alerts, orders, database, model, webhook, cli
):
    database.run(RETYPE.format("t"))
    run(cli, *order.split(), "respond", *CHECKS)
    assert [what for _, what in webhook.told()] == [*alerts, "Reviewed"]


def test_a_contracts_alert_has_the_rest_of_its_case(orders, database, webhook, cli):
    database.run(RETYPE.format("t"))
    run(cli, "scan", "watchdog")
    ((_, body),), (case,) = webhook.received, cases(cli)
    assert "In the same case: public.t.amount: type changed" in body["message"]
    assert "fraud" in body["message"] and case["id"] in body["message"]


@pytest.mark.parametrize("is_approved", [False, True])
def test_drift_returns_to_its_case_when_its_suppression_ends(is_approved, orders, database, cli):
    """Unless a plan was approved before it, which must not run now without a new decision."""
    database.run(RETYPE.format("t"))
    run(cli, *CHECKS)
    (plan,) = cli.json("plan")["plans"]
    if is_approved:
        cli.json("approve", plan["id"], code=0)
    entry = "- {table: t, rule: type_changed, reason: Known, until: 2999-01-01}"
    for text in (entry, entry.replace("2999", "2001")):
        contracts.write("suppressions.yaml", text)
        run(cli, "scan", "scan")
    expected = [["completeness", "type_changed", "type_mismatch"]]
    if is_approved:
        expected = [["completeness", "type_mismatch"], ["type_changed"]]
        cli.json("apply", plan["id"], code=1)
    assert sorted(map(kinds, cases(cli))) == expected


@pytest.mark.parametrize("first, rule", [("scan", "type_changed"), ("watchdog", "type_mismatch")])
def test_suppressing_the_cause_leaves_the_case_open_for_what_it_did(
    first, rule, database, governed, webhook, cli
):
    database.run(
        "create table t as select n as id, n * 1.5::float8 as amount from generate_series(1, 10) n"
    )
    contracts.contract(AMOUNT, on_table=contracts.custom(goals=COMPLETE))
    cli.json("pin", "--source", "shop", code=0)
    database.run(RETYPE.format("t"))
    run(cli, first, "sense")
    (before,) = cases(cli)

    def suppress(*rules):
        entries = (f"- {{table: t, rule: {r}, reason: Known, until: 2999-01-01}}\n" for r in rules)
        contracts.write("suppressions.yaml", "".join(entries))
        run(cli, first, "sense")
        (case,) = cases(cli)
        return case["id"], case["status"], kinds(case)

    assert suppress(rule) == (before["id"], "escalated", ["completeness"])
    assert "Closed" not in [what for _, what in webhook.told()]
    assert suppress(rule, "completeness") == (before["id"], "dismissed", ["completeness"])


@pytest.mark.parametrize("check", CHECKS)
def test_every_check_names_a_misspelt_suppression(check, orders, cli):
    entry = "- {table: t, rule: type_chnged, reason: Known, until: 2999-01-01}"
    contracts.write("suppressions.yaml", entry)
    outcome = cli(check)
    said = outcome.out + outcome.err
    assert "suppressions.yaml:1" in said and "did you mean type_changed?" in said
