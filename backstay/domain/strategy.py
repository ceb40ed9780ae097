"""The four ways to answer a case."""

from enum import StrEnum


class Strategy(StrEnum):
    # Take the change back in the producer's table.
    REVERT = "revert"
    # Leave that table alone, and give the models its old shape and meaning.
    ADAPT = "adapt"
    # Move the bad rows into quarantine.
    CONTAIN = "contain"
    # Take the change for the new normal.
    ACCEPT = "accept"
