"""A throwaway PostgreSQL server on loopback."""

import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from backstay.domain.errors import UnavailableError
from backstay.tools.programs import Say, free_port, install_from_conda, is_root, running

OLDEST_VERSION = 14
_DEFAULT_VERSION = 17


@dataclass(frozen=True)
class Server:
    programs: Path
    port: int
    password: str = field(repr=False)
    superuser: str = "postgres"

    def url(self, database: str = "postgres", role: str | None = None) -> str:
        role = role or self.superuser
        return f"postgresql://{role}:{self.password}@127.0.0.1:{self.port}/{database}"


def find_programs(say: Say, version: int | None = None) -> Path:
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve().parent] if on_path else []
    candidates += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for folder in candidates:
        found = _version_in(folder)
        if found == version or (version is None and found >= OLDEST_VERSION):
            return folder
    version = version or _DEFAULT_VERSION
    return install_from_conda(f"postgresql {version}.*", f"postgresql-{version}", say)


@contextmanager
def throwaway_server(
    say: Say, version: int | None = None, superuser: str = "postgres"
) -> Iterator[Server]:
    server = Server(find_programs(say, version), free_port(), secrets.token_hex(16), superuser)
    with server_folder() as folder:
        (folder / "password").write_text(server.password)
        initdb = [
            f"{server.programs}/initdb",
            "--pgdata=data",
            f"--username={superuser}",
            "--no-sync",
        ]
        initdb += ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C"]
        (folder / "password").chmod(0o644)
        try:
            subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **unprivileged())
        except (subprocess.CalledProcessError, OSError) as error:
            said = getattr(error, "stderr", b"").decode(errors="replace").strip() or error
            raise UnavailableError(
                f"Could not create a PostgreSQL cluster: {said}. When Backstay runs as root, the "
                f"user nobody must be able to read {server.programs} and {folder.parent}."
            ) from None
        with serving(server, folder):
            yield server


@contextmanager
def server_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="backstay-postgres-") as folder:
        if account := unprivileged():
            os.chown(folder, account["user"], account["group"])
        yield Path(folder)


@contextmanager
def serving(server: Server, folder: Path) -> Iterator[None]:
    """Run the cluster in `folder/data`."""
    command = [f"{server.programs}/postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
    command += ["-p", str(server.port), "-c", "fsync=off", "-c", "max_locks_per_transaction=1024"]
    with running(
        command,
        log=folder / "log",
        is_ready=lambda: _answers(server),
        stop=signal.SIGQUIT,
        cwd=folder,
        **unprivileged(),
    ):
        yield


def unprivileged() -> dict[str, Any]:
    """Arguments for `subprocess` under which PostgreSQL's programs agree to run."""
    if not is_root():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _version_in(folder: Path) -> int:
    """Zero where the folder holds no server that we can run."""
    try:
        printed = subprocess.check_output(
            [folder / "postgres", "-V"], text=True, cwd="/", **unprivileged()
        )
    except (OSError, subprocess.CalledProcessError):
        return 0
    number = re.search(r"\d+", printed)
    return int(number[0]) if number else 0


def _answers(server: Server) -> bool:
    try:
        psycopg.connect(server.url(), connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True
