"""A case as DataHub shows it."""

from dataclasses import dataclass
from enum import StrEnum


class IncidentState(StrEnum):
    ACTIVE = "ACTIVE"
    RESOLVED = "RESOLVED"


@dataclass(frozen=True)
class IncidentContent:
    title: str
    description: str
    priority: int
    assignees: tuple[str, ...]
    state: IncidentState
    stage: str
    message: str
    # The signatures of the findings that it reports, harmless ones aside.
    findings: tuple[str, ...] = ()
    # None for DataHub's own type DATA_SCHEMA.
    custom_type: str | None = None


@dataclass(frozen=True)
class Incident:
    urn: str
    # What DataHub held when it was last read back; None until the first write lands.
    state: IncidentState | None = None
    on_models: bool = False
    # What Backstay last wrote, and later writes whose outcome it never saw. A value in DataHub
    # that is in none of these is a person's edit.
    written: IncidentContent | None = None
    unconfirmed: tuple[IncidentContent, ...] = ()
    pending: bool = True
