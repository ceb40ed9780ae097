"""Every action passes one authority, and every check's alerts pass one notifier."""

from tests.support import back_ends, contracts, workspace
from tests.support.tables import day

ROWS = [(1, 1.0, "north", day(1)), (2, 250.5, "south", day(1))]


def test_a_quarantine_planned_through_a_url_obeys_the_configured_sources_tier(database, cli):
    database.run("create table t as select 1 as a")
    cli.configure("sources.shop", url=database.url(), tier="observe")
    url = ("--source", database.url().replace("127.0.0.1", "localhost"))
    cli.json("pin", *url, code=0)
    database.run("alter table t alter a type text; insert into t values ('many')")
    (plan,) = cli.json("plan", "--quarantine", *url, code=1)["plans"]
    assert plan["playbooks"] == ["quarantine_uncastable"]
    assert "observe" in cli.json("apply", plan["id"], "--yes", *url, code=1)["reason"]
    assert database.value("select count(*) from t") == "2"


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
    violated(database, cli, ["ana"] * 12 + ["ben"] * 2)
    for _ in range(2):
        report = cli.json("watchdog", code=1)
    assert sorted(people.told()) == [("ana", "WIDESPREAD"), *[("ben", "Contract")] * 2]
    (alarm,) = (body for _, body in people.received if "WIDESPREAD" in body["title"])
    assert alarm["message"].count("null values") == 12
    assert all(v["notified"] for contract in report["contracts"] for v in contract["violations"])
    database.run("".join(f"update t{number} set a = 1;" for number in range(11)))
    cli.json("watchdog", code=1)
    assert people.told()[3:] == []
    database.run("update t11 set a = 1")
    cli.json("watchdog", code=1)
    assert people.told()[3:] == [("ana", "Closed:")]
