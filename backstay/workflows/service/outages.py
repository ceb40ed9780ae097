"""One message when an outage has lasted, and one when it is over.

They go straight to the fallback route and wait in memory, since the store may be what is down.
"""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from backstay.domain.errors import UnavailableError
from backstay.domain.finding import stable_id
from backstay.domain.notification import Delivery, Grouping, NotificationKind
from backstay.tools.channels import Message, Tone, send
from backstay.workflows.publishing import messages
from backstay.workflows.service.background_loop import BackgroundLoop, Pause, Steps, log
from backstay.workflows.workspace import Workspace

# Longer than a restart or a failover.
_WORTH_TELLING = timedelta(minutes=2)
_STEADY = timedelta(minutes=1)
# An outage that returns within this time ends only after as long again, to avoid repeated alerts.
_RELAPSE = timedelta(hours=1)
# The store's own wait for a lock is half of this.
_LONGEST_WRITE_SECONDS = 60
_TRY_STORE_SECONDS = 10
_TICK_SECONDS = 0.5
_STORE_OUTAGE = "the state store cannot be used"


@dataclass
class Outage:
    """The state of one thing that can be down."""

    what: str
    since: datetime | None = None
    is_told: bool = False
    _well_since: datetime | None = None
    _last_ended: datetime | None = None

    @property
    def topic(self) -> str:
        return f"outage-{stable_id(self.what)}"

    def observe(self, failure: str | None, now: datetime) -> Message | None:
        """Gives a message, if one is due."""
        if failure:
            self.since, self._well_since = self.since or now, None
            if self.is_told or now - self.since < _WORTH_TELLING:
                return None
            self.is_told = True
            return messages.outage(self.what, self.topic, self.since, failure)
        if not (since := self.since):
            return None
        until = self._well_since = self._well_since or now
        is_relapse = self.is_told and self._last_ended and since - self._last_ended < _RELAPSE
        if now - until < (_RELAPSE if is_relapse else _STEADY):
            return None
        was_told, self.is_told, self.since = self.is_told, False, None
        if not was_told:
            return None
        self._last_ended = now
        return messages.outage_over(self.what, self.topic, since, until)


@dataclass
class _Outages:
    """What the two loops share. Only one of them touches the store, which may hang."""

    each: dict[str, Outage]
    unsent: dict[str, Message] = field(default_factory=dict)
    unrecorded: deque[Delivery] = field(default_factory=deque)
    is_loaded: bool = False


def outage_loops(workspace: Workspace, loops: Sequence[BackgroundLoop]) -> list[BackgroundLoop]:
    """The loops that log steps which hang, and report the outages that the given loops name."""
    named = [loop.outage for loop in loops if loop.outage]
    is_told = named and workspace.settings.notifications.fallback
    outages = _Outages({what: Outage(what) for what in [_STORE_OUTAGE, *named] if is_told})
    store = BackgroundLoop(
        "store",
        partial(_try_store, workspace, outages),
        longest_step=_LONGEST_WRITE_SECONDS,
        outage=_STORE_OUTAGE,
    )
    return [store, BackgroundLoop("outages", partial(_follow, workspace, outages, store, loops))]


def _try_store(workspace: Workspace, outages: _Outages) -> Steps:
    """Also records the alerts sent, so that a restart neither repeats one nor leaves it open."""
    deliveries = workspace.store.deliveries
    while True:
        workspace.store.activity.try_writing()
        for outage in () if outages.is_loaded else outages.each.values():
            told = deliveries.sent(outage.topic)
            if told and told[-1].occasion is NotificationKind.OPENING and not outage.is_told:
                outage.since, outage.is_told = told[-1].created_at, True
        outages.is_loaded = True
        while outages.unrecorded:
            deliveries.add(outages.unrecorded[0], None)
            outages.unrecorded.popleft()
        yield Pause(min(workspace.settings.watch.retry_seconds, _TRY_STORE_SECONDS))


def _follow(
    workspace: Workspace, outages: _Outages, store: BackgroundLoop, others: Sequence[BackgroundLoop]
) -> Steps:
    problem, retry_at = None, 0.0
    while True:
        for loop in (store, *others):
            loop.log_change()
        now = datetime.now(UTC)
        # Everything fails without the store, and that is one outage.
        seen = [store] if store.failure else [store, *others]
        for outage in outages.each.values():
            own = [loop for loop in seen if loop.outage == outage.what]
            failure = next(filter(None, (loop.failure for loop in own)), None)
            if not (own or outage.is_told):
                outage.since = None
            is_known = failure or (own and all(loop.has_stepped for loop in own))
            if is_known and (message := outage.observe(failure, now)):
                outages.unsent[outage.what] = message
        if outages.unsent and time.monotonic() >= retry_at:
            problem = _send(workspace, outages)
            retry_at = time.monotonic() + workspace.settings.watch.retry_seconds if problem else 0
            if outages.unrecorded:
                store.wake.set()
        yield Pause(_TICK_SECONDS, problem)


def _send(workspace: Workspace, outages: _Outages) -> str | None:
    """Gives the reason, if a message has to wait."""
    fallback = workspace.settings.notifications.fallback
    assert fallback
    for what, message in list(outages.unsent.items()):
        try:
            send(fallback.get_secret_value().strip(), message)
        except UnavailableError as error:
            return f"Could not notify the fallback route of an outage: {error}."
        log.info(f"Notified the fallback route: {message.title}")
        del outages.unsent[what]
        is_over = message.tone is Tone.SUCCESS
        occasion = NotificationKind.RESOLUTION if is_over else NotificationKind.OPENING
        since = outages.each[what].since or datetime.now(UTC)
        told = Delivery(message.topic, Grouping.ALONE, None, since, occasion=occasion)
        outages.unrecorded.append(told)
    return None
