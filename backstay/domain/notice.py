"""What an owner is told about a case, and by which route."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from backstay.domain.case import APPROVED, NOT_APPLIED, OPENED, Case, Entry, Status
from backstay.domain.protection import Owner


class Occasion(StrEnum):
    OPENING = "opening"
    VERDICT = "verdict"
    ESCALATION = "escalation"
    NOT_INVESTIGATED = "not investigated"
    NOT_APPLIED = "not applied"
    RESOLUTION = "resolution"


class Manner(StrEnum):
    ALONE = "alone"
    # These two gather all their cases into one message.
    DIGEST = "digest"
    ALARM = "alarm"


@dataclass(frozen=True)
class Letter:
    """A message whose text is fixed when it is addressed."""

    title: str
    lines: tuple[str, ...]
    is_urgent: bool = False
    # The page that has the details, and the command that prints them.
    page: str = ""
    command: str = ""


@dataclass(frozen=True)
class Told:
    who: str
    # The kind of channel. Its URL is a secret.
    where: str
    at: datetime
    is_sent: bool

    def __str__(self) -> str:
        state = "" if self.is_sent else ", not delivered yet"
        return f"{self.who} by {self.where} ({self.at:%Y-%m-%d %H:%M} UTC{state})"


@dataclass(frozen=True)
class Delivery:
    """It names its owner and not a URL, since those hold secrets."""

    # For a letter that is about no case, any other id.
    case: str
    manner: Manner
    # None for the fallback route.
    owner: Owner | None
    created_at: datetime
    # Which of the owner's channels.
    channel: int = 0
    occasion: Occasion = Occasion.OPENING
    entry: Entry | None = None
    failures: int = 0
    error: str | None = None
    letter: Letter | None = None
    # The kind of channel that took it.
    sent_by: str | None = None

    @property
    def subject(self) -> tuple[object, ...]:
        """Deliveries with one subject and one channel make one message."""
        if self.manner is Manner.ALONE:
            return self.case, self.entry, self.letter and (self.letter, self.created_at)
        return (self.manner,) if self.manner is Manner.DIGEST else (self.manner, self.occasion)


_OCCASIONS: dict[str, Occasion] = {
    OPENED: Occasion.OPENING,
    Status.REVIEWED: Occasion.VERDICT,
    Status.ESCALATED: Occasion.ESCALATION,
    Status.FAILED: Occasion.NOT_INVESTIGATED,
    NOT_APPLIED: Occasion.NOT_APPLIED,
    Status.RESOLVED: Occasion.RESOLUTION,
    Status.DISMISSED: Occasion.RESOLUTION,
}


def occasions(case: Case, told: int) -> list[tuple[Occasion, Entry]]:
    """From the history after its first `told` entries. Failing again is no news."""
    found, last = [], None
    for number, entry in enumerate(case.history):
        if number >= told and entry.action in _OCCASIONS and entry.action != last:
            found.append((_OCCASIONS[entry.action], entry))
        if entry.action in (*Status, APPROVED, NOT_APPLIED):
            last = entry.action
    return found
