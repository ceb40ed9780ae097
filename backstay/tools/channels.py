"""Channels to people, through apprise. A channel is a URL, and a secret."""

import logging
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.protection import Owner
from backstay.settings import NotificationSettings
from backstay.tools.datahub.urns import entity_type, short_name

if TYPE_CHECKING:
    from apprise import Apprise

# Whoever edits a profile in DataHub writes these, so each must be one address and nothing more.
_EMAIL = re.compile(r"[\w.+'-]+@[\w.-]+", re.ASCII)
# apprise takes no longer name, and none with a dot.
_SLACK_NAME = re.compile(r"[#@]?[\w-]{1,32}", re.ASCII)
# Of a member or a channel. The digit tells it from a name in capitals.
_SLACK_ID = re.compile(r"[#@]?((?=.*\d)[UWCGD][A-Z\d]{8,31})", re.ASCII)
# apprise escapes a body for its channel, but not a title, which Teams reads as Markdown.
_MARKUP = re.compile(r"[<>\[\]*`~|\\]")
_TIMEOUT_SECONDS = 30


class Tone(StrEnum):
    """Apprise's own names."""

    INFO = "info"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    tone: Tone
    # Messages with one topic are one incident to a pager.
    topic: str


def own_channels(settings: NotificationSettings, owner: Owner) -> list[str]:
    """An owner's route in the settings, else their Slack or else their e-mail in DataHub."""
    for name in (owner.urn, short_name(owner.urn), owner.email or ""):
        if urls := settings.routes.get(name.lower()):
            return [url.get_secret_value().strip() for url in urls]
    if settings.slack and (target := _slack_target(settings.slack.get_secret_value(), owner)):
        return [_with(settings.slack.get_secret_value(), to=target)]
    email = (owner.email or "").strip()
    if settings.email and _EMAIL.fullmatch(email):
        return [_with(settings.email.get_secret_value(), to=email)]
    return []


def named_channels(settings: NotificationSettings) -> list[tuple[str, str]]:
    """Those that the settings spell out whole, each with the name of its setting."""
    urls = [("fallback", settings.fallback)] if settings.fallback else []
    urls += [(f"routes.{name}", url) for name, urls in settings.routes.items() for url in urls]
    return [(name, url.get_secret_value().strip()) for name, url in urls]


def require_channels(settings: NotificationSettings) -> None:
    sample = {"slack": (settings.slack, "#sample"), "email": (settings.email, "a@example.com")}
    templates = [
        (k, _with(url.get_secret_value(), to=to)) for k, (url, to) in sample.items() if url
    ]
    for name, url in [*named_channels(settings), *templates]:
        if not _client(url):
            raise InputError(
                f"notifications.{name} is not a URL that apprise takes. "
                "docs/notifications.md has examples."
            )


def send(url: str, message: Message) -> None:
    if url.lower().startswith("pagerduty:"):
        url = _with(url, action="map", dedup=f"backstay-{message.topic}", overflow="truncate")
    client = _client(url)
    if not client:
        raise UnavailableError("its URL is not one that apprise takes")
    title = _MARKUP.sub("?", message.title)
    result = client.notify(
        message.body, title, message.tone, body_format="text", timeout=_TIMEOUT_SECONDS
    )
    if not result:
        # Not apprise's own words, which may quote the URL.
        said = " ".join(entry.message for entry in result.logs())
        status = re.search(r"error=(\d{3})\b", said)
        silent = "it could not be reached, or refused the message"
        raise UnavailableError(f"it answered {status[1]}" if status else silent)


def _slack_target(url: str, owner: Owner) -> str | None:
    """As apprise spells it. None if Slack cannot reach them."""
    name, email = (owner.slack or "").strip(), (owner.email or "").strip()
    is_channel = name.startswith("#") or (name[:1] != "@" and entity_type(owner.urn) == "corpGroup")
    if found := _SLACK_ID.fullmatch(name):
        return f"+{found[1]}"
    if _SLACK_NAME.fullmatch(name):
        return ("#" if is_channel else "@") + name.lstrip("#@")
    if name and not is_channel and _EMAIL.fullmatch(email):
        # Only a bot can find a member by their address.
        is_bot = any(getattr(server, "mode", None) == "bot" for server in _client(url.strip()))
        return email if is_bot else None
    return None


def _client(url: str) -> "Apprise":
    """Empty if the URL is malformed."""
    import apprise

    log = logging.getLogger(apprise.LOGGER_NAME)
    log.propagate = False
    # By default, messages carry pictures that a reader's client fetches from apprise's site.
    asset = apprise.AppriseAsset(
        app_id="Backstay", app_desc="Backstay", app_url="", image_url_mask="", image_url_logo=""
    )
    client = apprise.Apprise(asset=asset)
    client.add([url])
    return client


def _with(url: str, **parameters: str) -> str:
    return f"{url.strip()}{'&' if '?' in url else '?'}{urlencode(parameters)}"
