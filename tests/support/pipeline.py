"""Raw tables three hops above a model's features, and the repository of their loader."""

import os
import subprocess
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import pandas as pd

from tests.support.http_server import LoopbackServer

# From yesterday's second load on. There are three a day.
RECENT = "loaded_at >= CAST(now() AT TIME ZONE 'UTC' AS date) - interval '12h'"
RAW = """
set timezone = 'UTC';
select setseed(0.1);
create schema if not exists raw;
create table raw.orders as
select n as id, current_date - 1 - n % 30 + time '06:00' + n / 30 % 3 * interval '6h' as loaded_at,
  (array['ios-9', 'android-4', 'web-2'])[1 + floor(3 * random())] as client,
  'S' || n % 7 as shop, (1 + 5 * random())::int as items
from generate_series(1, 9000) n;
create table raw.charges as
select 'O-' || id as order_ref, loaded_at, client,
  round((10 + 90 * random())::numeric, 2)::float8 as total
from raw.orders;
create table raw.shops as select 'S' || n as shop, n + 1.0 as rating from generate_series(0, 6) n;
"""
VIEWS = """
create schema staging; create schema marts;
create view staging.orders as select id, 'O-' || id as ref, loaded_at, shop, items from raw.orders;
create view staging.charges as select order_ref, total as charged from raw.charges;
create view staging.sales as select o.*, charged, rating from staging.orders o
  left join staging.charges c on c.order_ref = o.ref join raw.shops using (shop);
create view marts.features as
  select id, loaded_at, charged as amount, items, rating from staging.sales;
"""
IN_CENTS = f"update raw.charges set total = total * 100 where {RECENT} and client = 'ios-9'"


def today():
    """Not a constant, since a run of the tests may pass midnight."""
    return datetime.combine(datetime.now(UTC).date(), time(), UTC)


def since():
    """When the rows that are `RECENT` begin."""
    return today() - timedelta(hours=12)


class Rule(LoopbackServer):
    """Flags an amount that is not under 80, and a null in the column that it also reads."""

    also_reads = "amount"

    def handle(self, method, path, headers, body):
        rows = pd.DataFrame(**body["dataframe_split"])
        return 200, {
            "predictions": (
                ~(rows.amount.astype(float) < 80) | rows[self.also_reads].isna()
            ).tolist()
        }


def protect(cli, url, table="marts.features", features="amount,items,rating"):
    given = "--endpoint", url, "--features", features, "--reads", table, "--time", "loaded_at"
    cli.json("protect", "fraud", *given, code=0)


def commit(folder, message, hours_before):
    """With whatever has changed in the folder."""
    when = (since() - timedelta(hours=hours_before)).isoformat()
    own = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_COMMITTER_DATE": when}
    git = ["git", "-C", folder, "-c", "user.name=lund", "-c", "user.email=lund@example.com"]
    Path(folder).mkdir(exist_ok=True)
    for command in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", message]):
        subprocess.run([*git, *command], env=own, check=True, capture_output=True)


def worst_origin(cli):
    found = [each for each in cli.json("sense", code=1)["findings"] if each["origin"]]
    return max(found, key=lambda each: (each["damage"] or {}).get("changed") or 0)["origin"]


def place(origin):
    return ".".join(filter(None, (origin[key] for key in ("schema", "table", "column"))))
