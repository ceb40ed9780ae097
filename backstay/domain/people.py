"""What goes on record when a person decides: their name, and their reason."""

from backstay.domain.errors import InputError
from backstay.domain.history import BACKSTAY
from backstay.domain.investigation import AgentName

MAX_CHARACTERS = 2000


def person(name: str) -> str:
    """A container's user may well be called backstay, and must not pass for the program."""
    require_storable(name, "name")
    return f"{name} (user)" if name in (BACKSTAY, *AgentName) else name


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise InputError("The reason is empty. Give one, since it is saved in the history.")
    require_storable(reason, "reason")


def require_storable(text: str, what: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The {what} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if text != text.encode(errors="ignore").decode():
        raise InputError(f"The {what} is not UTF-8 text. Check your terminal's encoding.")
