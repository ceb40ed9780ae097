"""What a backtest found in one table, as it is kept for the model's page."""

from dataclasses import dataclass, field
from datetime import datetime

from backstay.domain.schema import TableName


@dataclass(frozen=True)
class PastPeriod:
    """One in which a goal was missed."""

    start: datetime
    name: str
    is_alert: bool
    what_happened: tuple[str, ...]
    # By the model's name: the share of its predictions that changed, where that was measured.
    damage: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class BacktestRecord:
    source: str
    table: TableName
    at: datetime
    summary: str
    caveats: tuple[str, ...]
    # The starts of the first and the last period that were replayed.
    first: datetime
    last: datetime
    periods: tuple[PastPeriod, ...]
