import pytest
from markdown_it import MarkdownIt

from backstay.domain.errors import RefusedError
from backstay.workflows.baselines.accept import accept
from tests.support import catalogs, workspace
from tests.support.hub import schema

pytestmark = pytest.mark.usefixtures("store")


def statuses(cli):
    return sorted(case["status"] for case in cli.json("cases", "list", "--all")["cases"])


@pytest.mark.parametrize(
    ("command", "status", "stage"),
    [("dismiss", "dismissed", "NO_ACTION_REQUIRED"), ("resolve", "resolved", "FIXED")],
)
def test_a_closed_case_stays_closed_on_the_same_drift(
    command, status, stage, shop, hub, model, cli
):
    shop.retype()
    case = cli.respond()
    cli.json("cases", command, case["id"][:6], "--by", "ana", "--reason", "Known.", code=0)
    written = hub.get(case["incident"]["urn"], "incidentInfo")["status"]
    assert (written["state"], written["stage"]) == ("RESOLVED", stage)
    assert "ana: Known." in written["message"]

    response = cli.json("respond", code=1)
    assert (response["cases"], len(response["findings"])) == ([], 1)
    assert statuses(cli) == [status]
    assert "already" in cli.json("cases", command, case["id"], "--reason", "x", code=1)["error"]


def test_other_drift_or_its_return_opens_a_new_case(shop, database, cli):
    def dismiss():
        cli.json("scan")
        (case,) = cli.json("cases")["cases"]
        cli.json("cases", "dismiss", case["id"], "--reason", "Known.")

    shop.retype()
    dismiss()
    shop.revert()
    cli.json("scan", code=0)
    shop.retype()
    dismiss()
    database.run("alter table orders drop id")
    cli.json("scan")
    assert statuses(cli) == ["dismissed", "dismissed", "investigating"]


def test_a_case_stays_open_while_its_table_cannot_be_checked(shop, database, cli):
    shop.retype()
    cli.json("scan")
    shop.revert()
    with database.in_transaction("lock table orders"):
        report = cli.json("scan", code=3)
    assert {item["table"] for item in report["unchecked"]} == {"orders", "spend"}
    assert statuses(cli) == ["investigating"]


def test_a_new_ingestion_does_not_make_the_drift_vanish(shop, hub, cli):
    shop.retype()
    columns = {"id": "INTEGER", "amount": "VARCHAR", "note": "TEXT"}
    hub.put(shop.orders, schemaMetadata=schema(f"{hub.database}.public.orders", columns))
    cli.json("discover")
    assert cli.findings() == [("type_changed", "orders", "amount")]


def test_a_decision_needs_a_case_and_a_reason(shop, cli):
    shop.retype()
    cli.json("scan")
    (case,) = cli.json("cases")["cases"]
    assert (
        "reason is empty"
        in cli.json("cases", "dismiss", case["id"], "--reason", " ", code=2)["error"]
    )
    assert "no case" in cli.json("cases", "show", "%", code=2)["error"]
    assert statuses(cli) == ["investigating"]


def test_hostile_names_and_model_output_stay_text(pinned, model, database, cli):
    name = "![x](http://127.0.0.1/a.png)<b>```\n# \x1b[31m"
    pinned(f'create table t("{name}" int)')
    database.run(f'alter table t alter "{name}" type text')
    model.answers["Detector"] = [{"summary": "<img src=x> [a](http://127.0.0.1) **b** \x1b[2J"}]
    response = cli("respond")
    (case,) = cli.json("cases")["cases"]
    report = cli("cases", "show", case["id"], "--markdown").out

    html = MarkdownIt("commonmark").render(report)
    assert not any(tag in html for tag in ("<img", "<a ", "<b>", "<strong>"))
    assert (html.count("<h1>"), html.count("<pre>")) == (1, 1)
    assert "\x1b" not in response.out + response.err + cli("cases", "show", case["id"]).out
    assert "\n# " not in model.asked("Detector")[0].prompt


@catalogs("lite", "shows", "live")
def test_accepting_a_column_moves_the_pin_and_datahubs_schema_only_for_it(shop, hub, database, cli):
    def describe(stored):
        return stored | {"fields": [field | {"description": "Kept."} for field in stored["fields"]]}

    hub.edit(shop.orders, "schemaMetadata", describe)
    shop.retype()
    database.run("alter table orders add channel varchar(9) unique")
    cli.json("accept", "orders", "--column", "channel", "--reason", "Planned.", code=0)

    assert cli.findings() == [("type_changed", "orders", "amount")]
    fields = hub.get(shop.orders, "schemaMetadata")["fields"]
    assert [(f["fieldPath"], f["nativeDataType"], f.get("description")) for f in fields] == [
        ("id", "INTEGER", "Kept."),
        ("amount", "DOUBLE PRECISION", "Kept."),
        ("note", "TEXT", "Kept."),
        ("channel", "character varying(9)", None),
    ]


def test_accepting_a_table_takes_its_views_along_and_goes_on_record(shop, hub, model, cli):
    shop.retype()
    case = cli.respond()
    cli.json("accept", "public.orders", "--by", "ana", "--reason", "Text from now on.", code=0)

    assert cli.findings() == []
    assert hub.get(case["incident"]["urn"], "incidentInfo")["status"]["state"] == "RESOLVED"
    first, second = cli.json("history", "public.orders")["versions"]
    assert [v["columns"][1]["type"] for v in (first, second)] == [
        "double precision",
        "character varying",
    ]
    assert (second["actor"], second["reason"]) == ("ana", "Text from now on.")
    assert "no drift" in cli.json("accept", "orders", "--reason", "Again.", code=1)["error"]


def test_an_accepted_rename_is_watched_under_its_new_name(pinned, database, cli):
    pinned("create table t(a int); create table gone(a int)")
    database.run("alter table t rename to u; drop table gone")
    for table in ("t", "gone"):
        cli.json("accept", table, "--reason", "Planned.", code=0)
    assert cli.findings() == []
    database.run("alter table u drop a")
    assert cli.findings() == [("column_dropped", "u", "a")]


def test_pinning_over_drift_says_so_on_its_case(pinned, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t drop a")
    cli.json("scan", code=1)
    (absorbed,) = cli.json("pin", "--source", "shop", "--reason", "New start.")["absorbed"]
    last = cli.json("cases", "show", absorbed)["history"][-1]
    assert (last["action"], last["reason"]) == ("resolved", "Pinned with its drift: New start.")


def test_a_person_cannot_pass_for_the_program(pinned, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t add b int")
    cli.json("accept", "t", "--reason", "Agreed.", "--by", "backstay", code=0)
    assert cli.json("history", "t")["versions"][-1]["actor"] == "backstay (user)"


def test_an_acceptance_takes_in_only_what_was_seen(pinned, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t add b int")
    cli.findings()
    (case,) = workspace().store.cases.open()
    database.run("alter table t drop a")
    with pytest.raises(RefusedError, match="changed again"):
        accept(workspace(), "t", actor="ana", reason="Agreed.", seen=case.findings)
    assert len(cli.findings()) == 2
