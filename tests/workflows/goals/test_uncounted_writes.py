"""Freshness and row counts where PostgreSQL's statistics miss writes."""

import pytest

from tests.support import back_ends, eventually, workspace
from tests.support.database import Database
from tests.support.replica import replica_of, wait_for_replay
from tests.support.tables import usual_day

pytestmark = back_ends("postgres")

INSERT = "insert into raw.t (id) values (1)"


@pytest.fixture(autouse=True)
def _filled(tables, database):
    tables.append(usual_day(1))
    tables.govern(goals="[freshness]")
    wait_for_counts(database)


@pytest.fixture
def standby(database, cli):
    with replica_of(database.server) as replica:
        standby = Database(replica, database.name)
        cli.configure("sources.shop", url=standby.url("monitor"))
        yield standby


def wait_for_counts(database, table="raw.t"):
    """A process reports them only after its client has left."""
    query = f"select pg_stat_get_tuples_inserted('{table}'::regclass)"
    eventually(lambda: database.value(query) != "0")


def goal_report(cli):
    cli.json("sense", code=3)  # It is still learning.
    (health,) = workspace().store.goals.all()
    return health


def sees_write(cli, write):
    before = goal_report(cli).metadata.written_at
    write()
    return goal_report(cli).metadata.written_at > before


def test_a_replica_dates_each_write_and_no_maintenance(standby, database, cli):
    expected = {
        INSERT: True,
        "select 1": False,
        "update raw.t set amount = 1 where id = 1": True,
        "vacuum (freeze, analyze) raw.t": False,
        "vacuum full raw.t": False,
        "delete from raw.t where id = 1": True,
        "truncate raw.t": True,
    }
    seen = {
        script: sees_write(
            cli, lambda s=script: (database.run(s), wait_for_replay(standby, database))
        )
        for script in expected
    }
    assert seen == expected


def test_a_replica_hints_at_lost_rows_only_when_they_are_lost(standby, database, cli):
    database.run("vacuum analyze raw.t")
    wait_for_replay(standby, database)
    cli.configure("sources.shop", url=database.url("monitor"))
    on_primary = goal_report(cli).metadata
    cli.configure("sources.shop", url=standby.url("monitor"))
    health = goal_report(cli)
    assert (health.hints, health.metadata.written_at) == ((), on_primary.written_at)

    database.run("delete from raw.t where region <> 'west'; analyze raw.t")
    wait_for_replay(standby, database)
    (hint,) = goal_report(cli).hints
    assert hint.signal.text.startswith(f"it shrank from {len(usual_day(1))} rows")


def test_a_reset_of_the_statistics_is_no_write_and_loses_no_rows(database, cli):
    def reset():
        database.run("select pg_stat_reset()")
        counted = "select pg_stat_get_tuples_inserted('raw.t'::regclass)"
        eventually(lambda: database.value(counted) == "0")

    assert not sees_write(cli, reset) and not goal_report(cli).hints
    assert sees_write(cli, lambda: (database.run(INSERT), wait_for_counts(database)))


def test_a_write_is_seen_with_track_counts_off(database, cli):
    database.run(f"alter database {database.name} set track_counts = off")
    assert sees_write(cli, lambda: database.run(INSERT))


def test_a_write_to_a_child_table_is_a_write_to_its_parent(database, cli):
    script = "create table raw.child () inherits (raw.t); insert into raw.child (id) values (1)"
    assert sees_write(cli, lambda: (database.run(script), wait_for_counts(database, "raw.child")))


@pytest.mark.parametrize(
    "script",
    [
        "alter table raw.t rename to u; create view raw.t as table raw.u; "
        "grant select on raw.t to monitor",
        f"revoke select on raw.t from monitor; grant select (id) on raw.t to monitor; {INSERT}",
    ],
    ids=["view", "column grant"],
)
def test_freshness_is_unchecked_where_nothing_shows_a_write(script, tables, standby, database, cli):
    tables.govern(goals="[freshness, volume]")
    database.run(script)
    wait_for_replay(standby, database)
    freshness, volume = goal_report(cli).goals
    assert (freshness.standing, volume.standing) == ("unchecked", "learning")
    assert "give it a timeColumn" in freshness.note
