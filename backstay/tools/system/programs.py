"""Programs that Backstay starts: found on the machine, else taken from conda-forge."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from backstay.domain.errors import UnavailableError

Say = Callable[[str], None]


def is_root() -> bool:
    return os.geteuid() == 0


def cache_folder() -> Path:
    # PostgreSQL refuses to run as root, and the user that it runs as cannot enter root's home.
    default = platformdirs.site_cache_path if is_root() else platformdirs.user_cache_path
    folder = Path(os.environ.get("BACKSTAY_CACHE") or default("backstay")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UnavailableError(
            f"Cannot create {folder}: {error.strerror}. Set BACKSTAY_CACHE to another folder."
        ) from None
    return folder


def install_from_conda(spec: str, name: str, say: Say) -> Path:
    """The `bin` folder of an environment that holds `spec`, installed on first use."""
    import rattler

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        say(f"Downloading {name} from conda-forge: {len(records)} packages, {megabytes:.0f} MB")
        await rattler.install(
            records,
            prefix,
            cache_dir=cache_folder() / "packages",
            show_progress=sys.stderr.isatty(),
        )

    prefix = cache_folder() / name
    finished = prefix / ".installed"
    with FileLock(f"{prefix}.lock"):
        if not finished.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(install())
            except Exception as error:  # rattler's errors share no base class.
                raise UnavailableError(
                    f"Could not install {name} from conda-forge: {error}. "
                    "Check the network, or install it yourself and put it on PATH."
                ) from error
            finished.touch()
            say(f"Installed {name} in {prefix}")
    return prefix / "bin"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def running(
    command: Sequence[str | Path],
    *,
    log: Path,
    is_ready: Callable[[], bool],
    stop: signal.Signals = signal.SIGTERM,
    start_seconds: float = 60,
    **options: Any,
) -> Iterator[int]:
    """Gives a server's id. It ends with this block, and on Linux even if this process is killed."""
    setpriv = shutil.which("setpriv")  # Part of util-linux.
    launcher = [setpriv, f"--pdeathsig={stop.name}", "--"] if setpriv else []
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*launcher, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        deadline = time.monotonic() + start_seconds
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace").strip()[-500:]
                raise UnavailableError(f"{Path(command[0]).name} did not start: {said}")
            time.sleep(0.02)
        yield process.pid
    finally:
        process.send_signal(stop)
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
