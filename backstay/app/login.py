"""Who a decision is recorded under, when nobody has signed in."""

import getpass
import os


def actor(by: str | None) -> str:
    from backstay.domain.people import person

    try:
        return person((by or "").strip() or getpass.getuser())
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"
