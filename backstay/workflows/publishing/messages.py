"""The text of notifications."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from backstay.domain.case import Case
from backstay.domain.finding import Severity
from backstay.domain.history import Entry, Status
from backstay.domain.notification import Notification, NotificationKind
from backstay.settings import Settings
from backstay.tools.channels import Message, Tone
from backstay.tools.datahub.urns import page_of
from backstay.tools.for_agents.registry import as_line

_MAX_LISTED = 30
_MAX_DETAILS = 5
_HEADINGS = {
    NotificationKind.VERDICT: "Reviewed",
    NotificationKind.ESCALATION: "Escalated",
    NotificationKind.NOT_INVESTIGATED: "Not investigated",
    NotificationKind.DELAY: "Not investigated yet",
    NotificationKind.REHEARSAL: "Rehearsed",
    NotificationKind.NOT_APPLIED: "Not repaired",
    NotificationKind.RESOLUTION: "Closed",
}
_WITHOUT_VERDICT = {
    NotificationKind.NOT_INVESTIGATED: "The agents could not investigate this finding. ",
    NotificationKind.DELAY: "The agents have not finished yet, and their verdict will follow. ",
    NotificationKind.REHEARSAL: "",
    NotificationKind.NOT_APPLIED: "The approved fix has not taken effect. ",
}


def about_case(case: Case, occasion: NotificationKind, entry: Entry, settings: Settings) -> Message:
    tone = Tone.FAILURE if case.severity is Severity.CRITICAL else Tone.WARNING
    if occasion is NotificationKind.RESOLUTION:
        closing = f"{entry.action.capitalize()} by {entry.actor}: {entry.reason}"
        tone, lines = Tone.SUCCESS, [closing, *case.damage_lines[len(case.damage) :]]
    else:
        lines = [*_facts(case), *_outcome(case, occasion, entry)]
    title = _inert(f"{_HEADINGS[occasion]} ({case.severity}): {case.title}")
    return Message(title, "\n".join([*map(_inert, lines), *_links(case, settings)]), tone, case.id)


def from_notification(notification: Notification, topic: str, settings: Settings) -> Message:
    lines = _some(list(map(_inert, notification.lines)), _MAX_LISTED)
    site = settings.ui.url
    if where := f"{site}/{notification.page}" if site else notification.command:
        lines.append(f"Details: {where}")
    tone = Tone.FAILURE if notification.is_urgent else Tone.WARNING
    return Message(_inert(notification.title), "\n".join(lines), tone, topic)


def digest(cases: Sequence[Case], settings: Settings) -> Message:
    title = f"Backstay digest: {len(cases):,} case{'s' * (len(cases) != 1)}"
    return Message(title, _listing(cases, settings), Tone.INFO, "digest")


def alarm(cases: Sequence[Case], settings: Settings, *, is_from_checks: bool) -> Message:
    """`is_from_checks` if it stands for alerts of the watchdog, the goals or the gates."""
    people = {owner.urn for case in cases for owner in case.owners}
    title = f"WIDESPREAD DRIFT: {len(cases):,} table{'s' * (len(cases) != 1)} to look at"
    advice = (
        "Many tables have changed in the same way at once. That points to one cause, such as a "
        "migration. The agents investigate a few of them, and their verdicts come with the "
        "digest. `backstay plan` makes a repair for each table.\n"
    )
    if is_from_checks or not cases[0].is_drift:
        title = f"WIDESPREAD FAULTS: {len(cases):,} cases to look at"
        advice = (
            "Many tables have failed their checks at once. That points to one cause, such as a "
            "failed load or a migration.\n"
        )
    elif len(people) > settings.notifications.max_people:
        title = f"WIDESPREAD DRIFT: {len(people):,} owners are affected, and only you are notified"
        advice = (
            "This many cases at once usually have one cause, such as a restore or a wrong "
            "database in the settings. The owners will find these cases in their digests.\n"
        )
    return Message(title, advice + _listing(cases, settings), Tone.FAILURE, "alarm")


def all_clear(last: Case) -> Message:
    title = f"Closed: widespread {last.traits.problem}"
    return Message(title, "All its cases are closed.", Tone.SUCCESS, "alarm")


def outage(what: str, topic: str, since: datetime, reason: str) -> Message:
    lines = [
        f"It began at {since:%Y-%m-%d %H:%M} UTC. {reason}",
        "Backstay keeps trying, and you will get one more message when it is over.",
    ]
    return Message(_inert(f"Outage: {what}"), "\n".join(map(_inert, lines)), Tone.FAILURE, topic)


def outage_over(what: str, topic: str, since: datetime, until: datetime) -> Message:
    body = f"It lasted from {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} UTC."
    return Message(_inert(f"Outage over: {what}"), body, Tone.SUCCESS, topic)


def _facts(case: Case) -> Iterator[str]:
    yield from _some(case.damage_lines)
    yield from _some([finding.summary for finding in case.all_findings])
    yield from case.origin_lines(with_values=False)
    yield from _some(case.affected_lines)
    yield from _some([line for item in case.suppressed for line in item.lines])
    yield f"Owners: {', '.join(owner.name for owner in case.owners) or 'none on record'}."


def _outcome(case: Case, occasion: NotificationKind, entry: Entry) -> Iterator[str]:
    found = case.investigation
    if occasion in _WITHOUT_VERDICT:
        yield _WITHOUT_VERDICT[occasion] + entry.reason
        return
    if case.rebuilds:
        yield case.next_step
        return
    if cause := found.cause:
        yield str(cause)
    yield from found.disputes
    yield from _some(list(dict.fromkeys(map(str, found.impact))))
    if occasion is NotificationKind.ESCALATION:
        yield f"A person needs to decide. {entry.reason}"
    elif found.plan:
        yield f"Fix: {found.plan.summary}"
        yield from _some([each.restoration for each in found.plan.damage_left])
        yield from case.moves
        yield from (f"Hazard {hazard}" for hazard in found.plan.hazards)
        if case.status is Status.REVIEWED and not found.plan.is_manual:
            yield f"It waits for approval: backstay approve {found.plan.id}"


def _links(case: Case, settings: Settings) -> Iterator[str]:
    site = settings.ui.url
    yield f"Case: {site}/case?id={case.id}" if site else f"Case: backstay cases show {case.id}"
    url = case.incident and case.dataset and page_of(case.dataset.urn, settings.datahub.website)
    if url:
        yield f"DataHub: {url}"


def _listing(cases: Sequence[Case], settings: Settings) -> str:
    worst_first = sorted(cases, key=lambda case: (not case.status.is_open, -case.severity.rank))
    lines = [_inert(f"{c.id} ({c.severity}, {c.status}): {c.title}") for c in worst_first]
    where = f"{settings.ui.url}/queue" if settings.ui.url else "backstay cases list"
    return "\n".join([*_some(lines, _MAX_LISTED), f"All open cases: {where}"])


def _some(lines: list[str], limit: int = _MAX_DETAILS) -> list[str]:
    return [*lines[:limit], f"... and {len(lines) - limit:,} more"] if lines[limit:] else lines


def _inert(untrusted: str) -> str:
    """On one line, and with no address that a chat would link to or fetch a preview of."""
    return as_line(untrusted).replace("://", "[:]//").replace("www.", "www[.]")
