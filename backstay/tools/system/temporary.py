"""Temporary folders that do not outlast a killed process for long."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Its owner holds a lock on it. Unlike a process id, that also means something to another container.
_MARKER = ".backstay-owner"


@contextmanager
def temporary_folder(purpose: str, inside: Path | None = None) -> Iterator[Path]:
    """Removed when the block ends or, after a kill, when the next one is made beside it."""
    remove_abandoned_folders(inside)
    made = tempfile.TemporaryDirectory(
        prefix=f"backstay-{purpose}-", dir=inside, ignore_cleanup_errors=True
    )
    with made as folder, Path(folder, _MARKER).open("x") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        # Only after the lock, since an empty marker tells a clean-up that its owner is on the way.
        print(os.getpid(), file=marker, flush=True)
        try:
            yield Path(folder)
        finally:
            made.cleanup()


def remove_abandoned_folders(inside: Path | None = None) -> None:
    """Removes those of this user whose process is gone.

    A PostgreSQL server that still runs in one stops by itself once its lock file is missing.
    """
    for folder in Path(inside or tempfile.gettempdir()).glob("backstay-*"):
        with suppress(OSError):  # It is in use, not Backstay's, or another clean-up was quicker.
            _remove_if_abandoned(folder)


def _remove_if_abandoned(folder: Path) -> None:
    found = (folder / _MARKER).lstat()
    if folder.is_symlink() or found.st_uid != os.geteuid() or not found.st_size:
        return
    with os.fdopen(os.open(folder / _MARKER, os.O_RDWR | os.O_NOFOLLOW), "rb") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The marker goes last, so that a clean-up which fails halfway is tried again.
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
        shutil.rmtree(folder)
