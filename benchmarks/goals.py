"""What the learned baselines catch, and the memory that a large quarantine takes."""

import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import load_catalog

from backstay.tools.postgres.server import Server
from benchmarks.timing import BACKSTAY, Process, row
from tests.support import contracts, series
from tests.support.tables import SCHEMA, IcebergTables, sql_catalog

# The detector's constants were chosen on the seeds below 1,000.
_SEEDS = range(1000, 1040)
_CLEAN_DAYS = 28
_DUPLICATES = 0.01


def planted_faults(server: Server) -> None:
    """Seeded tables with six goals each, beside a fixed threshold."""
    contenders = series.learned_alarms, series.fixed_alarms
    row("", "learned", "fixed")
    for fault in series.FAULTS:
        caught = (sum(series.catches(each, s, fault) for s in _SEEDS) for each in contenders)
        row(f"caught: {fault}", *(f"{count} of {len(_SEEDS)}" for count in caught))
    clean = [series.SeededTable(s).days(series.HISTORY_DAYS + _CLEAN_DAYS) for s in _SEEDS]
    alarms = (sum(sum(each(table)) for table in clean) for each in contenders)
    days = len(_SEEDS) * _CLEAN_DAYS
    row(f"false alarms in {days:,} clean days", *(f"{n} ({n / days:.2%})" for n in alarms))


def ten_million_rows(server: Server) -> None:
    """Quarantine 1% duplicates, spread over all the files of an Iceberg table."""
    for rows in (2_000_000, 10_000_000):
        Path(folder := f"rows-{rows}").mkdir()
        _fill(properties := sql_catalog(Path(folder).absolute()), rows)
        lake = "".join(f'{key} = "{value}"\n' for key, value in properties.items())
        Path("backstay.toml").write_text(f'home = "{folder}"\n[lakes.shop.catalog]\n{lake}')
        key = f"{{name: id, unique: true, {contracts.custom(move='quarantine')}}}"
        IcebergTables.govern(IcebergTables, key, keep="at")
        Process([BACKSTAY, "watchdog"], code=1)()
        (plan := Process([BACKSTAY, "plan", "--json"], code=1))()
        (planned,) = json.loads(plan.output)["plans"]
        floor = Process(
            [BACKSTAY.replace("bin/backstay", "bin/python"), "-c", _LOAD.format(properties)]
        )
        figures = []
        for process in (floor, Process([BACKSTAY, "apply", planned["id"], "--yes"])):
            started = time.perf_counter()
            process()
            figures.append(f"{time.perf_counter() - started:.0f} s, {process.megabytes:,.0f} MB")
        row(f"{rows:,} rows: pyiceberg, only reading them all", figures[0])
        row(f"  apply, which moves {planned['quarantine']['rows']:,}", figures[1])


_LOAD = (
    "from pyiceberg.catalog import load_catalog\n"
    "load_catalog('shop', **{!r}).load_table('raw.t').scan().to_arrow()"
)


def _fill(properties: dict[str, str], rows: int) -> None:
    chance, piece = np.random.default_rng(0), 1_000_000
    with load_catalog("shop", **properties) as catalog:
        catalog.create_namespace("raw")
        table = catalog.create_table("raw.t", SCHEMA)
        for start in range(0, rows, piece):
            ids = np.arange(start, start + piece)
            times = 1_700_000_000_000_000 + ids * 1000
            ids -= chance.random(piece) < _DUPLICATES
            text = pa.array(chance.integers(1 << 62, size=piece)).cast(pa.string())
            text = pa.compute.binary_repeat(text, 5)
            table.append(pa.table([ids, chance.random(piece), text, times], schema=SCHEMA))
