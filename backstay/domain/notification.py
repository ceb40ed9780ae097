"""What an owner is told about a case, and by which route."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from backstay.domain.case import Case
from backstay.domain.history import APPROVED, BACKSTAY, NOT_APPLIED, OPENED, Entry, Status
from backstay.domain.protection import Owner
from backstay.domain.stored_names import stored_as

# Entries in a case's history that are news, though its status stays the same.
DELAYED = "delayed"
REHEARSED = "rehearsed"
# So that setting notifications up does not send out the whole past.
OLD_NEWS = timedelta(days=7)
_FAILURES_BEFORE_FALLBACK = 3


class NotificationKind(StrEnum):
    OPENING = "opening"
    VERDICT = "verdict"
    ESCALATION = "escalation"
    NOT_INVESTIGATED = "not investigated"
    DELAY = "delay"
    REHEARSAL = "rehearsal"
    NOT_APPLIED = "not applied"
    RESOLUTION = "resolution"


class Grouping(StrEnum):
    ALONE = "alone"
    # These two gather all their cases into one message.
    DIGEST = "digest"
    ALARM = "alarm"


@dataclass(frozen=True)
class Notification:
    """A message whose text is fixed when it is addressed."""

    title: str
    lines: tuple[str, ...]
    is_urgent: bool = False
    # The page that has the details, and the command that prints them.
    page: str = ""
    command: str = ""


@dataclass(frozen=True)
class DeliveryRecord:
    who: str
    # The kind of channel. Its URL is a secret.
    where: str
    at: datetime
    is_sent: bool
    # The delivery's, by which a later reader sees whether it has gone out since.
    number: int | None = None

    def __str__(self) -> str:
        state = "" if self.is_sent else ", not delivered yet"
        return f"{self.who} by {self.where} ({self.at:%Y-%m-%d %H:%M} UTC{state})"


@dataclass(frozen=True)
class Delivery:
    """It names its owner and not a URL, since those hold secrets."""

    # For a notification that is about no case, any other id.
    case: str
    grouping: Grouping = field(metadata=stored_as("manner"))
    # None for the fallback route.
    owner: Owner | None
    created_at: datetime
    # Which of the owner's channels.
    channel: int = 0
    occasion: NotificationKind = NotificationKind.OPENING
    entry: Entry | None = None
    failures: int = 0
    error: str | None = None
    notification: Notification | None = field(default=None, metadata=stored_as("letter"))
    # The kind of channel that took it.
    sent_by: str | None = None

    @property
    def is_alert(self) -> bool:
        return self.grouping is not Grouping.DIGEST

    @property
    def has_fallen_back(self) -> bool:
        return self.failures >= _FAILURES_BEFORE_FALLBACK

    @property
    def subject(self) -> tuple[object, ...]:
        """Deliveries with one subject and one channel make one message."""
        if self.grouping is Grouping.ALONE:
            return self.case, self.entry, self.notification and (self.notification, self.created_at)
        return self.grouping, self.occasion if self.grouping is Grouping.ALARM else None


_OCCASIONS: dict[str, NotificationKind] = {
    OPENED: NotificationKind.OPENING,
    Status.REVIEWED: NotificationKind.VERDICT,
    Status.ESCALATED: NotificationKind.ESCALATION,
    Status.FAILED: NotificationKind.NOT_INVESTIGATED,
    DELAYED: NotificationKind.DELAY,
    REHEARSED: NotificationKind.REHEARSAL,
    NOT_APPLIED: NotificationKind.NOT_APPLIED,
    Status.RESOLVED: NotificationKind.RESOLUTION,
    Status.DISMISSED: NotificationKind.RESOLUTION,
}


def news(case: Case, told: int) -> tuple[NotificationKind, Entry] | None:
    """The last occasion after the first `told` entries of the history, unless it is out of date."""
    found: tuple[NotificationKind, Entry] | None = None
    last = ""
    for number, entry in enumerate(case.history):
        occasion = _OCCASIONS.get(entry.action)
        # Failing again is no news, and nor is failing after the bare finding has gone out.
        is_repeat = entry.action == last or (last, entry.action) == (DELAYED, Status.FAILED)
        if occasion and not is_repeat:
            found = (occasion, entry) if number >= told else None
        elif found and _outdates(entry, found[0]):
            found = None
        if entry.action in (*Status, APPROVED, NOT_APPLIED, DELAYED):
            last = entry.action
    return found


def _outdates(entry: Entry, occasion: NotificationKind) -> bool:
    if entry.action == Status.INVESTIGATING:
        return occasion not in (NotificationKind.OPENING, NotificationKind.DELAY)
    # A tier may apply a plan before anyone has heard of it, so a verdict is still news.
    return entry.action == Status.APPLIED and occasion is not NotificationKind.VERDICT


def untold_since(case: Case) -> datetime | None:
    """Since when it has had findings that no verdict, failure or delay has made known."""
    since = None
    for entry in case.history:
        # A person who sends a case back to the agents knows its findings.
        if entry.action in (OPENED, Status.INVESTIGATING) and entry.actor == BACKSTAY:
            since = since or entry.at
        elif entry.action in _OCCASIONS:
            since = None
    return since
