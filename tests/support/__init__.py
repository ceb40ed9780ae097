import time
from pathlib import Path

import pytest

from backstay.settings import load_settings
from backstay.workflows.workspace import Workspace

DATA = Path(__file__).parents[1] / "data"
ROOT = Path(__file__).parents[2]


def catalogs(*kinds):
    """Run a test against these catalogs: "lite", a server generation, or "live"."""
    return pytest.mark.parametrize("hub", kinds, indirect=True)


def stores(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


def back_ends(*kinds):
    """Of "postgres", "iceberg" with a SQL catalog, and "rest"."""
    return pytest.mark.parametrize("tables", kinds, indirect=True)


def workspace():
    """As a command started here would have it."""
    return Workspace(load_settings())


def eventually(condition, seconds=90):
    """The condition's first true value. The limit only keeps a failing test from hanging."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "it never came true"
        # Asking often would take the processor from whatever is awaited.
        time.sleep(min(0.05 + waited / 4, 0.3))
    return value
