"""The question before a decision that cannot be taken back."""

import sys

from backstay.app.output.terminal import is_confirmed
from backstay.domain.errors import RefusedError


def can_ask(yes: bool, json: bool) -> bool:
    return not (yes or json) and sys.stdin.isatty()


def confirm(effect: str, json: bool = False) -> None:
    if json or not is_confirmed(f"{effect} Go ahead?"):
        raise RefusedError(f"{effect} Nothing was done. To go ahead, add --yes.")
