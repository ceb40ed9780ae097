import gc
import threading
import weakref

from backstay.app.service import collect_garbage_until
from tests.support import eventually


def test_the_service_frees_cycles_that_python_would_leave():
    def cycle():
        pass

    cycle.itself, stopping = cycle, threading.Event()
    thread = threading.Thread(target=collect_garbage_until, args=[stopping, 0.1])
    gc.disable()
    try:
        kept = weakref.ref(cycle)
        del cycle
        assert kept()
        thread.start()
        eventually(lambda: kept() is None)
    finally:
        gc.enable()
        stopping.set()
    thread.join()
