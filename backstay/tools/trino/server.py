"""A throwaway Trino cluster on loopback, with one catalog of Iceberg tables."""

import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import make_url

from backstay.domain.errors import QueryError, UnavailableError
from backstay.tools.postgres.server import Server
from backstay.tools.system.programs import Say, free_port, install_from_conda, running
from backstay.tools.system.temporary import temporary_folder
from backstay.tools.trino.connection import connect

CATALOG = "lake"

_START_SECONDS = 300
_JVM = ("-Djdk.attach.allowAttachSelf=true", "-XX:+UseG1GC", "-XX:+ExitOnOutOfMemoryError")
# It starts in half the time without the optimising compiler, which small tables do not need.
_QUICK_START = ("-XX:TieredStopAtLevel=1",)


@dataclass(frozen=True)
class Cluster:
    port: int
    # pyiceberg's properties for the same catalog.
    catalog: Mapping[str, str]
    worker_pids: tuple[int, ...] = ()

    def url(self, user: str = "backstay") -> str:
        return f"trino://{user}@127.0.0.1:{self.port}/{CATALOG}"


def catalog_properties(postgres: Server, warehouse: Path) -> dict[str, str]:
    uri = postgres.url().replace("postgresql://", "postgresql+psycopg://")
    return {"uri": uri, "warehouse": f"file://{warehouse}"}


@contextmanager
def throwaway_cluster(
    postgres: Server, warehouse: Path, say: Say, workers: int = 0
) -> Iterator[Cluster]:
    """`postgres` holds the catalog. With no workers, the coordinator does the work itself."""
    programs, port = install_from_conda("trino-server ==434", "trino-434", say), free_port()
    shared = {"discovery.uri": f"http://127.0.0.1:{port}"}
    catalog = {
        "connector.name": "iceberg",
        "iceberg.catalog.type": "jdbc",
        "iceberg.jdbc-catalog.catalog-name": CATALOG,
        "iceberg.jdbc-catalog.driver-class": "org.postgresql.Driver",
        "iceberg.jdbc-catalog.connection-url": (
            f"jdbc:postgresql://127.0.0.1:{postgres.port}/{postgres.database}"
        ),
        "iceberg.jdbc-catalog.connection-user": postgres.superuser,
        "iceberg.jdbc-catalog.connection-password": postgres.password,
        "iceberg.jdbc-catalog.default-warehouse-dir": f"file://{warehouse}",
    }
    coordinator = shared | {
        "coordinator": "true",
        "web-ui.enabled": "false",
        # By default, it would wait minutes for a worker that has died.
        "query.remote-task.max-error-duration": "10s",
        "http-server.http.port": str(port),
        "node-scheduler.include-coordinator": str(not workers).lower(),
    }
    cluster = Cluster(port, catalog_properties(postgres, warehouse))
    with temporary_folder("trino") as folder, ExitStack() as nodes:
        pids = []
        for number in range(workers + 1):
            is_last = number == workers
            worker = shared | {"coordinator": "false", "http-server.http.port": str(free_port())}
            home = folder / f"node-{number}"
            command = _prepare(home, programs, coordinator if is_last else worker, catalog)
            node = running(
                [programs / "java", "-Xmx3G", *(() if workers else _QUICK_START), *command],
                log=home / "log",
                is_ready=(lambda: _has_nodes(cluster, workers + 1)) if is_last else lambda: True,
                stop=signal.SIGKILL,
                start_seconds=_START_SECONDS,
                cwd=home,
            )
            pids.append(nodes.enter_context(node))
        yield Cluster(port, cluster.catalog, tuple(pids[:-1]))


def _prepare(
    home: Path, programs: Path, config: Mapping[str, str], catalog: Mapping[str, str]
) -> list[str]:
    """Writes a node's files, and gives Java's arguments."""
    server = programs.parent / "opt/trino-server"
    (home / "etc/catalog").mkdir(parents=True)
    (home / "plugin").mkdir()
    for plugin in ("iceberg", "tpch"):
        (home / "plugin" / plugin).symlink_to(server / "plugin" / plugin)
    node = {
        "node.environment": "backstay",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
    }
    files = {"config.properties": {**config, **node}, f"catalog/{CATALOG}.properties": catalog}
    files["catalog/probe.properties"] = {"connector.name": "tpch"}
    for name, properties in files.items():
        (home / "etc" / name).write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
    main = "-Dconfig=etc/config.properties", "io.trino.server.TrinoServer"
    return [*_JVM, "-cp", f"{server}/lib/*", *main]


def _has_nodes(cluster: Cluster, count: int) -> bool:
    query = "SELECT count(*) FROM system.runtime.nodes WHERE state = 'active'"
    try:
        with connect(make_url(cluster.url()), "Trino") as connection:
            # A node is active some seconds before it is given the work of any catalog.
            is_up = connection.query(query, 30, 1).rows == [(count,)]
            return is_up and bool(connection.query("TABLE probe.tiny.region", 30, 10**6).rows)
    except (QueryError, UnavailableError):
        return False
