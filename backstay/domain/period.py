"""The length of time over which rows are counted and compared."""

from datetime import timedelta
from enum import StrEnum


class Period(StrEnum):
    HOUR = "hour"
    DAY = "day"

    @property
    def length(self) -> timedelta:
        return timedelta(hours=1) if self is Period.HOUR else timedelta(days=1)
