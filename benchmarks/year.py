"""A store after a year of work, pruned and not, beside one that is a day old."""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from sqlalchemy import func, select

from backstay.tools.postgres.server import Server
from backstay.tools.store import tables
from backstay.tools.system.programs import free_port
from backstay.workflows.service.retention import prune
from benchmarks.service import configure, until_shown
from benchmarks.timing import medians, row
from tests.support import crowd, workspace, year
from tests.support.background import Background
from tests.support.browser import open_browser, open_page

_RUNS = 3
_PIPELINE = '[pipelines.orders]\ninput = "landed"'
_COUNTED = (tables.reports, tables.batches, tables.events, tables.deliveries, tables.cases)
# What has to be on the screen for a page to count as open.
_PAGES = {
    "": ".model.item",
    "search": ".row.case",
    "contracts": "a.row",
    "batches": "a.row",
    "case?id=000000000064": ".history li",
}


def a_year_of_work(server: Server) -> None:
    """Each day: 24 batches of 20 checks, a report of 200 rules, and a case of 30 steps."""
    stores = [("one day", 1, False), ("a year, pruned", 365, True), ("a year, whole", 365, False)]
    for label, days, is_pruned in stores:
        configure(server.url(), None, _PIPELINE, home=label)
        _live(days, is_pruned)
        size = Path(label, "state.db").stat().st_size / 1e6
        row(f"{label}: {size:.0f} MB", *_counts())
        row(f"{label}: median seconds to open", *_page_times())
    _pruning_times()


def _pruning_times() -> None:
    here, started = workspace(), time.process_time()
    prune(here)
    row("pruning the whole year at once", f"{time.process_time() - started:.2f} s of CPU")
    row("pruning with nothing to delete", f"{medians(partial(prune, here), runs=11)[0]:.3f} s")


def _live(days: int, is_pruned: bool) -> None:
    here, now = workspace(), datetime.now(UTC)
    crowd.fill(here.store, models=20, cases=20)
    for left in reversed(range(days)):
        at = now - timedelta(days=left + 1)
        year.live_a_day(here.store, 100 + left, at, batches=24, rules=20, steps=30)
        if is_pruned and left % 7 == 0:
            prune(here, at + timedelta(days=1))


def _counts() -> list[str]:
    with workspace().store.database.reading() as connection:
        return [
            f"{connection.scalar(select(func.count()).select_from(table)):,} {table.name}"
            for table in _COUNTED
        ]


def _page_times() -> list[str]:
    port = free_port()
    with open_browser() as browser, Background(["ui", "--port", port], Path("ui.log"), False):
        page = open_page(browser, port)
        page.locator(_PAGES[""]).first.wait_for()

        def load(path: str) -> None:
            page.goto(f"/{path}", wait_until="commit")
            until_shown(page, f"document.querySelector({_PAGES[path]!r})")

        seconds = medians(*(partial(load, path) for path in _PAGES), runs=_RUNS)
    return [f"/{path.partition('?')[0]} {s:.2f}" for path, s in zip(_PAGES, seconds, strict=True)]
