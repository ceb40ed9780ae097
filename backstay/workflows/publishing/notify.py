"""Tell the owners what became of their cases. What cannot be sent waits in the store."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from backstay.domain.case import APPROVED, BACKSTAY, Case, Entry, Status
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.finding import Check
from backstay.domain.notification import Delivery, Grouping, NotificationKind, news
from backstay.settings import NotificationSettings
from backstay.tools.channels import (
    Message,
    Tone,
    named_channels,
    own_channels,
    require_channels,
    send,
)
from backstay.workflows.publishing import messages
from backstay.workflows.workspace import Workspace

# So that setting notifications up does not send out the whole past.
_OLD_NEWS = timedelta(days=7)
_ALARM_HOLDS = timedelta(hours=1)
_JUST_NOW = timedelta(minutes=10)
_FAILURES_BEFORE_FALLBACK = 3
_FALLBACK = "the fallback route"

Group = dict[int, Delivery]


@dataclass
class Notified:
    done: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def __add__(self, other: "Notified") -> "Notified":
        return Notified(self.done + other.done, self.errors + other.errors)


def notify(workspace: Workspace, *, flush: bool = False) -> Notified:
    """With `flush`, digests and retries go out now."""
    store = workspace.store
    if not workspace.settings.notifications.fallback:
        return Notified()
    if store.cases.untold():
        with store.transaction():
            _address(workspace)
    if not store.deliveries.unsent(None if flush else datetime.now(UTC)):
        return Notified()
    with store.lock("notifications"):
        return _deliver(workspace, flush)


def send_tests(workspace: Workspace) -> Notified:
    """One message to each channel that the settings spell out."""
    settings, result = workspace.settings.notifications, Notified()
    for name, url in named_channels(settings):
        try:
            send(url, Message("Backstay test", f"The route {name} works.", Tone.INFO, "test"))
            result.done.append(f"Sent a test to {name}.")
        except UnavailableError as error:
            result.errors.append(f"The test to {name} failed: {error}.")
    return result


def require_notifications(settings: NotificationSettings) -> None:
    if not settings.fallback:
        raise InputError("No notifications are set. Set fallback under [notifications].")
    require_channels(settings)


def _address(workspace: Workspace) -> None:
    """Turn what is new in the cases' histories into deliveries."""
    store, settings, now = workspace.store, workspace.settings.notifications, datetime.now(UTC)
    loud: list[tuple[Case, NotificationKind, Entry]] = []
    closed: list[tuple[Case, Entry]] = []
    for case, told in store.cases.untold():
        store.cases.mark_told(case)
        if not (found := news(case, told)) or found[1].at < now - _OLD_NEWS:
            continue
        occasion, entry = found
        groupings = {delivery.grouping for delivery in store.deliveries.of_case(case.id).values()}
        if occasion is NotificationKind.RESOLUTION:
            closed.append((case, entry))
        elif case.awaits_checks:
            continue  # Nobody has to act, and "Closed" follows.
        elif case.is_minor:
            _add(workspace, case, Grouping.DIGEST)
        elif case.check is not Check.SCHEMA and not (case.investigation.agents or case.rebuilds):
            continue  # Its check has written its own notifications.
        elif case.severity.rank < settings.min_severity.rank and groupings <= {Grouping.DIGEST}:
            _add(workspace, case, Grouping.DIGEST)
        elif occasion is not NotificationKind.OPENING:
            loud.append((case, occasion, entry))
    alarmed = _raise_alarm(workspace, [case for case, *_ in loud]) if loud else set()
    for case, occasion, entry in loud:
        if case.id not in alarmed:
            _add(workspace, case, Grouping.ALONE, occasion, entry)
        elif case.investigation.agents or not _has_told_owners(workspace, case):
            _add(workspace, case, Grouping.DIGEST, occasion, entry)
    _close(workspace, closed)


def _close(workspace: Workspace, closed: list[tuple[Case, Entry]]) -> None:
    """Tell exactly those who were alerted, whoever owns the table by now."""
    store, settings, now = workspace.store, workspace.settings.notifications, datetime.now(UTC)
    alarms: dict[str, Delivery] = {}
    for case, entry in closed:
        earlier = store.deliveries.of_case(case.id).values()
        alerted = [
            (told.owner, told.channel) if told.failures < _FAILURES_BEFORE_FALLBACK else (None, 0)
            for told in earlier
            if told.grouping is Grouping.ALONE
        ]
        if not earlier and _is_just_repaired_unasked(case, now):
            _add(workspace, case, Grouping.ALONE, NotificationKind.RESOLUTION, entry)
        for owner, channel in dict.fromkeys(alerted):
            notice = Delivery(
                case.id, Grouping.ALONE, owner, now, channel, NotificationKind.RESOLUTION, entry
            )
            store.deliveries.add(notice, now)
        alarms |= {url_of(settings, alarm): alarm for alarm in _alarms(workspace, case.id)}
    for case in store.cases.open() if alarms else ():
        for alarm in _alarms(workspace, case.id):
            alarms.pop(url_of(settings, alarm), None)
    for alarm in alarms.values():
        all_clear = Delivery(
            alarm.case, Grouping.ALARM, alarm.owner, now, alarm.channel, NotificationKind.RESOLUTION
        )
        store.deliveries.add(all_clear, now)


def _is_just_repaired_unasked(case: Case, now: datetime) -> bool:
    """A tier can be quicker than the alert, and its owners must still hear that a table changed."""
    return any(
        (entry.action, entry.actor) == (APPROVED, BACKSTAY) and entry.at > now - _JUST_NOW
        for entry in case.history
    )


def _alarms(workspace: Workspace, case_id: str) -> list[Delivery]:
    deliveries = workspace.store.deliveries.of_case(case_id).values()
    return [delivery for delivery in deliveries if delivery.grouping is Grouping.ALARM]


def _has_told_owners(workspace: Workspace, case: Case) -> bool:
    return not case.owners or any(alarm.owner for alarm in _alarms(workspace, case.id))


def _raise_alarm(workspace: Workspace, due: list[Case]) -> set[str]:
    """The cases that one alarm speaks for, now or lately.

    Verdicts come one at a time, so the cases that still wait for theirs count as well.
    """
    store, settings, now = workspace.store, workspace.settings.notifications, datetime.now(UTC)
    waiting = store.listings.awaiting_agents(settings.min_severity)
    crowd = {case.id: case for case in due}
    crowd |= {c.id: store.cases.get(c.id) for c in waiting if c.status is Status.INVESTIGATING}
    alarmed = {
        case_id
        for case_id in crowd
        if any(alarm.created_at > now - _ALARM_HOLDS for alarm in _alarms(workspace, case_id))
    }
    fresh = [case for case in crowd.values() if case.id not in alarmed]
    if len({owner.urn for case in fresh for owner in case.owners}) > settings.max_people:
        for case in fresh:
            store.deliveries.add(Delivery(case.id, Grouping.ALARM, None, now), now)
        return set(crowd)
    for case in fresh:
        if case.is_widespread:
            _add(workspace, case, Grouping.ALARM)
            alarmed.add(case.id)
    return alarmed


def _add(
    workspace: Workspace,
    case: Case,
    grouping: Grouping,
    occasion: NotificationKind = NotificationKind.OPENING,
    entry: Entry | None = None,
) -> None:
    settings, now = workspace.settings.notifications, datetime.now(UTC)
    period = settings.digest_hours * 3600
    digest_at = datetime.fromtimestamp(math.ceil(now.timestamp() / period) * period, UTC)
    for owner in case.owners or (None,):
        for channel in range(len(own_channels(settings, owner)) or 1 if owner else 1):
            delivery = Delivery(case.id, grouping, owner, now, channel, occasion, entry)
            workspace.store.deliveries.add(
                delivery, digest_at if grouping is Grouping.DIGEST else now
            )


def _deliver(workspace: Workspace, flush: bool) -> Notified:
    store, settings, result = workspace.store, workspace.settings.notifications, Notified()
    _drop_outdated(workspace)
    due = store.deliveries.unsent(None if flush else datetime.now(UTC))
    channels = {url_of(settings, delivery) for delivery in due.values()}
    groups: dict[tuple[str, object], Group] = defaultdict(dict)
    for number, delivery in store.deliveries.unsent().items():
        url = url_of(settings, delivery)
        # One that waits for its retry goes along, so that a resolution never overtakes it.
        if number in due or (delivery.failures and url in channels):
            groups[url, delivery.subject][number] = delivery
    down: dict[str, str] = {}
    for (url, _), group in groups.items():
        names = ", ".join(dict.fromkeys(_channel(settings, item)[0] for item in group.values()))
        if _has_gone(workspace, url, group):
            _settle(workspace, group, None)
            continue
        if url not in down:
            message = _message(workspace, group.values())
            try:
                send(url, message)
                result.done.append(f"Told {names}: {message.title}")
            except UnavailableError as error:
                down[url] = f"Could not notify {names}: {error}. The message waits in the store."
        _settle(workspace, group, down.get(url))
    return replace(result, errors=list(down.values()))


def _drop_outdated(workspace: Workspace) -> None:
    """A channel that comes back, or is put right, must not page anyone about what is over."""
    store, now = workspace.store, datetime.now(UTC)
    alerts = {
        number: delivery
        for number, delivery in store.deliveries.unsent().items()
        if delivery.grouping is not Grouping.DIGEST
        and delivery.occasion is not NotificationKind.RESOLUTION
    }
    statuses = store.listings.statuses({delivery.case for delivery in alerts.values()})
    for number, delivery in alerts.items():
        status = statuses.get(delivery.case)
        if not status.is_open if status else delivery.created_at < now - _OLD_NEWS:
            store.deliveries.update(number, delivery, None)


def _has_gone(workspace: Workspace, url: str, group: Group) -> bool:
    """The fallback may have had it already, for another owner."""
    first, settings = next(iter(group.values())), workspace.settings.notifications
    return first.grouping is Grouping.ALONE and any(
        sent.subject == first.subject and url_of(settings, sent) == url
        for sent in workspace.store.deliveries.sent(first.case)
    )


def _channel(settings: NotificationSettings, delivery: Delivery) -> tuple[str, str]:
    """Whom it reaches, and its URL."""
    assert settings.fallback
    own = own_channels(settings, delivery.owner)[delivery.channel :] if delivery.owner else []
    if delivery.owner and own and delivery.failures < _FAILURES_BEFORE_FALLBACK:
        return delivery.owner.name, own[0]
    return _FALLBACK, settings.fallback.get_secret_value().strip()


def url_of(settings: NotificationSettings, delivery: Delivery) -> str:
    return _channel(settings, delivery)[1]


def channel_kind(settings: NotificationSettings, delivery: Delivery) -> str:
    """The kind of channel, and nothing of its secret."""
    if not settings.fallback:
        return "no channel"
    name, url = _channel(settings, delivery)
    scheme = url.partition(":")[0].lower()
    return f"{name} ({scheme})" if name == _FALLBACK else scheme


def _message(workspace: Workspace, group: Iterable[Delivery]) -> Message:
    first, *others = group
    if first.notification:
        return messages.from_notification(first.notification, first.case, workspace.settings)
    ids = dict.fromkeys(delivery.case for delivery in (first, *others))
    cases, settings = list(map(workspace.store.cases.get, ids)), workspace.settings
    if first.grouping is Grouping.ALONE:
        assert first.entry
        return messages.about_case(cases[0], first.occasion, first.entry, settings)
    if (first.grouping, first.occasion) == (Grouping.ALARM, NotificationKind.RESOLUTION):
        return messages.all_clear()
    return (messages.alarm if first.grouping is Grouping.ALARM else messages.digest)(
        cases, settings
    )


def _settle(workspace: Workspace, group: Group, error: str | None) -> None:
    store, now = workspace.store, datetime.now(UTC)
    with store.transaction():
        for number, delivery in group.items():
            if error is None:
                kind = channel_kind(workspace.settings.notifications, delivery)
                store.deliveries.update(number, replace(delivery, sent_by=kind), None)
                continue
            pause = workspace.settings.watch.retry_seconds * 2 ** min(delivery.failures, 4)
            failed = replace(delivery, failures=delivery.failures + 1, error=error)
            store.deliveries.update(number, failed, now + timedelta(seconds=pause))
