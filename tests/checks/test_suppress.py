from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

TODAY = datetime.now(UTC).date()
LATER = TODAY + timedelta(days=30)


@pytest.fixture
def suppress(cli):
    """Replaces the suppressions of the source `shop` with one."""

    def write(table="public.t", column="a", kind="default_changed", until=LATER, reason="Known."):
        cli.configure("sources.shop")
        keys = f"table = '{table}'\nkind = '{kind}'\nuntil = {until}\nreason = '{reason}'\n"
        keys += f"column = '{column}'\n" if column else ""
        with Path("backstay.toml").open("a") as file:
            file.write(f"[[sources.shop.suppressions]]\n{keys}")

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
def test_a_broad_or_unclear_suppression_is_refused(mistake, message, suppress, cli):
    cli.configure("sources.shop", url="postgresql://127.0.0.1/shop")
    suppress(**mistake)
    assert message in cli.json("scan", code=2)["error"]
