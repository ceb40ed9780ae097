"""The demo's Iceberg table of orders, and the night on which its loader retries."""

from datetime import UTC, datetime, time, timedelta

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog

from backstay.tools.iceberg.lake import Lake

TABLE = "sales.orders"
DAYS = 70
# Its counter was reset, so its orders have numbers that others had. They are real all the same.
KIOSK = "kiosk"

_RETRIED = 0.05
_KIOSK_ORDERS = 3


def loader_catalog(lake: Lake) -> Catalog:
    """Unlike Backstay, a loader creates the catalog if there is none."""
    return load_catalog(lake.name, **lake.settings.properties)


def load(catalog: Catalog) -> int:
    """Loads every night but the last. Returns the number of orders."""
    orders = pa.concat_tables(_orders(ago) for ago in range(DAYS, 1, -1))
    catalog.create_namespace(TABLE.partition(".")[0])
    with catalog.create_table(TABLE, orders.schema).update_spec() as update:
        update.add_field("loaded_at", "day")
    _append(catalog, orders, "2.3.1")
    return len(orders)


def load_with_retries(catalog: Catalog) -> tuple[int, int]:
    """Returns the number of rows, and how many of them were sent twice."""
    orders = _orders(1)
    again = orders.slice(len(orders) // 2, int(_RETRIED * len(orders)))
    later = pa.array(
        again["loaded_at"].to_numpy() + np.timedelta64(90, "s"), again["loaded_at"].type
    )
    again = again.set_column(again.column_names.index("loaded_at"), "loaded_at", later)
    kiosk = [
        last | {"order_id": first["order_id"], "channel": KIOSK}
        for first, last in zip(
            orders[:_KIOSK_ORDERS].to_pylist(), orders[-_KIOSK_ORDERS:].to_pylist(), strict=True
        )
    ]
    night = pa.concat_tables([orders, again, pa.Table.from_pylist(kiosk, orders.schema)])
    _append(catalog, night, "2.4.0")
    return len(night), len(again)


def _append(catalog: Catalog, rows: pa.Table, version: str) -> None:
    writer = {"engine-name": "order-loader", "engine-version": version}
    catalog.load_table(TABLE).append(rows, snapshot_properties=writer)


def _orders(ago: int) -> pa.Table:
    chance = np.random.default_rng(ago)
    day = datetime.combine(datetime.now(UTC).date() - timedelta(ago), time())
    count = int(
        5000 * (0.7 if day.weekday() > 4 else 1) * (1 - 0.001 * ago) * chance.normal(1, 0.05)
    )
    seconds = np.sort(chance.integers(86_000, size=count)).astype("timedelta64[s]")
    return pa.table(
        {
            "order_id": 10_000 * (DAYS - ago) + np.arange(count),
            "customer_id": chance.integers(20_000, size=count),
            "channel": chance.choice(["web", "app", "phone"], count, p=[0.55, 0.4, 0.05]),
            "amount": chance.lognormal(3.5, 0.7, count).round(2),
            "loaded_at": pa.array(np.datetime64(day, "us") + seconds, pa.timestamp("us", "UTC")),
        }
    )
