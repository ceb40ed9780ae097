"""The cases in data/*drift.toml that the server under test can run."""

import os
import tomllib
from math import inf

from tests.support import DATA

CASES = [
    case
    for file in sorted(DATA.glob("*drift.toml"))
    for case in tomllib.loads(file.read_text())["case"]
    if case.get("since", 0) <= float(os.environ.get("TEST_POSTGRES_VERSION") or inf)
]
