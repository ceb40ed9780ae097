"""Profiles and rules through a Trino coordinator and two workers, beside SQL written by hand."""

import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import load_catalog

from backstay.tools.postgres.server import Server
from backstay.tools.store import Store
from backstay.tools.trino.server import CATALOG, Cluster, throwaway_cluster
from benchmarks.timing import BACKSTAY, Process, medians, row
from tests.support import contracts

_SIZES, _DAYS = (1_000_000, 10_000_000, 100_000_000), 50
_REGIONS = pa.array(["north", "south", "east", "west", "centre"])
_GOALS = "[{goal: completeness, columns: [amount, region, quantity]}, stable_volume, freshness{}]"
_DISTRIBUTIONS = ", {goal: stable_distribution, columns: [amount, region, quantity]}"
_PROFILE = """
SELECT date_trunc('day', loaded_at), count(*), max(loaded_at), count_if(amount IS NULL),
  count_if(region IS NULL), count_if(quantity IS NULL)
FROM {} WHERE loaded_at >= current_date - INTERVAL '120' DAY GROUP BY 1"""
# Backstay's own way to group, which is faster.
_TUNED = _PROFILE.replace(
    "date_trunc('day', loaded_at)", "CAST(floor(to_unixtime(loaded_at) / 86400) AS bigint)"
)
_NEW_REGION = """
INSERT INTO {0} SELECT id + 1000000000, amount * 100, quantity, 'offshore', loaded_at FROM {0}
WHERE loaded_at >= CAST(current_date AS timestamp) - INTERVAL '12' HOUR AND id % 10 = 0"""
_RULES = """
SELECT count(*), count_if(id IS NULL), count_if(amount IS NULL),
  count_if(amount < 0 OR is_nan(amount)), count_if(quantity > 100), count_if(region IS NULL),
  count_if(region NOT IN ('north', 'south', 'east', 'west', 'centre'))
FROM {}"""
_COLUMNS = (
    "{name: id, required: true}",
    "{name: amount, required: true, logicalType: number, logicalTypeOptions: {minimum: 0}}",
    "{name: quantity, logicalType: integer, logicalTypeOptions: {maximum: 100}}",
    "{name: region, required: true, quality: [{metric: invalidValues, mustBe: 0, arguments: "
    "{validValues: [north, south, east, west, centre]}}]}",
)
# A process inherits the peak memory of its parent, and this one has held the generated rows.
_WITH_MEMORY = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))"""
_BY_HAND = """
import sys, trino
given = {"user": "hand", "catalog": "lake", "timezone": "UTC"}
link = trino.dbapi.connect("127.0.0.1", int(sys.argv[1]), **given)
print(link.cursor().execute(sys.argv[2]).fetchall())"""


def hundred_million_rows(server: Server) -> None:
    """The targets at 100M rows are 300 MB, and 1.2 times the time of the query by hand."""
    warehouse = Path("warehouse").absolute()
    with throwaway_cluster(server.with_database("lake"), warehouse, print, workers=2) as cluster:
        Path("backstay.toml").write_text(f"sources.lake.url = {json.dumps(cluster.url())}\n")
        contracts.write("owners.yaml", "orders: {owner: ana}")
        for rows in _SIZES:
            _load(cluster, table := f"shop.orders_{rows}", rows)
            contracts.contract(*_COLUMNS, table=table)
            _compare(f"{rows:,} rows, six rules", cluster, "watchdog", _RULES.format(table))
            _declare(table, "")
            _compare(
                f"{rows:,} rows, a profile",
                cluster,
                "sense",
                _PROFILE.format(table),
                _TUNED.format(table),
            )
            _declare(table, _DISTRIBUTIONS)
            for name in ("a first one with distributions", "each later one"):
                (seconds,) = medians(measured := _measured("sense"), runs=1)
                row(f"{rows:,} rows, {name}", f"{seconds:.1f} s", _megabytes(measured))
        _by_hand(cluster, _NEW_REGION.format(table))()
        (seconds,) = medians(measured := _measured("sense", "--json", code=1), runs=1)
        outcome = "found" if '"region": "offshore"' in measured.output else "NOT FOUND"
        row(f"a fault in a new segment: {outcome}", f"{seconds:.1f} s", _megabytes(measured))
        Process([BACKSTAY, "pin", "--source=lake"])()
        row(
            "a scan of the three tables", f"{medians(Process([BACKSTAY, 'scan']), runs=3)[0]:.1f} s"
        )


def _declare(table: str, more: str) -> None:
    goals = contracts.custom(timeColumn="loaded_at", goals=_GOALS.replace("{}", more))
    contracts.contract("{name: id}", table=table, on_table=goals)


def _measured(*command: str, code: int = 0) -> Process:
    return Process([sys.executable, "-S", "-c", _WITH_MEMORY, BACKSTAY, *command], code)


def _by_hand(cluster: Cluster, query: str) -> Process:
    return Process([sys.executable, "-c", _BY_HAND, str(cluster.port), query])


def _megabytes(measured: Process) -> str:
    return f"{int(measured.output.split()[-1]) / 1e3:.0f} MB"


def _compare(name: str, cluster: Cluster, command: str, *queries: str) -> None:
    """Each run starts from a store that knows no table, so it reads the table's whole history."""
    own = _measured(command)
    by_hand = [_by_hand(cluster, query) for query in queries]
    if not Path("empty").exists():
        Store(Path("empty"), None).generation()

    def afresh() -> None:
        shutil.rmtree(".backstay", ignore_errors=True)
        shutil.copytree("empty", ".backstay")
        own()

    medians(afresh, *by_hand, runs=1)  # Trino compiles each new query.
    ours, *theirs = medians(afresh, *by_hand, runs=3)
    beside = (f"by hand {each:.1f} s ({ours / each:.2f}x)" for each in theirs)
    row(name, f"{ours:.1f} s", _megabytes(own), *beside)


def _load(cluster: Cluster, name: str, rows: int) -> None:
    chance, count = np.random.default_rng(0), rows // _DAYS
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    with load_catalog(CATALOG, **cluster.catalog) as catalog:
        catalog.create_namespace_if_not_exists("shop")
        for day in range(_DAYS):
            start = np.datetime64(today - timedelta(days=_DAYS - day), "us")
            seconds = np.linspace(0, 86_399, count).astype("timedelta64[s]")
            load = pa.table(
                {
                    "id": day * count + np.arange(count),
                    "amount": chance.lognormal(3.5, 0.7, count).round(2),
                    "quantity": chance.integers(1, 20, count),
                    "region": _REGIONS.take(chance.integers(len(_REGIONS), size=count)),
                    "loaded_at": pa.array(start + seconds, pa.timestamp("us", "UTC")),
                }
            )
            catalog.create_table_if_not_exists(name, load.schema).append(load)
