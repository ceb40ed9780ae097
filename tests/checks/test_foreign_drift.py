"""What a foreign table reads, and baselines that lack it or a view's options."""

from dataclasses import replace
from pathlib import Path

from backstay.settings import load_settings
from backstay.tools.store.baselines import Pin
from backstay.workflows.drift.scan import scan
from backstay.workflows.workspace import Workspace

# A wrapper with no handler takes any option, and connects to nothing.
SERVERS = """
create foreign data wrapper w;
create server s foreign data wrapper w options (host 'one', dbname 'shop', password 'hunter2');
create server other foreign data wrapper w options (host 'one', dbname 'shop');
"""


def table(name, options="table_name 'orders'", server="s"):
    return f"create foreign table {name}(a int, b int) server {server} options ({options});"


def changes(findings):
    return {
        f.table.name: (f.before, f.after) for f in findings if f.kind == "foreign_target_changed"
    }


def test_each_part_of_the_target_is_watched_and_nothing_else(pinned, database, cli):
    names = "remote", "space", "col", "moved", "local", "tuned", "spelled"
    pinned(SERVERS + "".join(map(table, names)) + "create table here(a int, b int)", "monitor")
    running = Workspace(load_settings())
    assert [scan(running).status for _ in range(3)] == ["clean"] * 3
    database.run("alter foreign table remote options (set table_name 'orders_test')")
    assert changes(scan(running).scan.findings) == {
        "remote": ("table_name=orders", "table_name=orders_test")
    }
    database.run(f"""
        alter foreign table remote options (set table_name 'orders');
        alter foreign table space options (add schema_name 'staging');
        alter foreign table col alter a options (add column_name 'b');
        drop foreign table moved, local; drop table here;
        {table("moved", server="other")} {table("here")} create table local(a int, b int);
        alter foreign table tuned options (add fetch_size '500');
        alter foreign table spelled options (add schema_name 'public');
        alter foreign table spelled alter a options (add column_name 'a');
        alter server s options (set password 'hunter3', add sslmode 'require');
        alter server s rename to renamed;""")
    cli.configure("sources.shop", swapped_tables=["public.*"])
    running = Workspace(load_settings())
    for _ in range(2):
        found = changes(scan(running).scan.findings)
        assert found.pop("local")[1] == found.pop("here")[0] == "a local table"
        assert found == {
            "space": ("the default", "schema_name=staging"),
            "col": ("the default", "column_name=b for a"),
            "moved": ("server s", "server other"),
        }
    assert {plan["status"] for plan in cli.json("plan")["plans"]} == {"manual"}


def test_a_server_that_moves_is_drift_and_no_secret_is_kept(pinned, database, cli):
    options = "program 'fetch https://ana:hunter2@files/a', api_key 'hunter2'"
    pinned(SERVERS + table("t") + table("u", options, "other"))
    database.restore_from_dump()
    database.run("alter foreign table u options (set program 'fetch https://ana:hunter3@files/a')")
    running = Workspace(load_settings())
    assert [scan(running).status for _ in range(3)] == ["clean"] * 3
    database.run("alter server s options (set host 'two')")
    assert changes(scan(running).scan.findings) == {
        "t": ("the server's host=one", "the server's host=two")
    }
    database.run("alter foreign table u options (set program 'fetch --as ana:hunter4 files/b')")
    assert changes(scan(running).scan.findings).keys() == {"t", "u"}
    stored = b"".join(file.read_bytes() for file in Path(".backstay").rglob("*") if file.is_file())
    assert b"host=one" in stored and b"hunter" not in stored


def test_a_baseline_without_these_facts_shows_no_drift_and_learns_them(pinned, database, cli):
    view = "create view v with (security_barrier) as select 1 as a;"
    column = "alter foreign table u alter a options (add column_name 'x')"
    pinned(SERVERS + table("t") + table("u") + view + column)
    baselines = Workspace(load_settings()).store.baselines
    markers = baselines.markers("shop")
    pins = []
    for name, relation in baselines.relations("shop", markers).items():
        columns = tuple(replace(each, foreign_options=()) for each in relation.columns)
        pins.append(Pin(name, replace(relation, view_options=None, foreign=None, columns=columns)))
    baselines.anchor("shop", pins, markers)
    database.run("alter foreign table u add c int")
    assert cli.findings() == cli.findings() == [("column_added", "u", "c")]
    database.run("alter view v reset (security_barrier); alter server s options (set host 'two')")
    assert {(kind, name) for kind, name, _ in cli.findings()} == {
        ("column_added", "u"),
        ("foreign_target_changed", "t"),
        ("foreign_target_changed", "u"),
        ("view_changed", "v"),
    }
