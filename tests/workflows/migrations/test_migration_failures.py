"""Migrations that an empty copy would let through, and the real database refuses."""

from pathlib import Path

import psycopg
import pytest

from backstay.checks.migration_files import read_migration
from backstay.settings import SourceSettings
from backstay.tools.postgres.origin import from_source
from backstay.tools.postgres.replay import Replay
from backstay.tools.postgres.sandbox import sandbox_of
from backstay.tools.postgres.source import Source
from backstay.tools.schema.forecast import Forecast

TABLES = """
create domain required as int not null;
create table t(id int primary key, gaps int, whole int);
insert into t values (1, null, 1), (2, 1, 1);
create table child(t int references t on delete cascade); insert into child values (1);
create table emptied(a int); insert into emptied values (1); delete from emptied;
create table one(a int); insert into one values (1);
create table parts(k int) partition by list (k); create table part partition of parts default;
insert into parts values (1);
create table bare(a int); create table logged(a int); create table whole(a int);
alter table whole replica identity full;
create publication p for table t, bare, whole, parts;
create view gaps as select id, gaps from t; create view ones as select * from one;
create function fill() returns int language sql as 'update public.t set gaps = 0 returning 1';
create function relay() returns trigger language plpgsql
    as 'begin perform public.fill(); return null; end';
create table relayed(a int); insert into relayed values (1);
create trigger relay after update on relayed execute function relay();
create publication inserts for table logged with (publish = 'insert');
"""
REFUSED = [
    "alter table t add x int not null",
    "alter table t add x int not null default null",
    "alter table t add x required",
    "alter table one add x int primary key",
    "alter table parts add x int not null",
    "alter table t rename to u; alter table u add x int not null",
    "alter table t add x int; alter table t alter x set not null",
    "alter table t add x int; alter table t alter x set default 0, alter x set not null",
    "alter table t add x int; update one set a = 2; alter table t alter x set not null",
    "do $$ begin if true then alter table t add x int not null; end if; end $$",
    "alter table t rename gaps to g; alter table t alter g set not null",
    "alter table t add x text default '' unique",
    "alter table t add x int default 0; create unique index on t(x)",
    "select now(); update one set a = abs(a); alter table t alter gaps set not null",
    "update relayed set a = 2; alter table t add x int not null",
    "update bare set a = 1",
    "delete from bare",
    "update parts set k = 2",
    "alter table t drop constraint t_pkey cascade; update t set whole = 2",
]
ACCEPTED = [
    "alter table t add x int not null default 0; alter table t alter x drop default",
    "alter table t add x serial unique, add y int generated always as identity",
    "alter table t add x int not null generated always as (id * 2) stored",
    "alter table t add x uuid not null default gen_random_uuid() unique",
    "alter table t add x int; update t set x = id; alter table t alter x set not null",
    "alter table t add x int; alter table t alter x type int using id, alter x set not null",
    "do $$ begin update t set gaps = 1; end $$; alter table t alter gaps set not null",
    "with d as (update t set gaps = 0) select; alter table t alter gaps set not null",
    "update gaps set gaps = 0; alter table t alter gaps set not null",
    "update relayed set a = 2; alter table t alter gaps set not null",
    "select fill(); alter table t alter gaps set not null",
    "insert into one values (fill()); alter table t alter gaps set not null",
    "create table n as select public.fill(); alter table t alter gaps set not null",
    "delete from ones; alter table one add x int not null",
    "alter table t alter whole set not null",
    "alter table emptied add x int not null",
    "alter table one add x int default 0 unique",
    "truncate one; alter table one add x int not null",
    "delete from t; alter table child add x int not null",
    "create table n(a int); alter table n add x int not null",
    "update t set whole = 2; update whole set a = 1; update logged set a = 1",
    "alter table bare replica identity full; update bare set a = 1",
    "alter publication p drop table bare; update bare set a = 1",
]


def is_refused(database, script):
    with psycopg.connect(database.url()) as connection, connection.transaction(force_rollback=True):
        try:
            connection.execute(script)
        except psycopg.Error:
            return True
    return False


def test_the_check_fails_exactly_where_the_real_database_does(database):
    database.run(TABLES)
    source = Source("shop", SourceSettings.model_validate({"url": database.url()}))
    with sandbox_of(from_source(source, None, None), [], print) as sandbox:
        for script in REFUSED + ACCEPTED:
            replay = Replay(sandbox, Forecast(sandbox, (), {}, source.expects_swaps))
            failure = replay.run([read_migration("up.sql", f"begin; {script}; rollback", {})], 60)
            sandbox.connection.rollback()
            assert is_refused(database, script) == (script in REFUSED), script
            assert (failure and failure.is_certain) == (script in REFUSED or None), script


@pytest.mark.parametrize("tables", ["all tables", "tables in schema s"])
def test_a_publication_that_takes_a_superuser_is_copied_too(tables, database, cli):
    if database.version < 15:
        tables = "all tables"
    database.run(f"""create schema s; create table s.t(a int);
        create publication p for {tables} with (publish = 'insert, delete')""")
    Path("1.sql").write_text("update s.t set a = 1;\ndelete from s.t;")
    failure = cli.json("check-migration", "1.sql", "--source", database.url(), code=1)["failure"]
    assert failure["line"] == 2 and "replica identity" in failure["error"]
    Path("2.sql").write_text("drop publication p; delete from s.t;")
    Path("schema.sql").write_text(database.dump())
    assert cli.json("check-migration", "2.sql", "--dump", "schema.sql", code=0)["failure"] is None


def test_a_dump_cannot_say_whether_there_are_rows(cli):
    Path("schema.sql").write_text("create table t(a int);")
    Path("up.sql").write_text("alter table t add check (a > 0);\nalter table t add x int not null;")
    report = cli.json("check-migration", "up.sql", "--dump", "schema.sql", code=3)
    assert report["failure"]["line"] == 2 and "if the table has rows" in report["failure"]["error"]
    assert any(note.startswith("up.sql:1 changes or tests the rows") for note in report["notes"])
