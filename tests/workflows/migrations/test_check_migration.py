"""What the migration check predicts, and how it reports it."""

import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.conftest import RETYPE, REVERT
from tests.support import DATA, drift_cases

CASES = [
    case
    for case in drift_cases.CASES
    if not case.keys() & {"as", "restore", "hold", "unpredictable"}
]


def check(cli, script, *options, code=None, file="change.sql"):
    Path(file).write_text(script)
    return cli.json("check-migration", file, *options, code=code)


def facts(report):
    keys = "id", "kind", "table", "column", "before", "after", "effects"
    return sorted(json.dumps([finding[key] for key in keys]) for finding in report["findings"])


def places(report):
    return [(finding["kind"], finding["line"]) for finding in report["findings"]]


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_the_prediction_is_what_a_scan_finds_afterwards(case, pinned, database, cli):
    pinned(case["setup"])
    predicted = check(cli, case["change"], "--fail-on", "low", code=1 if case["expect"] else 0)
    database.run(case["change"])
    assert predicted["failure"] is None
    assert facts(predicted) == facts(cli.json("scan"))


def test_a_finding_has_its_line_models_owners_path_and_the_safer_way(shop, database, cli):
    before = database.dump()
    (finding,) = check(cli, RETYPE, code=1)["findings"]
    assert (finding["file"], finding["line"], finding["kind"]) == ("change.sql", 3, "type_changed")
    fraud, churn = finding["models"]
    assert (fraud["urn"], fraud["certainty"], churn["certainty"]) == (
        shop.fraud,
        "certain",
        "possible",
    )
    assert [fraud["owners"][0]["urn"], finding["owners"][0]["urn"]] == [shop.ana, shop.team]
    assert ["orders" in fraud["path"][0], "spend" in fraud["path"][1]] == [True, True]
    assert all(step in finding["safer"] for step in ("Add", "backfill", "switch", "drop"))
    assert database.dump() == before and cli.json("cases", "--all")["cases"] == []
    text = cli("check-migration", "change.sql").out
    assert text.startswith("change.sql:3: ") and "Owner: ana" in text and "Safer: " in text


def test_fail_on_is_high_unless_it_is_given(shop, cli):
    report = check(cli, "alter table orders add channel text", code=0)
    assert (report["status"], report["verdict"]) == ("drift", "passed")
    assert cli.json("check-migration", "change.sql", "--fail-on", "LOW")["verdict"] == "blocked"


def test_a_table_that_no_model_reads_is_not_judged(shop, database, cli):
    database.run("create table scratch(a int); grant select on scratch to monitor")
    assert check(cli, "drop table scratch", code=0)["status"] == "clean"


def test_undoing_an_open_drift_is_no_finding(shop, cli):
    shop.retype()
    report = check(cli, REVERT, code=0)
    assert report["findings"] == [] and "back to its baseline" in report["notes"][-1]


def test_a_dump_and_a_map_give_the_same_findings_with_no_settings_and_leave_no_store(
    shop, database, cli, monkeypatch
):
    live, exported = check(cli, RETYPE), cli("export-map").out
    Path("checkout").mkdir()
    monkeypatch.chdir("checkout")
    Path("map.json").write_text(exported)
    Path("schema.sql").write_text(database.dump())
    offline = check(cli, RETYPE, "--dump", "schema.sql", "--map", "map.json", code=1)
    assert offline["findings"] == live["findings"] and not Path(".backstay").exists()
    assert database.server.password not in exported


def test_a_map_as_the_first_release_wrote_it_is_read_whole(cli):
    Path("schema.sql").write_text("create table orders (id int, amount float8, note text);")
    options = "--dump", "schema.sql", "--map", str(DATA / "map.json")
    report = check(cli, "alter table orders drop amount", *options, code=1)
    fraud = report["findings"][0]["models"][0]
    assert (fraud["name"], fraud["owners"][0]["name"]) == ("fraud", "ana")
    assert {item["table"] for item in report["unchecked"]} == {"spend", "notes"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("alter table t rename a to x;\nalter table t rename x to a;", []),
        ("begin;\nalter table t drop a;\nrollback;", []),
        (
            "begin;\nsavepoint s;\nalter table t drop a;\nrollback to s;\n"
            "alter table t drop b;\ncommit;",
            [("column_dropped", 5)],
        ),
        (
            "begin;\nset transaction isolation level serializable;\nalter table t drop a;\nend;",
            [("column_dropped", 3)],
        ),
        (
            "begin;\nalter table t alter a type bigint;\nalter table t alter a type text;\ncommit;",
            [("type_changed", 3)],
        ),
        (
            "-- größe; ✓\n/* a\nb */ select ';';\n"
            "do $$ begin\nexecute 'alter table t drop ' || 'b';\nend $$;",
            [("column_dropped", 4)],
        ),
        ("set role etl;\nset search_path = '';\ndrop table public.t;", [("table_dropped", 3)]),
        ("copy t from stdin;\n1\tit's\n\\.\nalter table t drop a;", [("column_dropped", 4)]),
    ],
)
def test_a_finding_points_at_the_statement_that_left_it(script, expected, pinned, cli):
    pinned("create table t(a int, b text)")
    report = check(cli, script)
    assert (places(report), report["failure"]) == (expected, None)


@pytest.mark.parametrize(
    ("script", "high"),
    [
        ("alter table t alter b type float8 using b * 100; alter table t alter a type bigint", "b"),
        ("alter table t alter b type float8 using coalesce(b, 0), alter b set not null", "b"),
        ("alter table t alter a type bigint using a * 100", "a"),
        ("alter table t alter b type float8 using b::int::float8", "b"),
        ("alter table t alter b type int; alter table t alter b type float8", "b"),
        ("do $$ begin alter table t alter b type float8 using -b; end $$; vacuum full t", "b"),
        ("alter table t alter a type bigint using a::bigint, alter b type float8", ""),
        ("begin; savepoint s; alter table t alter b type float8 using -b; rollback to s; end", ""),
    ],
)
def test_values_that_are_computed_anew_block_whatever_else_happens(script, high, pinned, cli):
    pinned("create table t(a int, b float8); insert into t values (1, 2.5)")
    findings = check(cli, script, code=len(high))["findings"]
    blocking = [(f["kind"], f["column"]) for f in findings if f["severity"] == "high"]
    assert blocking == [("column_rewritten", column) for column in high]


@pytest.mark.parametrize(
    "script",
    [
        "begin; select 1;",
        "create table v as select 1 a; alter table v add foreign key (a) references t",
        "create sequence s; select setval('s', coalesce(max(a), 0)) from t",
    ],
)
def test_a_cut_off_script_or_a_want_of_rows_is_incomplete_and_not_failed(script, pinned, cli):
    pinned("create table t(a int primary key); insert into t values (1)")
    assert check(cli, script, code=3)["verdict"] == "incomplete"


def test_what_depends_on_rows_is_noted(pinned, cli):
    pinned("create table t(a int); create materialized view m as select a from t")
    script = """truncate t;
        refresh materialized view m with no data;
        do $$ begin if exists (select from public.t) then drop table t cascade; end if; end $$;"""
    notes = [note for note in check(cli, script, code=0)["notes"] if "not judged" in note]
    assert [note.split()[0] for note in notes] == [f"change.sql:{line}" for line in (1, 2, 3)]


@pytest.mark.parametrize(("fill", "code"), [("insert into n select * from t;", 0), ("", 1)])
def test_a_swap_blocks_only_if_it_would_lose_the_rows(fill, code, pinned, cli):
    pinned("create table t(a int); insert into t values (1)")
    script = f"create table n (like t); {fill} drop table t; alter table n rename to t"
    assert places(check(cli, script, code=code)) == [("table_replaced", 1)]


@pytest.mark.parametrize(
    ("script", "line", "error"),
    [
        ("select 1;\n\nalter table t drop nope;", 3, 'column "nope" of relation "t" does not'),
        ("alter table t\n  alter b type int;", 1, "You might need to specify"),
        ("select 1;\nalter table t\n  dorp a;", 3, 'syntax error at or near "dorp"'),
        ("begin;\ncreate index concurrently on t(a);\ncommit;", 2, "inside a transaction block"),
    ],
)
def test_a_migration_that_fails_is_reported_in_postgresqls_words(script, line, error, pinned, cli):
    pinned("create table t(a int, b text)")
    report = check(cli, script, code=1)
    assert (report["verdict"], report["failure"]["line"]) == ("failed", line)
    assert error in report["failure"]["error"]


@pytest.mark.parametrize(
    "script",
    [
        "copy t to program 'touch {marker}'",
        "copy t to '{marker}'",
        "reset role; select lo_export(lo_create(0), '{marker}')",
        "set session authorization default; alter role current_user superuser;"
        "select pg_read_file('PG_VERSION')",
    ],
)
def test_a_migration_reaches_no_file_or_program(script, pinned, cli, tmp_path):
    pinned("create table t(a int)")
    failure = check(cli, script.format(marker=tmp_path / "marker"), code=3)["failure"]
    assert failure["advice"] == "the check runs as an ordinary role"
    assert any(cause in failure["error"] for cause in ("permission denied", "must be superuser"))


def test_a_migration_cannot_lift_its_time_limit(pinned, cli):
    pinned("create table t(a int)")
    script = """set statement_timeout = 0;
        do $$ begin loop
            begin perform pg_sleep(1); exception when query_canceled then null; end;
        end loop; end $$"""
    assert "limit of 0.5 s" in check(cli, script, "--timeout", "0.5", code=3)["failure"]["error"]


def test_grants_owners_and_backfills_do_not_stop_the_check(pinned, cli):
    pinned("create table p(id int primary key); create table t(a int, p int references p)")
    script = """create role analyst; grant select on t to analyst, monitor;
        alter table t owner to etl; alter system set work_mem = '8MB';
        create extension pg_trgm; insert into t values (1, 7);
        alter table t drop a;"""
    assert places(check(cli, script, code=1)) == [("column_dropped", 4)]


def test_a_table_that_cannot_be_copied_is_unchecked(cli):
    dump = "create extension nosuch; create table public.t(a nosuch); create table public.u(a int);"
    Path("schema.sql").write_text(dump)
    report = check(cli, "comment on table u is 'x'", "--dump", "schema.sql", code=3)
    assert [item["table"] for item in report["unchecked"]] == ["t"]


def test_a_role_that_may_not_read_is_told_both_ways_out(pinned, cli):
    pinned("create table t(a int)", "monitor")
    error = check(cli, "drop table t", code=3)["error"]
    assert "needs SELECT" in error and "--dump" in error


def test_names_stay_text_in_the_comment(pinned, cli):
    name = "![x](http://127.0.0.1/x) <b> @team"
    pinned(f'create table t(id int, "{name}" int)')
    Path("a_[b].sql").write_text(f'alter table t drop "{name}"')
    outcome = cli("check-migration", "a_[b].sql", "--format", "markdown")
    page = MarkdownIt().render(outcome.out)
    assert outcome.code == 1 and "![x](http://127.0.0.1/x) &lt;b&gt;" in page
    assert not any(markup in page for markup in ("<img", "<a ", "<b>", "@team"))


def test_sarif_has_each_finding_and_the_failure_on_its_line(pinned, cli):
    pinned("create table t(a int, b int)")
    Path("a b.sql").write_text("alter table t add c int;\nalter table t drop a;\nselect nope;")
    (run,) = cli("check-migration", str(Path("a b.sql").absolute()), "--format", "sarif").json[
        "runs"
    ]
    found = [
        (
            result["ruleId"],
            result["level"],
            at["artifactLocation"]["uri"],
            at["region"]["startLine"],
        )
        for result in run["results"]
        for at in [result["locations"][0]["physicalLocation"]]
    ]
    assert found == [
        ("migration_failed", "error", "a%20b.sql", 3),
        ("column_added", "note", "a%20b.sql", 1),
        ("column_dropped", "error", "a%20b.sql", 2),
    ]
    assert {rule["id"] for rule in run["tool"]["driver"]["rules"]} == {rule for rule, *_ in found}
    added, dropped, failed = run["tool"]["driver"]["rules"]
    assert "is added" in added["fullDescription"]["text"]
    assert "is dropped" in dropped["fullDescription"]["text"]
    assert "backstay accept" in dropped["help"]["text"]
    assert failed["fullDescription"]["text"] and "Correct the statement" in failed["help"]["text"]
