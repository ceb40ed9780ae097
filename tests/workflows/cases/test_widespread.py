"""One migration that changes many tables is one message, and a few investigations."""

import time
from collections import Counter
from datetime import timedelta

import pytest

from backstay.workflows.drift.scan import check_source
from backstay.workflows.service.case_schedule import CaseSchedule
from tests.support import contracts, eventually, workspace
from tests.support.hub import owned_by

TABLES = 24


def for_each(statement, numbers=range(TABLES)):
    return "".join(f"{statement.format(number)};" for number in numbers)


@pytest.fixture
def estate(database, hub, webhook, cli):
    """Ana's model reads the even tables, and Ben's the odd ones."""
    database.run(for_each("create table t{0}(a int); grant select on t{0} to monitor"))
    tables = [hub.table(f"public.t{number}", {"a": "INTEGER"}) for number in range(TABLES)]
    for first, name in enumerate(["ana", "ben"]):
        hub.model(name, tables[first::2], ownership=owned_by(hub.urn("corpuser", name)))
        cli.configure(
            "notifications.routes", **{f'"{hub.urn("corpuser", name)}"': webhook.channel(name)}
        )
    assert cli.findings() == []


def statuses(cli):
    return Counter(case["status"] for case in cli.json("cases", "--all")["cases"])


def test_each_owner_gets_one_message_and_one_when_it_is_over(estate, database, model, webhook, cli):
    database.send(for_each("alter table t{} rename a to b"))
    for _ in range(2):
        cases = cli.json("respond")["cases"]
    assert statuses(cli) == {"reviewed": 3, "escalated": TABLES - 3}
    assert {case["incident"]["state"] for case in cases} == {"ACTIVE"}
    assert len(model.requests) == 3 * 5
    assert sorted(webhook.told()) == [("ana", "WIDESPREAD"), ("ben", "WIDESPREAD")]
    assert [body["message"].count("column renamed") for _, body in webhook.received] == [12, 12]
    database.send(for_each("alter table t{} rename b to a", range(0, TABLES, 2)))
    cli.json("scan")
    assert webhook.told()[2:] == [("ana", "Closed:")]


def test_a_table_that_was_not_investigated_can_be_repaired(estate, database, cli):
    database.send(for_each("alter table t{} rename a to b"))
    cli.configure("sources.shop", repair_url=database.url())
    cli.json("scan")
    table = next(c["table"] for c in cli.json("cases")["cases"] if c["status"] == "escalated")
    (plan,) = cli.json("plan", table)["plans"]
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "resolved"


def test_tables_that_changed_in_different_ways_are_all_investigated(estate, database, cli):
    database.send(for_each("alter table t{} rename a to b", range(9)))
    database.send(for_each("alter table t{} alter a type text", range(9, 18)))
    cli.json("scan")
    assert statuses(cli) == {"investigating": 18}


def test_the_service_waits_for_the_end_of_the_migration(
    estate, database, model, webhook, start, cli
):
    cli.configure("watch", scan_seconds=0.2, quiet_seconds=8)
    service = start("watch", "--port", 0)
    eventually(lambda: service.metric("backstay_last_scan_timestamp_seconds", source="shop"))
    database.send(for_each("alter table t{} rename a to b", range(12)))
    eventually(lambda: statuses(cli).total() == 12)
    database.send(for_each("alter table t{} rename a to b", range(12, TABLES)))
    eventually(lambda: statuses(cli) == {"reviewed": 3, "escalated": TABLES - 3})
    eventually(lambda: webhook.received[1:])
    assert sorted(webhook.told()) == [("ana", "WIDESPREAD"), ("ben", "WIDESPREAD")]


def test_the_watchdog_counts_its_alerts_across_all_owners(database, governed, people, cli):
    owners = ["ana"] * 6 + ["ben"] * 5 + ["cy"]
    database.run(for_each("create table t{}(a text)", range(len(owners))))
    contracts.write("owners.yaml", "".join(f"t{n}: {{owner: {o}}}\n" for n, o in enumerate(owners)))
    for name in (f"t{number}" for number in range(len(owners))):
        contracts.contract("{name: a, logicalType: number}", name=name, table=name)
    cli.json("watchdog", code=1)
    assert sorted(people.told()) == [
        ("ana", "WIDESPREAD"),
        ("ben", "WIDESPREAD"),
        ("cy", "Contract"),
    ]


def test_the_agents_leave_the_first_tables_of_a_migration_that_goes_on(estate, database, cli):
    """The first twelve have been quiet for long enough, and the thirteenth has not."""
    cli.configure("watch", quiet_seconds=1)
    here, quiet = workspace(), timedelta(seconds=1)
    schedule = CaseSchedule(here)

    def due_after(change):
        database.send(change)
        check_source(here, *here.sources(), here.store.protection_map(), quiet)
        schedule.refresh()
        time.sleep(1)
        return len(schedule.due())

    assert due_after(for_each("alter table t{} rename a to b", range(12))) == 0
    assert due_after("alter table t12 rename a to b") == 0
    assert due_after("select") == 3


def test_the_models_owners_are_told_even_if_the_watchdog_was_first(
    estate, database, model, webhook, cli
):
    names = [f"t{number}" for number in range(10)]
    cli.configure("notifications.routes", cy=webhook.channel("cy"))
    contracts.write("owners.yaml", "".join(f"{name}: {{owner: cy}}\n" for name in names))
    for name in names:
        contracts.contract("{name: a, logicalType: integer}", name=name, table=name)
    database.send(for_each("alter table t{} rename a to b", range(10)))
    for command in ("watchdog", "respond", "watchdog", "scan"):
        cli.json(command)
    assert sorted(webhook.told()) == [(name, "WIDESPREAD") for name in ("ana", "ben", "cy")]
