import gc
import weakref

from backstay.app.cli.garbage import collected_by_the_clock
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
