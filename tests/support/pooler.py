"""A real PgBouncer."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import psycopg
import pytest

from backstay.tools.postgres.server import server_folder, unprivileged
from backstay.tools.system.programs import free_port, running


def answers(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def pgbouncer(server, mode="transaction", size=1, round_robin=False):
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if program is None:
        pytest.skip("needs pgbouncer on PATH")
    pooler = replace(server, port=free_port())
    with server_folder() as folder:
        (folder / "users").write_text(
            "".join(f'"{role}" "{server.password}"\n' for role in ("monitor", "postgres"))
        )
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {pooler.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            f"pool_mode = {mode}\ndefault_pool_size = {size}\n"
            f"server_round_robin = {round_robin:d}\n"
        )
        with running(
            [program, "pgbouncer.ini"],
            log=folder / "log",
            is_ready=lambda: answers(pooler.url(role="monitor")),
            cwd=folder,
            **unprivileged(),
        ):
            yield pooler
