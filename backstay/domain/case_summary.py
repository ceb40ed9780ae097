"""A case as the lists show it."""

from dataclasses import dataclass
from datetime import datetime

from backstay.domain.finding import Severity
from backstay.domain.history import Status
from backstay.domain.incident import IncidentState
from backstay.domain.kind import Check
from backstay.domain.schema import TableName


@dataclass(frozen=True)
class CaseSummary:
    """What a list shows of a case, which is had without loading it."""

    id: str
    source: str
    table: TableName
    title: str
    status: Status
    severity: Severity
    # The number of models that it may affect.
    reach: int
    opened_at: datetime
    moved_at: datetime
    incident: IncidentState | None
    has_setback: bool
    check: Check = Check.SCHEMA

    def is_worth_agents(self, least: Severity) -> bool:
        return self.severity.rank >= least.rank or self.incident is not None
