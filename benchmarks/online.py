"""A type repair on a large table under steady writes: online, and by a plain ALTER TABLE."""

import json
import multiprocessing
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import psycopg

from backstay.tools.postgres.server import Server, create_cluster, server_folder, serving
from backstay.tools.system.programs import free_port
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import warehouse
from tests.support.database import Database

_ROWS, _WRITERS, _WRITES_A_SECOND = 5_000_000, 4, 200
_TABLE = f"""
create table t (id bigint primary key, amount float8 not null, at timestamptz, note text);
insert into t select n, n % 100000 / 100.0, now(), md5(n::text) from generate_series(1, {_ROWS}) n;
create index on t (amount);
"""
_DRIFT = "alter table t alter amount type varchar; vacuum analyze t; checkpoint"
_PLAIN = "alter table t alter amount type float8 using amount::float8"
_LOCK_WAIT = "select coalesce(extract(epoch from max(now() - waitstart)), 0) from pg_locks "
_LOCK_WAIT += "join pg_stat_activity using (pid) where application_name = 'writer'"
_SIZE = "select pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"


def five_million_rows(server: Server) -> None:
    """varchar back to double precision; the target is no write waiting 500 ms, and none lost."""
    # With fsync off, the kernel would write in bursts, which no production server does.
    server = replace(server, port=free_port())
    with server_folder() as folder, ExitStack() as running:
        create_cluster(server, folder)
        running.enter_context(serving(server, folder, is_durable=True))
        database = running.enter_context(warehouse(server, 0))
        source = ["--source", database.url()]
        database.run(_TABLE)
        Process([BACKSTAY, "pin", *source])()
        database.run(_DRIFT)
        planning = Process([BACKSTAY, "plan", "--strategy=revert", *source, "--json"], code=1)
        planning()
        (plan,) = json.loads(planning.output[planning.output.index("{") :])["plans"]
        assert plan["stages"], plan["steps"]
        apply = Process([BACKSTAY, "apply", plan["id"], "--yes", "--accept=column_order", *source])
        _measure("no repair", database, lambda: time.sleep(20), 1)
        _measure("backstay apply, online", database, apply, 2)
        assert database.value("select pg_typeof(amount) from t limit 1") == "double precision"
        database.run(_DRIFT)
        _measure("a plain ALTER TABLE", database, lambda: database.run(_PLAIN), 3)


def _measure(name: str, database: Database, change: Callable[[], object], run: int) -> None:
    stop, results = multiprocessing.Event(), multiprocessing.Queue()
    writers = [
        multiprocessing.Process(target=_write, args=(database.url(), run, number, stop, results))
        for number in range(_WRITERS)
    ]
    sizes = multiprocessing.Process(target=_watch, args=(database.url(), stop, results))
    for process in (*writers, sizes):
        process.start()
    time.sleep(2)
    started = time.perf_counter()
    try:
        change()
        seconds = time.perf_counter() - started
        time.sleep(2)
    finally:
        stop.set()
    found = dict(results.get(timeout=60) for _ in range(_WRITERS + 1))
    extra, log, locked = found.pop("size")
    waits = sorted(wait for own, _, _ in found.values() for wait in own)
    written = {key: value for _, own, _ in found.values() for key, value in own.items()}
    with psycopg.connect(database.url()) as connection:
        query = "select id, amount::float8 from t where id = any (%s)"
        stored = dict(connection.execute(query, [list(written)]).fetchall())
    row(
        name,
        f"{seconds:.0f} s",
        f"longest wait {waits[-1] * 1000:,.0f} ms",
        f"for a lock {locked * 1000:,.0f} ms",
        f"p99 {waits[len(waits) * 99 // 100] * 1000:.0f} ms",
        f"{sum(stored.get(key) != value for key, value in written.items())} lost and "
        f"{sum(errors for *_, errors in found.values())} refused of {len(waits):,}",
        f"at most {extra / 1e6:,.0f} MB more disk, {log / 1e6:,.0f} MB of WAL",
    )


def _write(url: str, run: int, number: int, stop, results) -> None:
    """Inserts and updates in turn, on rows of its own, so that its last write must stand."""
    waits, written, errors, chance = [], {}, 0, random.Random(number)
    with psycopg.connect(
        url, autocommit=True, prepare_threshold=None, application_name="writer"
    ) as connection:
        while not stop.wait(_WRITERS / _WRITES_A_SECOND):
            value, place = chance.randrange(10**6) / 100, len(waits)
            if place % 2:
                key = chance.randrange(1, _ROWS // _WRITERS) * _WRITERS + number
                statement = f"update t set amount = '{value}' where id = {key}"
            else:
                key = (run * 10**7 + place) * _WRITERS + number
                statement = f"insert into t (id, amount) values ({key}, '{value}')"
            started = time.perf_counter()
            try:
                connection.execute(statement)
                written[key] = value
            except psycopg.Error:
                errors += 1
            waits.append(time.perf_counter() - started)
    results.put((number, (waits, written, errors)))


def _watch(url: str, stop, results) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        sizes = [connection.execute(_SIZE).fetchone()]
        locked = []
        while not stop.wait(0.02):
            locked += connection.execute(_LOCK_WAIT).fetchone()
            sizes += [connection.execute(_SIZE).fetchone()] if len(locked) % 10 == 0 else []
    (size, log), largest = sizes[0], max(each for each, _ in sizes)
    results.put(("size", (largest - size, float(sizes[-1][1] - log), float(max(locked)))))
