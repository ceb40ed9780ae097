import gc
import platform
import subprocess
import sys
import weakref

import pytest

from backstay.app.cli.garbage_collection import collected_by_the_clock
from tests.support import eventually


def test_a_long_command_frees_cycles_that_python_would_leave():
    def cycle():
        pass

    cycle.itself = cycle
    gc.disable()
    try:
        kept = weakref.ref(cycle)
        del cycle
        assert kept()
        with collected_by_the_clock(0.1):
            eventually(lambda: kept() is None)
    finally:
        gc.enable()


FOUR_THREADS = """
import ctypes, threading
from backstay.app.cli.garbage_collection import share_heap_between_threads
{first}
together = threading.Barrier(4)
threads = [threading.Thread(target=lambda: (bytes(10_000), together.wait())) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_the_threads_of_a_service_share_one_heap(monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)

    def heaps(first):
        command = [sys.executable, "-c", FOUR_THREADS.format(first=first)]
        ran = subprocess.run(command, capture_output=True, text=True, check=True)
        return ran.stderr.count("Arena ")

    assert heaps("") > 1
    assert heaps("share_heap_between_threads()") == 1
