"""When the command line collects garbage."""

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_by_the_clock(seconds: float = 60) -> Iterator[None]:
    # Otherwise the collector spends much of a short command, and of its exit, on imported modules.
    gc.set_threshold(100_000)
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
