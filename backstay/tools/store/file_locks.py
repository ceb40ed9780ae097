"""Locks between the processes that share a SQLite store. The system frees them if one dies."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def lock_file(path: Path, *, wait: bool) -> Iterator[None]:
    """The file goes with the lock. Without `wait`: BlockingIOError if another holds it."""
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if not _is_at(path, file.fileno()):
                continue  # The last holder removed it after it was opened here.
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
            return


def _is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


class FolderUse:
    """Shows other processes that this one uses a folder, for as long as the object lives."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """BlockingIOError if another process uses the folder."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)


_in_use = weakref.WeakValueDictionary[tuple[int, int], FolderUse]()


def use_folder(folder: Path) -> FolderUse:
    """One for the whole process. BlockingIOError while another has the folder alone."""
    found = folder.stat()
    key = found.st_dev, found.st_ino
    return _in_use.get(key) or _in_use.setdefault(key, FolderUse(folder))
