"""An outage is two lines in the log and two messages, however long or fitful it is."""

import logging
import threading
from datetime import UTC, datetime, timedelta

import pytest

from backstay.workflows.service import outages, watch
from backstay.workflows.service.outages import Outage
from tests.support import eventually, stores, workspace
from tests.support.background import watching

SOURCE = "the source shop cannot be checked"


@pytest.mark.parametrize(
    ("minutes", "told"),
    [
        ("x.....", []),
        ("xx..xx..", []),
        ("x" * 600 + "..", [(2, "failure"), (601, "success")]),
        # A success now and then does not end it.
        ("xx." * 200 + ".", [(3, "failure"), (600, "success")]),
        (
            "xxx.." * 100 + "." * 60,
            [(2, "failure"), (4, "success"), (7, "failure"), (558, "success")],
        ),
        (
            ("xxx" + "." * 97) * 2,
            [(2, "failure"), (4, "success"), (102, "failure"), (104, "success")],
        ),
    ],
    ids=["blip", "blips", "long", "fitful", "flapping", "two apart"],
)
def test_an_outage_is_told_once_it_has_lasted_and_once_it_is_over(minutes, told):
    outage, start = Outage(SOURCE), datetime.now(UTC)
    said = [
        outage.observe("It is down." if state == "x" else None, start + timedelta(minutes=minute))
        for minute, state in enumerate(minutes)
    ]
    assert [(minute, message.tone) for minute, message in enumerate(said) if message] == told
    assert len({message.topic for message in said if message}) <= 1


@pytest.fixture
def titles(pinned, model, webhook, cli, monkeypatch):
    """With seconds for minutes. Gives a function for the titles of the messages so far."""
    monkeypatch.setattr(outages, "_WORTH_TELLING", timedelta(seconds=3))
    monkeypatch.setattr(outages, "_STEADY", timedelta(seconds=1))
    cli.configure("watch", scan_seconds=0.5, quiet_seconds=0, retry_seconds=0.5)
    pinned("create table t(a int)")
    return lambda: [body["title"] for _, body in webhook.received]


def allow_connections(database, other, allowed):
    other.run(f"alter database {database.name} allow_connections {allowed}")
    other.run(
        f"select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database.name}'"
    )


def test_a_scan_that_freezes_is_unhealthy_logged_and_told_even_across_a_restart(
    titles, cli, monkeypatch, caplog
):
    thawed, check_source = threading.Event(), watch.check_source
    monkeypatch.setattr(
        watch, "check_source", lambda *given: thawed.wait(120) and check_source(*given)
    )
    caplog.set_level(logging.INFO, "backstay")
    with watching() as loops:
        assert loops["scan shop"].longest_step == 70
        loops["scan shop"].longest_step = 0.1
        eventually(lambda: workspace().store.deliveries.sent(Outage(SOURCE).topic))
        assert "may have frozen" in loops["scan shop"].problem
        monkeypatch.setattr(outages, "_STEADY", timedelta(hours=1))
        loops["scan shop"].longest_step = 70
        thawed.set()
        eventually(lambda: "Recovered" in caplog.messages)
    logged = [r.levelname for r in caplog.records if getattr(r, "duty", None) == "scan shop"]
    assert (logged, titles()) == (["WARNING", "INFO"], [f"Outage: {SOURCE}"])

    monkeypatch.setattr(outages, "_STEADY", timedelta(0))
    with watching():
        eventually(lambda: titles()[1:])
    assert titles()[1:] == [f"Outage over: {SOURCE}"]


@stores("postgres")
def test_the_store_and_then_the_source_are_one_outage_each(store, titles, database, webhook):
    with watching(works=False) as loops:
        eventually(lambda: not any(loop.problem for loop in loops.values()))
        webhook.broken.add("fallback")
        allow_connections(store, database, False)
        eventually(lambda: "answered 500" in (loops["outages"].problem or ""))
        webhook.broken.clear()
        eventually(titles)
        allow_connections(store, database, True)
        eventually(lambda: titles()[1:])

        allow_connections(database, store, False)
        eventually(lambda: titles()[2:])
        allow_connections(database, store, True)
        eventually(lambda: titles()[3:])
    assert titles() == [
        f"{heading}: {what}"
        for what in ("the state store cannot be used", SOURCE)
        for heading in ("Outage", "Outage over")
    ]
    assert database.server.password not in str(webhook.received)


def test_a_model_that_is_down_is_one_outage(titles, model, database, webhook):
    model.is_down = True
    database.run("alter table t rename a to b")
    with watching():
        eventually(lambda: titles()[1:])
        model.is_down = False
        eventually(lambda: titles()[3:])
    told = [body for _, body in webhook.received if body["title"].startswith("Outage")]
    assert [body["title"] for body in told] == [
        "Outage: cases cannot be investigated",
        "Outage over: cases cannot be investigated",
    ]
    assert "did not answer" in told[0]["message"]
