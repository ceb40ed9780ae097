"""Who is told and by which channel. Every check posts its notifications here, to be sent later."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime

from backstay.domain.checker import Checker
from backstay.domain.notification import Delivery, DeliveryRecord, Grouping, Notification
from backstay.domain.protection import Owner
from backstay.settings import NotificationSettings
from backstay.settings.contracts import people_in
from backstay.tools.channels import own_channels
from backstay.workflows.workspace import Workspace

_FALLBACK = "the fallback route"


def committee(workspace: Workspace) -> list[Owner]:
    return named(workspace, workspace.settings.contracts.committee or ["committee"])


def named(workspace: Workspace, entries: Iterable[str]) -> list[Owner]:
    """From a list in the settings. An entry is a route's name, or one or more people."""
    routes = workspace.settings.notifications.routes
    return [
        Owner.called(name)
        for entry in entries
        for name in ([entry] if entry.lower() in routes else people_in(entry))
    ]


def post(
    workspace: Workspace,
    topic: str,
    people: Iterable[Owner],
    notification: Notification,
    *,
    found_by: Checker | None = None,
) -> list[int]:
    """Gives the deliveries' numbers: none, if no notifications are set or the case is closed.

    If what `found_by` found is a symptom of the case, a channel that knows the case gets nothing.
    """
    store, settings, now = workspace.store, workspace.settings.notifications, datetime.now(UTC)
    status = store.listings.statuses([topic]).get(topic)
    # A check goes on finding what a person has dismissed, and a new owner has not been told of it.
    if not settings.fallback or (status and not status.is_open):
        return []
    knowing = set()
    if status and found_by and found_by in store.cases.get(topic).open_symptoms:
        earlier = store.deliveries.of_case(topic).values()
        knowing = {url_of(settings, each) for each in earlier if each.is_alert}
    message = Delivery(topic, Grouping.ALONE, None, now, notification=notification)
    deliveries = deliveries_to(settings, people, message)
    return [store.deliveries.add(d, now) for d in deliveries if url_of(settings, d) not in knowing]


def deliveries_to(
    settings: NotificationSettings, people: Iterable[Owner], message: Delivery
) -> list[Delivery]:
    """One for each of their channels. Someone who has none gets one, through the fallback."""
    return [
        replace(message, owner=owner, channel=channel)
        for owner in {each.urn: each for each in people}.values()
        for channel in range(len(own_channels(settings, owner)) or 1)
    ]


def not_yet_told(
    workspace: Workspace, people: list[Owner], numbers: Collection[int]
) -> list[Owner]:
    earlier = workspace.store.deliveries.numbered(numbers).values()
    reached = {each.owner.urn for each in earlier if each.owner and each.is_alert}
    return [each for each in people if each.urn not in reached]


def told(workspace: Workspace, numbers: Collection[int]) -> tuple[DeliveryRecord, ...]:
    settings = workspace.settings.notifications
    return tuple(
        DeliveryRecord(each.owner.name, where, each.created_at, bool(each.sent_by), number)
        for number, each in workspace.store.deliveries.numbered(numbers).items()
        if each.owner and (where := each.sent_by or channel_kind(settings, each))
    )


def channel_of(settings: NotificationSettings, delivery: Delivery) -> tuple[str, str]:
    """Whom it reaches, and its URL."""
    assert settings.fallback
    own = own_channels(settings, delivery.owner)[delivery.channel :] if delivery.owner else []
    if delivery.owner and own and not delivery.has_fallen_back:
        return delivery.owner.name, own[0]
    return _FALLBACK, settings.fallback.get_secret_value().strip()


def url_of(settings: NotificationSettings, delivery: Delivery) -> str:
    return channel_of(settings, delivery)[1]


def channel_kind(settings: NotificationSettings, delivery: Delivery) -> str:
    """The kind of channel, and nothing of its secret."""
    if not settings.fallback:
        return "no channel"
    name, url = channel_of(settings, delivery)
    scheme = url.partition(":")[0].lower()
    return f"{name} ({scheme})" if name == _FALLBACK else scheme
