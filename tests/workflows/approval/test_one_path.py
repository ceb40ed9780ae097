"""Every action passes one authority, and every check's alerts pass one notifier."""

import pytest

from tests.support import back_ends, contracts, workspace
from tests.support.tables import day

ROWS = [(1, 1.0, "north", day(1)), (2, 250.5, "south", day(1))]


@pytest.mark.parametrize(("value", "options"), [("2", ()), ("many", ("--quarantine",))])
def test_no_plan_or_undo_through_a_url_escapes_a_source_without_baselines(
    value, options, database, cli
):
    database.run("create table t as select 1 as a")
    url = ("--source", database.url().replace("127.0.0.1", "localhost"))
    cli.json("pin", *url, code=0)
    database.run(f"alter table t alter a type text; insert into t values ('{value}')")
    (plan,) = cli.json("plan", *options, *url, code=1)["plans"]
    for command, outcome in ((["apply"], "applied"), (["undo", "--reason", "No."], "undone")):
        before = database.dump()
        cli.configure("sources.shop", url=database.url(), tier="observe")
        assert "observe" in cli.json(*command, plan["id"], "--yes", *url, code=1)["reason"]
        assert database.dump() == before
        cli.configure("sources.shop", url=database.url(), tier="approve")
        assert cli.json(*command, plan["id"], "--yes", *url)[outcome]


@back_ends("postgres")
def test_the_hazards_that_a_person_accepted_stay_on_the_batchs_record(tables, cli):
    tables.append(ROWS)
    tables.govern(protectedPartitions="[{column: region, value: south}]")
    add = ("quarantine", "add", "raw.t", "--partition", "region=south", "--reason", "Bad.", "--yes")
    batch = cli.json(*add, "--accept", "protected_partition", "--by", "ana", code=0)["id"]
    (transfer,) = workspace().store.quarantined_rows.get(batch).transfers
    assert [(each.kind, each.rows) for each in transfer.hazards] == [("protected_partition", 1)]
    assert "accepted protected_partition" in cli("quarantine", "show", batch).out


def violated(database, cli, owners):
    """One contract for each owner in the list, on a table of its own."""
    cli.configure("sources.shop", url=database.url())
    database.run("".join(f"create table t{n} as select null::int a;" for n in range(len(owners))))
    for number in range(len(owners)):
        contracts.contract("{name: a, required: true}", name=f"c{number}", table=f"t{number}")
    listed = (f"c{number}: {{owner: {owner}}}\n" for number, owner in enumerate(owners))
    contracts.write("owners.yaml", "".join(listed))


def test_many_violations_at_once_are_one_message_and_one_all_clear(database, people, cli):
    violated(database, cli, ["ana"] * 12 + ["ben"])
    for _ in range(2):
        report = cli.json("watchdog", code=1)
    assert sorted(people.told()) == [("ana", "WIDESPREAD"), ("ben", "Contract")]
    (alarm,) = (body for _, body in people.received if "WIDESPREAD" in body["title"])
    assert alarm["message"].count("null values") == 12
    assert all(v["notified"] for contract in report["contracts"] for v in contract["violations"])
    database.run("".join(f"update t{number} set a = 1;" for number in range(11)))
    cli.json("watchdog", code=1)
    assert ("ana", "Closed:") not in people.told()
    database.run("update t11 set a = 1")
    cli.json("watchdog", code=1)
    assert [what for who, what in people.told() if who == "ana"] == ["WIDESPREAD", "Closed:"]


def test_the_all_clear_follows_an_alarm_to_the_fallback(database, people, cli):
    violated(database, cli, ["ana"] * 10)
    people.broken.add("ana")
    for command in ("watchdog", *["notify"] * 3):
        cli(command)
    people.broken.clear()
    database.run("".join(f"update t{number} set a = 1;" for number in range(10)))
    cli.json("watchdog", code=0)
    assert people.told() == [("fallback", "WIDESPREAD"), ("fallback", "Closed:")]
