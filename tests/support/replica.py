"""A real hot standby."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace

from backstay.tools.postgres.server import server_folder, serving, unprivileged
from backstay.tools.system.programs import free_port
from tests.support import eventually


@contextmanager
def replica_of(server):
    replica = replace(server, port=free_port())
    with server_folder() as folder:
        backup = [server.programs / "pg_basebackup", "-RD", "data", "-c", "fast", "--no-sync"]
        subprocess.run([*backup, "-d", server.url()], cwd=folder, check=True, **unprivileged())
        with serving(replica, folder):
            yield replica


def wait_for_replay(standby, primary):
    position = primary.value("select pg_switch_wal()")
    eventually(lambda: standby.value(f"select pg_last_wal_replay_lsn() >= '{position}'") == "t")
