"""One table, `raw.t`, on either back end, behind the same few methods."""

import os
import random
import secrets
import signal
import socket
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pyarrow as pa
from pyiceberg.catalog import load_catalog

from backstay.tools.system.programs import free_port, install_from_conda, running
from tests.support import contracts

SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("amount", pa.float64()),
        ("region", pa.string()),
        ("at", pa.timestamp("us", "UTC")),
    ]
)
_COLUMNS = "id bigint, amount float8, region text, at timestamptz"


def day(ago, hours=12):
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return midnight - timedelta(days=ago) + timedelta(hours=hours)


def usual_day(ago, rows=200):
    chance, midnight = random.Random(ago), day(ago, 0)
    return [
        (
            1_000_000 - 1000 * ago + n,
            round(chance.uniform(10, 90), 2),
            chance.choice(["north", "north", "south", "west"]),
            midnight + timedelta(hours=20 * n / rows),
        )
        for n in range(rows + chance.randint(-8, 8))
    ]


def usual_days(first=30, last=1):
    return [row for ago in range(first, last - 1, -1) for row in usual_day(ago)]


class Tables:
    def govern(self, *columns, **properties):
        contracts.write("owners.yaml", "orders: {owner: ana}")
        on_table = contracts.custom(**properties) if properties else ""
        contracts.contract(*columns or ["{name: id}"], on_table=on_table, rest=self.servers)

    def ids(self, table="t"):
        return sorted(int(row["id"]) for row in self.read(table))

    def rows(self):
        """NaN equals itself here."""
        return sorted(repr([row[name] for name in SCHEMA.names]) for row in self.read("t"))


class PostgresTables(Tables):
    section = "sources.shop"
    servers = (
        "servers: [{server: shop, type: postgres, host: h, port: 1, database: d, schema: raw}]"
    )

    def __init__(self, database, cli):
        self.database = database
        database.run(
            "create schema raw authorization etl; grant usage on schema raw to monitor; "
            f"set role etl; create table raw.t ({_COLUMNS}); grant select on raw.t to monitor;"
        )
        cli.configure(self.section, url=database.url("monitor"), repair_url=database.url("etl"))

    def append(self, rows, table="t"):
        with (
            psycopg.connect(self.database.url()) as connection,
            connection.cursor().copy(f"copy raw.{table} from stdin") as copy,
        ):
            for row in rows:
                copy.write_row(row)

    def create(self, table, rows):
        self.database.run(
            f"set role etl; create table raw.{table} ({_COLUMNS}); "
            f"grant select on raw.{table} to monitor"
        )
        self.append(rows, table)

    def drop(self, table):
        self.database.run(f"drop table raw.{table}")

    def rename(self, old, new):
        self.database.run(f"alter table raw.t rename {old} to {new}")

    def read(self, table):
        with psycopg.connect(self.database.url(), row_factory=psycopg.rows.dict_row) as connection:
            if connection.execute("select to_regclass(%s) as t", [f"raw.{table}"]).fetchone()["t"]:
                return connection.execute(f"select * from raw.{table}").fetchall()
        return []


class IcebergTables(Tables):
    section = "lakes.shop"
    servers = "servers: [{server: shop, type: custom, schema: raw}]"

    def __init__(self, properties, cli):
        self.catalog = load_catalog("shop", **properties)
        self.catalog.create_namespace("raw")
        with self.catalog.create_table("raw.t", SCHEMA).update_spec() as update:
            update.add_field("region", "identity")
        cli.configure(self.section)
        cli.configure(f"{self.section}.catalog", **{f'"{k}"': v for k, v in properties.items()})

    @property
    def table(self):
        return self.catalog.load_table("raw.t")

    def append(self, rows, table="t", **properties):
        found = self.catalog.load_table(f"raw.{table}")
        names = found.schema().column_names
        data = pa.Table.from_arrays(list(zip(*rows, strict=True)), schema=SCHEMA)
        found.append(data.rename_columns(names), snapshot_properties=properties)

    def create(self, table, rows):
        self.catalog.create_table(f"raw.{table}", SCHEMA)
        self.append(rows, table)

    def drop(self, table):
        self.catalog.drop_table(f"raw.{table}")

    def rename(self, old, new):
        with self.table.update_schema() as update:
            update.rename_column(old, new)

    def read(self, table):
        if not self.catalog.table_exists(f"raw.{table}"):
            return []
        return self.catalog.load_table(f"raw.{table}").scan().to_arrow().to_pylist()


def sql_catalog(folder):
    return {"uri": f"sqlite:///{folder}/lake.db", "warehouse": f"file://{folder}/lake"}


class RestServer:
    """SeaweedFS: a real Iceberg REST catalog, with S3 behind it."""

    KEY, SECRET = "test-access-key", "test-secret-key"
    _SERVICES = ("master", "volume", "filer", "s3")

    def __init__(self, folder):
        self._folder = Path(folder)
        self._weed = install_from_conda("seaweedfs>=4.18", "seaweedfs", print) / "weed"
        names = [f"{name}.port{kind}" for name in self._SERVICES for kind in ("", ".grpc")]
        self._ports = {name: free_port() for name in (*names, "s3.port.iceberg")}

    @contextmanager
    def running(self):
        command = [self._weed, "server", "-s3", f"-dir={self._folder}", "-volume.max=0"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64"]
        command += ["-master.telemetry=false", "-volume.preStopSeconds=0"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        keys = {"AWS_ACCESS_KEY_ID": self.KEY, "AWS_SECRET_ACCESS_KEY": self.SECRET}
        with running(
            command,
            log=self._folder / "weed.log",
            is_ready=self._is_up,
            stop=signal.SIGKILL,
            env={"PATH": os.environ["PATH"], **keys},
            cwd=self._folder,
        ):
            yield self

    def new_catalog(self):
        bucket, s3 = f"lake-{secrets.token_hex(4)}", f"http://127.0.0.1:{self._ports['s3.port']}"
        master = f"127.0.0.1:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        subprocess.run(
            [self._weed, "shell", f"-master={master}"],
            input=f"s3tables.bucket -create -name {bucket} -account 000000000000\n",
            text=True,
            capture_output=True,
            check=True,
        )
        return {
            "type": "rest",
            "uri": f"http://127.0.0.1:{self._ports['s3.port.iceberg']}",
            "warehouse": f"s3://{bucket}/",
            "prefix": bucket,
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": "us-east-1",
            "client.region": "us-east-1",
            "client.access-key-id": self.KEY,
            "client.secret-access-key": self.SECRET,
            "s3.endpoint": s3,
        }

    def _is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports["s3.port.iceberg"])) == 0
