"""Which of the things that happened near a change are likeliest to have caused it."""

import re
from collections.abc import Iterable
from datetime import timedelta

from backstay.domain.origin import Clue, Origin

MOST_EVENTS, _MOST_OTHERS = 8, 6
_HALF_LIFE = timedelta(hours=12)


def ranked(origin: Origin, clues: Iterable[Clue]) -> tuple[Clue, ...]:
    clues = list(dict.fromkeys(clues))
    events = sorted((c for c in clues if c.kind.is_event), key=lambda c: -_weight(origin, c))
    return (*events[:MOST_EVENTS], *[c for c in clues if not c.kind.is_event][:_MOST_OTHERS])


def names(text: str, name: str | None) -> bool:
    """As a word, also where the text has spaces for underscores, as a migration's name may."""
    words = re.split(r"[\W_]+", name or "")
    pattern = r"(?<![^\W_])" + r"[\W_]".join(map(re.escape, words)) + r"(?![^\W_])"
    return bool(name and re.search(pattern, text, re.IGNORECASE))


def _weight(origin: Origin, clue: Clue) -> float:
    about = 1 + 4 * names(clue.text, origin.column) + 2 * names(clue.text, origin.table.name)
    about += sum(names(clue.text, name) for name in origin.segment or ())
    if not (origin.since and clue.at):
        return about
    # A cause comes first. What comes later counts only because clocks and loads lag.
    is_later = origin.is_dated and clue.at > origin.since
    return float(about / (1 + abs(clue.at - origin.since) * (8 if is_later else 1) / _HALF_LIFE))
