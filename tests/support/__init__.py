from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"
ROOT = Path(__file__).parents[2]


def catalogs(*kinds):
    """Run a test against these catalogs: "lite", a server generation, or "live"."""
    return pytest.mark.parametrize("hub", kinds, indirect=True)
