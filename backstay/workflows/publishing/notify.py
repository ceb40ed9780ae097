"""Send what waits in the store, from any check, in as few messages as it makes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.notification import OLD_NEWS, Delivery, Grouping, NotificationKind
from backstay.settings import NotificationSettings
from backstay.tools.channels import Message, Tone, named_channels, require_channels, send
from backstay.workflows.publishing import messages
from backstay.workflows.publishing.case_news import address_news, group_widespread
from backstay.workflows.publishing.recipients import channel_kind, channel_of, url_of
from backstay.workflows.workspace import Workspace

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
            address_news(workspace)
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


def _deliver(workspace: Workspace, flush: bool) -> Notified:
    store, settings, result = workspace.store, workspace.settings.notifications, Notified()
    _drop_outdated(workspace)
    group_widespread(workspace)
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
        names = ", ".join(dict.fromkeys(channel_of(settings, item)[0] for item in group.values()))
        if _has_gone(workspace, url, group):
            _settle(workspace, group, None)
            continue
        if url not in down:
            message = _message(workspace, group.values())
            try:
                send(url, message)
                result.done.append(f"Notified {names}: {message.title}")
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
        if delivery.is_alert and delivery.occasion is not NotificationKind.RESOLUTION
    }
    statuses = store.listings.statuses({delivery.case for delivery in alerts.values()})
    for number, delivery in alerts.items():
        status = statuses.get(delivery.case)
        if not status.is_open if status else delivery.created_at < now - OLD_NEWS:
            store.deliveries.update(number, delivery, None)


def _has_gone(workspace: Workspace, url: str, group: Group) -> bool:
    """The fallback may have had it already, for another owner."""
    first, settings = next(iter(group.values())), workspace.settings.notifications
    return first.grouping is Grouping.ALONE and any(
        sent.subject == first.subject and url_of(settings, sent) == url
        for sent in workspace.store.deliveries.sent(first.case)
    )


def _message(workspace: Workspace, group: Iterable[Delivery]) -> Message:
    (first, *others), settings = group, workspace.settings
    if first.notification and first.grouping is Grouping.ALONE:
        return messages.from_notification(first.notification, first.case, settings)
    ids = dict.fromkeys(delivery.case for delivery in (first, *others))
    cases = list(map(workspace.store.cases.get, ids))
    if first.grouping is Grouping.ALONE:
        assert first.entry
        return messages.about_case(cases[0], first.occasion, first.entry, settings)
    if first.grouping is Grouping.DIGEST:
        return messages.digest(cases, settings)
    if first.occasion is NotificationKind.RESOLUTION:
        return messages.all_clear(cases[0])
    return messages.alarm(cases, settings, is_from_checks=bool(first.notification))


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
