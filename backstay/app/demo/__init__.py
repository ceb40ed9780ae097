"""The demo: a payments database, two models, and careless migrations."""

from enum import StrEnum


class Drift(StrEnum):
    """Each is a script in `drifts/`."""

    RETYPE = "retype"
    RENAME = "rename"
    NULLABLE = "nullable"
    ADD = "add"
