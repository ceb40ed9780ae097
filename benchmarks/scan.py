"""The schema scan."""

import sys
from pathlib import Path

import psycopg

from backstay.settings import Settings
from backstay.tools.postgres.server import Server
from backstay.workflows.drift.scan import scan
from backstay.workflows.workspace import Workspace
from benchmarks import peers
from benchmarks.timing import BACKSTAY, Process, medians, row
from benchmarks.warehouse import DRIFT, warehouse
from tests.support.database import Database

# The simplest query that tells which tables' columns have changed.
FINGERPRINTS = """
SELECT a.attrelid, md5(string_agg(
    concat_ws(' ', a.attnum, a.attname, a.atttypid, a.atttypmod, a.attnotnull),
    ',' ORDER BY a.attnum))
FROM pg_attribute a
JOIN pg_class c ON c.oid = a.attrelid
WHERE c.relkind = 'r' AND c.relnamespace = 'public'::regnamespace AND a.attnum > 0
GROUP BY a.attrelid
"""
# What a scan's libraries cost before any of Backstay's code or any query has run.
_LIBRARIES = """
import gc, os
gc.disable()
import psycopg, pydantic_settings, sqlalchemy.dialects.sqlite, typer
os._exit(0)
"""


def help_page(server: Server) -> None:
    """`backstay --help`; the target is 0.4 s."""
    shown, empty = medians(
        Process([BACKSTAY, "--help"]), Process([sys.executable, "-c", ""]), runs=11
    )
    row("backstay --help", f"{shown:.2f} s", f"Python alone {empty:.2f} s")


def whole_process(server: Server) -> None:
    """`backstay scan`; the targets are 1.5x the floor, 2.5x with drift, and 10x and 400 MB for
    10,000 tables."""
    for tables in (1_000, 10_000):
        with warehouse(server, tables) as database:
            ours, floor = _pinned(database)

            def measure(state: str, runs: int, tables=tables, ours=ours, floor=floor) -> None:
                seconds, least = medians(ours, floor, runs=runs)
                ratio = f"{seconds / least:.1f}x the floor ({least:.2f} s)"
                row(
                    f"{tables:,} tables, {state}",
                    f"{seconds:.2f} s",
                    ratio,
                    f"{ours.megabytes:.0f} MB",
                )

            measure("unchanged", runs=9)
            if tables == 1_000:
                imports, least = medians(Process([sys.executable, "-c", _LIBRARIES]), floor, runs=9)
                row(
                    "importing the libraries",
                    f"{imports:.2f} s",
                    f"{imports / least:.1f}x the floor",
                )
            database.run(DRIFT)
            ours.code = floor.code = 1
            measure("one has drifted", runs=9)
            database.run(
                "select format('grant select (c1) on %I to public', tablename) "
                "from pg_tables where schemaname = 'public' \\gexec"
            )
            measure("all touched, as after a restore", runs=1)


def in_process(server: Server) -> None:
    """A repeated scan of 1,000 unchanged tables; the target is 1.5x one fingerprint query."""
    with warehouse(server, 1_000) as database, psycopg.connect(database.url()) as connection:
        _pinned(database)
        workspace = Workspace(Settings())

        def rescan() -> None:
            report = scan(workspace, database.url())
            assert (report.status, len(report.scan.checked)) == ("clean", 1_000)

        ours, query = medians(rescan, lambda: connection.execute(FINGERPRINTS).fetchall(), runs=51)
        ratio = f"{ours / query:.2f}x the query ({query * 1000:.1f} ms)"
        row("scan(), with its connection", f"{ours * 1000:.1f} ms", ratio)


def beside_peers(server: Server) -> None:
    """1,000 tables, one drifted; the targets are 15x ahead of Soda, and ahead of Atlas."""
    with warehouse(server, 1_000) as live, warehouse(server, 1_000) as baseline:
        ours, _ = _pinned(live)
        live.run(DRIFT)
        ours.code = 1
        soda, atlas = peers.soda(live, 1_000), peers.atlas(live, baseline)
        for name, peer, proof in [("Soda", soda, "1 failed"), ("Atlas", atlas, '"t7"')]:
            theirs, seconds = medians(peer, ours, runs=3)
            assert proof in peer.output.splitlines()[-1], peer.output[-2000:]
            row(name, f"{theirs:.1f} s", f"{theirs / seconds:.1f}x Backstay ({seconds:.2f} s)")


def _pinned(database: Database) -> tuple[Process, Process]:
    """A scan and the floor, each with its baseline in place."""
    source = ["--source", database.url()]
    Process([BACKSTAY, "pin", *source])()
    script = str(Path(__file__).with_name("floor.py"))
    floor = Process([sys.executable, script, database.url(), f"{database.name}.json"])
    floor()
    return Process([BACKSTAY, "scan", *source, "--json"]), floor
