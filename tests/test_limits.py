"""Input past a limit in docs/security.md is refused by name. Endless input shows how early."""

from pathlib import Path

import pytest

from backstay.checks import statements
from backstay.checks.migration_files import read_migration
from backstay.checks.sql_tree import SqlSyntaxError, parse
from backstay.checks.statements import MAX_TERMS, statements_of
from backstay.checks.user_sql import filled_in
from backstay.domain.errors import QueryError
from backstay.tools.datahub import lineage
from backstay.workflows.migrations import migration_files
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


@pytest.mark.parametrize(
    ("value", "limit"),
    [
        ("(" * 400_000 + "1" + ")" * 400_000, "10,000 words"),
        ("(" * 80_000, "nested past the parser's limit"),
        ("(1 + " * 2000 + "1" + ")" * 2000, "nested past the parser's limit"),
        ("1 " + "+" * 900_000 + " 1", "limit of 1,000"),
        ("1 " + "/*" * 400_000, "limit of 1,000"),
    ],
    ids=len,
)
def test_a_refusal_of_deep_sql_names_the_limit(value, limit):
    with pytest.raises(SqlSyntaxError, match=limit):
        parse(f"select {value}")


def test_long_runs_of_signs_in_strings_and_line_comments_are_text():
    assert len(parse(f"select '{'=' * 5000}' {'-' * 5000}")) == 1


def test_unclosed_quotes_and_rows_are_searched_once():
    with pytest.raises(QueryError, match="unterminated"):
        filled_in("select " + "/* " * 300_000, {})
    for line in ("COPY t FROM stdin;\n", "COPY t\n", "${"):
        assert read_migration("up.sql", line * 200_000 + "'", {}).statements.error


def test_a_statement_with_too_many_values_is_refused_by_its_line():
    failure = statements_of("up.sql", f"select 1;\ninsert into t values ({'1,' * MAX_TERMS}1)")
    assert (failure.place.line, f"{MAX_TERMS:,} values" in failure.error) == (2, True)


def test_a_long_statement_runs_without_being_parsed_here(database, cli, monkeypatch):
    database.run("create table t(a int)")
    parsed = []
    monkeypatch.setattr(statements, "parse", lambda text: parsed.append(len(text)) or parse(text))
    Path("up.sql").write_text(f"insert into t values {'(1), ' * 50_000}(1);\nalter table t drop a;")
    report = cli.json("check-migration", "up.sql", "--source", database.url(), code=1)
    assert (report["failure"], report["findings"][0]["line"]) == (None, 2)
    assert max(parsed) < 1000


def test_too_many_migrations_are_refused(cli, monkeypatch):
    monkeypatch.setattr(migration_files, "MAX_TOTAL_BYTES", 10)
    for name in ("1.sql", "2.sql"):
        Path(name).write_text("select 1;")
    assert "10 bytes in all" in cli.json("check-migration", ".", code=2)["error"]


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
