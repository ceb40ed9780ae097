"""One behaviour on every back end, and then what is particular to each."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet
from pyiceberg.types import LongType

from backstay.checks.quarantine import UnverifiedError, require_balance
from backstay.domain.quarantine import RowTotals, quarantine_table_of
from backstay.domain.schema import TableName
from backstay.tools.store.quarantined_rows import Quarantines
from tests.support import back_ends, workspace
from tests.support.contracts import custom
from tests.support.tables import day

NAN = float("nan")
MOVE = custom(move="quarantine")
POSITIVE = f"{{name: amount, logicalType: number, logicalTypeOptions: {{maximum: 100}}, {MOVE}}}"
KEY = f"{{name: id, unique: true, {MOVE}}}"
ROWS = [
    (1, 0.1, "north", day(3)),
    (2, 1e300, "north", day(3)),
    (3, None, "it's \\ {odd} %s", day(2)),
    (4, 250.5, "south", day(2)),
    (5, -0.0, None, day(1)),
    (6, 0.30000000000000004, "south", None),
]
every_back_end = back_ends("postgres", "iceberg", "rest")


class Killed(BaseException):
    """Stands for the end of the process: nothing of Backstay's handles it."""


def planned(cli):
    cli.json("watchdog", code=1)
    (plan,) = cli.json("plan", code=1)["plans"]
    return plan


def quarantined(cli, tables, rows=ROWS):
    tables.append(rows)
    tables.govern(POSITIVE)
    plan = planned(cli)
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "resolved"
    return plan["id"]


def number_of(cli, batch, row_id):
    rows = cli.json("quarantine", "show", batch, code=0)["held_rows"]
    return next(str(row["number"]) for row in rows if row["values"]["id"] == str(row_id))


def _listed(numbers):
    spans = (part.split("-") for part in numbers.split(","))
    return [n for span in spans for n in range(int(span[0]), int(span[-1]) + 1)]


def review(cli, verb, batch, *options, code=0):
    return cli.json("quarantine", verb, batch, "--reason", "Seen.", "--yes", *options, code=code)


@every_back_end
def test_rows_that_break_a_rule_move_with_their_labels_and_come_back_exactly(tables, cli):
    tables.append([*ROWS, (7, NAN, "north", day(1))])
    tables.govern(POSITIVE)
    before, plan = tables.rows(), planned(cli)
    assert (plan["playbooks"], plan["status"]) == (["quarantine_rows"], "ready")
    assert (plan["quarantine"]["rows"], plan["quarantine"]["total"]) == (3, 7)
    assert tables.rows() == before

    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "resolved"
    assert (tables.ids(), tables.ids("t_quarantine")) == ([1, 3, 5, 6], [2, 4, 7])
    for row in tables.read("t_quarantine"):
        labels = row["backstay_batch"], row["backstay_reason"], row["backstay_detector"]
        assert labels == (plan["id"], "out of range of amount", "out_of_range")
        assert day(1) < row["backstay_at"]
    assert not cli.json("apply", plan["id"], "--yes", code=1)["applied"]

    assert cli.json("undo", plan["id"], "--yes", code=0)["case"]["status"] == "escalated"
    assert (tables.rows(), tables.read("t_quarantine")) == (before, [])
    assert cli.json("quarantine", "--all", code=0)["batches"][0]["status"] == "reinstated"


@pytest.mark.parametrize(
    ("properties", "playbook", "kept"),
    [
        ({"keep": "at"}, "quarantine_duplicates", 10),
        ({"keep": "[amount DESC]"}, "quarantine_duplicates", 30),
        ({"supersededBy": "AT"}, "supersede_corrections", 20),
    ],
)
def test_one_row_of_a_key_stays_by_the_declared_order(tables, cli, properties, playbook, kept):
    tables.append([(1, 30, "a", day(2)), (1, 10, "b", day(3)), (2, 5, "a", day(1))])
    tables.append([(1, 20, "a", day(1)), (None, 1, "a", day(1)), (None, 2, "a", day(1))])
    tables.govern(KEY, **properties)
    plan = planned(cli)
    assert plan["playbooks"] == [playbook]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert sorted(row["amount"] for row in tables.read("t")) == sorted([1, 2, 5, kept])


def test_of_identical_copies_exactly_one_stays(tables, cli):
    tables.append([ROWS[0]] * 3)
    tables.govern(KEY, keep="at")
    cli.json("apply", planned(cli)["id"], "--yes", code=0)
    assert (tables.ids(), tables.ids("t_quarantine")) == ([1], [1, 1])


def test_a_bad_row_is_never_the_duplicate_that_stays(tables, cli):
    tables.append([(1, 999, "a", day(3)), (1, 10, "a", day(2)), (1, 20, "a", day(1))])
    tables.govern(KEY, POSITIVE, keep="at")
    plan = planned(cli)
    assert plan["playbooks"] == ["quarantine_rows", "quarantine_duplicates"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert [row["amount"] for row in tables.read("t")] == [10]


def test_duplicates_with_no_declared_order_get_no_plan(tables, cli):
    tables.append([ROWS[0]] * 2)
    tables.govern(KEY)
    cli.json("watchdog", code=1)
    assert cli.json("plan", code=0)["plans"] == []


@every_back_end
def test_if_the_goal_would_still_be_missed_nothing_is_published_and_the_case_escalates(tables, cli):
    tables.append([(1, 1, "a", day(2)), (1, 2, "a", day(1)), (1, 3, "a", day(1))])
    tables.govern(KEY, supersededBy="at")
    before = tables.rows()
    refusal = cli.json("apply", planned(cli)["id"], "--yes", code=1)
    assert "failed verification" in refusal["reason"]
    assert (tables.rows(), tables.read("t_quarantine")) == (before, [])
    assert cli.json("cases", "list")["cases"][0]["status"] == "escalated"
    assert cli.json("quarantine", "--all")["batches"] == []


def test_an_approval_does_not_cover_more_rows_than_were_counted(tables, cli):
    tables.append(ROWS)
    tables.govern(POSITIVE)
    plan = planned(cli)
    cli.json("approve", plan["id"], code=0)
    tables.append([(9, 500, "north", day(1))])
    assert "the approval is for 2" in cli.json("apply", plan["id"], code=1)["reason"]
    again = planned(cli)
    assert (again["quarantine"]["rows"], again["stage"]) == (3, "proposed")


def test_a_partition_moves_once_a_person_confirms_and_accepts_its_protection(tables, cli):
    tables.append(ROWS)
    tables.govern(protectedPartitions="[{column: region, value: south}]")
    add = ("quarantine", "add", "raw.t", "--reason", "Bad feed.", "--partition")
    assert "2 of 6 rows" in cli.json(*add, "region=north", code=1)["error"]
    assert "protected_partition" in cli.json(*add, "region=south", "--yes", code=1)["error"]
    assert "no column" in cli.json(*add, "zone=south", "--yes", code=2)["error"]
    assert len(tables.ids()) == 6
    cli.json(*add, "region=south", "--yes", "--accept", "protected_partition", code=0)
    cli.json(*add, f"REGION={ROWS[2][2]}", "--yes", code=0)
    assert (tables.ids(), tables.ids("t_quarantine")) == ([1, 2, 5], [3, 4, 6])


def test_the_tier_observe_moves_nothing(tables, cli):
    batch = quarantined(cli, tables)
    cli.configure(tables.section, tier="observe")
    assert "observe" in review(cli, "reinstate", batch, code=1)["error"]
    assert "observe" in review(cli, "dispose", batch, "--yes", code=1)["error"]
    assert tables.ids("t_quarantine") == [2, 4]


@every_back_end
def test_a_batch_ends_reinstated_corrected_or_disposed_of_on_record(tables, cli):
    batch = quarantined(cli, tables, [*ROWS, (7, 700, "a", day(1)), (8, 800, "a", day(1))])
    Path("fix.sql").write_bytes(
        b"\xef\xbb\xbf-- Cents.\r\nupdate T set amount = amount / 100;\r\n\r\n"
    )
    review(cli, "reinstate", batch, "--rows", number_of(cli, batch, 4), "--by", "ana")
    cents = f"{number_of(cli, batch, 7)}, {number_of(cli, batch, 8)}"
    review(cli, "reinstate", batch, "--rows", cents, "--sql", "fix.sql")
    assert "has 0 of the" in review(cli, "reinstate", batch, "--rows", cents, code=1)["error"]
    for verb in ("reinstate", "dispose"):
        assert "--yes" in cli.json("quarantine", verb, batch, "--reason", "Seen.", code=1)["error"]
    ended = review(cli, "dispose", batch)

    amounts = {row["id"]: row["amount"] for row in tables.read("t")}
    assert (amounts[1], amounts[4], amounts[7], amounts[8]) == (0.1, 250.5, 7, 8)
    assert (tables.read("t_quarantine"), ended["status"], ended["held"]) == ([], "corrected", 0)
    history = [(each["action"], each["rows"]) for each in ended["history"]]
    assert history == [("quarantined", 4), ("reinstated", 1), ("corrected", 2), ("disposed of", 1)]
    assert ended["history"][1]["actor"] == "ana"
    assert sorted(n for each in ended["history"][1:] for n in _listed(each["numbers"])) == [
        1,
        2,
        3,
        4,
    ]
    assert "amount / 100" in ended["history"][2]["correction"]
    assert "already" in review(cli, "reinstate", batch, code=1)["error"]


def test_the_record_says_which_rows_went_where_also_when_all_were_chosen(tables, cli):
    batch = quarantined(cli, tables, [(n, 500, "a", day(1)) for n in range(9)])
    assert (
        review(cli, "dispose", batch, "--rows", "3,4,7", "--by", "ana")["held_numbers"]
        == "1-2,5-6,8-9"
    )
    ended = review(cli, "reinstate", batch)
    assert [each["numbers"] for each in ended["history"]] == ["1-9", "3-4,7", "1-2,5-6,8-9"]
    shown = " ".join(cli("quarantine", "show", batch).out.split())
    assert "3 rows disposed of by ana (rows 3-4,7): Seen." in shown
    assert "(rows 1-2,5-6,8-9): Seen." in shown
    assert [each.numbers for each in workspace().store.quarantined_rows.get(batch).transfers] == [
        None
    ] * 3


def test_a_correction_must_match_every_row_that_it_is_to_correct(tables, cli):
    batch = quarantined(cli, tables)
    for script, cause in [
        ("update t set amount = 1 where id = 99", "matches none"),
        ("update t set amount = 1 where id = 4 -- Cents.", "only 1 of the 2 chosen rows"),
        (
            "update t set amount = 1 where id = 4; update t set id = 4 where id = 4",
            f"matches: {number_of(cli, batch, 4)}.",
        ),
    ]:
        Path("fix.sql").write_text(script)
        assert cause in review(cli, "reinstate", batch, "--sql", "fix.sql", code=1)["error"]
    assert tables.ids("t_quarantine") == [2, 4]
    Path("fix.sql").write_text(
        "update t as a set amount = b.id from t as b where b.id = 4 and a.id = 2;"
        "update t set amount = 1 where id = 4 returning id;"
    )
    assert review(cli, "reinstate", batch, "--sql", "fix.sql")["history"][-1]["rows"] == 2
    assert [row["amount"] for row in sorted(tables.read("t"), key=lambda row: row["id"])][
        1:4:2
    ] == [4, 1]


def test_a_correction_touches_only_its_copy_and_all_of_it_or_none(tables, cli):
    batch = quarantined(cli, tables)
    before = tables.rows()
    for script, code, cause in [
        ("update raw.t set amount = 0", 2, "with no schema"),
        ("delete from t", 2, "plain UPDATE"),
        ("update t set amount = 1; commit", 2, "plain UPDATE"),
        ("with d as (delete from raw.t returning 1) update t set amount = 1", 2, "plain UPDATE"),
        ('update t set "BACKSTAY_ROW" = 1', 2, "may not set"),
        ("update t set region = set_config('a.b', 'c', false)", 2, "may not call"),
        ("-- nothing", 2, "no statement"),
        ("update t set amount = 1; update t set amount = cast(region as float8)", 1, "refused"),
    ]:
        Path("fix.sql").write_text(script)
        assert cause in review(cli, "reinstate", batch, "--sql", "fix.sql", code=code)["error"]
    assert (tables.rows(), tables.ids("t_quarantine")) == (before, [2, 4])


def test_rows_come_back_into_a_column_that_was_renamed_meanwhile(tables, cli):
    batch = quarantined(cli, tables)
    tables.rename("amount", "total")
    review(cli, "reinstate", batch)
    assert {row["id"]: row["total"] for row in tables.read("t")}[4] == 250.5


def test_an_overdue_batch_alerts_its_owner_once(tables, cli, people):
    batch = quarantined(cli, tables)
    assert cli.json("sense", code=0)["overdue"] == []
    quarantined_rows = workspace().store.quarantined_rows
    held = quarantined_rows.get(batch)
    assert held.review_by - held.at == timedelta(days=7)
    quarantined_rows.save(replace(held, review_by=day(1)))
    for _ in range(2):
        assert [each["id"] for each in cli.json("sense", code=1)["overdue"]] == [batch]
    assert people.told().count(("ana", "Overdue")) == 1


@every_back_end
@pytest.mark.parametrize("verb", ["quarantine", "reinstate"])
@pytest.mark.parametrize("saves", [2, 3], ids=["before publishing", "after publishing"])
def test_a_crash_loses_no_row_and_doubles_none(tables, cli, monkeypatch, verb, saves):
    if verb == "reinstate":
        command = (
            "quarantine",
            "reinstate",
            quarantined(cli, tables),
            "--reason",
            "Fine.",
            "--yes",
        )
    else:
        tables.append(ROWS)
        tables.govern(POSITIVE)
        command = ("apply", planned(cli)["id"], "--yes")
    save, calls = Quarantines.save, []

    def dying(self, quarantined):
        calls.append(quarantined)
        if len(calls) < 3:
            save(self, quarantined)
        if len(calls) == saves:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Quarantines, "save", dying)
        cli(*command)

    cli.json("quarantine", code=0)
    is_held = (verb == "quarantine") == (saves == 3)
    expected = ([1, 3, 5, 6], [2, 4]) if is_held else ([1, 2, 3, 4, 5, 6], [])
    assert (tables.ids(), tables.ids("t_quarantine")) == expected
    cli(*command)
    assert tables.ids("t_quarantine") == ([2, 4] if verb == "quarantine" else [])
    assert sorted(tables.ids() + tables.ids("t_quarantine")) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("kept", "moved", "cause"),
    [
        (RowTotals(7, {"a": Decimal(7)}), RowTotals(2, {"a": Decimal(3)}), "do not add up to 10"),
        (
            RowTotals(9, {"a": Decimal(9)}),
            RowTotals(1, {"a": Decimal(1)}),
            "2 rows should have moved",
        ),
        (
            RowTotals(8, {"a": Decimal(8)}),
            RowTotals(2, {"a": Decimal("2." + "0" * 40 + "1")}),
            "total of a",
        ),
    ],
)
def test_counts_and_totals_must_balance_exactly(kept, moved, cause):
    with pytest.raises(UnverifiedError, match=cause):
        require_balance(RowTotals(10, {"a": Decimal(10)}), kept, moved, 2)


def test_long_names_get_quarantine_tables_of_their_own():
    one, other = (quarantine_table_of(TableName("s", "é" * 30 + end)).name for end in "ab")
    assert one != other
    assert len(one.encode()) <= 63


@back_ends("postgres")
@pytest.mark.parametrize("action", ["cascade", "set null", "no action"])
def test_no_child_row_vanishes(tables, cli, database, action):
    tables.append(ROWS)
    tables.govern(POSITIVE)
    database.run(
        f"""set role etl; alter table raw.t add primary key (id);
        create table raw.child (t bigint references raw.t on delete {action});
        grant select on raw.child to monitor; insert into raw.child values (1);"""
    )
    plan = planned(cli)
    database.run("insert into raw.child values (4), (4)")
    assert "child_rows (2 rows)" in cli.json("apply", plan["id"], "--yes", code=1)["reason"]
    assert planned(cli)["vetoes"][0]["rule"] == "child_rows"
    assert database.value("select count(t) from raw.child") == "3"


@back_ends("postgres")
@pytest.mark.parametrize(
    ("timing", "body", "cause"),
    [
        ("after", "delete from raw.other; return null", "another table"),
        ("deferred", "delete from raw.other; return null", "another table"),
        ("before", "return null", "should have moved"),
        ("after", "update raw.t set amount = 9 where id = 1; return null", "total of amount"),
    ],
)
def test_a_trigger_cannot_make_a_quarantine_do_more_or_less(
    tables, cli, database, timing, body, cause
):
    tables.append(ROWS)
    tables.govern(POSITIVE)
    trigger = f"trigger g {timing} delete on raw.t"
    if timing == "deferred":
        trigger = "constraint trigger g after delete on raw.t initially deferred"
    database.run(
        f"""set role etl; create table raw.other as select 1 as n;
        create function raw.f() returns trigger language plpgsql as 'begin {body}; end';
        create {trigger} for each row execute function raw.f();"""
    )
    plan, before = planned(cli), database.dump()
    assert cause in cli.json("apply", plan["id"], "--yes", code=1)["reason"]
    assert database.dump() == before


@back_ends("postgres")
def test_partitions_and_every_kind_of_column_survive_the_round_trip(tables, cli, database):
    database.run(
        r"""set role etl; drop table raw.t;
        create type raw.mood as enum ('ok'); create type raw.pair as (a int, b text);
        create domain raw.code as varchar(3) not null;
        create table raw.t (
            id int generated always as identity, amount numeric(9, 2), c char(4), d raw.code,
            m raw.mood, p raw.pair, j json, b bytea, a int[], i interval, r real, x bit(3),
            twice numeric generated always as (2 * amount) stored, "Odd ""name" text
        ) partition by range (id);
        create table raw.t1 partition of raw.t for values from (0) to (3);
        create table raw.t2 partition of raw.t default;
        insert into raw.t (amount, c, d, m, p, j, b, a, i, r, x, "Odd ""name")
        select n, 'a', 'abc', 'ok', (null, null)::raw.pair, '{"a":  1, "a": 2}', '\x00ff',
               '[0:1]={1,NULL}', '1 mon -2 s', 0.1, '101', ''
        from unnest('{101.5, 1, 2, 500}'::numeric[]) n;
        grant select on raw.t to monitor;
        reset role; alter default privileges for role etl grant select on tables to public;"""
    )
    tables.govern(POSITIVE)
    before = database.run("select t from raw.t t order by id")
    plan = planned(cli)
    cli.json("apply", plan["id"], "--yes", code=0)
    assert database.value("select string_agg(id::text, ' ' order by id) from raw.t") == "2 3"
    assert (
        database.value("select has_table_privilege('public', 'raw.t_quarantine', 'select')") == "f"
    )
    review(cli, "reinstate", plan["id"])
    assert database.run("select t from raw.t t order by id") == before


@back_ends("postgres")
def test_a_function_in_a_correction_cannot_write_to_the_real_table(tables, cli, database):
    batch = quarantined(cli, tables)
    database.run(
        "create function raw.f() returns int language sql as 'delete from raw.t; select 1'"
    )
    Path("fix.sql").write_text("update t set amount = f()")
    assert "read-only" in review(cli, "reinstate", batch, "--sql", "fix.sql", code=1)["error"]
    assert tables.ids() == [1, 3, 5, 6]


@back_ends("postgres")
def test_a_table_that_only_has_the_name_is_left_alone(tables, cli, database):
    database.run("set role etl; create table raw.t_quarantine (mine int)")
    tables.append(ROWS)
    tables.govern(POSITIVE)
    assert (
        "not a quarantine table" in cli.json("apply", planned(cli)["id"], "--yes", code=1)["reason"]
    )


@back_ends("postgres")
def test_uncastable_rows_are_quarantined_and_then_the_type_is_restored(
    tables, cli, database, model
):
    tables.append(ROWS)
    cli.json("pin", "--source", "shop", code=0)
    database.run(
        """alter table raw.t alter amount type text;
        insert into raw.t values (7, '12,50'), (8, 'N/A'), (9, 'N/A')"""
    )
    case = cli.respond()
    assert [review["playbooks"] for review in case["reviews"]] == [
        ["restore_type"],
        ["quarantine_uncastable"],
    ]
    batch = case["plan"]["id"]
    assert cli.json("plan", "--quarantine")["plans"][0]["id"] == batch
    assert cli.json("apply", batch, "--yes", code=0)["case"]["status"] == "investigating"
    plan = cli.respond()["plan"]
    assert (plan["playbooks"], plan["status"]) == (["restore_type"], "ready")
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["status"] == "resolved"

    assert "refused" in review(cli, "reinstate", batch, code=1)["error"]
    Path("fix.sql").write_text("update t set amount = replace(amount, ',', '.')")
    review(cli, "reinstate", batch, "--rows", number_of(cli, batch, 7), "--sql", "fix.sql")
    assert database.value("select amount + 1 from raw.t where id = 7") == "13.5"
    assert tables.ids("t_quarantine") == [8, 9]


@back_ends("iceberg", "rest")
@pytest.mark.parametrize("commits", [1, 3])
def test_a_concurrent_writers_commit_is_never_lost(tables, cli, monkeypatch, commits):
    from backstay.tools.iceberg.branch import Branch

    tables.append(ROWS)
    tables.govern(POSITIVE)
    plan, publish, waiting = planned(cli), Branch.publish, list(range(10, 10 + commits))

    def overtaken(*arguments):
        assert len(tables.ids()) >= 6  # Readers of main see nothing of the stage.
        if waiting:
            tables.append([(waiting.pop(), 1, "north", day(1))])
        publish(*arguments)

    monkeypatch.setattr(Branch, "publish", overtaken)
    cli.json("apply", plan["id"], "--yes", code=0 if commits == 1 else 3)
    expected = ([1, 3, 5, 6, 10], [2, 4]) if commits == 1 else ([1, 2, 3, 4, 5, 6, 10, 11, 12], [])
    assert (tables.ids(), tables.ids("t_quarantine")) == expected
    assert list(tables.table.refs()) == ["main"]


@back_ends("iceberg")
def test_a_rewrite_that_alters_a_kept_row_is_not_published(tables, cli, monkeypatch):
    from backstay.tools.iceberg.files import Writer

    tables.append(ROWS)
    tables.govern(POSITIVE)
    plan, add, snapshot = planned(cli), Writer.add, tables.table.current_snapshot()

    def careless(self, rows):
        add(self, rows.set_column(3, "at", pa.nulls(len(rows), rows["at"].type)))

    monkeypatch.setattr(Writer, "add", careless)
    assert "hashed" in cli.json("apply", plan["id"], "--yes", code=1)["reason"]
    assert tables.table.current_snapshot() == snapshot


@back_ends("iceberg")
def test_nested_and_exact_types_survive_the_round_trip_under_an_evolved_partitioning(tables, cli):
    data = pa.table(
        {
            "id": pa.array([1, 2, 3], pa.int32()),
            "amount": pa.array(map(Decimal, ["1.10", "200.25", "3.00"]), pa.decimal128(9, 2)),
            "tags": [["a"], [], None],
            "pair": [{"a": 1, "b": "x"}, {"a": None, "b": None}, None],
            "map": pa.array([[("k", 1)], [("j", None)], None], pa.map_(pa.string(), pa.int64())),
            "raw": [b"\0", b"\xff", None],
            "at": pa.array([day(1), day(1), day(2)], pa.timestamp("us", "UTC")),
        }
    )
    tables.catalog.drop_table("raw.t")
    tables.catalog.create_table("raw.t", data.schema).append(data)
    with tables.table.update_spec() as update:
        update.add_field("at", "day")
        update.add_field("id", "bucket[2]")
    tables.table.append(data)
    tables.govern(POSITIVE)
    before, plan = sorted(map(repr, tables.read("t"))), planned(cli)
    cli.json("apply", plan["id"], "--yes", code=0)
    assert tables.ids() == [1, 1, 3, 3]
    Path("fix.sql").write_text("update t set amount = amount")
    review(cli, "reinstate", plan["id"], "--rows", "1")
    review(cli, "reinstate", plan["id"], "--sql", "fix.sql")
    assert sorted(map(repr, tables.read("t"))) == before


def test_the_rules_find_the_same_rows_on_both_back_ends(tables, cli):
    tables.append([*ROWS, (6, NAN, "North", day(1))])
    tables.create("parents", ROWS[:4])
    tables.govern(
        "{name: id, physicalType: bigint, unique: true, relationships: [{to: parents.id}]}",
        "{name: amount, required: true, logicalType: number, logicalTypeOptions: {minimum: 0}}",
        "{name: region, logicalType: string, logicalTypeOptions: {pattern: 'th\\b', maxLength: 5},"
        " quality: [{metric: invalidValues, arguments: {validValues: [north]}, mustBe: 0},"
        " {type: sql, query: 'select count({property}) from {object}', mustBe: 0}]}",
        "{name: at, logicalType: timestamp, logicalTypeOptions: {maximum: '2001-01-01'}}",
    )
    (contract,) = cli.json("watchdog", code=1)["contracts"]
    found = sorted((v["kind"], v["column"], v["rows"] or 0) for v in contract["violations"])
    assert found == [
        ("broken_references", "id", 3),
        ("duplicate_keys", "id", 1),
        ("invalid_values", "region", 1),
        ("invalid_values", "region", 1),
        ("invalid_values", "region", 4),
        ("null_values", "amount", 1),
        ("out_of_range", "amount", 1),
        ("out_of_range", "at", 6),
        ("sql_rule", "region", 0),
    ]


def test_a_mistaken_uri_creates_no_catalog(cli, database):
    Path("other.db").touch()
    for uri, cause in {
        "sqlite:///mistyped.db": "there is no file",
        "sqlite:///other.db": "holds no Iceberg catalog",
        database.url().replace("postgresql:", "postgresql+psycopg:"): "holds no Iceberg catalog",
    }.items():
        cli.configure("lakes.shop.catalog", uri=uri, warehouse="file:///lake")
        examined = cli("doctor", "--source", "shop")
        assert (examined.code, cause in " ".join(examined.out.split())) == (3, True)
    assert (Path("mistyped.db").exists(), Path("other.db").stat().st_size) == (False, 0)
    assert database.value("select count(*) from pg_class where relname ~ '^iceberg'") == "0"


def test_a_lake_that_cannot_be_reached_is_unchecked_and_keeps_its_secret(cli):
    from backstay.tools.system.programs import free_port
    from tests.support.tables import IcebergTables

    cli.configure(
        "lakes.shop.catalog", uri=f"http://127.0.0.1:{free_port()}", token="planted-secret"
    )
    IcebergTables.govern(IcebergTables, goals="[volume]")
    outcome = cli("sense")
    assert (outcome.code, "Lake shop: ConnectionError" in outcome.out) == (3, True)
    examined = cli("doctor", "--source", "shop")
    assert (examined.code, "ConnectionError" in examined.out) == (3, True)
    assert "planted-secret" not in outcome.out + outcome.err + examined.out


@back_ends("iceberg")
def test_null_collections_and_uuids_stay_as_another_engine_wrote_them(tables, cli, tmp_path):
    pair = pa.struct([("a", pa.int64())])
    data = pa.table(
        {
            "id": [1, 2, 3, 4],
            "amount": [1.0, 1.0, 500.0, 500.0],
            "list": pa.array([None, [], None, [{"a": 1}]], pa.list_(pair)),
            "map": pa.array([None, [], None, [("k", None)]], pa.map_(pa.string(), pair)),
            "uuid": pa.array([None, b"a" * 16, None, b"b" * 16], pa.uuid()),
        }
    )
    parquet.write_table(data, tmp_path / "foreign.parquet")
    tables.catalog.drop_table("raw.t")
    tables.catalog.create_table("raw.t", data.schema).add_files([f"{tmp_path}/foreign.parquet"])
    tables.govern(POSITIVE)
    batch = planned(cli)["id"]
    cli.json("apply", batch, "--yes", code=0)
    with tables.table.update_schema() as update:
        update.add_column("later", LongType())
    Path("fix.sql").write_text("update t set id = id")
    review(cli, "reinstate", batch, "--sql", "fix.sql")
    paths = (task.file.file_path for task in tables.table.scan().plan_files())
    rows = [
        row for p in paths for row in parquet.read_table(p, columns=data.column_names).to_pylist()
    ]
    assert sorted(rows, key=lambda row: row["id"]) == data.to_pylist()


@back_ends("iceberg")
def test_rows_that_a_rollback_brought_back_are_not_reinstated_on_top(tables, cli):
    batch = quarantined(cli, tables)
    table = tables.table
    table.manage_snapshots().rollback_to_snapshot(
        table.current_snapshot().parent_snapshot_id
    ).commit()
    assert "rolled back" in review(cli, "reinstate", batch, code=1)["error"]
    assert tables.ids() == [1, 2, 3, 4, 5, 6]


def test_a_batch_whose_quarantine_table_is_gone_can_still_end(tables, cli):
    batch = quarantined(cli, tables)
    tables.drop("t_quarantine")
    review(cli, "reinstate", batch, code=1)
    assert "is gone" in review(cli, "dispose", batch, "--rows", "1", code=1)["error"]
    assert review(cli, "dispose", batch, "--yes")["status"] == "disposed of"


def test_a_date_stands_for_its_whole_day_in_the_sources_zone(tables, cli):
    cli.configure(tables.section, time_zone="Asia/Tokyo")
    tables.append([(n, 1, "a", day(2, hours)) for n, hours in enumerate((-10, -9, 14, 15))])
    tables.govern(protectedPartitions=f"[{{column: at, value: {day(2).date()}}}]")
    add = ("quarantine", "add", "raw.t", "--reason", "Bad.", "--yes", "--partition")
    assert "protected_partition (2 rows)" in cli.json(*add, "region=a", code=1)["error"]
    for wrong in ("id=1.4", "at=01/02/2026", "amount=much"):
        cli.json(*add, wrong, code=2)
    cli.json(*add, f"at={day(2).date()}", "--accept", "protected_partition", code=0)
    assert tables.ids() == [0, 3]
