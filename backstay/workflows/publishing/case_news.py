"""Decide who hears of what has happened to cases, and in which message."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from backstay.domain.case import WIDESPREAD_TABLES, Case
from backstay.domain.history import APPROVED, BACKSTAY, Entry, Status
from backstay.domain.notification import OLD_NEWS, Delivery, Grouping, NotificationKind, news
from backstay.domain.protection import Owner
from backstay.workflows.publishing.recipients import deliveries_to, url_of
from backstay.workflows.workspace import Workspace

_ALARM_HOLDS = timedelta(hours=1)
_JUST_NOW = timedelta(minutes=10)


def address_news(workspace: Workspace) -> None:
    """Turn what is new in the cases' histories into deliveries."""
    store, settings, now = workspace.store, workspace.settings.notifications, datetime.now(UTC)
    loud: list[tuple[Case, NotificationKind, Entry]] = []
    closed: list[tuple[Case, Entry]] = []
    for case, told in store.cases.untold():
        store.cases.mark_told(case)
        if not (found := news(case, told)) or found[1].at < now - OLD_NEWS:
            continue
        occasion, entry = found
        groupings = {delivery.grouping for delivery in store.deliveries.of_case(case.id).values()}
        if occasion is NotificationKind.RESOLUTION:
            closed.append((case, entry))
        elif case.awaits_checks:
            continue  # Nobody has to act, and "Closed" follows.
        elif case.is_minor:
            _add(workspace, case, Grouping.DIGEST)
        elif case.traits.notifies_itself and not (case.investigation.agents or case.rebuilds):
            continue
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
    over = NotificationKind.RESOLUTION
    for case, entry in closed:
        earlier = store.deliveries.of_case(case.id).values()
        alerted = [_heard_by(told) for told in earlier if told.grouping is Grouping.ALONE]
        if not earlier and _is_just_repaired_unasked(case, now):
            _add(workspace, case, Grouping.ALONE, over, entry)
        for owner, channel in dict.fromkeys(alerted):
            notice = Delivery(case.id, Grouping.ALONE, owner, now, channel, over, entry)
            store.deliveries.add(notice, now)
        alarms |= {url_of(settings, alarm): alarm for alarm in _alarms(workspace, case.id)}
    for case in store.cases.open() if alarms else ():
        for alarm in _alarms(workspace, case.id):
            alarms.pop(url_of(settings, alarm), None)
    for alarm in alarms.values():
        owner, channel = _heard_by(alarm)
        store.deliveries.add(Delivery(alarm.case, Grouping.ALARM, owner, now, channel, over), now)


def _heard_by(told: Delivery) -> tuple[Owner | None, int]:
    return (None, 0) if told.has_fallen_back else (told.owner, told.channel)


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
    recent = {
        case_id: [
            each for each in _alarms(workspace, case_id) if each.created_at > now - _ALARM_HOLDS
        ]
        for case_id in crowd
    }
    # An alarm from the watchdog or the goals has reached only the people whom those notify.
    alarmed = {name for name, own in recent.items() if any(not a.notification for a in own)}
    fresh = [case for case in crowd.values() if case.id not in alarmed]
    if len({owner.urn for case in fresh for owner in case.owners}) > settings.max_people:
        for case in fresh:
            store.deliveries.add(Delivery(case.id, Grouping.ALARM, None, now), now)
        return set(crowd)
    for case in fresh:
        if case.is_widespread or recent[case.id]:
            reached = {url_of(settings, alarm) for alarm in recent[case.id]}
            _add(workspace, case, Grouping.ALARM, except_to=reached)
            alarmed.add(case.id)
    return alarmed


def group_widespread(workspace: Workspace) -> None:
    """Where the checks have alerts about many cases at once, each channel's become one alarm."""
    store, settings, now = workspace.store, workspace.settings.notifications, datetime.now(UTC)
    alerts = {n: each for n, each in store.deliveries.unsent(now).items() if each.notification}
    cases = store.listings.statuses({each.case for each in alerts.values()})
    if len(cases) < WIDESPREAD_TABLES:
        return
    by_channel: dict[str, dict[int, Delivery]] = defaultdict(dict)
    for number, alert in alerts.items():
        if alert.case in cases and alert.grouping is Grouping.ALONE:
            by_channel[url_of(settings, alert)][number] = alert
    for own in by_channel.values():
        # Someone with only one of the cases is better served by its own message.
        if len({alert.case for alert in own.values()}) > 1:
            with store.transaction():
                for number, alert in own.items():
                    store.deliveries.update(number, replace(alert, grouping=Grouping.ALARM), now)


def _add(
    workspace: Workspace,
    case: Case,
    grouping: Grouping,
    occasion: NotificationKind = NotificationKind.OPENING,
    entry: Entry | None = None,
    except_to: Collection[str] = (),
) -> None:
    settings, now = workspace.settings.notifications, datetime.now(UTC)
    period = settings.digest_hours * 3600
    digest_at = datetime.fromtimestamp(math.ceil(now.timestamp() / period) * period, UTC)
    due = digest_at if grouping is Grouping.DIGEST else now
    message = Delivery(case.id, grouping, None, now, 0, occasion, entry)
    for delivery in deliveries_to(settings, case.owners, message) or [message]:
        if url_of(settings, delivery) not in except_to:
            workspace.store.deliveries.add(delivery, due)
