"""Migrations as their tools write them, and as people save them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from backstay.workflows.migrations.migration_files import read_proposal

TABLE = "create table t(a int, b int, c int);"
ALEMBIC = """BEGIN;

-- Running upgrade 1975ea83b712 -> ae1027a6acf

ALTER TABLE t DROP COLUMN a;

COMMIT;

CREATE INDEX CONCURRENTLY ix_t_b ON t (b);

BEGIN;

UPDATE alembic_version SET version_num='ae1027a6acf' WHERE version_num = '1975ea83b712';

COMMIT;
"""
DJANGO = """BEGIN;
--
-- Remove field a from t
--
ALTER TABLE "t" DROP COLUMN "a" CASCADE;
SET CONSTRAINTS ALL IMMEDIATE;
COMMIT;
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def found(cli, *arguments):
    report = cli.json("check-migration", *arguments)
    assert report["failure"] is None, report["failure"]
    return [(Path(f["file"]).name, f["line"], f["column"]) for f in report["findings"]]


def test_flyway_runs_in_the_order_of_versions_and_skips_what_its_history_holds(pinned, cli):
    pinned(f"""{TABLE}
        create table flyway_schema_history(
            installed_rank int, version text, type text, success bool, script text, checksum int);
        insert into flyway_schema_history values (1, '1', 'SQL', true, '', 0),
            (2, null, 'SQL', true, 'R__same.sql', -873187034), (3, '2', 'SQL', false, '', 0)""")
    write(
        {
            "db/V1__init.sql": TABLE,
            "db/V2__rename.sql": "alter table ${Schema}.t rename a to x;",
            "db/later/V10__drop.sql": "\nalter table t drop x;",
            "db/U2__undo.sql": "drop table t;",
            "db/R__same.sql": "1234\r\n56789\n",  # The usual test of CRC-32.
            "db/R__views.sql": "create view v as select * from t;",
        }
    )
    assert found(cli, "db", "--placeholder", "schema=public") == [("V10__drop.sql", 2, "a")]
    assert "--placeholder" in cli.json("check-migration", "db", code=3)["failure"]["advice"]


def test_a_short_name_is_not_taken_for_flyways_baseline(pinned, cli):
    pinned(TABLE)
    write({"db/b1.sql": "alter table t drop a;"})
    assert found(cli, "db") == [("b1.sql", 1, "a")]


def test_golang_migrate_goes_up_only_and_from_its_version(pinned, cli):
    pinned(f"{TABLE} create table schema_migrations as select 1::bigint version, false dirty")
    write(
        {
            "db/0001_init.up.sql": TABLE,
            "db/0002_index.up.sql": "create index concurrently on t(b);",
            "db/0003_drop.up.sql": "alter table t drop a;",
            "db/0003_drop.down.sql": "alter table t add a int;",
        }
    )
    assert found(cli, "db") == [("0003_drop.up.sql", 1, "a")]
    assert found(cli, "db", "--after", "3") == []
    named = cli.json("check-migration", "db/0001_init.up.sql", code=1)["failure"]
    assert "already exists" in named["error"] and "--after" in named["advice"]


def test_dbmate_runs_its_up_section_in_a_transaction_unless_it_says_otherwise(pinned, cli):
    pinned(TABLE)
    script = """-- migrate:up transaction:false
        create index concurrently on t(b);
        alter table t drop a;
        -- migrate:down
        alter table t drop b;"""
    write({"1_x.sql": script, "2_y.sql": script.replace(" transaction:false", "")})
    assert found(cli, "1_x.sql") == [("1_x.sql", 3, "a")]
    assert "transaction:false" in cli.json("check-migration", "2_y.sql")["failure"]["advice"]


@pytest.mark.parametrize("name", ["db/{}_x.sql", "db/{}_x/migration.sql"])
def test_after_takes_a_date_from_a_files_name_or_its_folders(name, cli):
    files = {name.format("2026_01_05"): TABLE, name.format("2026_03_01"): "alter table t drop a"}
    write(files | {"schema.sql": TABLE})
    assert found(cli, "db", "--after", "2026-01-05", "--dump", "schema.sql")[0][2] == "a"


def test_a_dump_may_bring_the_ledger_with_it(database, cli):
    database.run(f"{TABLE} create table schema_migrations as select 1::bigint version, false dirty")
    dump = [database.server.programs / "pg_dump", database.url()]
    ledger = ["--data-only", "--inserts", "--table", "schema_migrations"]
    both = subprocess.check_output([*dump, "-s"]) + subprocess.check_output([*dump, *ledger])
    write({"schema.sql": both, "db/1_a.up.sql": TABLE, "db/2_b.up.sql": "alter table t drop a"})
    assert found(cli, "db", "--dump", "schema.sql") == [("2_b.up.sql", 1, "a")]


def test_a_file_that_fails_takes_its_own_changes_with_it(pinned, cli):
    pinned(TABLE)
    write({"V1__a.sql": "alter table t drop a", "V2__b.sql": "alter table t drop b; select nope"})
    report = cli.json("check-migration", "V2__b.sql", "V1__a.sql", code=1)
    assert [finding["column"] for finding in report["findings"]] == ["a"]


@pytest.mark.parametrize("script", [ALEMBIC, DJANGO], ids=["Alembic", "Django"])
def test_a_generators_output_is_taken_from_standard_input(script, pinned):
    pinned(f"{TABLE} create table alembic_version(version_num text)")
    command = [sys.executable, "-m", "backstay", "check-migration", "-", "--json"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["file"], finding["line"]) == (1, "stdin", 5)
    empty = subprocess.run(command, input="\n", capture_output=True, text=True)
    assert empty.returncode == 2 and "is empty" in empty.stderr


@pytest.mark.parametrize(("start", "end"), [("\ufeff", "\r\n"), ("", "\r")])
def test_line_ends_and_a_byte_order_mark_change_nothing(start, end, pinned, cli):
    pinned(TABLE)
    lines = ["--MIGRATE:UP", "", "ALTER TABLE T DROP A;", "-- migrate:down ", "drop table t;"]
    write({"db/1_X.SQL": start + end.join(lines)})
    assert found(cli, "db") == [("1_X.SQL", 3, "a")]


@pytest.mark.parametrize(
    ("files", "arguments", "cause"),
    [
        ({}, ["nope.sql"], "Cannot read nope.sql"),
        ({"db/1.py": ""}, ["db"], "alembic upgrade"),
        ({"x.sql": "select 1".encode("utf-16")}, ["x.sql"], "UTF-8"),
        ({"x.sql": " " * 10_000_001}, ["x.sql"], "limit"),
        ({}, ["m.sql", "--after", "head"], "takes a version"),
        ({}, ["m.sql", "--placeholder", "a"], "NAME=VALUE"),
        ({"schema.sql": b"PGDMP\x01\x0e\x00"}, ["m.sql"], "pg_dump --schema-only"),
        ({"schema.sql": ""}, ["m.sql"], "no table"),
        ({"db/sqitch.conf": "", "db/deploy/a.sql": ""}, ["db"], "no sqitch.plan"),
        ({"db/sqitch.plan": "a\nb", "db/deploy/a.sql": ""}, ["db"], "lists b, which has no"),
        ({"db/sqitch.plan": "a", "db/deploy/a.sql": ""}, ["db", "--after", "1"], "@tag"),
        ({"map.json": "{}"}, ["m.sql", "--map", "map.json"], "export-map"),
    ],
)
def test_wrong_input_names_its_cause(files, arguments, cause, cli):
    write({"schema.sql": TABLE, "m.sql": "select 1"} | files)
    assert cause in cli.json("check-migration", *arguments, "--dump", "schema.sql", code=2)["error"]


SQITCH = {
    "db/sqitch.plan": """%syntax-version=1.0.0
%project=shop

tables 2026-01-05T10:00:00Z Ana <ana@example.com> # The first ones.
views/spend [tables] 2026-01-06T10:00:00Z Ana <ana@example.com>
@v1.0 2026-01-07T10:00:00Z Ana <ana@example.com> # Release.

# Out of the order of the alphabet.
+rename [tables] 2026-02-01T10:00:00Z Ana <ana@example.com>
views/spend [views/spend@v1.0] 2026-02-02T10:00:00Z Ana <ana@example.com>
""",
    "db/deploy/tables.sql": TABLE,
    "db/deploy/views/spend@v1.0.sql": "create view spend as select b from t;",
    "db/deploy/rename.sql": "BEGIN;\nalter table t rename a to x;\nCOMMIT;",
    "db/deploy/views/spend.sql": "create or replace view spend as select b, x from t;",
    "db/deploy/draft.sql": "drop table t cascade;",
    "db/revert/rename.sql": "alter table t rename x to a;",
    "db/verify/rename.sql": "select 1/count(*) from t;",
}


def pending(*paths, after=None):
    migrations, _ = read_proposal(list(map(Path, paths)), {}, after).pending({})
    return [each.file for each in migrations]


def test_sqitch_deploys_what_its_registry_lacks_and_never_reverts(pinned, cli):
    pinned(f"""{TABLE} create view spend as select b from t; create schema sqitch;
        create table sqitch.changes(project text, change text); insert into sqitch.changes
        values ('shop', 'tables'), ('shop', 'views/spend'), ('other', 'rename')""")
    write(SQITCH)
    report = cli.json("check-migration", "db", code=1)
    assert report["files"] == ["db/deploy/rename.sql", "db/deploy/views/spend.sql"]
    assert (report["findings"][0]["kind"], report["findings"][0]["line"]) == ("column_renamed", 2)
    assert any("not in Sqitch's plan: db/deploy/draft.sql" in note for note in report["notes"])


def test_sqitchs_plan_gives_the_order_however_the_files_are_named():
    write(SQITCH)
    names = "tables", "views/spend@v1.0", "rename", "views/spend"
    planned = [f"db/deploy/{name}.sql" for name in names]
    scripts = sorted(name for name in SQITCH if name.endswith(".sql"))
    assert pending("db") == pending(".") == pending("db/deploy") == pending(*scripts) == planned
    assert pending("db", after="@v1.0") == planned[2:]
    assert pending("db", after="rename") == planned[3:]


@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("1_x-up.sql", "1_x-down.sql"),
        ("1_x.sql", "1_x_rollback.sql"),
        ("1_x.sql", "1_x.rollback.sql"),
        ("001.do.x.sql", "001.undo.x.sql"),
        ("up/1_x.sql", "down/1_x.sql"),
        ("deploy/1_x.sql", "revert/1_x.sql"),
    ],
)
def test_no_tools_down_file_runs(up, down):
    write(dict.fromkeys([f"db/{up}", f"db/{down}", "db/2_scale_down.sql"], "select 1"))
    assert pending("db") == [f"db/{up}", "db/2_scale_down.sql"]
    assert pending(f"db/{down}", f"db/{up}") == [f"db/{up}"]


@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("-- Up Migration", "-- Down Migration"),
        ("# --- !Ups", "# --- !Downs"),
        ("-- !Ups", "-- !Downs"),
        ("-- // Rename", "-- //@UNDO"),
        ("", "---- create above / drop below ----"),
    ],
)
def test_no_tools_down_section_runs(up, down):
    write({"1.sql": f"{up}\nselect 1;\n{down}\nselect 2;"})
    (migration,) = read_proposal([Path("1.sql")], {}).migrations
    assert [(each.place.line, each.text) for each in migration.statements] == [(2, "select 1")]


def test_an_empty_migration_passes_with_a_note(cli):
    files = {"1.sql": "", "2.sql": "-- later\n;", "3.sql": "-- migrate:up\n-- migrate:down\nend;"}
    write(files | {"schema.sql": TABLE})
    notes = cli.json("check-migration", *files, "--dump", "schema.sql", code=0)["notes"]
    assert notes[-3:] == [f"{name} has no statement to run." for name in files]
