"""Input past a limit in docs/security.md is refused by name. Endless input shows how early."""

from pathlib import Path

import pytest

from backstay.checks.sql_tree import parse
from backstay.tools.datahub import lineage
from tests.support import DATA

ENDLESS = "/dev/zero"
DEEP = 50_000


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (f"validate {ENDLESS} --table a.b", "1,000,000 bytes"),
        (f"quarantine reinstate abc --reason x --sql {ENDLESS}", "1,000,000 bytes"),
        (f"check-migration {ENDLESS}", "10,000,000 bytes"),
        (f"check-migration up.sql --map {DATA}/map.json --dump {ENDLESS}", "100,000,000 bytes"),
        (f"check-migration up.sql --dump up.sql --map {ENDLESS}", "100,000,000 bytes"),
        (f"cases dismiss abc --reason {'x' * 2001}", "2,000 characters"),
        (f"cases dismiss abc --reason x --by {'x' * 2001}", "2,000 characters"),
        ("cases dismiss abc --reason caf\udce9", "not UTF-8"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_too_much_is_refused(arguments, limit, cli):
    Path("up.sql").write_text("select 1;")
    assert limit in cli.json(*arguments.split(), code=2)["error"]


def test_endless_or_deep_settings_are_refused(cli, monkeypatch):
    Path("backstay.toml").write_text("a = " + "[" * DEEP)
    assert "nested" in cli.json("scan", code=2)["error"]
    monkeypatch.setenv("BACKSTAY_CONFIG", ENDLESS)
    assert "1,000,000 bytes" in cli.json("scan", code=2)["error"]


def test_an_endless_or_deep_contract_is_refused(cli):
    Path("deep.yaml").write_text("a: " + "[" * 41 + "]" * 41)
    linted = cli.json("contract", "lint", "deep.yaml", ENDLESS, code=1)["contracts"]
    deep, endless = (each["notes"][0]["message"] for each in linted)
    assert "40 levels" in deep and "1,000,000 bytes" in endless


@pytest.mark.parametrize(
    "value",
    [
        "(" * DEEP + "1" + ")" * DEEP,
        "1" + "+1" * DEEP,
        f"(select 1{' union select 1, 2' * DEEP})",
        "(" * 50 + "1" + f"{'::int' * 1000})" * 50,
        "(select " * 2000 + "1" + ")" * 2000,
    ],
    ids=len,
)
def test_deep_sql_is_vetoed(value, cli):
    Path("deep.sql").write_text(f"alter table a.b add check (c > {value});")
    (violation,) = cli.json("validate", "deep.sql", "--table", "a.b", code=1)["violations"]
    assert violation["rule"] == "unparsable"


def test_a_long_list_is_not_deep():
    rows = ", ".join(f"({number}::int, -1)" for number in range(12_000))
    (tree,) = parse(f"values {rows}")
    assert len(tree["select_stmt"]["values_lists"]) == 12_000
    arms = " ".join(f"when a = {number} or b then 1 -- why\n" for number in range(4000))
    assert len(parse(f"select case {arms} end")) == 1


def test_a_migration_that_is_too_deep_to_look_into_says_so(database, cli):
    database.run("create table t(a int)")
    Path("up.sql").write_text(f"update t set a = 1{'+1' * 500};")
    report = cli.json("check-migration", "up.sql", "--source", database.url(), code=0)
    assert "too deeply nested" in " ".join(report["notes"])


def test_too_much_lineage_is_refused_and_the_last_map_stays(shop, cli, monkeypatch):
    monkeypatch.setattr(lineage, "MAX_ENTITIES", 3)
    outcome = cli("discover")
    assert outcome.code == 1 and "3 entities" in outcome.err
    shop.retype()
    assert cli.findings() == [("type_changed", "orders", "amount")]
