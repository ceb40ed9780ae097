"""A throwaway PostgreSQL server on loopback."""

import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
from filelock import FileLock
from psycopg import sql

from backstay.domain.errors import UnavailableError
from backstay.domain.finding import stable_id
from backstay.tools.system.programs import (
    Say,
    cache_folder,
    free_port,
    install_from_conda,
    is_root,
    running,
)
from backstay.tools.system.temporary import temporary_folder

OLDEST_VERSION = 14
_DEFAULT_VERSION = 17


@dataclass(frozen=True)
class Server:
    programs: Path
    port: int
    password: str = field(repr=False)
    superuser: str = "postgres"
    database: str = "postgres"

    def url(self, database: str | None = None, role: str | None = None) -> str:
        role, name = role or self.superuser, quote(database or self.database, safe="")
        return f"postgresql://{role}:{self.password}@127.0.0.1:{self.port}/{name}"

    def with_database(self, name: str | None) -> "Server":
        """dbt's SQL names its database, so a copy that dbt is to run on needs the same name."""
        if name in (None, self.database):
            return self
        assert name
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return replace(self, database=name)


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
def throwaway_server(say: Say, version: int | None = None) -> Iterator[Server]:
    server = Server(find_programs(say, version), free_port(), secrets.token_hex(16))
    with server_folder() as folder:
        create_cluster(server, folder)
        with serving(server, folder):
            yield server


def cloned_server(say: Say, version: int | None, superuser: str) -> AbstractContextManager[Server]:
    """A throwaway server that starts from a cached empty cluster, since initdb takes a second."""
    return _from_empty_cluster(find_programs(say, version), superuser)


@contextmanager
def _from_empty_cluster(programs: Path, superuser: str) -> Iterator[Server]:
    identity = stable_id(str(programs), (programs / "postgres").stat().st_mtime_ns, superuser)
    pristine = cache_folder() / f"cluster-{identity}"
    with FileLock(f"{pristine}.lock"):
        if not pristine.exists():
            with server_folder(cache_folder()) as folder:
                create_cluster(Server(programs, 0, secrets.token_hex(16), superuser), folder)
                folder.rename(pristine)
    server = Server(programs, free_port(), (pristine / "password").read_text(), superuser)
    with server_folder() as folder:
        # Unlike shutil, cp keeps the owner, which matters when Backstay runs as root.
        if subprocess.run(["cp", "-Rp", pristine / "data", folder], check=False).returncode:
            raise UnavailableError(f"Could not copy {pristine} to {folder}. Check the disk.")
        with serving(server, folder):
            yield server


def create_cluster(server: Server, folder: Path) -> None:
    (folder / "password").write_text(server.password)
    (folder / "password").chmod(0o644)
    initdb = [f"{server.programs}/initdb", "--pgdata=data", f"--username={server.superuser}"]
    initdb += ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C"]
    initdb += ["--no-sync"]
    try:
        subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **unprivileged())
    except (subprocess.CalledProcessError, OSError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip() or error
        raise UnavailableError(
            f"Could not create a PostgreSQL cluster: {said}. When Backstay runs as root, the "
            f"user nobody must be able to read {server.programs} and {folder.parent}."
        ) from None


@contextmanager
def server_folder(inside: Path | None = None) -> Iterator[Path]:
    with temporary_folder("postgres", inside) as folder:
        if account := unprivileged():
            os.chown(folder, account["user"], account["group"])
        yield folder


@contextmanager
def serving(server: Server, folder: Path, *, is_durable: bool = False) -> Iterator[None]:
    """Run the cluster in `folder/data`."""
    command = [f"{server.programs}/postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
    command += ["-p", str(server.port), "-c", "max_locks_per_transaction=1024"]
    command += ["-c", f"fsync={'on' if is_durable else 'off'}"]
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
