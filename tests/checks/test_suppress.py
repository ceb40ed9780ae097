from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import back_ends, contracts
from tests.support.tables import usual_day

TODAY = datetime.now(UTC).date()
LATER = TODAY + timedelta(days=30)


in_settings = pytest.mark.parametrize("suppress", ["settings"], indirect=True)


@pytest.fixture(params=["file", "settings"])
def suppress(request, cli):
    """Replaces the suppressions with one."""

    def write(table="public.t", column="a", kind="default_changed", until=LATER, reason="Known."):
        keys = {"table": f"'{table}'", "until": until, "reason": f"'{reason}'"}
        keys |= {"column": f"'{column}'"} if column else {}
        if request.param == "file":
            entry = ", ".join(f"{key}: {value}" for key, value in keys.items())
            contracts.write("suppressions.yaml", f"- {{rule: {kind}, {entry}}}")
            return
        cli.configure("sources.shop")
        with Path("backstay.toml").open("a") as file:
            file.write(f"[[sources.shop.suppressions]]\nkind = '{kind}'\n")
            file.writelines(f"{key} = {value}\n" for key, value in keys.items())

    return write


@pytest.fixture
def drifted(pinned, database):
    pinned("create table t(a int, b int); create table u(a int)")
    database.run("alter table t alter a set default 1")


def test_a_suppressed_finding_opens_no_case_and_stays_visible(drifted, suppress, cli):
    suppress()
    report = cli.json("scan", code=0)
    (item,) = report["suppressions"]
    assert (item["state"], item["reason"], item["until"]) == ("active", "Known.", str(LATER))
    assert [finding["kind"] for finding in item["findings"]] == ["default_changed"]
    assert report["findings"] == cli.json("cases")["cases"] == []
    assert f"until {LATER}: Known." in cli("scan").out


def test_it_hides_no_other_table_column_or_kind(drifted, suppress, database, model, cli):
    suppress()
    database.run("alter table t alter b set default 1, alter a set not null")
    database.run("alter table u alter a set default 1")
    assert cli.findings() == [
        ("default_changed", "t", "b"),
        ("default_changed", "u", "a"),
        ("nullability_changed", "t", "a"),
    ]
    cases = {case["table"]: case for case in cli.json("respond")["cases"]}
    assert cases["t"]["status"] == "reviewed"
    assert "Known." in cli("cases", "show", cases["t"]["id"], "--markdown").out


def test_an_open_case_is_dismissed_and_a_new_one_opens_on_expiry(drifted, suppress, cli):
    cli.json("scan", code=1)
    suppress()
    cli.json("scan", code=0)
    suppress(until=TODAY - timedelta(days=1))
    assert cli.json("scan", code=1)["suppressions"][0]["state"] == "expired"
    cases = cli.json("cases", "--all")["cases"]
    assert [case["status"] for case in cases] == ["investigating", "dismissed"]


def test_a_critical_finding_cannot_be_suppressed(shop, suppress, cli):
    shop.retype()
    suppress("public.orders", "amount", "type_changed")
    report = cli.json("scan", code=1)
    assert report["findings"][0]["severity"] == "critical"
    assert report["suppressions"][0]["state"] == "overruled"


def test_a_suppressed_finding_can_be_accepted(drifted, suppress, cli):
    suppress()
    cli.json("accept", "t", "--reason", "It stays.", code=0)
    assert cli.json("scan", code=0)["suppressions"][0]["state"] == "unused"


@pytest.mark.parametrize(
    "spelling",
    [
        {"table": "PUBLIC.T", "column": "A", "kind": "Default Changed"},
        {"table": 'public."t"', "until": f'"{LATER}"'},
        {"until": f"{LATER}T12:00:00"},
        {"until": f"{LATER:%Y%m%d}"},
    ],
)
def test_other_spellings_mean_the_same(spelling, drifted, suppress, cli):
    suppress(**spelling)
    assert cli.json("scan", code=0)["suppressions"][0]["until"] == str(LATER)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"until": '"01/02/2030"'}, "YYYY-MM-DD"),
        ({"column": None}, "needs its column"),
        ({"kind": "table_dropped"}, "takes no column"),
        ({"kind": "*"}, "type_changed"),
        ({"table": "t"}, "SCHEMA.TABLE"),
        ({"reason": " "}, "reason"),
    ],
)
@in_settings
def test_a_broad_or_unclear_suppression_is_refused(mistake, message, suppress, cli):
    cli.configure("sources.shop", url="postgresql://127.0.0.1/shop")
    suppress(**mistake)
    assert message in cli.json("scan", code=2)["error"]


def in_file(entry):
    contracts.write("suppressions.yaml", f"- {{table: t, reason: Known., until: {LATER}, {entry}}}")


def test_the_file_can_lower_drift_or_name_another_source(pinned, database, cli):
    pinned("create table t(a int, b int)")
    database.run("alter table t drop b")
    in_file("rule: column_dropped, action: lower")
    report = cli.json("scan", code=1)
    assert report["findings"][0]["severity"] == "medium"
    assert report["suppressions"][0]["state"] == "lowering"
    in_file("rule: column_dropped, source: other")
    report = cli.json("scan", code=1)
    assert (report["findings"][0]["severity"], report["suppressions"]) == ("high", [])


def test_a_mistake_in_the_file_hides_nothing_and_stops_no_scan(drifted, cli):
    in_file("rule: default_changed, colunm: a")
    outcome = cli("scan")
    assert outcome.code == 1 and "suppressions.yaml:1" in outcome.err


@back_ends("postgres")
def test_a_suppressed_goal_closes_its_case_and_teaches_nothing(tables, cli):
    tables.append([*usual_day(1), (1, None, "north", usual_day(1)[0][3])])
    tables.govern(goals="[{goal: completeness, column: amount, invariant: true}]")
    cli.json("sense", code=1)
    in_file("rule: completeness, column: amount")
    (goal,) = cli.json("sense", code=0)["tables"][0]["goals"]
    assert goal["status"] == "suppressed"
    assert goal["suppression"] == f"Suppressed until {LATER}: Known."
    assert [case["status"] for case in cli.json("cases", "--all")["cases"]] == ["dismissed"]
    Path("contracts/suppressions.yaml").unlink()
    cli.json("sense", code=1)
    assert len(cli.json("cases")["cases"]) == 1
