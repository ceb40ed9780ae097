"""Who may see the control plane, and who may act in it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address

from backstay.domain.errors import InputError
from backstay.settings import UiSettings

_SIGN_IN_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Visitor:
    name: str
    may_view: bool
    may_act: bool


def require_sign_in_for(host: str, settings: UiSettings) -> None:
    try:
        is_loopback = host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback and not settings.sign_in:
        raise InputError(
            f"On {host}, anyone who can reach the page could approve a repair. Set up "
            "[ui.sign_in] and list approvers (docs/control-plane.md), or leave --host out."
        )


def is_recent(claims: Mapping[str, object]) -> bool:
    """Streamlit's cookie would let in for 30 days someone whom the provider has since disabled."""
    issued = claims.get("iat")
    return isinstance(issued, int | float) and time.time() - issued < _SIGN_IN_SECONDS


def signed_in(claims: Mapping[str, object], settings: UiSettings) -> Visitor:
    email = str(claims.get("email") or "").lower()
    # Some providers let people type any address. Others verify all, and do not say so.
    is_theirs = bool(email) and str(claims.get("email_verified", True)).lower() == "true"

    def is_in(listed: tuple[str, ...]) -> bool:
        return is_theirs and any(fnmatchcase(email, pattern) for pattern in listed)

    may_act = is_in(settings.approvers)
    return Visitor(
        email or "an account with no e-mail address", may_act or is_in(settings.viewers), may_act
    )
