"""The watchdog: its report, whom it tells, and when it stops."""

import copy
from dataclasses import replace
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pytest
import yaml
from pyiceberg.manifest import DataFileContent

from tests.support import back_ends, catalogs, eventually, workspace
from tests.support.contracts import contract, custom, write
from tests.support.database import Database
from tests.support.tables import usual_day

pytestmark = pytest.mark.usefixtures("governed")

TABLE = "create table t(id int primary key, a int); insert into t values (1, 5), (2, -7), (3, -8)"
ELSEWHERE = "servers: [{server: x, type: postgres, host: h, port: 1, database: d, schema: s}]"
POSITIVE = "{name: a, logicalTypeOptions: {minimum: 0}}"


@pytest.fixture
def violated(database):
    database.run(TABLE)
    contract(POSITIVE)


def violations(cli, code=1):
    return [v for each in cli.json("watchdog", code=code)["contracts"] for v in each["violations"]]


def recipients(people):
    told = [name for name, _ in people.received]
    people.received.clear()
    return told


def test_the_report_opens_with_one_line_and_gives_all_about_a_violation(
    violated, people, database, cli
):
    contract("name: id", name="ids")
    contract("name: id", name="later", rest="status: Draft")
    files = {path: path.read_bytes() for path in Path("contracts").iterdir()}
    before, outcome = database.dump(), cli("watchdog")
    assert outcome.out.startswith("Contracts: 3 checked, 1 clean, 1 violated, 1 skipped.\n")
    for part in ("contracts/orders.yaml:8", POSITIVE, "2 of 3 rows (66.67%)", "id='2', a='-7'"):
        assert part in outcome.out
    assert "Notified: ana by json" in outcome.out and "In the last report: no" in outcome.out
    assert cli("contract", "report").out in outcome.out
    assert database.dump() == before and all(p.read_bytes() == b for p, b in files.items())
    assert "-7" not in str(people.received)


def test_nobody_hears_twice_and_the_third_run_goes_to_the_committee(
    violated, store, people, database, cli
):
    heard = []
    for _ in range(4):
        (violation,) = violations(cli)
        heard.append((violation["in_last_report"], recipients(people)))
        database.run("insert into t select max(id) + 1, -1 from t")
    assert heard == [(False, ["ana"]), (True, []), (True, ["committee"]), (True, [])]
    assert [told["to"] for told in violation["notified"]] == ["ana", "committee"]

    database.run("update t set a = 1")
    assert violations(cli, 0) == [] and recipients(people) == ["ana", "committee"]
    assert cli.json("cases", "show", violation["case"])["status"] == "resolved"
    database.run("update t set a = -1")
    assert violations(cli)[0]["runs"] == 1 and recipients(people) == ["ana"]


def test_a_rule_that_could_not_be_checked_is_not_clean_and_resolves_nothing(
    violated, people, database, cli
):
    (first,) = violations(cli)
    database.run("alter table t alter a type text")
    report = cli.json("watchdog", code=3)
    assert (report["clean"], report["skipped"]) == (0, 1)
    assert cli.json("cases", "show", first["case"])["status"] == "escalated"
    database.run("alter table t alter a type int using a::int")
    contract(POSITIVE.replace("0", "0, maximum: -1"))
    assert violations(cli) == []
    contract(POSITIVE)
    assert violations(cli)[0]["case"] == first["case"]
    assert recipients(people) == ["ana", "committee", "committee"]


def test_a_query_that_cannot_run_is_not_clean_and_a_new_one_is_a_new_rule(violated, people, cli):
    def ask(*queries):
        rules = ", ".join(f"{{type: sql, mustBe: 0, query: {query}}}" for query in queries)
        contract("name: a", on_table=f"quality: [{rules}]")
        return cli("watchdog").code, recipients(people)

    assert [ask("selct 1"), ask("selct 1")] == [(3, ["committee"]), (3, [])]
    assert [ask("select 1"), ask("select 0", "select 1")] == [(1, ["ana"]), (1, [])]
    assert ask("select 2") == (1, ["ana"])


def test_a_run_on_another_database_leaves_this_ones_record_alone(violated, people, database, cli):
    violations(cli)
    other = Database(database.server, f"{database.name}_staging").create()
    other.run("create table t(a int)")
    cli.json("watchdog", "--source", other.url(), code=0)
    assert violations(cli)[0]["runs"] == 2 and recipients(people) == ["ana"]


@pytest.mark.parametrize("has_id", [True, False], ids=["this store", "a store without ids"])
def test_a_renamed_file_keeps_its_violations_and_its_case(has_id, violated, people, cli):
    (first,) = violations(cli)
    if not has_id:
        reports = workspace().store.reports
        last = reports.last()
        reports.save(replace(last, contracts=(replace(last.contracts[0], id=""),)))
    write("sales/moved.yml", Path("contracts/orders.yaml").read_text())
    Path("contracts/orders.yaml").unlink()
    report = cli.json("watchdog", code=1)
    (second,) = report["contracts"][0]["violations"]
    assert (second["runs"], second["in_last_report"], second["case"]) == (2, True, first["case"])
    assert report["notes"] == [] and recipients(people) == ["ana"]
    assert [case["about"] for case in cli.json("cases")["cases"]] == ["sales/moved.yml"]


def test_files_that_swap_names_keep_their_own_cases_and_a_copy_is_new(violated, store, cli):
    def cases():
        found = cli.json("watchdog", code=1)["contracts"]
        return [(v["case"], v["runs"]) for each in found for v in each["violations"]]

    write("owners.yaml", "orders: ana\nother: ana")
    contract("name: gone", name="other")
    (ours, _), (theirs, _) = cases()
    texts = [Path(f"contracts/{name}.yaml").read_text() for name in ("orders", "other")]
    write("other.yaml", texts[0])
    write("orders.yaml", texts[1])
    assert cases() == [(theirs, 2), (ours, 2)]
    write("twin.yaml", texts[0])
    *kept, (copied, runs) = cases()
    assert kept == [(theirs, 3), (ours, 3)] and runs == 1 and copied not in (ours, theirs)


@back_ends("iceberg")
def test_a_lake_compares_values_in_their_type_and_names_its_equality_deletes(tables, cli):
    key = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
    rows = pa.table({"id": pa.array([key.bytes, bytes(16)], pa.uuid()), "n": [1, -999]})
    tables.catalog.create_table("raw.u", rows.schema).append(rows)
    cli.sections.pop("sources.shop")
    cli.configure("contracts")
    tables.append(usual_day(1))
    tables.govern("{name: id, required: true}", goals="[volume]", timeColumn="at")
    write("owners.yaml", "orders: ana\nother: ana")
    columns = f"{{name: id, enum: [{{value: {str(key).upper()}}}]}}", "{name: n, required: true}"
    blanks = custom(nullEquivalents="['', N/A, NaN, -999]")
    contract(*columns, name="other", table="u", on_table=blanks, rest=tables.servers)
    deletes = copy.copy(next(iter(tables.table.scan().plan_files())).file)
    deletes._data = [DataFileContent.EQUALITY_DELETES, "file:///deletes", *deletes._data[2:]]
    deletes.spec_id = tables.table.spec().spec_id
    with tables.table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)

    unreadable, other = cli.json("watchdog", code=1)["contracts"]
    assert [violation["rows"] for violation in other["violations"]] == [1, 1]
    for said in (unreadable["unchecked"][0]["note"], cli("sense").out):
        assert "raw.t has equality deletes" in said and "rewrite_data_files" in said


def test_a_message_that_fails_waits_and_is_not_written_again(violated, people, cli):
    people.broken.add("ana")
    assert violations(cli)[0]["notified"][0]["sent"] is False
    people.broken.clear()
    first = cli.json("contract", "report")
    assert "not delivered yet" in cli("contract", "report").out
    cli("notify")
    assert "not delivered yet" not in cli("contract", "report").out
    (again,) = violations(cli)
    assert again["notified"][0]["sent"] and recipients(people) == ["ana"]
    assert (again["since"], again["runs"]) == (first["at"], 2)
    assert f"It has failed since {first['at'][:10]}" in cli("contract", "report").out


def test_the_backup_is_told_if_only_they_have_a_channel(violated, people, cli):
    write("owners.yaml", "ORDERS:\r\n  Owner: dora\r\n  Backup: Ben\r\n")
    violations(cli)
    assert recipients(people) == ["ben"]


def test_a_rule_that_only_records_tells_nobody_and_opens_no_case(violated, people, cli):
    contract(POSITIVE, rest=custom(move="record"))
    assert [(v["move"], v["case"]) for _ in range(3) for v in violations(cli)] == [
        ("record", None)
    ] * 3
    assert recipients(people) == []


@pytest.mark.parametrize(
    ("entry", "column", "is_hidden", "said"),
    [
        ("rule: out of range, until: 2999-01-01", POSITIVE, True, "Suppressed until 2999"),
        ("rule: Minimum, column: A, until: 2999-01-01", POSITIVE, True, "Suppressed"),
        ("rule: minimum, until: 2020-01-01", POSITIVE, False, "expired on 2020-01-01"),
        ("rule: minimum, column: id, until: 2999-01-01", POSITIVE, False, "matches no violation"),
        ("rule: minimum, until: 2999-01-01, action: lower", POSITIVE, False, "medium, stop"),
        (
            "rule: minimum, until: 2999-01-01",
            POSITIVE[:-1] + ", criticalDataElement: true}",
            False,
            "critical",
        ),
    ],
)
def test_a_suppression_holds_until_it_expires(
    entry, column, is_hidden, said, violated, people, cli
):
    contract(column)
    write("suppressions.yaml", f"- {{table: public.T, reason: Known, {entry}}}")
    outcome = cli("watchdog")
    assert (outcome.code, recipients(people)) == ((0, []) if is_hidden else (1, ["ana"]))
    assert said in outcome.out


def test_an_ambiguous_clause_goes_to_the_committee_once_and_the_run_goes_on(violated, people, cli):
    contract(POSITIVE, on_table="quality: [{description: Amounts look reasonable}]")
    (report,) = cli.json("watchdog", code=1)["contracts"]
    assert [m["kind"] for m in report["for_committee"]] == ["ambiguous_clause"]
    assert len(report["violations"]) == 1 and recipients(people) == ["ana", "committee"]
    cli("watchdog")
    assert recipients(people) == []


@pytest.mark.parametrize(
    ("members", "status"),
    [
        ("{username: cy, role: Data Owner}", "skipped"),
        ("{username: ana, role: owner}, {username: cy, role: backup}", "skipped"),
        ("{username: Ana@example.com, role: owner}", "violated"),
        ("{username: cy, role: owner, dateOut: 2020-01-01}", "violated"),
    ],
)
def test_a_contract_that_disagrees_with_the_owners_file_is_skipped(
    members, status, violated, people, cli
):
    contract(POSITIVE, rest=f"team: {{members: [{members}]}}")
    assert cli.json("watchdog", code=1)["contracts"][0]["status"] == status
    assert recipients(people) == ["committee" if status == "skipped" else "ana"]


@pytest.mark.parametrize(("count", "told"), [(20, "ana"), (21, "committee")])
def test_over_twenty_violations_go_to_the_committee(count, told, violated, people, cli):
    contract(*(f"name: gone{number}" for number in range(count)))
    assert len(violations(cli)) == count and recipients(people) == [told]


def test_an_overdue_review_goes_to_the_committee_with_the_violations(violated, people, cli):
    contract(POSITIVE, rest=custom(reviewDate="2020-01-31"))
    assert "overdue" in violations(cli)[0]["referral"]
    assert set(recipients(people)) == {"committee"}


def test_two_contracts_that_differ_on_a_column_go_to_the_committee(violated, people, cli):
    write("owners.yaml", "orders: ana\nother: cy")
    contract("{name: a, required: true, logicalTypeOptions: {minimum: 0}}", name="other")
    assert [v["referral"] for v in violations(cli)] == [None, None]
    assert recipients(people) == ["ana", "cy"]
    contract("{name: a, logicalTypeOptions: {exclusiveMinimum: -100}}", name="other")
    assert "another contract" in violations(cli)[0]["referral"]
    assert set(recipients(people)) == {"committee", "cy"}  # The other's case has closed.


@pytest.mark.parametrize(
    ("fault", "code", "named"),
    [
        (lambda: write("x.yaml", "a: ["), 2, "contracts/x.yaml:1"),
        (lambda: contract("name: a", name="x", table="gone"), 3, "no table public.gone"),
        (lambda: Path("contracts/owners.yaml").unlink(), 2, "no owners file"),
        (lambda: write("owners.yaml", "other: ana"), 2, "no owner for contracts/orders.yaml"),
        (
            lambda: contract(
                "name: a",
                rest=ELSEWHERE,
            ),
            2,
            "which source",
        ),
    ],
)
def test_it_stops_and_says_why_to_the_committee_once(fault, code, named, violated, people, cli):
    fault()
    for _ in range(2):
        assert named in cli.json("watchdog", code=code)["stopped"]
    assert recipients(people) == ["committee"] and cli.json("cases")["cases"] == []


@pytest.mark.parametrize(
    "script", ["select 1", "grant select on t to monitor; alter table t enable row level security"]
)
def test_it_stops_at_a_table_that_it_cannot_read_whole(script, violated, database, cli):
    database.run(script)
    cli.configure("sources.shop", url=database.url("monitor"))
    assert "public.t cannot be read" in cli.json("watchdog", code=3)["stopped"]


def test_it_stops_rather_than_notify_more_than_ten_people(violated, people, cli):
    write("owners.yaml", "orders: ana\n" + "".join(f"c{n}: owner{n}\n" for n in range(10)))
    for number in range(10):
        contract(POSITIVE, name=f"c{number}")
    assert "11 people" in cli.json("watchdog", code=1)["stopped"]
    assert recipients(people) == ["committee"]
    cli.configure("contracts", max_people=11)
    assert len(violations(cli)) == 11
    # Only Ana has a channel of her own. The ten who share the fallback channel get one message.
    titles = sorted(body["title"] for _, body in people.received)
    assert len(titles) == 2 and titles[-1] == "WIDESPREAD FAULTS: 10 cases to look at"


def test_a_pass_that_runs_out_of_time_is_unchecked(database, cli):
    database.run("create view t as select 1 a from pg_sleep(60)")
    contract("{name: a, required: true}")
    cli.configure("contracts", timeout_seconds=1)
    assert "limit of 1 s" in cli.json("watchdog", code=3)["contracts"][0]["unchecked"][0]["note"]


@catalogs("lite", "shows", "live")
def test_results_become_assertions_and_a_violation_an_incident(shop, hub, database, cli):
    def assertions():
        with hub.catalog() as catalog:
            urns = catalog.search("assertion", ())
            found = catalog.read(urns, ["assertionInfo", "status"])
        return {
            each["assertionInfo"]["description"].partition(": ")[2]: urn
            for urn, each in found.items()
            if each["assertionInfo"]["customAssertion"]["entity"] == shop.orders
            and not each["status"]["removed"]
        }

    contract("{name: note, enum: [{value: x}]}", table="orders")
    (violation,) = violations(cli)
    case = cli.json("cases", "show", violation["case"])
    incident = hub.get(case["incident"]["urn"], "incidentInfo")
    assert (incident["type"], incident["status"]["state"]) == ("CUSTOM", "ACTIVE")
    assert case["models"][0]["urn"] == shop.churn and "private-note" not in str(incident)
    hub.wait_for_indexes()
    urn = eventually(assertions)["invalid values (enum)"]
    assert hub.get(urn, "dataPlatformInstance") == {"platform": "urn:li:dataPlatform:backstay"}
    if hub.server or "file" in hub.settings:  # A server keeps time series apart.
        result = hub.get(urn, "assertionRunEvent")["result"]
        assert (result["type"], result["unexpectedCount"], result["rowCount"]) == (
            "FAILURE",
            10,
            11,
        )

    Path("contracts/orders.yaml").rename("contracts/moved.yaml")
    before = assertions()
    assert violations(cli)[0]["case"] == violation["case"] and assertions() == before
    Path("contracts/moved.yaml").unlink()

    shop.retype()
    assert len(cli.findings()) == len(cli.json("plan")["plans"]) == 1
    contract("name: note", table="orders")
    cli.json("watchdog", code=0)
    assert list(assertions()) == ["column missing (name)"]
    assert [each["check"] for each in cli.json("cases")["cases"]] == ["schema"]


def test_a_contracts_tier_can_forbid_a_repair(pinned, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    contract("name: a", rest=custom(tier="Observe"))
    (plan,) = cli.json("plan")["plans"]
    assert "observe" in cli.json("apply", plan["id"], "--yes", code=1)["reason"]


def test_a_draft_is_valid_and_its_own_table_keeps_it(database, cli):
    database.run("""create schema s; create type mood as enum ('no', '007', '\u201cx');
        create table s.p(x int, y text, primary key (y, x));
        create table s."Odd one"(id serial primary key, "on" mood not null, x int, y text,
            tags text[], doc jsonb, at timestamptz, fee numeric(9,2) unique, span interval,
            foreign key (x, y) references s.p (x, y), unique (at, x));
        insert into s.p values (1, 'a'); insert into s."Odd one" values (1, 'no', 1, 'a')""")
    text = cli("contract", "draft", "s.odd one").out
    write("orders.yaml", text.replace("status: draft", "status: active"))
    assert cli.json("contract", "lint", "contracts/orders.yaml")["contracts"][0]["notes"] == []
    assert cli.json("watchdog", code=0)["clean"] == 1
    (described,) = yaml.safe_load(text)["schema"]
    assert described["relationships"][0]["to"] == ["s.p.x", "s.p.y"]
    assert described["properties"][1]["quality"][0]["arguments"]["validValues"] == [
        "no",
        "007",
        "\u201cx",
    ]


def test_the_service_runs_it_once_a_day(violated, pinned, people, model, cli, start):
    pinned("select 1")
    cli.configure("contracts", daily_at="0:00", time_zone="europe/oslo")
    cli.configure("watch", retry_seconds=0.1)
    for _ in range(2):
        service = start("watch", "--port", 0)
        eventually(lambda s=service: s.metric("backstay_duty_step_seconds", duty="watchdog"))
        assert service.stop() == 0
    assert recipients(people) == ["ana"]
    assert cli.json("contract", "report")["contracts"][0]["violations"][0]["runs"] == 1
