import pytest

from backstay.domain.errors import UnavailableError
from tests.support import catalogs
from tests.support.hub import owned_by
from tests.support.scripted_model import reject

everywhere = catalogs("lite", "rejects", "hides", "shows", "live")
TAG = "backstay_at_risk"
HANG_UP = (None, None)


@pytest.fixture
def raised(shop, model, cli):
    shop.retype()
    return cli.respond()["incident"]["urn"]


@everywhere
def test_an_approved_case_becomes_an_incident_and_a_clean_rescan_resolves_it(shop, hub, model, cli):
    shop.retype()
    case = cli.respond()
    incident = hub.get(case["incident"]["urn"], "incidentInfo")
    assert case["incident"]["state"] == incident["status"]["state"] == "ACTIVE"
    assert (incident["type"], incident["priority"]) == ("DATA_SCHEMA", 0)
    assert incident["entities"][0] == shop.orders
    assert [item["actor"] for item in incident["assignees"]] == [shop.team, shop.ana]
    for part in (
        "A migration changed it.",
        "11 rows",
        "values that sum to 82.50",
        "TYPE double precision",
    ):
        assert part in incident["description"]
    assert hub.tags(shop.fraud) == hub.tags(shop.churn) == {hub.production_tag, TAG}

    shop.revert()
    assert cli.json("scan", code=0)["resolved"] == [case["id"]]
    assert hub.get(case["incident"]["urn"], "incidentInfo")["status"]["state"] == "RESOLVED"
    assert hub.tags(shop.fraud) == {hub.production_tag}
    assert [c["status"] for c in cli.json("cases", "list", "--all")["cases"]] == ["resolved"]


@pytest.mark.parametrize(
    ("hub", "on_models"),
    [("lite", False), ("rejects", False), ("hides", False), ("shows", True)],
    indirect=["hub"],
)
def test_models_get_the_incident_only_where_it_shows_and_the_user_is_told(
    on_models, shop, hub, model, cli
):
    shop.retype()
    response = cli.json("respond")
    entities = hub.get(response["cases"][0]["incident"]["urn"], "incidentInfo")["entities"]
    assert entities == [shop.orders, *([shop.fraud, shop.churn] if on_models else [])]
    assert ("does not show incidents" in response["datahub"]["done"][0]) != on_models


@catalogs("rejects")
def test_the_stand_in_refuses_what_a_server_would(raised, shop, hub):
    for change in ({"entities": [shop.fraud]}, {"colour": "red"}, {"type": "DRIFT"}):
        with pytest.raises(UnavailableError):
            hub.edit(raised, "incidentInfo", lambda stored, change=change: stored | change)


def test_running_again_writes_nothing_and_asks_no_model(raised, hub, model, cli):
    hub.server.writes.clear()
    model.requests.clear()
    assert cli.respond()["incident"]["urn"] == raised
    assert (hub.server.writes, model.requests) == ([], [])


@everywhere
def test_edits_by_people_survive_a_new_finding_and_the_resolution(raised, shop, hub, database, cli):
    stamp = {"time": 1, "actor": shop.ana}
    on_call = {"actor": "urn:li:corpuser:datahub", "assignedAt": stamp}
    status = {"state": "ACTIVE", "stage": "WORK_IN_PROGRESS", "lastUpdated": stamp}
    edits = {"title": "Ours", "priority": 3, "assignees": [on_call], "status": status}
    hub.edit(raised, "incidentInfo", lambda stored: stored | edits)

    database.run("alter table orders add extra int")
    assert cli.respond()["incident"]["urn"] == raised
    incident = hub.get(raised, "incidentInfo")
    assert (incident["title"], incident["priority"]) == ("Ours", 3)
    assert [item["actor"] for item in incident["assignees"]] == [on_call["actor"]]
    assert incident["status"]["stage"] == "WORK_IN_PROGRESS"
    assert "extra" in incident["description"]

    database.run("alter table orders drop extra")
    shop.revert()
    cli.json("scan", code=0)
    incident = hub.get(raised, "incidentInfo")
    assert (incident["title"], incident["status"]["state"]) == ("Ours", "RESOLVED")


def test_an_incident_that_a_person_resolved_is_not_reopened(raised, hub, database, cli):
    hub.edit(raised, "incidentInfo", lambda s: s | {"status": s["status"] | {"state": "RESOLVED"}})
    database.run("alter table orders add extra int")
    assert cli.respond()["incident"]["state"] == "RESOLVED"


def test_an_edit_that_races_with_the_write_is_kept(raised, shop, hub, cli):
    def edit_first(path, body):
        stored = hub.server.aspects[raised]["incidentInfo"]
        if "ingestProposal" in path and stored["title"] != "Raced":
            hub.server.store(raised, "incidentInfo", stored | {"title": "Raced"})

    hub.server.interfere = edit_first
    shop.revert()
    cli.json("scan", code=0)
    incident = hub.get(raised, "incidentInfo")
    assert (incident["title"], incident["status"]["state"]) == ("Raced", "RESOLVED")


@everywhere
def test_the_tag_returns_after_an_ingestion_and_goes_with_the_last_case(
    shop, hub, model, database, cli
):
    database.run("create table clicks(id int)")
    clicks = hub.table("public.clicks")
    cli.json("link", shop.fraud, clicks)
    shop.retype()
    database.run("alter table clicks alter id type text")
    assert len(cli.json("respond")["cases"]) == 2

    hub.put(shop.fraud, globalTags={"tags": [{"tag": "urn:li:tag:reingested"}]})
    shop.revert()
    cli.json("scan", code=1)
    assert hub.tags(shop.fraud) == {"reingested", TAG}
    assert TAG not in hub.tags(shop.churn)

    database.run("alter table clicks alter id type int using id::int")
    cli.json("scan", code=0)
    assert hub.tags(shop.fraud) == {"reingested"}


@pytest.mark.parametrize("outage", [HANG_UP, (500, {"message": "broken"}), (200, b"<html>")])
def test_a_write_waits_out_an_outage(outage, shop, hub, model, cli):
    shop.retype()
    hub.server.interfere = lambda path, body: outage
    response = cli.json("respond", code=1)
    (case,) = response["cases"]
    assert (case["status"], case["incident"]["pending"]) == ("reviewed", True)
    assert "waits in the store" in response["datahub"]["errors"][0]

    hub.server.interfere = lambda path, body: None
    cli.json("scan")
    assert hub.get(case["incident"]["urn"], "incidentInfo")["status"]["state"] == "ACTIVE"
    assert TAG in hub.tags(shop.fraud)


def test_a_write_whose_answer_was_lost_is_not_taken_for_a_persons_edit(
    shop, hub, model, database, cli
):
    shop.retype()
    hub.server.interfere = lambda path, body: hub.server.writes[-1][1] == "incidentInfo" and HANG_UP
    urn = cli.respond()["incident"]["urn"]
    hub.server.interfere = lambda path, body: None
    database.run("alter table orders add extra int")
    cli.respond()
    assert "extra" in hub.get(urn, "incidentInfo")["description"]


def test_a_new_owner_is_assigned_without_a_new_investigation(raised, shop, hub, model, cli):
    hub.put(shop.orders, ownership=owned_by("urn:li:corpuser:new"))
    cli.json("discover")
    cli.respond()
    assignees = [item["actor"] for item in hub.get(raised, "incidentInfo")["assignees"]]
    assert assignees == [shop.team, shop.ana, "urn:li:corpuser:new"]
    assert len(model.asked("Detector")) == 1


@everywhere
def test_an_escalated_case_is_written_only_when_a_person_publishes_it(shop, hub, model, cli):
    model.answers["Reviewer"] = [reject()] * 3
    shop.retype()
    case = cli.respond()
    assert (case["status"], case["incident"]) == ("escalated", None)
    assert TAG not in hub.tags(shop.fraud)

    case = cli.json(
        "cases", "publish", case["id"], "--by", "ana", "--reason", "It is real.", code=0
    )
    description = hub.get(case["incident"]["urn"], "incidentInfo")["description"]
    assert "No fix has been approved" in description and "ALTER TABLE" not in description
    assert [case["history"][-1][key] for key in ("actor", "action", "reason")] == [
        "ana",
        "published",
        "It is real.",
    ]


def test_further_drift_reopens_an_incident_that_a_person_resolved(shop, hub, database, model, cli):
    def resolve(stored):
        return stored | {"status": stored["status"] | {"state": "RESOLVED", "message": "Fine."}}

    database.run("alter table orders add channel text")
    hub.edit(cli.respond()["incident"]["urn"], "incidentInfo", resolve)
    shop.retype()
    assert cli.respond()["incident"]["state"] == "ACTIVE"


def test_a_reviewed_case_gets_its_incident_once_a_model_is_linked(
    shop, pinned, hub, database, model, cli
):
    pinned("create table extra(id int)")
    database.run("alter table extra drop id")
    assert cli.respond()["incident"] is None
    cli.json("link", shop.fraud, hub.table("public.extra"))
    assert cli.respond()["incident"]["state"] == "ACTIVE"
