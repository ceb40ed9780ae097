"""The machine's Chromium, through Playwright."""

import shutil
import socket
from contextlib import contextmanager

from tests.support import eventually

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_PATIENCE_MS = 90_000


def chromium():
    return next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )


@contextmanager
def open_browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium(), args=_QUIET) as browser,
    ):
        yield browser


class SlowLine:
    """While it is `held`, the page hears nothing, as on a slow network. Its clicks still arrive."""

    def __init__(self):
        self._waiting, self._is_held = [], False

    def connect(self, route):
        self._route = route
        route.connect_to_server().on_message(self._pass_on)

    @contextmanager
    def held(self):
        self._is_held = True
        yield
        while self._waiting:
            self._route.send(self._waiting.pop(0))
        self._is_held = False

    def has(self, text):
        return any(text.encode() in message for message in self._waiting)

    def _pass_on(self, message):
        (self._waiting.append if self._is_held else self._route.send)(message)


def open_page(browser, port, path="", width=1360, height=900, line=None, **options):
    """Its `requested` lists every address that it has asked for."""

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_listening, 180)
    page = browser.new_page(
        base_url=f"http://127.0.0.1:{port}", viewport={"width": width, "height": height}, **options
    )
    page.set_default_timeout(_PATIENCE_MS)
    page.requested = []
    page.on("request", lambda request: page.requested.append(request.url))
    if line:
        page.route_web_socket("**/_stcore/stream", line.connect)
    page.goto(f"/{path}")
    return page


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def type_in(page, label, text):
    field = page.get_by_role("textbox", name=label)
    field.fill(text)
    field.press("Enter")


def go_to(page, name):
    """One of the pages under More."""
    page.get_by_role("button", name="More").click()
    page.get_by_role("menuitem", name=name).click()


def assert_accessible(page):
    """Axe finds nothing serious, nothing is wider than the screen, and no text is crushed."""
    from axe_playwright_python.sync_playwright import Axe

    found = Axe().run(page, context=".bs").response
    serious = [each for each in found["violations"] if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
    assert any(each["id"] == "color-contrast" for each in found["passes"])
    is_wide = "all => all.every(e => !e.offsetParent || e.clientWidth > 120)"
    assert page.locator(".main").evaluate_all(is_wide)
    assert page.get_by_test_id("stMain").evaluate("e => e.scrollWidth <= e.clientWidth")
