"""Real MySQL and Trino servers, and one way to make a table on each of the four engines."""

import secrets
import signal
import subprocess
import zoneinfo
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pyarrow as pa
import pymysql
import trino
from pyiceberg.catalog import load_catalog

from backstay.tools.system.programs import free_port, install_from_conda, running
from backstay.tools.trino.server import CATALOG
from tests.support.tables import sql_catalog

# Each kind of column on PostgreSQL, in Arrow and on MySQL.
TYPES = {
    "integer": ("bigint", pa.int64(), "bigint"),
    "double": ("float8", pa.float64(), "double"),
    "real": ("real", pa.float32(), "float"),
    "decimal": ("numeric(12,4)", pa.decimal128(12, 4), "decimal(12,4)"),
    "text": ("text", pa.string(), "text"),
    "boolean": ("boolean", pa.bool_(), "boolean"),
    "date": ("date", pa.date32(), "date"),
    "local": ("timestamp", pa.timestamp("us"), "datetime(6)"),
    "zoned": ("timestamptz", pa.timestamp("us", "UTC"), "timestamp(6) null"),
}


@dataclass(frozen=True)
class MySqlServer:
    port: int

    def url(self, database, user="root", password=""):
        return (
            f"mysql://{user}{f':{password}' if password else ''}@127.0.0.1:{self.port}/{database}"
        )

    def connect(self, database=None):
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="root",
            database=database,
            autocommit=True,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
            init_command="set time_zone = '+00:00', sql_mode = ''",
        )

    def run(self, script, database=None):
        with closing(self.connect(database)) as link, link.cursor() as cursor:
            cursor.execute(script)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def load_zone(self, name):
        """What mysql_tzinfo_to_sql would load, for the years around now."""
        zone, start = zoneinfo.ZoneInfo(name), datetime(2020, 1, 1, tzinfo=UTC)
        hours = (start + timedelta(hours=n) for n in range(17 * 365 * 24))
        changes = [(0, start.astimezone(zone).utcoffset())]
        for hour in hours:
            if (offset := hour.astimezone(zone).utcoffset()) != changes[-1][1]:
                changes.append((int(hour.timestamp()), offset))
        kinds = sorted({offset for _, offset in changes})
        types = ", ".join(f"(@z, {n}, {o.total_seconds()}, {n})" for n, o in enumerate(kinds))
        moves = ", ".join(f"(@z, {at}, {kinds.index(offset)})" for at, offset in changes)
        self.run(
            "insert into time_zone (use_leap_seconds) values ('N'); set @z = last_insert_id();"
            f"insert into time_zone_name values ('{name}', @z);"
            "insert into time_zone_transition_type "
            f"(time_zone_id, transition_type_id, `offset`, is_dst) values {types};"
            f"insert into time_zone_transition values {moves}",
            "mysql",
        )

    def answers(self):
        try:
            return bool(self.run("select 1"))
        except pymysql.OperationalError:
            return False


@contextmanager
def mysql_server(folder):
    program = install_from_conda("mysql-server 8.4.*", "mysql-8.4", print) / "mysqld"
    server = MySqlServer(free_port())
    command = [program, "--no-defaults", f"--datadir={folder}/data", "--user=root"]
    command += ["--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += ["--bind-address=127.0.0.1", f"--port={server.port}", "--socket=", "--mysqlx=OFF"]
    # As in Oracle's own builds. conda-forge's default cannot hold an emoji.
    command += ["--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci"]
    command += ["--skip-log-bin", "--performance-schema=ON", "--innodb-flush-log-at-trx-commit=0"]
    with running(command, log=Path(folder, "log"), is_ready=server.answers, stop=signal.SIGKILL):
        server.load_zone("Europe/Oslo")
        yield server


def new_schema():
    return f"shop_{secrets.token_hex(4)}"


class OnPostgres:
    def __init__(self, database, schema):
        self.schema, self.section, self.settings = schema, "sources", {"url": database.url()}
        database.run(f"create schema {schema}")

    def create(self, table, columns, rows):
        listed = ", ".join(f'"{name}" {TYPES[kind][0]}' for name, kind in columns.items())
        with psycopg.connect(self.settings["url"]) as connection:
            connection.execute(f"create table {self.schema}.{table} ({listed})")
            with connection.cursor().copy(f"copy {self.schema}.{table} from stdin") as copy:
                for row in rows:
                    copy.write_row(row)


class OnMySql:
    def __init__(self, server, schema):
        self.server, self.schema, self.section = server, schema, "sources"
        self.settings = {"url": server.url(schema)}
        server.run(f"create database {schema}")

    def run(self, script):
        return self.server.run(script, self.schema)

    def create(self, table, columns, rows):
        listed = ", ".join(f"`{name}` {TYPES[kind][2]}" for name, kind in columns.items())
        self.run(f"create table {table} ({listed})")
        self.append(table, rows)

    def append(self, table, rows):
        def plain(value):
            is_zoned = isinstance(value, datetime) and value.tzinfo
            return value.astimezone(UTC).replace(tzinfo=None) if is_zoned else value

        with closing(self.server.connect(self.schema)) as link, link.cursor() as cursor:
            marks = ", ".join(["%s"] * len(rows[0])) if rows else ""
            values = [list(map(plain, row)) for row in rows]
            cursor.executemany(f"insert into {table} values ({marks})", values)


class OnIceberg:
    def __init__(self, folder, schema, properties=None):
        properties = dict(properties or sql_catalog(folder))
        self.schema, self.section = schema, "lakes"
        self.settings = {"catalog": properties}
        self.catalog = load_catalog(CATALOG, **properties)
        self.catalog.create_namespace(schema)

    def table(self, name):
        return self.catalog.load_table((self.schema, name))

    def create(self, table, columns, rows):
        schema = pa.schema([(name, TYPES[kind][1]) for name, kind in columns.items()])
        self.catalog.create_table((self.schema, table), schema)
        self.append(table, rows)

    def append(self, table, rows, **properties):
        found = self.table(table)
        schema = found.schema().as_arrow()
        if rows:
            named = [dict(zip(schema.names, row, strict=True)) for row in rows]
            found.append(pa.Table.from_pylist(named, schema), snapshot_properties=properties)


class OnTrino(OnIceberg):
    """pyiceberg makes the tables, and Trino reads them."""

    def __init__(self, cluster, schema):
        super().__init__(None, schema, cluster.catalog)
        self.cluster, self.section, self.settings = cluster, "sources", {"url": cluster.url()}

    def run(self, statement):
        given = {"catalog": CATALOG, "schema": self.schema, "user": "loader", "timezone": "UTC"}
        with trino.dbapi.connect("127.0.0.1", self.cluster.port, **given) as connection:
            return list(map(tuple, connection.cursor().execute(statement).fetchall()))


def configure(cli, engine, **more):
    """As the source or the lake that is called `lake`."""
    settings = engine.settings | more
    catalog = settings.pop("catalog", None)
    cli.configure(f"{engine.section}.{CATALOG}", **settings)
    if catalog:
        cli.configure(f"lakes.{CATALOG}.catalog", **catalog)
