"""The scan of the rows for hazards, and the wait for a lock."""

import json
import statistics
import subprocess
import threading
import time
import tracemalloc
from pathlib import Path

import psycopg

from backstay.domain.plan import Target
from backstay.domain.schema import Column, TableName
from backstay.playbooks.casts import cast_check
from backstay.tools.postgres.hazards import count_hazards
from backstay.tools.postgres.server import Server
from benchmarks.timing import BACKSTAY, Process, medians, row
from benchmarks.warehouse import warehouse
from tests.support.database import Database

_ROWS = 5_000_000
_AMOUNTS = {
    "amounts with two decimals": "round((random() * 1000)::numeric, 2)",
    "floats with 17 digits": "random() * 1000",
}
_READER_SECONDS = 6


def hazard_scan(server: Server) -> None:
    """5M rows from varchar to double precision; the target is 1.5x a plain cast, in flat memory."""
    types = ("character varying", "double precision")
    check = cast_check("a", Column("a", types[0]), Column("a", types[1]), {types})
    target = Target(TableName("public", "t"), "", row_key="CAST(id AS text)", casts=(check,))
    with warehouse(server, 0) as database, psycopg.connect(database.url()) as connection:
        # As Backstay's own transactions do.
        connection.execute("set jit = off")

        def scan() -> list[int]:
            return [hazard.rows for hazard in count_hazards(connection, target)]

        for name, amount in _AMOUNTS.items():
            connection.commit()
            database.run(
                f"drop table if exists t; create table t as select n as id, ({amount})::varchar "
                f"as a from generate_series(1, {_ROWS}) n; vacuum analyze t"
            )
            assert scan() == []
            ours, plain = medians(
                scan, lambda: connection.execute("select count(a::float8) from t"), runs=5
            )
            row(name, f"{ours:.2f} s", f"{ours / plain:.2f}x the cast ({plain:.2f} s)")
        connection.execute("update t set a = 'n/a' where id % 5 = 0")
        tracemalloc.start()
        assert scan() == [_ROWS // 5]
        row(
            "Python's peak memory, with 1M bad rows",
            f"{tracemalloc.get_traced_memory()[1] / 1e3:.0f} kB",
        )
        tracemalloc.stop()


def waiting_for_a_lock(server: Server) -> None:
    """pgbench at 400/s while a repair waits behind a 6 s reader; the target is a p99 of 1 s."""
    with warehouse(server, 0) as database:
        database.run(
            "create table t(id int primary key, a float8, n int);"
            "insert into t select n, n, 0 from generate_series(1, 10000) n"
        )
        source = ["--source", database.url()]
        Process([BACKSTAY, "pin", *source])()
        database.run("alter table t alter a type varchar")
        planning = Process([BACKSTAY, "plan", *source, "--json"], code=1)
        planning()
        (plan,) = json.loads(planning.output[planning.output.index("{") :])["plans"]
        for name, change in {
            "no repair": lambda: None,
            "backstay apply": Process([BACKSTAY, "apply", plan["id"], "--yes", *source]),
            "a plain ALTER TABLE": lambda: database.run("alter table t alter a type varchar"),
        }.items():
            latencies = _under_load(database, change)
            is_repaired = database.value("select pg_typeof(a) from t limit 1") == "double precision"
            assert is_repaired == (name == "backstay apply")
            p99 = statistics.quantiles(latencies, n=100)[-1]
            row(name, f"p99 {p99:.0f} ms", f"longest {max(latencies):.0f} ms")


def _under_load(database: Database, change) -> list[float]:
    """Milliseconds from when each request was due, so that queueing counts."""
    Path("load.sql").write_text("\\set id random(1, 10000)\nupdate t set n = n + 1 where id = :id;")
    options = ["-n", "-f", "load.sql", "-c", "4", "-R", "400", "-T", "12", "--log", database.url()]
    with subprocess.Popen(
        [database.server.programs / "pgbench", *options], stdout=subprocess.DEVNULL
    ) as load:
        with database.in_transaction("select from t"):
            changing = threading.Thread(target=change)
            changing.start()
            time.sleep(_READER_SECONDS)
        changing.join()
    assert load.returncode == 0
    lines = Path(f"pgbench_log.{load.pid}").read_text().splitlines()
    return [int(line.split()[2]) / 1000 for line in lines]
