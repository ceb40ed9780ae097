"""pg_dump, for a rehearsal's copy and for the migration check's."""

import os
import subprocess
from pathlib import Path

from backstay.domain.errors import UnavailableError
from backstay.tools.postgres.server import Server
from backstay.tools.postgres.source import Source

_TIMEOUT_SECONDS = 300
_DUMP = [
    "--schema-only",
    "--no-password",
    "--lock-wait-timeout=2s",
    "--no-subscriptions",
    "--no-security-labels",
    # Else the names on the command line would be read in the database's own encoding.
    "--encoding=UTF8",
]


def dump(
    source: Source, server: Server, file: Path, selection: list[str], *, comments: bool = False
) -> None:
    """The source's structure, by the pg_dump that belongs to this server."""
    conninfo, password = source.without_password()
    command = [f"{server.programs}/pg_dump", *_DUMP, *selection]
    if not comments:
        command.append("--no-comments")
    done = run_client([*command, f"--file={file}", f"--dbname={conninfo}"], password)
    if done.returncode:
        raise UnavailableError(done.stderr.strip().partition("\n")[0])


def run_client(
    command: list[str], password: str | None, *, isolated: bool = False
) -> subprocess.CompletedProcess[str]:
    """The password stays off the command line, where other users could read it."""
    environment = {k: v for k, v in os.environ.items() if not (isolated and k.startswith("PG"))}
    environment |= {"PGPASSWORD": password} if password else {}
    try:
        return subprocess.run(
            command,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(
            f"{Path(command[0]).name} did not finish: {type(error).__name__}"
        ) from None
