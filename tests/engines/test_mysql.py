"""MySQL at the level live, on a real server."""

import random
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import contracts, pipeline
from tests.support.engines import OnMySql, configure, new_schema
from tests.support.tables import day


@pytest.fixture
def shop(mysql, cli):
    made = OnMySql(mysql, new_schema())
    configure(cli, made)
    contracts.write("owners.yaml", "orders: {owner: ana}")
    return made


def pin(shop, cli, script):
    shop.run(script)
    cli.json("pin", "--source", "lake", code=0)


def drift(cli):
    return {(f["column"], f["kind"], f["severity"]) for f in cli.json("scan")["findings"]}


def broken(cli, code=1):
    """By column and kind: how many rows break the rule."""
    (report,) = cli.json("watchdog", code=code)["contracts"]
    assert report["unchecked"] == []
    return {(each["column"], each["kind"]): each["rows"] for each in report["violations"]}


def valid(*values):
    listed = ", ".join(f'"{value}"' for value in values)
    return (
        f"quality: [{{metric: invalidValues, mustBe: 0, arguments: {{validValues: [{listed}]}}}}]"
    )


def test_signedness_is_drift_and_a_display_width_is_not(shop, cli):
    pin(
        shop,
        cli,
        "create table t (a int(11), b int, c int unsigned, d tinyint(1), e int(5) zerofill)",
    )
    shop.run(
        "alter table t modify a int(4), modify b int unsigned, modify c bigint, "
        "modify d tinyint(4), modify e int(9) unsigned"
    )
    assert drift(cli) == {("b", "type_changed", "high"), ("c", "type_changed", "low")}


def test_enums_collations_defaults_and_keys(shop, cli):
    pin(
        shop,
        cli,
        "create table t (id int primary key, a enum('x','it''s'), b enum('x','y'), "
        "c varchar(9) collate utf8mb4_bin, d int default 1, e int, unique key one (e))",
    )
    shop.run(
        "alter table t modify a enum('x','it''s','z'), modify b enum('x'), drop key one, "
        "modify c varchar(9) collate utf8mb4_0900_ai_ci, alter d set default 2"
    )
    assert drift(cli) == {
        ("a", "enum_changed", "medium"),
        ("b", "enum_changed", "high"),
        ("c", "collation_changed", "medium"),
        ("d", "default_changed", "medium"),
        (None, "constraint_dropped", "high"),
    }


def test_another_letter_case_is_a_rename_and_another_name_is_possibly_one(shop, cli):
    pin(shop, cli, "create table t (Amount int, total double); create table T (other int)")
    shop.run("alter table t rename column Amount to amount, rename column total to gross")
    found = {f["column"]: (f["kind"], f["note"]) for f in cli.json("scan")["findings"]}
    assert found == {
        "Amount": ("column_renamed", None),
        "total": ("column_dropped", "it was possibly renamed to gross"),
        "gross": ("column_added", "it is possibly the new name of total"),
    }
    shop.run("drop table t")
    assert cli.findings() == [("table_dropped", "t", None)]


def test_a_contract_finds_its_table_and_columns_in_another_letter_case(shop, cli):
    shop.run("create table Orders (Amount int); insert into Orders values (null)")
    contracts.contract("{name: amount, required: true}", table="orders")
    assert broken(cli) == {("amount", "null_values"): 1}


def test_zero_dates_count_as_null(shop, cli):
    shop.run(
        "create table t (a date not null, b datetime not null); insert into t values "
        "('0000-00-00', '0000-00-00 00:00:00'), ('2026-00-00', '2026-01-01'), ('2026-01-01', now())"
    )
    early = "logicalType: date, logicalTypeOptions: {minimum: '2020-01-01'}"
    contracts.contract(f"{{name: a, required: true, {early}}}", "{name: b, required: true}")
    assert broken(cli) == {("a", "null_values"): 2, ("b", "null_values"): 1}


@pytest.mark.parametrize("collation", ["utf8mb4_0900_ai_ci", "latin1_swedish_ci", "utf8mb4_bin"])
def test_text_is_compared_exactly_in_any_collation(shop, cli, collation):
    shop.run(
        f"create table t (a varchar(9) collate {collation}, b enum('x','Y') collate {collation});"
        "insert into t values ('a', 'x'), ('A', 'Y'), ('á', 'x'), ('a ', 'wrong')"
    )
    contracts.contract(
        f"{{name: a, unique: true, {valid('a', '💥')}}}", f"{{name: b, {valid('x', 'y')}}}"
    )
    assert broken(cli) == {("a", "invalid_values"): 3, ("b", "invalid_values"): 2}


def test_unsigned_padded_and_boolean_integers_keep_their_values(shop, cli):
    shop.run(
        "create table t (a bigint unsigned, b int(5) zerofill, c boolean, d bit(8), e int);"
        "insert into t values (18446744073709551615, 42, 1, 5, 0), "
        "(18446744073709551614, 7, 2, 6, 1)"
    )
    contracts.contract(
        f"{{name: a, physicalType: bigint unsigned, {valid(2**64 - 1)}}}",
        "{name: b, physicalType: int, logicalType: string, logicalTypeOptions: {maxLength: 1}}",
        f"{{name: c, logicalType: boolean, {valid('true', 'false')}}}",
        f"{{name: d, {valid(5)}}}",
        "{name: e, required: true}",
        rest=contracts.custom(nullEquivalents="[N/A]"),  # MySQL would read it as 0.
    )
    assert broken(cli) == {
        ("a", "invalid_values"): 1,
        ("b", "type_mismatch"): None,
        ("b", "invalid_values"): 1,
        ("c", "invalid_values"): 1,
        ("d", "invalid_values"): 1,
    }


def test_names_and_values_stay_text(shop, cli):
    shop.run(
        "create table t (`a``b\"; --` text); insert into t values ('\\\\'' or 1=1 -- '), ('x')"
    )
    rule = valid("\\\\' or 1=1 -- ")
    contracts.contract(f"{{name: 'a`b\"; --', {rule}}}")
    assert broken(cli) == {('a`b"; --', "invalid_values"): 1}


def test_what_the_user_may_not_read_is_unchecked_and_not_dropped(shop, cli, mysql):
    user = f"u{shop.schema}"
    shop.run(
        "create table t (a int, b int); create table u (a int); create table v (a int);"
        f"create user {user} identified by 'p@ss/word';"
        + "".join(f"grant select on {table} to {user};" for table in "tuv")
    )
    configure(cli, shop, url=mysql.url(shop.schema, user, "p%40ss%2Fword"))
    assert cli.json("pin", "--source", "lake", code=0)["tables"] == 3
    shop.run(
        f"revoke select on t from {user}; grant select (a) on t to {user};"
        f"revoke select on u from {user}"
    )
    found = cli.json("scan", code=3)
    assert [each["table"] for each in found["unchecked"]] == ["t", "u"] and not found["findings"]

    configure(cli, shop, url=mysql.url(shop.schema, user, "wrong-secret"))
    refused = cli("scan")
    assert (
        refused.code == 3 and "Access denied" in refused.out and "wrong-secret" not in refused.out
    )


def test_a_query_past_its_time_is_ended_on_the_server(shop, cli):
    shop.run(
        "create table t (a int); insert into t values " + ",".join(f"({n})" for n in range(200))
    )
    slow = "select sum(w.a * x.a * y.a * z.a) from {object} w, {object} x, {object} y, {object} z"
    contracts.contract(
        "{name: a}", on_table=f"quality: [{{type: sql, query: '{slow}', mustBe: 0}}]"
    )
    cli.configure("contracts", timeout_seconds=0.5)
    configure(cli, shop, max_scan_gigabytes=1e6)
    assert "the limit of 0.5 s was reached" in cli("watchdog").out
    running = (
        "select 1 from information_schema.processlist where db = database() and info like '%w.a%'"
    )
    assert shop.run(running + " and id <> connection_id()") == []


def test_a_check_past_the_cap_is_not_run(shop, cli):
    shop.run("create table t (a int, b char(200))")
    shop.append("t", [(n, "x" * 200) for n in range(5000)])
    shop.run("analyze table t")
    contracts.contract("{name: a, required: true}")
    assert broken(cli, code=0) == {}
    configure(cli, shop, max_scan_gigabytes=0.0001)
    outcome = cli("watchdog")
    assert outcome.code != 0 and "more than max_scan_gigabytes allows" in outcome.out + outcome.err


def test_the_cap_knows_how_wide_the_rows_behind_a_view_are(shop, cli):
    shop.run("create table wide (a int, b text); create view u as select * from wide")
    shop.append("wide", [(n, "x" * 4000) for n in range(1000)])
    shop.run("analyze table wide; create view t as select * from u")
    contracts.contract("{name: b, required: true}")
    configure(cli, shop, max_scan_gigabytes=0.001)
    assert "more than max_scan_gigabytes allows" in cli("watchdog").out


@pytest.mark.parametrize(
    ("figure", "named"),
    [
        ("max(d) - min(d)", "MAX(d) - MIN(d)"),
        ("stddev(a)", "STDDEV(a)"),
        ("max(greatest(a, 1))", "GREATEST(a, 1)"),
        ("max(extract(dow from d))", "EXTRACT(DOW FROM d)"),
        ("count(isfinite())", "ISFINITE()"),
        ("count(*) filter (where (a, a) = (1, 2, 3))", "(a, a)"),
        ("max(a) filter (where a > 0) over ()", "MAX(a) FILTER(WHERE a > 0) OVER ()"),
    ],
)
def test_a_rule_that_might_mean_something_else_is_unchecked(shop, cli, figure, named):
    shop.run("create table t (a int, d date)")
    rule = f"{{type: sql, query: 'select {figure} from {{object}}', mustBe: 0}}"
    contracts.contract("{name: a}", on_table=f"quality: [{rule}]")
    outcome = cli("watchdog")
    assert outcome.code == 3
    assert f"{named} may mean something else on MySQL" in " ".join(outcome.out.split())


def test_a_floats_scale_is_part_of_its_type(shop, cli):
    pin(shop, cli, "create table t (a double(8,4))")
    shop.run("alter table t modify a double(8,0)")
    assert [each[:2] for each in drift(cli)] == [("a", "type_changed")]


@pytest.mark.parametrize(
    ("was", "values", "read", "hazards"),
    [
        ("decimal(6,2)", [1.5, 9999.999, 1234.5601], [1.5, None, 1234.56], [1, 1]),
        ("int", [7, 2**31, 1000000.25], [7, None, 1000000], [1, 1]),
    ],
)
def test_a_value_that_the_old_type_cannot_hold_is_counted(shop, cli, was, values, read, hazards):
    pin(shop, cli, f"create table t (a {was})")
    shop.run("alter table t modify a varchar(30)")
    shop.append("t", [(str(each),) for each in values])
    (plan,) = cli.json("plan", code=1)["plans"]
    assert [each["rows"] for each in plan["hazards"]] == hazards
    subprocess.run(["git", "apply"], input=cli("export", plan["id"]).out, text=True, check=True)
    shop.run(Path(f"{shop.schema}.t_compat.sql").read_text())
    assert [a and float(a) for (a,) in shop.run("select a from t_compat")] == read


def test_a_locked_table_is_not_waited_for(shop, cli, mysql):
    pin(shop, cli, "create table t (a int)")
    with closing(mysql.connect(shop.schema)) as link, link.cursor() as cursor:
        cursor.execute("lock tables t write")
        assert "holds a lock" in cli.json("scan", code=3)["unchecked"][0]["reason"]


def test_a_zone_that_the_server_lacks_is_an_error_and_not_a_null(shop, cli):
    shop.run("create table t (at datetime); insert into t values (now())")
    contracts.contract(
        "{name: at}", rest="slaProperties: [{property: latency, value: 1, unit: d, element: t.at}]"
    )
    configure(cli, shop, time_zone="Asia/Tokyo")
    outcome = cli("watchdog")
    assert outcome.code != 0 and "mysql_tzinfo_to_sql" in outcome.out


def test_a_draft_holds_on_its_own_table(shop, cli):
    shop.run(
        "create table t (id int unsigned primary key, a enum('x','y') not null, b datetime(3), "
        "c decimal(5,2) unique, d boolean, e json);"
        "insert into t values (1, 'x', now(), 1, 1, '{}')"
    )
    contracts.write("orders.yaml", cli("contract", "draft", "t").out.replace("draft\n", "active\n"))
    contracts.write("owners.yaml", "t: {owner: ana}")
    (report,) = cli.json("watchdog", code=0)["contracts"]
    assert report["rules"] > 12 and report["violations"] == report["unchecked"] == []


def test_what_only_postgres_can_do_is_refused(shop, cli):
    Path("one.sql").write_text("alter table t drop a;")
    refused = cli("check-migration", "one.sql")
    assert refused.code == 2 and "only on PostgreSQL" in refused.err
    configure(cli, shop, repair_url="mysql://root@127.0.0.1/x")
    assert "repair_url is only for PostgreSQL" in cli("scan").err


@pytest.fixture
def protected(shop, cli):
    """A model on a view, two hops above the table that its amount comes from."""
    chance = random.Random(0)
    columns = {"id": "integer", "loaded_at": "zoned", "client": "text", "total": "double"}
    rows = [
        (
            n,
            day(1 + n % 30, 6 + n // 30 % 3 * 6),
            chance.choice(["ios-9", "web-2", "android-4"]),
            round(chance.uniform(10, 100), 2),
        )
        for n in range(9000)
    ]
    shop.create("charges", columns, rows)
    shop.run(
        "create view staged as select id, loaded_at, total as charged from charges;"
        "create view features as select id, loaded_at, charged as amount from staged"
    )
    with pipeline.Rule() as server:
        pipeline.protect(cli, server.url, "features", "amount")
        yield server


def test_a_change_of_unit_is_measured_traced_and_corrected_by_a_patch(shop, protected, cli, model):
    assert cli.json("sense", code=0)["findings"] == []
    since = pipeline.since().replace(tzinfo=None)
    shop.run("create table was as select * from charges")
    shop.run(
        f"update charges set total = total * 100 where loaded_at >= '{since}' and client = 'ios-9'"
    )
    origin = pipeline.worst_origin(cli)
    assert pipeline.place(origin) == f"{shop.schema}.charges.total"
    assert origin["segment"] == {"client": "ios-9"}
    assert cli.respond()["status"] == "reviewed"

    (refused,) = cli.json("plan", "--strategy", "contain", code=1)["plans"]
    assert refused["status"] == "manual"
    (plan,) = cli.json("plan", "--strategy", "adapt", code=1)["plans"]
    ((changed,),) = shop.run(
        "select count(*) from charges c join was using (id) where c.total <> was.total"
    )
    assert [(each["kind"], each["rows"]) for each in plan["hazards"]] == [
        ("inferred_correction", changed)
    ]
    cli.json("apply", plan["id"], "--yes", "--accept", "inferred_correction", code=0)
    subprocess.run(["git", "apply", f".backstay/patches/{plan['id']}.patch"], check=True)
    shop.run(Path(f"{shop.schema}.charges_compat.sql").read_text())
    wrong = "select 1 from charges_compat c join was using (id) where c.total <> was.total"
    for zone in ("+00:00", "+13:00", "-12:00"):
        assert shop.run(f"set time_zone = '{zone}'; {wrong}") == []


def test_the_patch_for_a_retype_reads_bad_text_as_null(shop, protected, cli):
    shop.run(
        "alter table charges modify total varchar(20);update charges set total = 'N/A' where id < 3"
    )
    (plan,) = cli.json("plan", code=1)["plans"]
    assert [(each["kind"], each["rows"]) for each in plan["hazards"]] == [("reads_as_null", 3)]
    Path("fix.patch").write_text(cli("export", plan["id"]).out)
    subprocess.run(["git", "apply", "fix.patch"], check=True)
    shop.run(Path(f"{shop.schema}.charges_compat.sql").read_text())
    assert shop.run("select count(*), count(total), max(total) > 99 from charges_compat") == [
        (9000, 8997, 1)
    ]

    shop.run("alter table charges add more int")
    assert not cli.json("apply", plan["id"], "--yes", "--accept", "reads_as_null", code=1)[
        "applied"
    ]


def test_a_steady_stream_gives_its_first_changed_row_and_no_patch_once_those_are_gone(
    shop, protected, cli
):
    changed = f"loaded_at >= '{pipeline.since().replace(tzinfo=None)}' and client = 'ios-9'"
    shop.run("update charges set loaded_at = loaded_at + interval id second")
    shop.run(f"update charges set total = total * 100 where {changed}")
    ((first,),) = shop.run(f"select min(loaded_at) from charges where {changed}")
    assert pipeline.worst_origin(cli)["since"] == f"{first.isoformat()}Z"
    shop.run("update charges set client = 'ios-10' where client = 'ios-9'")
    (plan,) = cli.json("plan", "--strategy", "adapt", code=1)["plans"]
    assert plan["status"] == "manual" and "shows the change" in str(plan)
