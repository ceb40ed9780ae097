"""When the command line collects garbage, and how the freed memory is used again."""

import atexit
import gc
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8


@contextmanager
def collected_by_the_clock(seconds: float = 60) -> Iterator[None]:
    # Otherwise the collector spends much of a short command, and of its exit, on imported modules.
    gc.set_threshold(150_000)
    atexit.register(gc.freeze)
    done = threading.Event()

    # At that threshold, a command that runs for days would never see a full collection.
    def collect() -> None:
        while not done.wait(seconds):
            gc.collect()

    threading.Thread(target=collect, name="garbage", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def share_heap_between_threads() -> None:
    # glibc gives each new thread a heap of its own, and each heap keeps the most it ever held.
    # A service scans on one thread after another, so it would grow with no object leaked.
    if platform.libc_ver()[0] == "glibc":
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
