"""How soon the service sees DDL, and how soon the control plane shows what is stored."""

import random
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from backstay.domain.investigation import AgentName, Event, EventKind
from backstay.tools.postgres.server import Server
from backstay.tools.system.programs import free_port
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import warehouse
from tests.support import crowd, eventually, workspace, year
from tests.support.background import Background
from tests.support.browser import open_browser, open_page
from tests.support.database import Database
from tests.support.scripted_model import API_KEY, ScriptedModel

_RUNS = 11
# What has to be on the screen for a page to count as open.
_PAGES = {
    "": ".model.item",
    "model?name=model_0": ".row.case",
    "table?source=shop&schema=public&name=t3": ".schema",
    "queue": ".row.case",
    "search": ".row.case",
    "search?q=model_999": ".row.case",
    "search?q=resolved": ".row.case",
    "goals": ".tile",
    "contracts": "a.row",
    "batches": "a.row",
    "quarantine": "a.row",
    "case?id=000000000003": ".history li",
    "live?id=000000000003": ".graph",
}


def commit_to_case(server: Server) -> None:
    """From a DDL's commit to its stored case, among 1,000 tables; the target is 1 s."""
    for kind in ("SQLite", "PostgreSQL"):
        with (
            warehouse(server, 1_000) as database,
            warehouse(server, 0) as state,
            ScriptedModel() as model,
        ):
            configure(
                database.url(),
                state if kind == "PostgreSQL" else None,
                f'[model]\nname = "scripted"\nbase_url = "{model.url}/v1"\napi_key = "{API_KEY}"',
            )
            Process([BACKSTAY, "pin", "--source", crowd.SOURCE])()
            Process([BACKSTAY, "audit", "install"])()
            store, seconds = workspace().store, []
            with Background(["watch", "--port", 0], Path("watch.log"), echoes=False) as service:
                eventually(store.activity.scans)
                service.wait_for("Started")
                for number in range(_RUNS):
                    time.sleep(1 + random.random())  # Out of step with the polling.
                    database.send(f"alter table t{number} alter c2 type text")
                    started = time.perf_counter()
                    eventually(lambda s=store, n=number: s.listings.search("").total > n)
                    seconds.append(time.perf_counter() - started)
            _report(f"{kind} store, with the agents at work", seconds)


def pages(server: Server) -> None:
    """With 2,000 models, 10,000 tables and 50,000 cases; the target is 1 s for each."""
    for kind, models, cases, tables in [
        ("floor", 4, 4, 4),
        ("SQLite", 2_000, 50_000, 10_000),
        ("PostgreSQL", 2_000, 50_000, 10_000),
    ]:
        with warehouse(server, 0) as state, open_browser() as browser:
            configure(state.url(), state if kind == "PostgreSQL" else None, home=kind)
            store, port = workspace().store, free_port()
            crowd.fill(store, models, cases, tables)
            crowd.with_features(store, 30)
            year.with_work(store, cases, tables, datetime.now(UTC))
            with Background(["ui", "--port", port], Path("ui.log"), echoes=False):
                page = open_page(browser, port)
                page.locator(_PAGES[""]).first.wait_for()
                for path, proof in list(_PAGES.items())[: 1 if kind == "floor" else None]:

                    def load(page=page, path=path, proof=proof) -> None:
                        page.goto(f"/{path}", wait_until="commit")
                        until_shown(page, f"document.querySelector({proof!r})")

                    _report(f"{kind}: /{path}", _timed(load))

                def show_event(page=page, store=store) -> None:
                    now = datetime.now(UTC)
                    said = Event(now, AgentName.DETECTOR, EventKind.REASONING, str(now))
                    store.cases.add_event("000000000003", said)
                    until_shown(page, f"document.body.textContent.includes({said.text!r})")

                if kind != "floor":
                    _report(f"{kind}: another process's event, to the screen", _timed(show_event))


def configure(source: str, state: Database | None, more: str = "", home: str = "home") -> None:
    store = f'[store]\nurl = "{state.url()}"' if state else ""
    Path("backstay.toml").write_text(
        f'home = "{home}"\n[sources.{crowd.SOURCE}]\nurl = "{source}"\n{store}\n{more}'
    )


def until_shown(page, condition: str) -> None:
    page.wait_for_function(f"() => {condition}", polling=20)


def _timed(action: Callable[[], None]) -> list[float]:
    seconds = []
    for _ in range(_RUNS):
        time.sleep(0.3 + 0.4 * random.random())
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    return seconds


def _report(label: str, seconds: list[float]) -> None:
    row(label, f"median {statistics.median(seconds):.2f} s", f"longest {max(seconds):.2f} s")
