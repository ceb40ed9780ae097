"""The watchdog's pass over a table."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from backstay.tools.postgres.server import Server
from benchmarks import peers
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import warehouse

ROWS = 5_000_000
TABLE = f"""
create table orders as
select n::bigint id, n % 50000 customer, round((random() * 500)::numeric, 2)::float8 amount,
       (array['EUR', 'USD', 'NOK'])[1 + n % 3] currency, (array['Oslo', 'Lyon'])[1 + n % 2] city,
       1 + n % 9 quantity, now() - (n % 1000) * interval '1 minute' placed_at
from generate_series(1, {ROWS}) n;
vacuum analyze orders;
"""
CONTRACT = """
apiVersion: v3.1.0
kind: DataContract
id: orders
version: 1.0.0
schema:
  - name: orders
    quality: [{metric: rowCount, mustBeGreaterThan: 1000}]
    properties:
      - {name: id, required: true, unique: true}
      - {name: customer, required: true}
      - {name: amount, logicalType: number, logicalTypeOptions: {minimum: 0, maximum: 1000}}
      - name: currency
        quality: [{metric: invalidValues, arguments: {validValues: [EUR, USD, NOK]}, mustBe: 0}]
      - name: city
        quality: [{metric: missingValues, arguments: {missingValues: [N/A]}, mustBe: 0}]
      - {name: quantity, logicalType: integer, logicalTypeOptions: {minimum: 1}}
slaProperties: [{property: latency, value: 1, unit: d, element: placed_at}]
"""
FLOOR = """
select count(*), count(*) - count(id), count(id) - count(distinct id), count(*) - count(customer),
       count(*) filter (where amount < 0), count(*) filter (where amount > 1000),
       count(*) filter (where currency not in ('EUR', 'USD', 'NOK')),
       count(*) filter (where city is null or city = 'N/A'),
       count(*) filter (where quantity < 1), max(placed_at)
from orders
"""
SODA = {
    "columns": [
        {"name": "id", "checks": [{"missing": None}, {"duplicate": None}]},
        {"name": "customer", "checks": [{"missing": None}]},
        {
            "name": "amount",
            "checks": [
                {"invalid": {"qualifier": "low", "valid_min": 0}},
                {"invalid": {"qualifier": "high", "valid_max": 1000}},
            ],
        },
        {"name": "currency", "checks": [{"invalid": {"valid_values": ["EUR", "USD", "NOK"]}}]},
        {"name": "city", "checks": [{"missing": {"missing_values": ["N/A"]}}]},
        {"name": "quantity", "checks": [{"invalid": {"valid_min": 1}}]},
    ],
    "checks": [
        {"row_count": {"threshold": {"must_be_greater_than": 1000}}},
        {
            "freshness": {
                "column": "placed_at",
                "threshold": {"unit": "day", "must_be_less_than": 1},
            }
        },
    ],
}


def ten_rules(server: Server) -> None:
    """Ten rules on 5M rows; the targets are 1.15x one query's server CPU, and ahead of Soda."""
    with warehouse(server, 0) as database:
        database.run(TABLE)
        Path("contracts").mkdir()
        Path("contracts/orders.yaml").write_text(CONTRACT)
        Path("contracts/owners.yaml").write_text("orders: sales")
        ours = Process([BACKSTAY, "watchdog", "--source", database.url()])
        soda = peers.soda_session(database, {"orders": SODA})
        contenders = {"one query": lambda: database.run(FLOOR), "Backstay": ours, "Soda": soda}
        compare_server_cpu(server, contenders, runs=7)
        assert "1 clean" in ours.output and "10 checks\n0 failed" in soda.output, (
            ours.output + soda.output
        )
        database.run("update orders set amount = -1, city = 'N/A' where id % 1000000 = 0; vacuum")
        ours.code = 1
        compare_server_cpu(
            server, {"one query": contenders["one query"], "with two violations": ours}, runs=3
        )


def compare_server_cpu(
    server: Server, contenders: dict[str, Callable[[], object]], runs: int
) -> None:
    figures: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(runs):
        for name, contender in contenders.items():
            before, started = _server_seconds(server), time.perf_counter()
            contender()
            seconds = time.perf_counter() - started
            figures[name].append((seconds, _server_seconds(server) - before))
    least = statistics.median(cpu for _, cpu in figures["one query"])
    for name, taken in figures.items():
        seconds, cpu = map(statistics.median, zip(*taken, strict=True))
        row(name, f"{seconds:.2f} s", f"server CPU {cpu:.2f} s, {cpu / least:.2f}x")


def _server_seconds(server: Server) -> float:
    """Of the sessions and parallel workers that have ended, which the postmaster is told."""
    time.sleep(0.5)
    (postmaster,) = (p for p in psutil.Process().children() if str(server.port) in p.cmdline())
    times = postmaster.cpu_times()
    return times.children_user + times.children_system
