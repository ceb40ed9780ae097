"""The status of a case, and the entries that record how it came to that."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

BACKSTAY = "backstay"
OPENED = "opened"
APPROVED = "approved"
OVERRULED = "overruled"
NOT_APPLIED = "not applied"
JOINED = "joined"
WIDESPREAD = "widespread"


class Status(StrEnum):
    INVESTIGATING = "investigating"
    REVIEWED = "reviewed"
    ESCALATED = "escalated"
    FAILED = "failed"
    APPLIED = "applied"
    RESOLVED = "resolved"
    DISMISSED = "dismissed"

    @property
    def is_open(self) -> bool:
        return self not in (Status.RESOLVED, Status.DISMISSED)

    @property
    def awaits_agents(self) -> bool:
        return self in (Status.INVESTIGATING, Status.FAILED)


@dataclass(frozen=True)
class Entry:
    at: datetime
    actor: str
    action: str
    reason: str

    def __str__(self) -> str:
        return f"{self.action.capitalize()} by {self.actor}: {self.reason.rstrip('.')}."
