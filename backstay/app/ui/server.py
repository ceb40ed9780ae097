"""Streamlit, configured so that it tells nobody anything and serves only this page."""

import signal
from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from backstay.app.ui.site import draw
from backstay.app.ui.start import Setup
from backstay.settings import UiSettings
from backstay.workflows.workspace import Workspace

# Behind the templates' escaping: nothing loads from elsewhere, and no other site frames the page.
_POLICY = "img-src 'self' data:; media-src 'none'; frame-src 'none'; frame-ancestors 'none'"
_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    # A full collection after each refresh would take longer than the refresh.
    "runner.postScriptGC": False,
    "server.baseUrlPath": "",
    "server.enableAgentApi": False,
    "server.enableCORS": True,
    "server.enableXsrfProtection": True,
    "server.fileWatcherType": "none",
    "server.showEmailPrompt": False,
    "theme.light.primaryColor": "#1f6f8b",
    "theme.dark.primaryColor": "#2a7d9c",
    "theme.baseFontSize": 15,
}


def run(
    workspace: Workspace,
    host: str,
    port: int,
    toolbar: Callable[[], None] | None,
    opens_browser: bool,
) -> None:
    settings, setup = workspace.settings.ui, Setup(workspace)

    def page() -> None:
        draw(setup, toolbar)

    # Any other name may be a site that has pointed its own DNS at this machine.
    names = ["localhost", "127.0.0.1", "::1", host]
    public = urlsplit(settings.url or "")
    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": not opens_browser,
        "server.allowedHosts": [*names, public.hostname] if settings.sign_in else names,
        "server.corsAllowedOrigins": [settings.url] if settings.sign_in else [],
    }
    address = f"[{host}]" if ":" in host else host
    workspace.say(f"The control plane is at http://{address}:{port}. Ctrl-C stops it.")
    if not workspace.store.allowed_models.all():
        site = settings.url or f"http://{address}:{port}"
        workspace.say(f"To set Backstay up, open {site}/start?code={setup.code}")
    origins = {"localhost", "127.0.0.1", public.hostname if settings.sign_in else None} - {None}
    guards = [Middleware(_with_policy), Middleware(_without_foreign_sockets, origins)]
    app = st.App(page, secrets=_secrets(settings), middleware=guards)
    # uvicorn shuts down in order on SIGTERM. An exception raised inside its loop may be swallowed.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    app.run(config=_OPTIONS | options)


def _secrets(settings: UiSettings) -> dict[str, Any] | None:
    if not settings.sign_in:
        return None
    auth = {
        "redirect_uri": f"{settings.url}/oauth2callback",
        "server_metadata_url": settings.sign_in.server_metadata_url,
        "client_id": settings.sign_in.client_id,
        "client_secret": settings.sign_in.client_secret.get_secret_value(),
        "cookie_secret": settings.sign_in.cookie_secret.get_secret_value(),
    }
    return {"auth": auth}


def _with_policy(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Content-Security-Policy", _POLICY)
            await send(message)

        await app(scope, receive, send_with_policy)

    return guarded


def _without_foreign_sockets(app: ASGIApp, origins: Collection[str | None]) -> ASGIApp:
    """Streamlit refuses them too, but first asks a public service for this machine's address."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_foreign = False
        if scope["type"] == "websocket" and "origin" in (headers := Headers(scope=scope)):
            origin = urlsplit(headers["origin"])
            is_foreign = origin.netloc != headers.get("host") and origin.hostname not in origins
        await (WebSocketClose() if is_foreign else app)(scope, receive, send)

    return guarded
