import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
import requests
from markdown_it import MarkdownIt

from backstay.domain.finding import Severity
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.kind import Check
from backstay.domain.notification import Delivery, Grouping, Notification
from backstay.domain.protection import Owner
from backstay.settings import NotificationSettings
from backstay.tools.channels import Message, Tone, own_channels, send
from backstay.workflows.publishing import recipients
from backstay.workflows.publishing.notify import notify
from tests.support import ROOT, crowd, workspace
from tests.support.channels import MailServer
from tests.support.scripted_model import reject

HOSTILE = "<!channel> <at>all</at> ![x](http://127.0.0.1/a.png) <img src=x>\r\nBcc: x@example.com"
SLACK_BOT, SLACK_HOOK = "slack://xoxb-1-dummy", "slack://T0000000A/B0000000B/dummydummydummydummy"
HELLO = Message("Hello", "A test.", Tone.INFO, "test")


def reviewed(*cases):
    here = workspace()
    for case in cases:
        here.store.cases.save(case.moved(Status.REVIEWED, "Reviewer", "Fine."))
    return notify(here)


@pytest.fixture
def services(webhook, monkeypatch):
    """Slack, Teams and PagerDuty have fixed addresses, so requests are led to loopback."""
    really_send, webhook.addresses = requests.Session.send, []

    def redirected(session, request, **options):
        address = urlsplit(request.url)
        webhook.addresses.append(address)
        if address.hostname != "127.0.0.1":
            request.url = f"{webhook.url}/{address.hostname}"
        return really_send(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", redirected)
    return webhook


def test_a_verdict_and_a_resolution_reach_each_owner_once(store, shop, hub, model, webhook, cli):
    hub.put(shop.ana, corpUserInfo={"active": True, "email": "Ana@example.com"})
    cli.json("discover")
    cli.configure("ui", url="https://backstay.example.com")
    cli.configure("datahub", website="https://datahub.example.com/")
    team = [webhook.channel("team"), webhook.channel("pager")]
    cli.configure("notifications.routes", **{f'"{shop.team.upper()}"': team})
    with MailServer() as mail:
        cli.configure("notifications", email=mail.url)
        shop.retype()
        case = cli.respond()
        cli.respond()
        shop.revert()
        cli.json("scan", code=0)
        cli.json("scan", code=0)
    assert webhook.told() == [
        (to, what) for what in ("Reviewed", "Closed") for to in ("team", "pager")
    ]
    assert [to for to, _ in mail.received] == [["Ana@example.com"]] * 2
    verdict = mail.received[0][1]
    assert verdict["Subject"] == "Reviewed (critical): public.orders.amount: type changed"
    for fact in (
        "from double precision to character varying",
        "is certainly affected",
        f"backstay approve {case['plan']['id']}",
        f"https://backstay.example.com/case?id={case['id']}",
        "https://datahub.example.com/dataset/urn%3Ali%3Adataset",
    ):
        assert fact in verdict.get_body(["plain"]).get_content()


def test_an_escalation_goes_once_to_the_fallback_for_all_who_have_no_route(
    shop, model, webhook, cli
):
    model.answers["Reviewer"] = [reject()] * 3
    shop.retype()
    assert cli.json("respond")["notifications"]["done"] == [
        "Notified the fallback route: Escalated (critical): public.orders.amount: type changed"
    ]
    cli.respond()
    assert webhook.told() == [("fallback", "Escalated")]
    assert "Only the fallback route reaches ana" in cli("doctor").out


def test_with_the_model_down_the_owner_gets_the_bare_finding_once(shop, model, webhook, cli):
    model.is_down = True
    shop.retype()
    assert [cli.respond()["status"] for _ in range(2)] == ["failed", "failed"]
    ((_, message),) = webhook.received
    assert message["title"].startswith("Not investigated")
    assert "to character varying" in message["message"] and "hypothesis" not in message["message"]


def test_drift_that_nobody_heard_of_resolves_in_silence(shop, webhook, cli):
    shop.retype()
    cli.json("scan")
    shop.revert()
    assert cli.json("scan")["resolved"] and cli.json("notify")["done"] == []


@pytest.mark.parametrize(("least", "at_once"), [("Medium", 1), ("high", 0), ("low", 3)])
def test_what_is_milder_than_the_setting_waits_for_one_digest(least, at_once, store, webhook, cli):
    cli.configure("notifications", min_severity=least, digest_hours=700)
    severities = [Severity.LOW, Severity.LOW, Severity.MEDIUM]
    reviewed(*(crowd.case(number, severity) for number, severity in enumerate(severities)))
    assert len(webhook.received) == at_once
    cli.json("notify", code=0)
    cli.json("notify", code=0)
    digests = [body["message"] for _, body in webhook.received[at_once:]]
    assert [text.count("type changed") for text in digests] == [3 - at_once] * (at_once < 3)


def test_a_failed_alert_waits_but_is_not_sent_once_its_case_is_closed(store, webhook, cli):
    webhook.broken.add("fallback")
    case = crowd.case(1)
    assert "it answered 500" in reviewed(case, crowd.case(2)).errors[0]
    assert "waits in the store" in cli.json("notify", code=3)["errors"][0]
    webhook.broken.clear()
    cli.json("cases", "dismiss", case.id, "--reason", "Known.", code=0)
    assert [body["title"] for _, body in webhook.received] == [
        "Reviewed (high): public.t2.a: type changed",
        "Closed (high): public.t1.a: type changed",
    ]
    assert not workspace().store.deliveries.unsent()


def after(case, *actions):
    for action in actions:
        is_move = action in list(Status)
        case = (
            case.moved(Status(action), BACKSTAY, "So.")
            if is_move
            else case.noting(BACKSTAY, action, "So.")
        )
    return case


def test_turning_notifications_on_sends_only_what_still_stands(webhook, cli):
    pasts = [
        (["reviewed", "resolved"], None),
        (["failed", "escalated", "dismissed"], None),
        (["delayed", "resolved"], None),
        (["reviewed", "investigating"], None),
        (["escalated", "applied"], None),
        (["failed", "reviewed"], "Reviewed"),
        (["failed", "failed"], "Not investigated"),
        (["delayed", "failed"], "Not investigated yet"),
        (["reviewed", "investigating", "escalated"], "Escalated"),
        (["reviewed", "approved", "not applied"], "Not repaired"),
        # A tier has changed the table before the verdict could go out.
        (["reviewed", "approved", "applied", "resolved"], "Closed"),
    ]
    cases = workspace().store.cases
    for number, (actions, _) in enumerate(pasts):
        cases.save(after(crowd.case(number, Severity.CRITICAL), *actions))
    cases.save(after(crowd.case(50, Severity.LOW), "resolved"))
    for number in range(100, 120):  # Enough owners for an alarm.
        cases.save(after(crowd.case(number, models=[crowd.model(number)]), "reviewed", "resolved"))
    cli.json("notify", code=0)
    assert sorted(body["title"] for _, body in webhook.received) == sorted(
        f"{heading} (critical): public.t{number}.a: type changed"
        for number, (_, heading) in enumerate(pasts)
        if heading
    )


def test_a_new_recipient_gets_no_letter_about_a_closed_case_or_from_long_ago(webhook, cli):
    here, ana = workspace(), [Owner.called("ana")]
    for number, status in enumerate(["escalated", "dismissed"]):
        here.store.cases.save(
            case := after(replace(crowd.case(number), check=Check.CONTRACT), status)
        )
        recipients.post(here, case.id, ana, Notification(status, ("A rule is broken.",), True))
    for name, days in ("old", 8), ("recent", 6):
        at = datetime.now(UTC) - timedelta(days=days)
        waited = Delivery(
            "watchdog", Grouping.ALONE, None, at, notification=Notification(name, ("Stopped.",))
        )
        here.store.deliveries.add(waited, at)
    notify(here)
    assert webhook.told() == [("fallback", "escalated"), ("fallback", "recent")]


def test_a_route_that_keeps_failing_gives_way_to_the_fallback(webhook, cli):
    cli.configure("notifications.routes", owner1=webhook.channel("own"))
    webhook.broken.add("own")
    reviewed(crowd.case(1, models=[crowd.model(1)]))
    assert [cli("notify").code for _ in range(4)] == [3, 3, 0, 0]
    assert webhook.told() == [("fallback", "Reviewed")]


@pytest.mark.parametrize("people", [10, 11])
def test_a_run_that_would_tell_more_than_ten_people_tells_one(people, store, webhook, cli):
    routes = {f"owner{number}": webhook.channel(f"owner{number}") for number in range(people)}
    cli.configure("notifications", digest_hours=700)
    cli.configure("notifications.routes", **routes)
    cases = [crowd.case(number, models=[crowd.model(number)]) for number in range(people)]
    for case in cases:
        workspace().store.cases.save(case)
    for case in cases:  # One verdict at a time, as the agents give them.
        reviewed(case)
    if people == 10:
        assert webhook.told() == [(name, "Reviewed") for name in routes]
        return
    ((name, alarm),) = webhook.received
    assert (name, alarm["type"], alarm["message"].count("type changed")) == (
        "fallback",
        "failure",
        11,
    )
    cli.json("notify", code=0)
    assert webhook.told()[1:] == [(name, "Backstay") for name in routes]


def test_slack_goes_to_the_channel_that_datahub_names(shop, hub, model, services, cli):
    group = {"admins": [], "members": [], "groups": [], "slack": "data-team"}
    hub.put(shop.team, corpGroupInfo=group)
    hub.put(shop.ana, corpUserEditableInfo={"slack": "U1,#general&to=#all"})
    cli.json("discover")
    cli.configure("notifications", slack="slack://T0000000A/B0000000B/dummydummydummydummy")
    shop.retype()
    cli.respond()
    assert [(name, body.get("channel")) for name, body in services.received] == [
        ("hooks.slack.com", "#data-team"),
        ("fallback", None),
    ]
    services.broken.add("hooks.slack.com")
    shop.revert()
    said = "".join(each.out + each.err for each in (cli("scan"), cli("notify"), cli("doctor")))
    assert "answered 500" in said and "dummydummy" not in said + str(services.received)


@pytest.mark.parametrize(
    ("kind", "given", "channel"),
    [
        ("corpuser", "U012AB3CD", "U012AB3CD"),
        ("corpuser", "@W012AB3CD45", "W012AB3CD45"),
        ("corpGroup", "C012AB3CD", "C012AB3CD"),
        ("corpGroup", "DATAPLATFORM", "#DATAPLATFORM"),
        ("corpGroup", "@ana", "@ana"),
        ("corpuser", "ana", "@ana"),
        ("corpuser", "ana.silva", "U0FOUND00"),
        ("corpuser", "@ana.silva", "U0FOUND00"),
    ],
)
def test_slack_is_given_an_id_as_it_is_and_finds_a_dotted_name_by_address(
    kind, given, channel, services
):
    def slack(method, path, headers, body):
        services.received.append(body)
        return 200, {"ok": True, "user": {"id": "U0FOUND00"}}

    services.handle = slack
    settings = NotificationSettings(fallback=services.channel("fallback"), slack=SLACK_BOT)
    (url,) = own_channels(settings, Owner(f"urn:li:{kind}:a", "A", "ana@example.com", given))
    send(url, HELLO)
    lookups = [a.query for a in services.addresses if a.path.endswith("lookupByEmail")]
    assert services.received[-1]["channel"] == channel
    assert lookups == ["email=ana%40example.com"] * ("." in given)


@pytest.mark.parametrize(
    ("slack", "given"), [(SLACK_HOOK, "ana.silva"), (SLACK_BOT, "#" + "a" * 33)]
)
def test_whom_slack_cannot_reach_gets_mail(slack, given):
    mail = "mailto://127.0.0.1?from=backstay@example.com"
    settings = NotificationSettings(fallback="json://127.0.0.1", slack=slack, email=mail)
    owner = Owner("urn:li:corpuser:ana", "Ana", "ana@example.com", given)
    assert own_channels(settings, owner) == [f"{mail}&to=ana%40example.com"]


def test_the_teams_example_posts_to_the_address_that_teams_gave(services):
    (url,) = re.findall(
        r'# Microsoft Teams\n.* = "(.*)"', (ROOT / "docs/notifications.md").read_text()
    )
    send(url, HELLO)
    (address,) = services.addresses
    assert address.path == urlsplit(url).path and address.path.startswith("/powerautomate/")
    assert {"api-version=1", "sig=SIGNATURE"} <= set(address.query.split("&"))


def test_pagerduty_resolves_the_alert_that_it_raised(services, cli):
    cli.configure("notifications", fallback="pagerduty://dummykey@dummytoken")
    case = crowd.case(1, Severity.CRITICAL)
    reviewed(case)
    cli.json("cases", "resolve", case.id, "--reason", "Fixed.", code=0)
    events = [(body["event_action"], body["dedup_key"]) for _, body in services.received]
    assert events == [("trigger", f"backstay-{case.id}"), ("resolve", f"backstay-{case.id}")]
    assert services.received[0][1]["payload"]["severity"] == "critical"


def test_hostile_names_stay_text_on_every_channel(services, cli):
    with MailServer() as mail:
        channels = [
            "slack://T0000000A/B0000000B/dummydummydummydummy/#data",
            "workflows://teams.example.com/dummyflow/dummysignature",
            f"{mail.url}&to=ana@example.com",
        ]
        cli.configure("notifications.routes", owner1=channels)
        assert reviewed(crowd.case(1, models=[crowd.model(1)], column=HOSTILE)).errors == []
    (_, slack), (_, teams) = services.received
    assert "channel&gt;" in json.dumps(slack) and not {"<", ">"} & set(json.dumps(slack))
    card = teams["attachments"][0]["content"]
    shown = "".join(MarkdownIt().render(block["text"]) for block in card["body"])
    assert "entities" not in card["msteams"] and "a.png" in shown
    ((recipients, message),) = mail.received
    assert (recipients, message["Bcc"]) == (["ana@example.com"], None)
    assert [part.get_content_type() for part in message.walk()] == ["text/plain"]
    assert not any(part in shown for part in ("<img", "<a ", "<at>", "http://")), shown


def test_a_test_goes_to_every_route_and_names_the_one_that_fails(webhook, cli):
    cli.configure("notifications.routes", ana=webhook.channel("ana"))
    webhook.broken.add("ana")
    assert cli.json("notify", "--test", code=3) == {
        "done": ["Sent a test to fallback."],
        "errors": ["The test to routes.ana failed: it answered 500."],
    }


def test_routes_need_a_fallback(cli):
    cli.configure("notifications.routes", ana="json://127.0.0.1/ana")
    assert "set fallback" in cli.json("notify", code=2)["error"]


def test_a_resolution_goes_to_those_who_were_alerted_whoever_owns_it_now(webhook, cli):
    routes = {name: webhook.channel(name) for name in ("owner1", "owner2")}
    cli.configure("notifications.routes", **routes)
    case = crowd.case(1, models=[crowd.model(1)])
    reviewed(case)
    heir = replace(case.models[0], owners=crowd.model(2).owners)
    workspace().store.cases.update(case.id, lambda now: replace(now, models=(heir,)))
    cli.json("cases", "dismiss", case.id, "--reason", "Known.", code=0)
    assert webhook.told() == [("owner1", "Reviewed"), ("owner1", "Closed")]


def test_the_fallback_hears_once_though_it_stands_in_twice(webhook, cli):
    cli.configure("notifications.routes", owner1=webhook.channel("own"))
    webhook.broken.add("own")
    case = crowd.case(1, models=[crowd.model(1), crowd.model(2)])
    reviewed(case)
    assert [cli("notify").code for _ in range(3)] == [3, 3, 0]
    webhook.broken.clear()
    cli.json("cases", "dismiss", case.id, "--reason", "Known.", code=0)
    assert webhook.told() == [("fallback", "Reviewed"), ("fallback", "Closed")]


@pytest.mark.parametrize("at_once", [False, True])
def test_many_resolutions_raise_no_alarm_and_end_one(at_once, webhook, cli):
    cases = [crowd.case(number, models=[crowd.model(number)]) for number in range(11)]
    for batch in [cases] if at_once else [[case] for case in cases]:
        reviewed(*batch)
    here = workspace()
    for batch in (cases[:1], cases[1:]) if at_once else (cases,):
        for case in batch:
            here.store.cases.update(case.id, lambda now: now.moved(Status.RESOLVED, "ana", "Ok."))
        notify(here)
    expected = ["WIDESPREAD", "Closed:"] if at_once else ["Reviewed"] * 11 + ["Closed"] * 11
    assert [what for _, what in webhook.told()] == expected
