"""Quarantine beside PostgreSQL's inheritance, triggers, constraints and replication."""

from dataclasses import replace

import pytest

from backstay.domain.errors import InputError, RefusedError
from tests.support import workspace
from tests.support.quarantine import prepare, reinstate, set_aside, trigger

TABLE = """
create table t (id int, bad int, at date, amount numeric);
insert into t values (1, 1, '2001-01-01', 1.5), (2, 0, '2001-01-01', 2.005);
"""
CHILD = f"""{TABLE}
create table c (extra text) inherits (t); insert into c values (3, 1, null, 1.005, 'kept');
"""
OTHER = "create table other as select 1 as t, 2 as n;"
STAMP = trigger("stamp", "before insert", "new.at = now(); return new")
ROWS = "select tableoid::regclass, * from raw.t order by id"


def test_a_childs_row_goes_back_into_the_child_through_renames_and_a_correction(database, cli):
    prepare(database, cli, CHILD)
    quarantined = set_aside()
    held = cli.json("quarantine", "show", quarantined.id)["held_rows"]
    assert [row["values"]["extra"] for row in held] == [None, "kept"]
    database.run("alter table raw.c rename extra to more; alter table raw.c rename to d")
    database.run("alter table raw.t rename id to key; alter table only raw.t drop bad")
    reinstate(quarantined, correction="update t set amount = 9")
    assert database.value("select * from raw.d") == "3|1||9|kept"


def test_rows_wait_for_a_child_that_is_gone(database, cli):
    prepare(database, cli, CHILD)
    quarantined = set_aside()
    database.run("drop table raw.c")
    with pytest.raises(RefusedError, match=r"Rows 2-2 came from raw\.c"):
        reinstate(quarantined)
    reinstate(quarantined, rows="1")
    database.run("create table raw.c (extra text) inherits (raw.t)", role="etl")
    reinstate(quarantined)
    assert database.value("select id, extra from raw.c") == "3|kept"


def test_a_key_that_points_at_a_childs_own_column_is_a_veto(database, cli):
    key = "alter table c add unique (extra); create table r (e text references c (extra));"
    prepare(database, cli, f"{CHILD} {key} insert into r values ('kept')")
    with pytest.raises(RefusedError, match=r"child_rows \(1 row\)"):
        set_aside()


def test_a_batch_that_does_not_record_its_children_comes_back_by_the_routing_trigger(database, cli):
    route = trigger("route", "before insert", "insert into c values (new.*); return null")
    prepare(database, cli, f"{TABLE} create table c () inherits (t); {route}")
    database.run("delete from raw.t where bad = 1; insert into raw.c values (3, 1)")
    before, quarantined = database.run(ROWS), set_aside()
    workspace().store.quarantined_rows.save(replace(quarantined, members=()))
    assert reinstate(quarantined).transfers[-1].paused == ()
    assert database.run(ROWS) == before


def test_only_triggers_that_alter_the_rows_are_paused_and_that_is_no_drift(database, cli):
    audit = trigger(
        "audit", "after insert or delete", "insert into seen values (tg_op); return null"
    )
    prepare(database, cli, f"{TABLE} create table public.seen (what text); {audit}")
    before, quarantined = database.run(ROWS), set_aside()
    database.run(f"set search_path = raw; {STAMP}", role="etl")
    cli.json("pin", "--source", "shop", code=0)
    assert "(row 1; paused trigger stamp)" in str(reinstate(quarantined).transfers[-1])
    assert database.run(ROWS) == before
    assert database.value("select string_agg(what, ' ') from seen") == "DELETE INSERT"
    assert cli.findings() == []


def test_an_overwritten_value_that_fits_no_partition_does_not_strand_the_row(database, cli):
    table = """create table t (id int, bad int, at date) partition by range (at);
    create table old partition of t for values from (minvalue) to ('2002-01-01');
    insert into t values (1, 1, '2001-01-01'); alter table t add check (at < '2002-01-01');"""
    prepare(database, cli, table + STAMP)
    reinstate(set_aside())
    assert database.value("select at from raw.old") == "2001-01-01"


def test_a_trigger_finds_its_functions_on_the_repair_roles_path(database, cli):
    prepare(
        database, cli, f"{TABLE} create function log.f() returns int language sql as 'select 1'"
    )
    quarantined = set_aside()
    database.run(
        f"set search_path = raw; {trigger('g', 'before insert', 'perform f(); return new')}"
    )
    with pytest.raises(RefusedError, match="Add its schema to the search_path"):
        reinstate(quarantined)
    database.run(f"alter role etl in database {database.name} set search_path = log")
    assert reinstate(quarantined).held == 0


def test_a_count_that_triggers_keep_goes_down_and_up_again(database, cli):
    body = "update other set n = n + case tg_op when 'INSERT' then 1 else -1 end; return null"
    prepare(database, cli, TABLE + OTHER + trigger("counts", "after insert or delete", body))
    quarantined = set_aside()
    assert database.value("select n from raw.other") == "1"
    reinstate(quarantined)
    assert database.value("select n from raw.other") == "2"


@pytest.mark.parametrize(
    ("body", "setting", "cause"),
    [
        ("update other set t = null", "on", r"another table, raw\.other.*Disable it"),
        ("perform lo_unlink(4242)", "on", "another table, pg_largeobject"),
        ("update t set at = null", "on", "rows that should have stayed"),
        ("update other set t = null", "off", "track_counts"),
    ],
)
def test_what_a_delete_trigger_alters_never_passes_as_verified(database, cli, body, setting, cause):
    effect = trigger("effect", "after delete", f"{body}; return null")
    prepare(database, cli, f"{TABLE} {OTHER} select lo_from_bytea(4242, 'a'); {effect}")
    database.run(f"alter database {database.name} set track_counts = {setting}")
    before = database.dump()
    with pytest.raises(RefusedError, match=cause):
        set_aside()
    assert database.dump() == before


def test_without_track_counts_a_plain_table_works_and_held_rows_come_back(database, cli):
    prepare(database, cli, TABLE)
    database.run(f"alter database {database.name} set track_counts = off")
    before, quarantined = database.run(ROWS), set_aside()
    database.run(f"set search_path = raw; {STAMP}", role="etl")
    reinstate(quarantined)
    assert database.run(ROWS) == before


@pytest.mark.parametrize(
    "constraint", ["check (amount > 1.2)", "foreign key (id) references other (t)"]
)
def test_rows_that_a_not_valid_constraint_would_keep_out_are_a_hazard(database, cli, constraint):
    rows = "insert into t values (3, 1, null, 1); alter table other add unique (t);"
    prepare(database, cli, f"{TABLE} {OTHER} {rows} alter table t add {constraint} not valid")
    with pytest.raises(RefusedError, match=r"data_not_recoverable \(1 row\)"):
        set_aside()
    quarantined = set_aside("data_not_recoverable")
    assert reinstate(quarantined, correction="update t set id = 1, amount = 2").held == 0


def test_a_narrower_column_takes_the_values_that_it_keeps_exactly(database, cli):
    prepare(database, cli, CHILD)
    quarantined = set_aside()
    database.run("alter table raw.t alter amount type numeric(9, 2)")
    with pytest.raises(RefusedError, match="would round or cut the value in 1 of"):
        reinstate(quarantined)
    reinstate(quarantined, rows="1")
    assert database.value("select amount from raw.t where id = 1") == "1.50"


def test_a_published_table_is_a_hazard_and_its_quarantine_table_stalls_no_one(database, cli):
    prepare(database, cli, f"{TABLE} alter table t replica identity full")
    database.run("create publication feed for table raw.t")
    with pytest.raises(RefusedError, match=r"replicated: .* the publication feed"):
        set_aside()
    reinstate(set_aside("replicated"))
    database.run("alter publication feed add table raw.t_quarantine; alter table raw.t add x int")
    with pytest.raises(RefusedError, match=r"the new column x of raw\.t_quarantine"):
        set_aside("replicated")
    database.run("drop table raw.t_quarantine; create publication every for all tables")
    with pytest.raises(RefusedError, match=r"the new table raw\.t_quarantine"):
        set_aside("replicated")


def test_pin_leaves_out_quarantine_tables_and_nothing_that_only_resembles_one(database, cli):
    prepare(database, cli, f"{TABLE} create table mine_quarantine (id int)")
    set_aside()
    database.run("create table raw.copy as table raw.t_quarantine")
    assert cli.json("pin", "--source", "shop", code=0)["tables"] == 3
    database.run("drop table raw.t_quarantine, raw.mine_quarantine, raw.copy")
    assert [table for _, table, _ in cli.findings()] == ["copy", "mine_quarantine"]


@pytest.mark.parametrize(("script", "expected"), [(TABLE, "1:1 2:0"), (CHILD, "1:1 2:0 3:3")])
def test_a_correction_fills_a_column_that_the_table_needs_now(script, expected, database, cli):
    prepare(database, cli, script)
    quarantined = set_aside()
    database.run("alter table raw.t add shop int not null default 0")
    database.run("alter table raw.t alter shop drop default")
    with pytest.raises(RefusedError, match=r"by shop, because the column may not be null.*--sql"):
        reinstate(quarantined)
    reinstate(quarantined, correction="update t set shop = id")
    found = "select string_agg(id || ':' || shop, ' ' order by id) from raw.t"
    assert database.value(found) == expected


def test_a_key_that_was_taken_meanwhile_is_named_with_the_way_out(database, cli):
    prepare(database, cli, f"{TABLE} alter table t add primary key (id)")
    quarantined = set_aside()
    database.run("insert into raw.t values (1, 0)")
    with pytest.raises(RefusedError, match=r"by t_pkey, because another row has the same.*--rows"):
        reinstate(quarantined)


def test_rows_that_cannot_be_read_are_not_blamed_on_the_partition(database, cli):
    prepare(database, cli, f"{TABLE} alter table t enable row level security")
    with pytest.raises(InputError, match=r"^raw\.t cannot be read.*backstay doctor"):
        set_aside()
